import json
import os
import shutil
import time

import pytest

import hubpub
from hubpub.commands.sync import runs
from tests import check_dataset
from tests.checkpoints.models import BASE, RUN_A, RUN_B, copy
from tests.folders import contents
from tests.generations.logs import column, completions, train, write_log, write_run
from tests.sync.jobs import statuses, table

TO_HUB = table("generations", repo_id="lab/runs"), table("checkpoints", repo_id="lab/model")


def grow_old(folder):
    for path in (folder, *folder.rglob("*")):
        os.utime(path, (1, 1))


@pytest.mark.parametrize("replace", [False, True])
def test_a_pass_with_nothing_new_sends_nothing_even_without_the_cache(sync, hub, outputs, capfd, replace):
    copy(RUN_A, outputs / "run-a")
    copy(RUN_B, outputs / "run-b")
    tables = [f"{text}replace = {json.dumps(replace)}" for text in TO_HUB]
    assert set(statuses(sync(*tables)).values()) == {"published"}
    hub.forget_requests()
    for _ in range(2):
        result = sync(*tables)
        assert set(statuses(result).values()) == {"unchanged"} and not result.changed
        shutil.rmtree(os.environ["HUBPUB_CACHE"])
    assert not hub.seen("commit", "preupload", "upload") and not [n for n in hub.downloads() if "safetensors" in n]
    assert capfd.readouterr() == ("", "")


def test_tables_that_name_one_repo_share_a_commit_and_the_one_that_names_a_run_has_it(sync, hub, outputs):
    for name in "ab":
        copy(RUN_A, outputs / name)
    special = [
        table(kind, "outputs/b", repo_id=f"lab/{repo}", run_id="best")
        for kind, repo in (("generations", "runs"), ("checkpoints", "model"))
    ]
    assert set(statuses(sync(*TO_HUB, *special))) == {"a", "a@4", "a@8", "best", "best@4", "best@8"}
    assert [len(repo.pushes()) for repo in hub.repos.values()] == [1, 1]


def test_matches_that_hold_nothing_are_no_error_and_reach_no_target(sync, outputs):
    (outputs / "notes.txt").write_text("not a log")
    (outputs / "gone").symlink_to("nowhere")
    (outputs / "global_step_5").mkdir()
    (outputs / "global_step_5/data.pt").touch()
    copy(BASE, outputs / "tmp-checkpoint-9")
    result = sync(*TO_HUB, table("generations", "later/*"))
    assert (result.exit_code, result.items, result.targets) == (0, (), ()) and "no run yet" in result.notes[0]


def test_a_glob_may_name_tables_and_never_takes_what_was_published(sync, outputs, home):
    copy(RUN_A, outputs / "run-a")
    (home / "export").mkdir()
    (home / "export/scores.csv").write_text("step,reward\n1,0.5\n")
    tables = (
        table("generations", ["outputs", "*/*.csv"], to_dir="outputs/g"),
        table("checkpoints", "**", to_dir="outputs/c"),
    )
    sync(*tables)
    assert statuses(sync(*tables)) == dict.fromkeys(["run-a", "export", "run-a@4", "run-a@8"], "unchanged")


def test_bad_items_and_targets_do_not_hold_back_the_rest(cli, config, hub, outputs, home):
    copy(RUN_A, outputs / "good")
    (outputs / "good/checkpoint-4/model.safetensors").write_bytes(b"garbage" * 9)
    grow_old(outputs)
    (write_run(outputs / "bad", []) / "metrics.jsonl").write_text('{"step": 1}\noops\n')
    os.mkfifo(home / "pipe")
    tables = [table("generations", ["outputs/*", "pipe"]), table("checkpoints")]
    done = cli("sync", config(*tables))
    assert done.code == 2 and "metrics.jsonl, line 2" in done.err and "`skip_bad_lines = true`" in done.err
    assert done.out.splitlines()[-1] == "3 failed, 2 published"
    hub.fail("*", 403, times=None)
    write_run(outputs / "new", train([1]))
    done = cli("sync", config(TO_HUB[1], *tables), "--json")
    assert done.code == done.json["exit_code"] == 3
    assert (home / "generations/runs/new").is_dir() and hubpub.verify(home / "checkpoints").ok


def test_a_dry_run_writes_nothing(sync, hub, outputs, home):
    copy(RUN_A, outputs / "run")
    result = sync(TO_HUB[0], table("checkpoints"), dry_run=True)
    assert all(changes.added for changes in result.targets) and len(result.targets) == 2
    assert not hub.repos and not (home / "checkpoints").exists()


def test_a_lone_checkpoint_joins_a_collection_and_outlives_its_rotation(sync, outputs, home):
    copy(RUN_A / "checkpoint-4", outputs / "run/checkpoint-4")
    sync(table("checkpoints", "outputs/run/checkpoint-*"))
    shutil.rmtree(outputs / "run/checkpoint-4")
    copy(RUN_A / "checkpoint-8", outputs / "run/checkpoint-8")
    sync(table("checkpoints", "outputs/run/checkpoint-*"))
    assert sorted(path.name for path in (home / "checkpoints/run").iterdir()) == ["global_step_4", "global_step_8"]


def test_last_means_the_last_complete_checkpoint(sync, outputs):
    (copy(RUN_A, outputs / "run") / "checkpoint-12").mkdir()
    result = sync(table("checkpoints", steps="last"))
    assert statuses(result) == {"run@8": "published", "run@12": "skipped"} and result.exit_code == 0


def test_a_checkpoint_deleted_during_the_upload_is_skipped(sync, hub, outputs):
    run = copy(RUN_A, outputs / "run")
    hub.fail("preupload", lambda: shutil.rmtree(run / "checkpoint-4"))
    result = sync(TO_HUB[1])
    assert statuses(result) == {"run@4": "skipped", "run@8": "published"} and result.exit_code == 0


@pytest.mark.parametrize("gone", ["tokenizer.json", "config.json", "model.safetensors"])
def test_what_a_rotation_has_left_so_far_changes_nothing(sync, outputs, gone):
    checkpoint, text = copy(RUN_A, outputs / "run") / "checkpoint-4", table("checkpoints", replace=True)
    sync(text)
    time.sleep(0.2)
    (checkpoint / gone).unlink()
    result = sync(text)
    assert result.exit_code == 0 and not result.changed


@pytest.mark.parametrize(("goes_next", "status"), [("optimizer.pt", "skipped"), ("nothing", "published")])
def test_a_new_checkpoint_is_skipped_while_its_files_go_one_by_one(sync, outputs, monkeypatch, goes_next, status):
    checkpoint = copy(RUN_A / "checkpoint-4", outputs / "run/checkpoint-4")
    (checkpoint / "optimizer.pt").touch()
    os.utime(checkpoint, (time.time() + 100,) * 2)
    monkeypatch.setattr(time, "sleep", lambda _: (checkpoint / goes_next).unlink(missing_ok=True))
    assert statuses(sync(table("checkpoints"))) == {"run@4": status}


def test_a_tag_waits_for_its_steps_and_is_made_once(sync, hub, outputs):
    copy(RUN_A, outputs / "run")
    tagged = table("checkpoints", repo_id="lab/model", steps=[8, 12], tag="v1")
    sync(tagged)
    repo = hub.repo("lab/model")
    assert not repo.tags
    copy(RUN_B / "checkpoint-12", outputs / "run/checkpoint-12")
    sync(tagged)
    copy(RUN_A, outputs / "other")
    assert sync(tagged).exit_code == 0 and repo.at("v1") is repo.pushes()[1] and len(repo.pushes()) == 3


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("left", [0, 10, 100])
def test_a_log_in_the_middle_of_a_rewrite_loses_nothing(sync, outputs, home, replace, left):
    run, text = write_run(outputs / "run", train(range(1, 6)), completions([1])), table("generations", replace=replace)
    sync(text)
    before = contents(home / "generations")
    os.truncate(run / "metrics.jsonl", left)
    assert statuses(sync(text)) == {"run": "skipped"} and contents(home / "generations") == before
    write_log(run / "metrics.jsonl", train(range(1, 8)))
    assert statuses(sync(text)) == {"run": "published"}
    assert column(home / "generations", "metrics", "global_step") == list(range(1, 8))


@pytest.mark.parametrize("rows", [train([1], other=True), train([1])], ids=["different", "shorter for good"])
def test_another_run_under_the_same_id_needs_replace(sync, outputs, home, rows):
    write_run(outputs / "run", train([1, 2]))
    sync(table("generations"))
    write_run(outputs / "run", rows)
    if "other" not in rows[0]:
        grow_old(outputs)
    assert sync(table("generations")).exit_code == 2
    assert [sync(table("generations", replace=True)).changed for _ in range(2)] == [True, False]
    assert column(home / "generations", "metrics", "global_step") == [1]
    assert not list(check_dataset.problems(home / "generations", load_rows=False))


def test_a_side_file_cut_at_any_byte_is_waited_for_but_not_for_ever(sync, outputs):
    run, text = write_run(outputs / "run", train([1])), json.dumps({"run_id": "é", "a": [True, None, -1.5e-9]})
    for end in range(len(text)):
        (run / "lineage.json").write_text(text[:end])
        assert statuses(sync(table("generations"))) == {"run": "skipped"}, text[:end]
    grow_old(run)
    assert statuses(sync(table("generations"))) == {"run": "failed"}
    (run / "lineage.json").write_text("{broken}")
    assert statuses(sync(table("generations"))) == {"run": "failed"}


def test_a_run_deleted_after_it_was_found_is_skipped(sync, outputs, monkeypatch):
    for name in "ab":
        write_run(outputs / name, train([1]))
    stage = runs.RunsPlanner.stage
    monkeypatch.setattr(runs.RunsPlanner, "stage", lambda planner: shutil.rmtree(outputs / "a") or stage(planner))
    assert statuses(sync(table("generations"))) == {"a": "skipped", "b": "published"}


def test_a_rotation_alone_makes_no_commit(sync, outputs):
    copy(RUN_A, outputs / "run-a")
    tables = table("generations"), table("checkpoints")
    sync(*tables)
    shutil.rmtree(outputs / "run-a/checkpoint-4")
    assert not sync(*tables).changed
