"""`hubpub report`, and the comparison in the dataset card."""

import csv
import json
import math
import random
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hubpub
from hubpub.errors import InputError
from hubpub.metrics.groups import group_chains
from hubpub.metrics.intervals import t_quantile
from hubpub.metrics.settings import FINGERPRINT
from hubpub.render.card import Card
from hubpub.staging import chunks
from tests import DATA, check_dataset
from tests.folders import contents, write
from tests.generations.logs import completions, train, write_run


def test_the_ablation(cli, ablation, tmp_path):
    result = cli("report", ablation, "--out", tmp_path, "--pass-at", "2", "--correct", "rewards/correct", "--json").json
    assert sorted(result["files"]) == sorted(map(str, tmp_path.iterdir()))
    for group, beta, mean, margin in zip(result["groups"], (0, 0.04), (0.4631, 0.4504), (0.1972, 0.2238), strict=True):
        assert (group["name"], group["settings"]) == (f"beta={beta}", {"beta": beta})
        assert group["runs"] == [f"beta{beta}-seed{seed}" for seed in (1, 2, 3)]
        want = {"mean": mean, "low": mean - margin, "high": mean + margin, "n": 3, "step": 16}
        assert group["metrics"]["eval_reward"] == pytest.approx(want, abs=1e-4)
        assert group["metrics"]["pass@2"]["mean"] == pytest.approx(1 / 12)
    assert "**" not in (tmp_path / "results.md").read_text()
    assert (tmp_path / "hyperparameters.csv").read_text().splitlines()[1] == "beta,0,0.04"
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")
    assert "Reward 2.367: beta0-seed1, eval step 16" in (tmp_path / "examples.md").read_text()


@pytest.mark.usefixtures("no_figures")
def test_the_flags_override_the_defaults(ablation, tmp_path):
    result = hubpub.report(
        ablation, out=tmp_path / "no", group_by="seed", metric="loss", runs="*-seed[12]", dry_run=True
    )
    assert [(one.name, len(one.runs), list(one.metrics)) for one in result.groups] == [
        ("seed=1", 2, ["loss"]),
        ("seed=2", 2, ["loss"]),
    ]
    assert not (tmp_path / "no").exists()


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--group-by", "betta"], "`beta`"),
        (["--metric", "eval_rewrd"], "`eval_reward`"),
        (["--runs", "x*"], "matches no run"),
        (["--pass-at", "2"], "--correct"),
        (["--pass-at", "0", "--correct", "reward"], "whole numbers"),
        (["--pass-at", "5", "--correct", "rewards/correct"], "at most 4"),
        (["--pass-at", "1", "--correct", "prompt"], "no number"),
        (["--pass-at", "1", "--correct", "reward"], "'reward>=1'"),
        (["--pass-at", "1", "--correct", "rewrd>1"], "`reward`"),
        (["--pass-at", "1", "--correct", "reward>1", "--problem", "nope"], "no value in `nope`"),
        (["--step", "17"], "further than step 16"),
        (["--exclude", "x*"], "matches no run"),
        (["--exclude", "*"], "leave no chain"),
        (["--rename", "beta*=KL"], "one group only"),
        (["--rename", "beta=0=beta=0.04"], "two groups"),
    ],
)
def test_bad_options_write_nothing(cli, ablation, tmp_path, flags, said):
    done = cli("report", ablation, "--out", tmp_path / "report", *flags)
    assert (done.code, said in done.err, (tmp_path / "report").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("degrees", "t"), [(1, 12.7062047), (2, 4.3026527), (5, 2.5705818), (30, 2.0422725), (1000, 1.9623391)]
)
def test_the_t_quantile_is_that_of_the_tables(degrees, t):
    assert t_quantile(degrees) == pytest.approx(t, abs=1e-6)


@pytest.mark.parametrize(
    ("chains", "names"),
    [
        ({"a-seed1": {}, "a-seed2": {}, "b_s1": {}, "run2": {}}, {"a": 2, "b_s1": 1, "run2": 1}),
        ({"x": {"seed": 1, "port": 1}, "y": {"seed": 2, "port": 2}}, {"2 seeds": 2}),
        ({f"{name}-seed{n}": {"seed": n} for name in "ab" for n in (1, 2)}, {"a": 2, "b": 2}),
        ({"x": {"actor.lr": 0, "z": 1}, "y": {"actor.lr": 1e-6, "z": 2}, "z": {}}, {"lr=0": 1, "lr=1e-06": 1, "z": 1}),
        (
            {"x": {"beta": 0, "seed": 1}, "y": {"beta": 0.0, "seed": 2}, "z": {"seed": 1}},
            {"beta=0": 2, "beta=unset": 1},
        ),
    ],
)
def test_groups(chains, names):
    known = {name: settings | {FINGERPRINT: "#0000"} for name, settings in chains.items()}
    assert {group.name: len(group.chains) for group in group_chains(known)} == names


@pytest.mark.usefixtures("no_figures")
def test_runs_that_end_early_log_at_other_steps_or_resume(report, tmp_path):
    write_run(tmp_path / "runs/a-seed1", [*train([2, 4, 6]), *train([8], reward=math.nan), *train([10])])
    write_run(tmp_path / "runs/a-seed2", train([1, 2, 3, 4], reward=9))
    write_run(tmp_path / "runs/later", train(range(3, 10), reward=0.5), lineage={"parent_run_id": "a-seed2"})
    result = report()
    (group,) = result.groups
    assert (group.metrics["reward"].step, group.metrics["reward"].mean) == (6, pytest.approx(0.28))
    assert "Thin lines" in (tmp_path / "report/figure.md").read_text()


@pytest.mark.usefixtures("no_figures")
def test_one_column_with_both_modes_and_one_chain(report, tmp_path):
    write_run(tmp_path / "runs/a", [*train([1, 2]), *train([2], mode="eval", reward=0.5)])
    for options in ({}, {"metric": "reward"}):
        metrics = report(**options).groups[0].metrics
        assert {name: (one.mean, one.low) for name, one in metrics.items()} == {
            "reward": (0.02, None),
            "eval_reward": (0.5, None),
        }


@pytest.mark.parametrize(("gap", "is_marked"), [(0.01, False), (0.5, True)])
@pytest.mark.usefixtures("no_figures")
def test_a_winner_needs_intervals_that_do_not_overlap(report, tmp_path, gap, is_marked):
    for name, base in (("a", 0), ("b", gap)):
        for seed in range(3):
            write_run(tmp_path / f"runs/{name}-seed{seed}", train([1], reward=base + seed / 100))
    report()
    rows = (tmp_path / "report/results.md").read_text().splitlines()[2:4]
    assert ["**" in row for row in rows] == [False, is_marked]


@pytest.mark.usefixtures("no_figures")
def test_pass_at_k_is_taken_at_the_last_evaluation_that_all_have(report, tmp_path):
    def evaluation(step, **scores):
        return [
            {"step": step, "mode": "eval", "prompt": name, "completion": "x", "ok": ok}
            for name in scores
            for ok in scores[name]
        ]

    write_run(
        tmp_path / "runs/a-seed1",
        generations=[*evaluation(1, p=[True, False, False], q=[False] * 2), *evaluation(2, p=[True] * 2)],
    )
    write_run(tmp_path / "runs/a-seed2", generations=[*evaluation(1, p=[True] * 2), *completions([5])])
    metrics = report(pass_at=[1, 2], correct="ok").groups[0].metrics
    assert [(metrics[name].mean, metrics[name].step) for name in ("pass@1", "pass@2")] == [
        (pytest.approx(7 / 12), 1),
        (pytest.approx(2 / 3), 1),
    ]


def test_users_text_stays_text(report, tmp_path):
    name, text = "=1+2 & 50%_{x}~^ <b>é中", "```\n# <script>|"
    write_run(tmp_path / "runs" / name, train([1]), completions([1], completion=text))
    report()
    read = lambda file: (tmp_path / "report" / file).read_text()  # noqa: E731
    assert list(csv.reader(read("results.csv").splitlines()))[1][0] == f"'{name}"
    assert r"=1+2 \& 50\%\_\{x\}\textasciitilde{}\textasciicircum{} \textless{}b\textgreater{}eZhong &" in read(
        "results.tex"
    )
    assert "<b>" not in read("results.md") and f"````text\n{text}\n````" in read("examples.md")
    assert "<script>" not in (tmp_path / "dataset/README.md").read_text()


@pytest.mark.usefixtures("no_figures")
def test_it_reads_a_small_part_of_a_large_repo_at_any_revision(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 2**18)
    monkeypatch.setattr("hubpub.formats.jsonl.BLOCK_BYTES", 2**17)
    draw = random.Random(0)
    rows = [row | {"completion": draw.randbytes(5000).hex()} for row in completions(range(1, 101), 16)]
    rows = [row | {"mode": "eval"} if row["step"] % 30 == 0 else row for row in rows]
    first = hubpub.push_generations(write_run(tmp_path / "a", train([1]), rows), repo_id="lab/runs")
    hubpub.push_generations(write_run(tmp_path / "b", train([1])), repo_id="lab/runs")
    size = len(hub.repo("lab/runs").read("runs/a/generations.parquet"))
    hub.forget_requests()
    result = hubpub.report(
        repo_id="lab/runs", revision=first.commit, out=tmp_path / "report", pass_at=1, correct="reward>0"
    )
    assert [(group.name, group.metrics["pass@1"].step) for group in result.groups] == [("a", 90)]
    assert sum(request.sent for request in hub.requests) < size / 5


@pytest.mark.usefixtures("no_figures")
def test_the_repos_of_hubpub_0_1_and_of_other_tools(tmp_path):
    old = hubpub.report(DATA / "format-1/dataset", out=tmp_path / "old", runs="run-a").groups[0]
    assert (old.metrics["reward"].step, old.metrics["eval_reward"].step) == (10, 8)
    pq.write_table(
        pa.table({"step": [1, 2], "reward": [0.25, 0.5]}), write(tmp_path / "theirs/runs/x/metrics.parquet", "")
    )
    assert hubpub.report(tmp_path / "theirs", out=tmp_path / "report").groups[0].metrics["reward"].mean == 0.5
    with pytest.raises(InputError, match="has no runs"):
        hubpub.report(tmp_path / "report", out=tmp_path / "report")


def test_the_card_compares_the_runs(ablation):
    card = Card.parse((ablation / "README.md").read_bytes())
    assert card.title == "GRPO runs" and {"grpo", "trl"} <= set(card.metadata["tags"])
    assert card.metadata["size_categories"] == ["1K<n<10K"]
    assert card.body.index("(reward_comparison.png)") < card.body.index("| beta0.04-seed3 | 0.04 | 3 |")
    assert all(f"({path.relative_to(ablation)})" in card.body for path in ablation.glob("chains/*/*.png"))
    assert "| 2.367 | What is 4 plus 3? |" in card.body
    assert hubpub.verify(ablation).ok and hubpub.doctor(ablation).ok and not list(check_dataset.problems(ablation))


@pytest.mark.slow
def test_the_card_does_not_depend_on_the_order_of_pushes(ablation, tmp_path):
    for pattern in ("beta0.04-*", "beta0-*"):
        hubpub.push_generations((DATA / "ablation").glob(pattern), to_dir=tmp_path)
    assert contents(tmp_path) == contents(ablation)


def test_the_title_licence_and_tags_are_kept_and_so_are_the_owners_edits(tmp_path):
    out, readme = tmp_path / "out", tmp_path / "out/README.md"
    hubpub.push_generations(
        write_run(tmp_path / "a", train([1])), to_dir=out, title="My *runs*", license="MIT", tag="math"
    )
    readme.write_text(readme.read_text().replace("- hubpub\n", "").replace("n<1K", "unknown"))
    hubpub.push_generations(write_run(tmp_path / "b", train(range(1000))), to_dir=out)
    card = Card.parse(readme.read_bytes())
    assert (card.title, card.metadata["license"]) == ("My *runs*", "mit")
    assert (card.metadata["tags"], card.metadata["size_categories"]) == (
        ["reinforcement-learning", "math"],
        ["unknown"],
    )
    shutil.rmtree(out / "runs/b")
    hubpub.push_generations(tmp_path / "a", to_dir=out)
    assert not (out / "reward_comparison.png").exists() and "runs/b" not in json.dumps(readme.read_text())
    with pytest.raises(InputError, match="`mit`"):
        hubpub.push_generations(tmp_path / "a", to_dir=out, license="mitt")


@pytest.mark.usefixtures("no_figures")
def test_eval_rows_are_never_compared_with_train_rows(report, tmp_path):
    rows = [{"step": 1, "mode": mode, "reward": value} for mode, value in (("train", 0.9), ("eval", 0.3))]
    write_run(tmp_path / "runs/grpo", rows)
    write_run(tmp_path / "runs/base", [rows[1] | {"reward": 0.5}])
    means = {group.name: {name: one.mean for name, one in group.metrics.items()} for group in report().groups}
    assert means == {"base": {"eval_reward": 0.5}, "grpo": {"reward": 0.9, "eval_reward": 0.3}}
    assert [list(group.metrics) for group in report(metric="eval_reward").groups] == [["eval_reward"]] * 2


def test_settings_that_a_run_did_not_record_are_unknown_and_not_unset():
    full = {"learning_rate": 1, "loss_type": "dapo", "trl_version": "1", "beta": 0, "seed": 1}
    chains = {"a": full, "b": full | {"beta": 1}, "c": full | {"lora_rank": 8}, "lost": {"trl_version": "1"}}
    names = {group.chains[0]: group.name for group in group_chains(chains)}
    assert names == {
        "a": "beta=0, lora_rank=unset",
        "b": "beta=1, lora_rank=unset",
        "c": "beta=0, lora_rank=8",
        "lost": "lost",
    }


def test_series_of_names_are_not_pooled_and_bookkeeping_splits_nothing():
    chains = {f"{name}-seed{seed}": {"seed": seed, "save_steps": seed} for seed, name in enumerate("aabb")}
    assert [(group.name, len(group.chains)) for group in group_chains(chains)] == [("a", 2), ("b", 2)]
