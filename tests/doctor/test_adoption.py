"""Repos with `runs/` and `chains/`: those of other scripts, and our own after someone has changed them."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hubpub
from tests import DATA, check_dataset
from tests.doctor.repos import build, decision, faults, fix, loads
from tests.folders import contents


def metrics(run_id, steps, **more):
    logged = {"run_id": run_id, "mode": "train", "timestamp_utc": "2026-04-13T09:01:00Z", **more}
    return [{**logged, "global_step": step, "reward": step / 8} for step in steps]


ONE, TWO = metrics("one", [1, 2, 3], parent_run_id=""), metrics("two", [3, 4], parent_run_id="one", kl=0.5)


def foreign(folder, **changed):
    files = {
        "runs/one/metrics.jsonl": ONE,
        "runs/one/metrics.parquet": pa.Table.from_pylist(ONE),
        "runs/one/generations.parquet": {"global_step": [2, 1], "mode": ["train"] * 2, "reward": [0, 1]},
        "runs/one/run_summary.json": '{"metrics_rows": 3}',
        "runs/two/metrics.parquet": pa.Table.from_pylist(TWO),
        "runs/two/generations.parquet": {"global_step": [3], "mode": ["train"], "reward": [0.4], "text": ["x"]},
        "runs/two/lineage.json": '{"run_id": "two", "parent_run_id": "one"}',
        "chains/one/chain_metrics.parquet": pa.Table.from_pylist(ONE + TWO),
    }
    return build(folder, files | changed)


def is_ours(folder):
    return hubpub.verify(folder).ok and not list(check_dataset.problems(folder, load_rows=False))


def test_adoption(cli, tmp_path):
    repo = foreign(tmp_path / "repo")
    three = build(tmp_path / "three", {"metrics.jsonl": metrics("three", [5], parent_run_id="two")})
    refused = cli("push-generations", three, "--to-dir", repo)
    assert refused.code == 2 and "doctor --fix" in refused.err and not loads(repo)
    assert "runs/two/generations.parquet" in cli("doctor", repo).out

    fix(repo)
    assert is_ours(repo)
    assert [row["reward"] for row in check_dataset.rows(repo, "generations")] == [1, 0, 0.4]
    assert len(check_dataset.rows(repo, "metrics")) == 5
    assert json.loads((repo / "runs/one/run_summary.json").read_text())["logged_summary"] == {"metrics_rows": 3}

    grown = build(tmp_path / "one", {"metrics.jsonl": [*ONE, *metrics("one", [4], parent_run_id="")]})
    pushed = hubpub.push_generations([grown, three], to_dir=repo)
    assert [(run.chain_id, run.metrics_rows, run.generations_rows) for run in pushed.runs] == [
        ("one", 4, 2),
        ("one", 1, 0),
    ]
    assert not fix(repo).changes.changed


def test_adoption_on_the_hub_is_one_commit(cli, hub, tmp_path):
    repo = hub.create("lab/runs", "dataset", contents(foreign(tmp_path / "repo")))
    commits = len(repo.history())
    assert cli("doctor", "--repo-id", "lab/runs").code == 1
    assert cli("doctor", "--repo-id", "lab/runs", "--fix").code == 0
    assert cli("doctor", "--repo-id", "lab/runs", "--fix").code == 0
    assert len(repo.history()) == commits + 1 and is_ours(repo.materialise(tmp_path / "copy"))


@pytest.mark.parametrize(
    ("changed", "asked"),
    [
        ({"runs/two/metrics.parquet": pa.Table.from_pylist(ONE + TWO)}, "run_id is one"),
        ({"runs/one/metrics.jsonl": metrics("one", [7, 8, 9])}, "different rows"),
        ({"runs/one/metrics.jsonl": '{"global_step": 1}\nnot json\n'}, "line 2"),
        ({"runs/two/generations.parquet": b"PAR1"}, "runs/two/generations.parquet"),
        ({"runs/two/lineage.json": "{"}, "runs/two/lineage.json"),
        ({"chains/other/chain_metrics.parquet": {"global_step": [1]}}, "chains/other"),
    ],
)
def test_decisions(tmp_path, changed, asked):
    assert asked in decision(foreign(tmp_path, **changed))


def test_a_chain_table_with_values_of_its_own_is_kept(tmp_path):
    before = contents(foreign(tmp_path, **{"chains/one/chain_metrics.parquet": {"global_step": [1], "smooth": [0.3]}}))
    fix(tmp_path)
    assert before["chains/one/chain_metrics.parquet"] in contents(tmp_path).values()


def test_a_table_that_the_layout_has_no_place_for_is_pointed_out(tmp_path):
    notes = fix(foreign(tmp_path, **{"runs/one/evals.csv": "a\n1\n"})).changes.notes
    assert any("runs/one/evals.csv" in note for note in notes)


def test_a_secret_is_reported_and_kept(tmp_path):
    token = "hf_" + "a1" * 17
    result = fix(foreign(tmp_path, **{"runs/two/generations.parquet": {"global_step": [3], "text": [token]}}))
    assert any("secret" in note for note in result.changes.notes) and token not in repr(result)
    assert pq.read_table(tmp_path / "runs/two/generations.parquet")["text"].to_pylist() == [token]


@pytest.fixture(scope="module")
def pushed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pushed")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HUBPUB_CACHE", str(tmp_path_factory.mktemp("cache")))
        hubpub.push_generations(DATA / "trl/trl-chain", to_dir=folder)
    return folder


@pytest.fixture
def ours(pushed, tmp_path):
    return shutil.copytree(pushed, tmp_path / "repo")


def test_our_own_push_is_sound(ours):
    result = fix(ours)
    assert not faults(result) and not result.changes.changed
    assert {finding.kind for finding in result.findings} <= {"statistics"}


@pytest.mark.parametrize("pattern", ["README.md", "hubpub_index.json", "chains/*/*", "runs/*/run_summary.json"])
def test_deleted_files_come_back(ours, pushed, pattern):
    for path in ours.glob(pattern):
        path.unlink()
    fix(ours)
    assert is_ours(ours) and contents(ours).keys() == contents(pushed).keys()
    for config in ("metrics", "chain_metrics"):
        assert repr(list(hubpub.read_rows(ours, config))) == repr(list(hubpub.read_rows(pushed, config)))


def test_an_edited_card_is_put_right(ours):
    card = ours / "README.md"
    card.write_text(card.read_text().replace("name: reward\n", "name: score\n") + "\nMy words.\n")
    assert not hubpub.doctor(ours).ok
    assert fix(ours).changes.updated == ("README.md",)
    assert is_ours(ours) and "My words." in card.read_text()


@pytest.mark.parametrize("has_index", [True, False])
def test_a_rewritten_table_is_taken_as_it_is(ours, has_index):
    path = sorted(ours.glob("runs/*/generations.parquet"))[-1]
    table = pq.read_table(path)
    pq.write_table(table.append_column("grade", [["good"] * len(table)]), path)
    if not has_index:
        (ours / "hubpub_index.json").unlink()
    fix(ours)
    assert is_ours(ours) and repr(pq.read_table(path).select(table.column_names).to_pylist()) == repr(table.to_pylist())
    assert set(pq.read_table(path)["grade"].to_pylist()) == {"good"}


def test_a_foreign_run_among_ours(ours):
    (ours / "runs/one").mkdir()
    pq.write_table(pa.Table.from_pylist(metrics("one", [1, 2], novel=3)), ours / "runs/one/metrics.parquet")
    assert not hubpub.doctor(ours).ok
    fix(ours)
    assert is_ours(ours) and len(list(hubpub.read_rows(ours, "metrics", run_id="one"))) == 2


@pytest.mark.parametrize("pattern", ["hubpub_index.json", "runs/*/run_summary.json"])
def test_a_newer_format_is_refused(cli, ours, pattern):
    path = next(ours.glob(pattern))
    path.write_text(path.read_text().replace('"format_version": 3', '"format_version": 99'))
    before = contents(ours)
    done = cli("doctor", ours, "--fix")
    assert done.code == 2 and "Upgrade hubpub" in done.err and contents(ours) == before
