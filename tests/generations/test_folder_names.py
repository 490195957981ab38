"""Run and chain ids with `@` or `%`, which the viewer cannot take in a path.

hubpub 0.1.0 wrote `format-1-unsafe-folders/dataset` from the logs beside it. It is never made again.
"""

import json
import re
import shutil

import pytest

import hubpub
from tests import DATA, check_dataset
from tests.doctor.repos import build, decision, faults
from tests.folders import contents, write
from tests.generations.logs import column, completions, train, write_run
from tests.sync.jobs import table

OLD = DATA / "format-1-unsafe-folders"
ROOT, FOLDER = "grpo-pass@8", "grpo-pass-at-8-a18973ab"


@pytest.fixture
def old(out):
    return shutil.copytree(OLD / "dataset", out)


def all_rows(folder):
    return [list(hubpub.read_rows(folder, config)) for config in ("generations", "metrics", "chain_metrics")]


def assert_mended(folder):
    assert not [path for path in folder.rglob("*") if re.search("[@%]", path.name)]
    assert all_rows(folder) == all_rows(OLD / "dataset") and hubpub.verify(folder).ok
    assert not hubpub.doctor(folder).findings and not list(check_dataset.problems(folder))
    assert {json.loads(path.read_text())["format_version"] for path in folder.rglob("*.json")} == {3}


def test_the_id_stays_in_the_rows_and_the_folders_are_safe(tmp_path, out, push):
    push(write_run(tmp_path / "plain", train([1, 5])))
    result = push(write_run(tmp_path / ROOT, train([1, 5]), completions([1, 5])))
    assert {path.rpartition("/")[0] for path in result.added} == {"", f"runs/{FOLDER}", f"chains/{FOLDER}"}
    assert {(row["run_id"], row["chain_id"]) for row in check_dataset.rows(out, "generations")} == {(ROOT, ROOT)}
    assert [row["global_step"] for row in hubpub.read_rows(out, "chain_metrics", run_id=ROOT)] == [1, 5]
    links = re.findall(r"\]\((chains/.*)\)", (out / "README.md").read_text())
    assert len(links) == 2 and all((out / link).is_file() for link in links)

    before = contents(out)
    (out / "hubpub_index.json").unlink()
    push(tmp_path / "plain")
    assert contents(out) == before and hubpub.verify(out).ok and not hubpub.doctor(out).findings


def test_a_renamed_chain_leaves_no_folder_behind(tmp_path, out, push):
    run = write_run(tmp_path / "a", train([1, 5]))
    push(run, chain_id="top-5%")
    push(run, chain_id="top")
    assert [path.name for path in out.glob("chains/*")] == ["top"]


def test_ids_that_are_spelled_alike_get_folders_of_their_own(tmp_path, out, push):
    ids = ["a@b", "a-at-b", "A@b", "a@-b", "@", "%", "é" * 98 + "@@@1", "é" * 98 + "@@@2", "@" * 200]
    for number, run_id in enumerate(ids):
        push(write_run(tmp_path / str(number), train([1])), run_id=run_id)
    folders = {path.name.casefold() for path in out.glob("runs/*")}
    assert len(folders) == len(ids) and max(len(name.encode()) for name in folders) <= 200
    assert sorted(row["run_id"] for row in check_dataset.rows(out, "metrics")) == sorted(ids)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"run_id": ROOT}, {"run_id": FOLDER.upper()}),
        ({"run_id": FOLDER}, {"run_id": ROOT}),
        ({"chain_id": ROOT}, {"run_id": FOLDER}),
        ({"run_id": FOLDER}, {"parent": f"{ROOT}@3"}),
    ],
)
def test_an_id_that_is_another_ids_folder_is_refused(first, second, tmp_path, out, push):
    push(write_run(tmp_path / "a", train([1])), **first)
    before = contents(out)
    with pytest.raises(hubpub.InputError, match="would share the folder"):
        push(write_run(tmp_path / "b", train([4])), **second)
    assert contents(out) == before


@pytest.mark.parametrize("child_first", [False, True])
@pytest.mark.parametrize(("parent", "step"), [(ROOT, 100), (f"{ROOT}@50", 50)])
def test_a_parent_may_have_an_at_sign(parent, step, child_first, tmp_path, out, push):
    pushes = [(ROOT, [50, 100], None), ("child", [101, 150], parent)]
    for name, steps, given in reversed(pushes) if child_first else pushes:
        push(write_run(tmp_path / name, train(steps)), parent=given)
    summary = json.loads((out / "runs/child/run_summary.json").read_text())
    assert (summary["parent_run_id"], summary["resume_step"], summary["chain_id"]) == (ROOT, step, ROOT)


def test_a_step_of_a_run_in_the_repo_wins_over_an_id(tmp_path, out, push):
    push(write_run(tmp_path / ROOT, train([1, 9])), write_run(tmp_path / "grpo-pass", train([1, 9])))
    run = push(write_run(tmp_path / "child", train([20])), parent=ROOT).runs[0]
    assert (run.parent_run_id, run.resume_step) == ("grpo-pass", 8)


def test_sync_gives_the_folder_as_the_path(tmp_path):
    write_run(tmp_path / "outputs" / ROOT, train([1, 5]))
    (item,) = hubpub.sync(write(tmp_path / "job.toml", table("generations"))).items
    assert (item.run_id, item.path) == (ROOT, f"runs/{FOLDER}") and (tmp_path / "generations" / item.path).is_dir()


def test_old_folders_verify_and_read_and_doctor_reports_them(old):
    assert hubpub.verify(old).ok
    assert column(old, "metrics", "run_id") == [ROOT] * 4 + ["top-5%"] * 4
    (fault,) = faults(hubpub.doctor(old))
    assert fault.kind == "path" and {old / path for path in fault.files} == set(old.rglob("*.parquet"))
    write(old / f"runs/{ROOT}/metrics.parquet", b"edited")
    assert [problem.path for problem in hubpub.verify(old).problems] == [f"runs/{ROOT}/metrics.parquet"]


@pytest.mark.parametrize("has_index", [True, False])
def test_the_next_push_moves_old_folders(has_index, old, push):
    if not has_index:
        (old / "hubpub_index.json").unlink()
    result = push(OLD / "logs/child")
    assert f"{ROOT} to {FOLDER}" in str(result.notes)
    assert_mended(old)
    push(OLD / "logs")
    assert_mended(old)
    assert not push(OLD / "logs").changed


@pytest.mark.parametrize("lost", [None, "hubpub_index.json", "README.md", f"runs/{ROOT}/run_summary.json"])
def test_doctor_moves_old_folders(lost, old):
    if lost:
        (old / lost).unlink()
    result = hubpub.doctor(old, fix=True)
    assert result.ok, result.decisions
    assert_mended(old)


def test_doctor_moves_them_in_one_commit_on_the_hub(hub, tmp_path):
    repo = hub.create("lab/runs", "dataset", contents(OLD / "dataset"))
    before = len(repo.pushes())
    assert hubpub.doctor(repo_id="lab/runs", fix=True).ok and len(repo.pushes()) == before + 1
    assert_mended(repo.materialise(tmp_path / "copy"))


def test_doctor_adopts_such_a_run_and_mends_it_later(out):
    log = write_run(out / "runs" / ROOT, train([1, 5])) / "metrics.jsonl"
    assert hubpub.doctor(out, fix=True).ok and log.exists()
    (out / f"runs/{FOLDER}/run_summary.json").unlink()
    assert hubpub.doctor(out, fix=True).ok and hubpub.verify(out).ok
    assert column(out, "metrics", "run_id") == [ROOT] * 2


def test_the_move_is_one_commit_on_the_hub(hub, tmp_path, push):
    repo = hub.create("lab/runs", "dataset", contents(OLD / "dataset"))
    before = len(repo.pushes())
    push(OLD / "logs/root", to_dir=None, repo_id="lab/runs")
    assert len(repo.pushes()) == before + 1
    assert_mended(repo.materialise(tmp_path / "copy"))


def test_a_push_leaves_the_owners_files_and_refuses_edited_ones(old, push):
    notes, table = write(old / f"runs/{ROOT}/notes.txt", "mine"), old / f"runs/{ROOT}/metrics.parquet"
    pushed = table.read_bytes()
    write(table, b"edited")
    with pytest.raises(hubpub.InputError, match=f"runs/{ROOT}/metrics.parquet"):
        push(OLD / "logs/child")
    write(table, pushed)
    push(OLD / "logs/child")
    assert list(notes.parent.iterdir()) == [notes] and hubpub.verify(old).ok and hubpub.doctor(old).ok


@pytest.mark.parametrize("path", ["data/train-pass@8.parquet", "data/50%25/train.parquet"])
def test_doctor_says_what_to_rename_in_any_dataset(path, out):
    build(out, {path: {"x": [1, 5]}, "plots/pass@8.txt": "no data"}, configs=[{"config_name": "a", "data_files": path}])
    assert [(fault.kind, fault.files) for fault in faults(hubpub.doctor(out))] == [("path", (path,))]
    assert "Rename the files" in decision(out)


@pytest.mark.parametrize("name", ["metrics.parquet", "lineage.json"])
def test_doctor_names_a_damaged_file_by_its_old_folder(old, name):
    (old / f"runs/{ROOT}/run_summary.json").unlink()
    write(old / f"runs/{ROOT}/{name}", b"damaged")
    assert f"runs/{ROOT}/{name}" in decision(old)
