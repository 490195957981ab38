"""A report's files, and their recomputation by `release` and `verify`."""

import json
from hashlib import sha256

import pytest

import hubpub
from hubpub.errors import InputError
from hubpub.render.citation import authors_in
from tests import DATA, check_dataset
from tests.folders import contents, write
from tests.generations.logs import completions, train, write_run

pytestmark = pytest.mark.usefixtures("no_figures")
OPTIONS = {"pass_at": 2, "correct": "reward>0", "rename": "a=Ours", "step": 2}


def push(tmp_path, seed, **target):
    rows = completions([2], 2, mode="eval", completion=f"answer of {seed}")
    run = write_run(tmp_path / f"runs/a-seed{seed}", train([1, 2, 3], reward=seed / 7), rows)
    return hubpub.push_generations(run, **target or {"repo_id": "lab/runs"})


@pytest.fixture
def paper(hub, tmp_path):
    for seed in (1, 2):
        push(tmp_path, seed)
    hubpub.report(repo_id="lab/runs", out=tmp_path / "paper", **OPTIONS)
    return tmp_path / "paper"


@pytest.mark.parametrize("name", ["results.tex", "report.json", "figure.png"])
def test_only_an_unedited_report_is_overwritten(cli, tmp_path, name):
    data, out = tmp_path / "data", tmp_path / "paper"
    push(tmp_path, 1, to_dir=data)
    write(out / name, "mine")
    done = cli("report", data, "--out", out)
    assert (done.code, name in done.err, contents(out)) == (2, True, {name: b"mine"})
    (out / name).unlink()
    write(out / "main.tex", "mine")
    hubpub.report(data, out=out)
    push(tmp_path, 2, to_dir=data)
    write(out / "results.md", (out / "results.md").read_bytes().replace(b"\n", b"\r\n"))
    assert hubpub.report(data, out=out).groups[0].metrics["reward"].n == 2
    write(out / name, (out / name).read_bytes().replace(b"a-seed", b"b-seed") + b" ")
    before = contents(out)
    with pytest.raises(InputError, match=name):
        hubpub.report(data, out=out, step=1)
    assert contents(out) == before and before["main.tex"] == b"mine"


def test_the_record_has_the_repo_the_commit_the_options_and_the_results(hub, paper):
    record = json.loads((paper / "report.json").read_text())
    assert (record["repo"], record["commit"]) == ("lab/runs", hub.repo("lab/runs").at().id)
    assert (record["options"]["pass_at"], record["options"]["step"]) == ([2], 2)
    assert record["results"][0]["metrics"]["reward"]["mean"] == pytest.approx(3 / 14)


def test_a_release_publishes_the_report_and_verify_recomputes_it(cli, hub, paper, tmp_path):
    repo, command = hub.repo("lab/runs"), ["release", "v1", "--dataset", "lab/runs", "--report", paper]
    assert cli(*command, "--dry-run").code == 0 and not repo.tags
    assert cli(*command).code == cli(*command).code == 0
    assert repo.read("hubpub_report/results.tex", "v1") == (paper / "results.tex").read_bytes()
    assert "recomputed from the rows" in cli("verify", "--repo-id", "lab/runs", "--revision", "v1").out
    repo.materialise(tmp_path / "copy", "v1")
    assert hubpub.verify(tmp_path / "copy").report_recomputed and hubpub.doctor(tmp_path / "copy").ok
    assert not list(check_dataset.problems(tmp_path / "copy", load_rows=False))
    assert not push(tmp_path, 1).changed
    tagged = repo.read("README.md", "v1").decode()
    assert "resolve/v1/reward_comparison.png" in tagged and "resolve/main" not in tagged
    assert "resolve/v1/hubpub_report/results.md" in tagged
    # The report's examples must not outlive a run's removal.
    hubpub.remove("a-seed2", repo_id="lab/runs")
    assert not [path for path in repo.files() if "report" in path] and b"resolve/v1" not in repo.read("README.md")
    assert [hubpub.verify(repo_id="lab/runs", revision=at).report_recomputed for at in ("v1", "main")] == [True, False]


@pytest.mark.parametrize("name", ["results.tex", "results.csv", "hyperparameters.md", "report.json", None])
@pytest.mark.slow
def test_a_report_that_the_data_does_not_give_is_refused(cli, hub, paper, tmp_path, name):
    if name:
        write(paper / name, (paper / name).read_text().replace("0.214", "0.314").replace("| Ours", "| Theirs"))
    else:
        push(tmp_path, 3)
    head = hub.repo("lab/runs").at().id
    done = cli("release", "v1", "--dataset", "lab/runs", "--report", paper)
    assert (done.code, (name or "report.json") in done.out, "`hubpub report` again" in done.out) == (1, True, True)
    assert (hub.repo("lab/runs").at().id, hub.repo("lab/runs").tags) == (head, {})


@pytest.mark.parametrize("name", ["results.tex", "report.json"])
def test_verify_finds_a_number_that_was_changed_along_with_its_checksum(hub, paper, tmp_path, name):
    hubpub.release("v1", dataset="lab/runs", report=paper)
    hub.repo("lab/runs").materialise(copy := tmp_path / "copy", "v1")
    path, index = copy / "hubpub_report" / name, copy / "hubpub_index.json"
    honest = sha256(path.read_bytes()).hexdigest()
    write(path, path.read_text().replace("0.214", "0.314"))
    write(index, index.read_text().replace(honest, sha256(path.read_bytes()).hexdigest()))
    (problem,) = hubpub.verify(copy).problems
    assert problem.path == f"hubpub_report/{name}" and "the data gives" in problem.detail


def test_a_report_needs_its_dataset_its_record_and_a_new_tag(paper, tmp_path):
    with pytest.raises(InputError, match="--dataset"):
        hubpub.release("v1", model="lab/model", report=paper)
    with pytest.raises(InputError, match=r"no report\.json"):
        hubpub.release("v1", dataset="lab/runs", report=tmp_path)
    hubpub.release("v1", dataset="lab/runs")
    with pytest.raises(InputError, match="without this report"):
        hubpub.release("v1", dataset="lab/runs", report=paper)


def test_a_push_keeps_the_owners_files_and_a_repair_drops_an_edited_report(hub, paper, tmp_path):
    hubpub.release("v1", dataset="lab/runs", report=paper)
    repo = hub.repo("lab/runs")
    repo.commit({"hubpub_report/paper.pdf": b"mine"})
    assert not push(tmp_path, 1).changed
    repo.commit({"hubpub_report/results.md": b"edited"})
    push(tmp_path, 1)
    assert [path for path in repo.files() if "report" in path] == ["hubpub_report/paper.pdf"]
    assert hubpub.verify(repo_id="lab/runs").ok


def test_a_released_report_has_nothing_that_the_migration_takes_out(hub, tmp_path):
    files = contents(DATA / "format-2/dataset")
    index = json.loads(files["hubpub_index.json"])
    index["rules"] = {"columns": {"dropped": ["completion"]}}
    hub.create("lab/runs", "dataset", files | {"hubpub_index.json": json.dumps(index).encode()})
    hubpub.report(repo_id="lab/runs", out=tmp_path)
    assert "#### Completion" in (tmp_path / "examples.md").read_text()
    assert hubpub.release("v1", dataset="lab/runs", report=tmp_path).ok
    assert b"#### Completion" not in hub.repo("lab/runs").read("hubpub_report/examples.md", "v1")


@pytest.mark.parametrize("format", ["format-1", "format-2"])
@pytest.mark.slow
def test_a_report_on_an_older_format_is_released(hub, tmp_path, format):
    hub.create("lab/runs", "dataset", contents(DATA / format / "dataset"))
    hubpub.report(repo_id="lab/runs", out=tmp_path)
    assert hubpub.release("v1", dataset="lab/runs", report=tmp_path).ok
    assert hubpub.verify(repo_id="lab/runs", revision="v1").report_recomputed


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Ada Lovelace, Alan Turing, Kurt Gödel", ["Ada Lovelace", "Alan Turing", "Kurt Gödel"]),
        ("Ada Lovelace, Alan Turing, and Kurt Gödel", None),
        ("Lovelace, Ada; Turing, Alan M. and Kurt Gödel", ["Lovelace, Ada", "Turing, Alan M.", "Kurt Gödel"]),
        ("von Neumann, John Louis", ["von Neumann, John Louis"]),
        ("{Le Guin}, Ursula Kroeber", ["{Le Guin}, Ursula Kroeber"]),
        ("{Research and Development, Inc.}", ["{Research and Development, Inc.}"]),
        ("Martin Luther King, Jr.", ["King, Jr., Martin Luther"]),
        ("King, Jr., Martin Luther", ["King, Jr., Martin Luther"]),
        ("García Márquez, Gabriel", ["García Márquez, Gabriel"]),
        ("Ada Lovelace & Alan Turing", ["Ada Lovelace", "Alan Turing"]),
        ("张三、李四", ["张三", "李四"]),
        ("Ada Lovelace, OpenAI", []),
        ("Ada Lovelace, et al.", []),
        ("Lovelace A., Turing A.", []),
        ("Ada Lovelace, Alan Turing", []),
        ("Lovelace, A., Turing, A.", []),
    ],
)
def test_a_list_of_authors_is_split_or_refused(text, names):
    if names == []:
        with pytest.raises(InputError, match="once for each"):
            authors_in([text])
    else:
        assert authors_in([text]) == (names or ["Ada Lovelace", "Alan Turing", "Kurt Gödel"])


def test_a_citation_with_a_list_of_authors_and_a_no_break_space(paper):
    result = hubpub.release("v1", dataset="lab/runs", title="GRPO at 7\u00a0B", author="A B, C D, E F", dry_run=True)
    assert "title = {{GRPO at 7~B}}" in result.bibtex and "author = {A B and C D and E F}" in result.bibtex
