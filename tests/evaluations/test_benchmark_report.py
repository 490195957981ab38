"""Benchmarks in a report, and their recomputation by `release` and `verify`."""

import csv
import json
import shutil
import subprocess
from dataclasses import replace
from hashlib import sha256

import pytest

import hubpub
from hubpub.commands.report.benchmark_documents import benchmark_files
from hubpub.errors import InputError
from hubpub.metrics.benchmark_table import BenchmarkRow
from hubpub.render.benchmark_table import benchmark_cells
from tests.evaluations.results import write_lm_eval, write_run
from tests.folders import write

# By run and step, how many of ten problems are solved. The base model solves the first and the last.
SOLVED = {"a-seed1": {8: 3, 16: 5}, "a-seed2": {8: 3, 16: 7}, "b-seed1": {8: 1, 16: 4}}
ROW = BenchmarkRow(
    task="t", variant="", metric="m", model="a", step=1, mean=0, low=None, high=None, n=1, evaluations=1, problems=None
)


def write_all(folder):
    write_lm_eval(folder / "evals/base", "lab/base", {"aime": [1] + [0] * 8 + [1]})
    write_lm_eval(folder / "evals/rival", "lab/rival", {"aime": [1] + [0] * 9})
    for number, (name, by_step) in enumerate(SOLVED.items(), 1):
        run = write_run(folder / "runs" / name, first_reward=number / 10, method=name[0], seed=int(name[-1]))
        for step, solved in by_step.items():
            scores = {"aime": [1] * solved + [0] * (10 - solved)}
            write_lm_eval(folder / f"evals/{name}-{step}", str(run / f"checkpoint-{step}"), scores)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    write_all(folder := tmp_path_factory.mktemp("benchmarks"))
    hubpub.push_generations(folder / "runs", to_dir=folder / "dataset")
    hubpub.push_evaluations(folder / "evals", to_dir=folder / "dataset")
    return folder / "dataset"


@pytest.fixture(autouse=True)
def drawn(monkeypatch):
    """The panels of each figure, which is not drawn."""
    figures = []
    monkeypatch.setattr(
        "hubpub.commands.report.documents.draw_comparison", lambda plots, *_: figures.append(plots) or (b"", b"")
    )
    return figures


def differences(result):
    return {row.model: row.difference and round(row.difference, 9) for row in result.benchmarks}


def test_the_table_is_written_printed_and_in_the_json(cli, dataset, drawn, tmp_path):
    command = ["report", dataset, "--out", tmp_path, "--rename", "a-*=Ours"]
    printed, result = cli(*command).out, json.loads(cli(*command, "--json").out)
    ours = result["benchmarks"][1]
    assert [ours[key] for key in ("model", "step", "n", "gained", "lost")] == ["Ours", 16, 2, 6, 1]
    assert (ours["mean"], ours["high"], ours["difference"]) == pytest.approx((0.6, 0.6 + 1.27062, 0.4), abs=1e-5)
    assert result["groups"][0]["metrics"]["aime/acc"] == {
        key: ours[key] for key in ("mean", "low", "high", "n", "step")
    }
    exact = list(csv.DictReader((tmp_path / "benchmarks.csv").read_text().splitlines()))
    assert float(exact[1]["difference_low"]) == ours["difference_low"]
    for text in (printed, (tmp_path / "benchmarks.md").read_text(), (tmp_path / "benchmarks.tex").read_text()):
        assert all(words in text for words in ("+0.400", "over seeds", "over problems"))
    assert "aime" not in (tmp_path / "results.md").read_text() and "aime/acc" not in printed
    (plot,) = drawn[-1]
    assert plot.references == {"lab/base (baseline)": 0.2}
    assert [list(axis) for axis in plot.lines[0].chains["a-seed2"]] == [[8, 16], [0.3, 0.7]]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"step": 8, "runs": "a-*", "rename": ["a-*=A", "lab/base=Base"]}, {"Base (baseline)": None, "A": 0.1}),
        (
            {"exclude": ["b-*", "lab/*"], "group_by": "run_id", "rename": ["a-seed1=1", "a-seed2=2"]},
            {"lab/base (baseline)": None, "1": 0.3, "2": 0.5},
        ),
        ({"baseline": "lab/rival", "runs": "lab/base"}, {"lab/rival (baseline)": None, "lab/base": 0.1}),
    ],
)
def test_the_options_apply(dataset, tmp_path, options, expected):
    assert differences(hubpub.report(dataset, out=tmp_path, **options)) == expected


@pytest.mark.parametrize(
    ("options", "message"), [({"baseline": "lab/bsae"}, "mean `lab/base`"), ({"step": 17}, "further than step 16")]
)
def test_a_wrong_option_is_refused(dataset, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        hubpub.report(dataset, out=tmp_path, **options)


@pytest.mark.slow
def test_runs_need_no_reward(tmp_path):
    write(write_run(run := tmp_path / "a") / "metrics.jsonl", '{"step": 1, "lr": 0.1}\n')
    write_lm_eval(tmp_path / "evals", str(run / "checkpoint-8"), {"aime": [1, 0]})
    hubpub.push_generations(run, to_dir=tmp_path / "dataset")
    hubpub.push_evaluations(tmp_path / "evals", to_dir=tmp_path / "dataset")
    (group,) = hubpub.report(tmp_path / "dataset", out=tmp_path / "out", step=8).groups
    assert group.metrics["aime/acc"].mean == 0.5 and not (tmp_path / "out/results.md").exists()
    with pytest.raises(InputError, match="no result"):
        hubpub.report(tmp_path / "dataset", out=tmp_path / "out", step=4)


@pytest.mark.parametrize(
    ("mean", "difference", "expected"),
    [
        (0.45, 0.1, ["0.450", "+0.100"]),
        (45.2, -3, ["45.2", "-3.0"]),
        (45.2, 0.03, ["45.20", "+0.03"]),
        (1e4, -1e-12, ["10,000", "+0"]),
        (2e-8, 1e-8, ["2.00e-08", "+1.00e-08"]),
    ],
)
def test_digits_follow_the_size_of_the_scores(mean, difference, expected):
    assert benchmark_cells([replace(ROW, mean=mean, difference=difference)])[1][-2:] == expected


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize(("tasks", "models"), [(600, 2), (1, 100)])
def test_a_long_table_compiles_and_stays_on_its_pages(tmp_path, tasks, models):
    rows = [replace(ROW, task=f"t_{task}%", model=f"[{model}]&") for task in range(tasks) for model in range(models)]
    write(tmp_path / "table.tex", benchmark_files(rows, ["A long remark. " * 40])["benchmarks.tex"])
    paper = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{table}\end{document}"
    done = subprocess.run(["pdflatex", "-halt-on-error", paper], cwd=tmp_path, capture_output=True, check=True)
    assert b"too large" not in done.stdout and b"Overfull" not in done.stdout


@pytest.mark.slow
def test_a_release_of_only_evaluations_recomputes_the_table(hub, tmp_path):
    write_all(tmp_path)
    hubpub.push_evaluations(tmp_path / "evals", repo_id="lab/runs")
    result = hubpub.report(repo_id="lab/runs", out=(paper := tmp_path / "paper"), baseline="lab/base")
    assert differences(result)["a-seed2"] == 0.5 and result.groups[1].metrics["aime/acc"].mean == 0.7
    edits = {"benchmarks.md": ("0.700", "0.800"), "benchmarks.tex": ("& 6 &", "& 7 &")}
    edits |= {"benchmarks.csv": (",6,1,", ",6,0,"), "report.json": ('"gained": 6', '"gained": 7')}
    for name, edit in edits.items():
        honest = (paper / name).read_bytes()
        write(paper / name, honest.decode().replace(*edit))
        (problem,) = hubpub.release("v1", dataset="lab/runs", report=paper).repos[0].problems
        assert problem.path.endswith(name)
        write(paper / name, honest)
    assert hubpub.release("v1", dataset="lab/runs", report=paper).ok
    assert hubpub.verify(repo_id="lab/runs", revision="v1").report_recomputed
    for name, edit in edits.items():
        hub.repo("lab/runs").materialise(copy := tmp_path / name, "v1")
        path, index = copy / "hubpub_report" / name, copy / "hubpub_index.json"
        honest = path.read_bytes()
        write(path, honest.decode().replace(*edit).encode())
        write(index, index.read_text().replace(sha256(honest).hexdigest(), sha256(path.read_bytes()).hexdigest()))
        (problem,) = hubpub.verify(copy).problems
        assert problem.path.endswith(name) and "the data gives" in problem.detail
