"""Pushing again: the same run, a grown one, a different one, and a repo that its owner has touched."""

import itertools
import json
import random
import shutil

import datasets
import pytest

import hubpub
from hubpub.dataset import incoming
from hubpub.runtime.cache import cache_dir
from tests import check_dataset
from tests.folders import contents
from tests.generations.logs import column, completions, train, write_run


def test_the_same_push_changes_no_byte_with_or_without_the_cache(tmp_path, out, push, monkeypatch):
    run = write_run(tmp_path / "a", train([1, 2]), completions([1, 2]), run_summary={"x": float("nan")})
    push(run)
    before = contents(out)
    with monkeypatch.context() as patch:
        patch.setattr(incoming, "stage_run", None)
        assert not push(run).changed
    shutil.rmtree(cache_dir())
    assert not push(run).changed and not push(run, replace=True).changed and contents(out) == before


def test_the_same_rows_saved_another_way_change_nothing(tmp_path, push, tiny_chunks):
    rows = completions(range(60), 3)
    run = write_run(tmp_path / "a", generations=rows)
    push(run)
    (run / "generations.jsonl").write_text(
        "".join(json.dumps(row, indent=0).replace("\n", "  ") + "\r\n" for row in rows)
    )
    assert not push(run).changed


def test_a_grown_run_is_updated_even_where_its_types_change(tmp_path, out, push, tiny_chunks):
    rows = completions(range(50), 3, answer=1)
    for more in ([], completions([49], answer=0.5), completions([3], answer="x"), completions([60], new=[1])):
        rows += more
        (run,) = push(write_run(tmp_path / "a", generations=rows)).runs
        assert (run.status, run.generations_rows) == ("updated" if more else "added", len(rows))
    assert not list(check_dataset.problems(out))


@pytest.mark.parametrize(
    "other",
    [
        {"metrics": train(range(59)), "generations": completions([1])},
        {"metrics": train(range(70), reward=9), "generations": completions([1])},
        {"metrics": train(range(30)) + train([30], reward=9) + train(range(31, 70)), "generations": completions([1])},
        {"metrics": train(range(60)), "generations": completions([1, 2], prompt="other")},
        {"metrics": train(range(70))},
    ],
    ids=["shrank", "another", "one value", "generations", "table gone"],
)
def test_different_data_under_a_published_id_needs_replace(other, tmp_path, out, push, tiny_chunks):
    push(write_run(tmp_path / "one/output", train(range(60)), completions([1])))
    before, run = contents(out), write_run(tmp_path / "two/output", **other)
    with pytest.raises(hubpub.InputError, match="--replace"):
        push(run)
    assert contents(out) == before
    assert push(run, replace=True).runs[0].status == "replaced"
    push(run, to_dir=tmp_path / "fresh")
    assert contents(out) == contents(tmp_path / "fresh")


@pytest.mark.parametrize("deleted", ["hubpub_index.json", "README.md", "chains", "runs/a", "runs/a/metrics.parquet"])
def test_the_next_push_mends_what_the_owner_deleted(deleted, tmp_path, out, push):
    push(write_run(tmp_path / "a", train([1], kl=1), completions([1])))
    shutil.rmtree(out / deleted) if (out / deleted).is_dir() else (out / deleted).unlink()
    push(write_run(tmp_path / "b", train([1])))
    assert hubpub.verify(out).ok and not list(check_dataset.problems(out, load_rows=False))
    assert column(out, "metrics", "run_id") == (["b"] if deleted.startswith("runs") else ["a", "b"])


def test_a_table_that_someone_else_wrote_points_to_doctor(tmp_path, out, push):
    push(write_run(tmp_path / "a", train([1])))
    shutil.copytree(out / "runs/a", out / "runs/copy")
    with pytest.raises(hubpub.InputError, match=r"runs/copy.*doctor --fix"):
        push(write_run(tmp_path / "b", train([1])))


@pytest.mark.parametrize("path", ["hubpub_index.json", "runs/a/run_summary.json"])
def test_a_newer_format_is_refused(path, hub, tmp_path, out, push):
    push(write_run(tmp_path / "a", train([1])))
    (out / path).write_text((out / path).read_text().replace('"format_version": 3', '"format_version": 4'))
    before = contents(out)
    hub.create("lab/runs", "dataset", before)
    for name, replace, target in itertools.product("ab", (False, True), ({}, {"to_dir": None, "repo_id": "lab/runs"})):
        with pytest.raises(hubpub.InputError, match="format version 4"):
            push(write_run(tmp_path / name, train([1, 2])), replace=replace, **target)
    assert contents(out) == before


def test_verify_names_an_interrupted_push_once(tmp_path, out, push):
    push(write_run(tmp_path / "a", train([1])))
    (out / ".hubpub-commit").mkdir()
    (out / ".hubpub-commit/journal.json").write_text('{"format_version": 1}')
    (problem,) = hubpub.verify(out).problems
    assert "interrupted" in problem.detail


def test_verify_names_every_fault_of_a_dataset(cli, tmp_path, out, push):
    push(write_run(tmp_path / "a", train([1]), completions([1])))
    assert cli("verify", out).code == 0
    table = out / "runs/a/metrics.parquet"
    shutil.copytree(out / "runs/a", out / "runs/b")
    table.write_bytes(table.read_bytes().replace(b"PAR1", b"PAR2", 1))
    (out / "runs/a/generations.parquet").unlink()
    (out / "README.md").write_text((out / "README.md").read_text().replace("float64", "float32", 1))
    done = cli("verify", out, "--json")
    assert done.code == 1
    assert {(problem["path"], problem["kind"]) for problem in done.json["problems"]} == {
        ("runs/a/metrics.parquet", "altered"),
        ("runs/a/generations.parquet", "missing"),
        ("runs/b/metrics.parquet", "extra"),
        ("runs/b/generations.parquet", "extra"),
        ("README.md", "altered"),
    }


def test_on_the_hub_each_push_is_one_commit_that_loads(cli, any_hub, tmp_path, out, push):
    runs = [
        write_run(tmp_path / "a", train([1, 2]), completions([1, 2], answer=1)),
        write_run(tmp_path / "b", train([2, 3], kl=0.1), completions([3], answer="x"), lineage={"parent_run_id": "a"}),
    ]
    said = [cli("push-generations", run, "--repo-id", "lab/runs") for run in (*runs, runs[1])]
    repo = any_hub.repo("lab/runs")
    assert [done.code for done in said] == [0, 0, 0] and len(repo.pushes()) == 2
    assert repo.private and "paid plan" in said[0].err and "Nothing to change" in said[2].out
    loaded = datasets.load_dataset("lab/runs", split="train", cache_dir=str(tmp_path / "cache"))
    assert list(loaded["answer"]) == ["1", "1", "x"]
    assert [row["answer"] for row in hubpub.read_rows(repo_id="lab/runs", run_id="a")] == [1, 1]
    assert cli("verify", "--repo-id", "lab/runs").code == 0

    push(*runs)
    on_hub, in_folder = contents(repo.materialise(tmp_path / "copy")), contents(out)
    assert {path for path in on_hub if on_hub[path] != in_folder.get(path)} == {"README.md", ".gitattributes"}


def test_a_push_downloads_neither_other_runs_nor_most_of_its_own(hub, tmp_path, monkeypatch):
    monkeypatch.setattr("hubpub.formats.jsonl.BLOCK_BYTES", 2**16)
    monkeypatch.setattr("hubpub.staging.chunks.CHUNK_BYTES", 2**18)
    noise = random.Random(0)
    rows = [row | {"completion": noise.randbytes(2000).hex()} for row in completions(range(1000))]
    for name, logged in (("a", rows[:5]), ("b", rows[:990])):
        hubpub.push_generations(write_run(tmp_path / name, generations=logged), repo_id="lab/runs")
    hub.forget_requests()
    hubpub.push_generations(write_run(tmp_path / "b", train([1]), rows), repo_id="lab/runs")
    assert not [path for path in hub.downloads() if "runs/a/" in path]
    size = len(hub.repo("lab/runs").read("runs/b/generations.parquet"))
    assert 0 < sum(request.sent for request in hub.requests) < size / 4


def test_a_dry_run_reports_the_plan_and_creates_nothing(cli, hub, tmp_path, out):
    run = write_run(tmp_path / "a", train([1]))
    for target in (["--to-dir", out], ["--repo-id", "lab/runs"]):
        planned = cli("push-generations", run, *target, "--dry-run", "--json").json
        assert planned["dry_run"] and not out.exists() and not hub.seen("commit", "create")
        assert cli("push-generations", run, *target, "--json").json["added"] == planned["added"]
        shutil.rmtree(out, ignore_errors=True)


def test_a_reader_does_not_hold_up_a_push_and_never_mixes_two_states(tmp_path, out, push):
    push(write_run(tmp_path / "a", train([1])), write_run(tmp_path / "b", train([1])))
    rows = hubpub.read_rows(out, "metrics")
    assert next(rows)["run_id"] == "a"
    push(write_run(tmp_path / "c", train([1], kl=1)))
    with pytest.raises(hubpub.TargetError, match="changed while"):
        next(rows)
