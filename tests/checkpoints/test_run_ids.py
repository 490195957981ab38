"""One training never overwrites or joins another in a collection."""

import json
import shutil
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pytest

import hubpub
from hubpub.naming import opening_of
from tests import DATA
from tests.checkpoints.models import BASE, RUN_A, RUN_B, add_tensors, copy, edit_json, read
from tests.folders import contents, write, write_lines
from tests.sync.jobs import table

FIRST, SECOND, THIRD = (DATA / "ablation" / name for name in ("beta0-seed1", "beta0.04-seed2", "beta0-seed3"))


def suffix(run):
    row = read(run / "checkpoint-8/trainer_state.json")["log_history"][0]
    return opening_of({"global_step": row.pop("step"), **row}).suffix


def train(source, folder, *steps):
    for step in steps:
        shutil.rmtree(folder / f"checkpoint-{step}", ignore_errors=True)
        copy(source / f"checkpoint-{step}", folder / f"checkpoint-{step}")


def published(out):
    assert hubpub.verify(out).ok
    return {f"{checkpoint.run}@{checkpoint.step}" for checkpoint in hubpub.show(out).checkpoints}


@pytest.fixture
def run(tmp_path):
    return tmp_path / "outputs/run"


@pytest.fixture(params=["push", "sync"])
def publish(request, tmp_path, out):
    def publish(**options):
        if request.param == "push":
            return hubpub.push_checkpoint(tmp_path / "outputs", to_dir=out, **options)
        result = hubpub.sync(write(tmp_path / "sync.toml", table("checkpoints", to_dir=out.name, **options)))
        assert result.exit_code == 0
        return result

    return publish


@pytest.mark.parametrize("run_id", [None, "given"])
def test_a_retraining_gets_a_run_of_its_own(run, out, publish, run_id):
    options, name = ({"run_id": run_id}, run_id) if run_id else ({}, "run")
    later = f"{name}-{suffix(SECOND)}"
    train(FIRST, run, 8, 16)
    publish(**options)
    before = contents(out / name)
    train(SECOND, run, 8)
    assert later in " ".join(publish(**options).notes)
    assert published(out) == {f"{name}@8", f"{name}@16", f"{later}@8"}
    assert not publish(**options).changed
    train(SECOND, run, 16)
    publish(**options)
    assert published(out) == {f"{name}@8", f"{name}@16", f"{later}@8", f"{later}@16"}
    assert contents(out / name) == before
    assert read(out / later / "global_step_16/release_manifest.json")["training"]["run"] == later


@pytest.mark.slow
def test_the_callback_goes_on_after_a_retraining(run, out):
    for source in (FIRST, SECOND):
        callback = hubpub.HubpubCallback(generations=False, checkpoints={"to_dir": str(out)})
        state = SimpleNamespace(is_world_process_zero=True, global_step=8, save_to_json=lambda _: None)
        event = (SimpleNamespace(output_dir=str(run)), state, None)
        callback.on_train_begin(*event)
        train(source, run, 8)
        callback.on_save(*event)
        callback.on_train_end(*event)
        assert callback.result["exit_code"] == 0
    assert published(out) == {"run@8", f"run-{suffix(SECOND)}@8"}


def test_a_parent_does_not_join_a_child_whose_name_only_looks_suffixed(run, out):
    train(RUN_B, run.with_name("run-202601"), 12)
    train(RUN_A, run, 8)
    for folder in (run.with_name("run-202601"), run):
        hubpub.push_checkpoint(folder, to_dir=out)
    assert published(out) == {"run@8", "run-202601@12"}


def test_new_steps_do_not_join_the_old_run_and_leftovers_do(run, out, publish):
    train(FIRST, run, 8)
    publish()
    train(FIRST, run, 16)
    train(RUN_A, run, 4, 8)
    publish()
    assert published(out) == {"run@8", "run@16", f"run-{suffix(RUN_A)}@4", f"run-{suffix(RUN_A)}@8"}


def test_a_folders_newest_training_has_its_name(run, out, publish):
    train(FIRST, run, 16)
    train(SECOND, run, 8)
    publish()
    assert published(out) == {"run@8", f"run-{suffix(FIRST)}@16"}


def test_a_state_that_logs_other_keys_is_another_training(run, out, publish):
    train(FIRST, run, 8)
    publish()
    train(SECOND, run, 16)
    edit_json(run / "checkpoint-16/trainer_state.json", log_history=[{"step": 10, "loss": 0.5}])
    publish()
    assert published(out) == {"run@8", f"run-{opening_of({'loss': 0.5}).suffix}@16"}


def test_a_resume_in_place_is_the_same_training(run, out, publish):
    train(RUN_A, run, 8)
    publish()
    shutil.rmtree(run)
    train(RUN_B, run, 12)
    publish()
    assert published(out) == {"run@8", "run@12"}


def test_replace_overwrites_the_other_trainings_step(run, out):
    train(FIRST, run, 8)
    hubpub.push_checkpoint(run, to_dir=out)
    train(SECOND, run, 8, 16)
    hubpub.push_checkpoint(run, to_dir=out, replace=True)
    assert published(out) == {"run@8", "run@16"}
    assert (
        contents(out / "run/global_step_8")["model.safetensors"] == contents(run / "checkpoint-8")["model.safetensors"]
    )
    assert not hubpub.push_checkpoint(run, to_dir=out).changed


def test_replace_joins_no_run_in_which_it_overwrites_nothing(run, out):
    train(FIRST, run, 8)
    hubpub.push_checkpoint(run, to_dir=out)
    train(SECOND, run, 16)
    hubpub.push_checkpoint(run, to_dir=out, replace=True)
    assert published(out) == {"run@8", f"run-{suffix(SECOND)}@16"}


def test_a_removed_training_stays_out_and_the_next_goes_on(run, out, publish):
    train(FIRST, run, 8, 16)
    publish()
    hubpub.remove("run", to_dir=out)
    train(SECOND, run, 8)
    publish()
    assert published(out) == {f"run-{suffix(SECOND)}@8"}
    hubpub.remove(f"run-{suffix(SECOND)}", to_dir=out)
    train(SECOND, run, 16)
    assert not publish().changed


def test_namesakes_are_told_apart_and_keep_their_ids(tmp_path, out, publish, monkeypatch):
    train(FIRST, tmp_path / "outputs/grpo/seed1", 8)
    train(SECOND, tmp_path / "outputs/rloo/seed1", 8, 16)
    publish(steps="last")
    assert published(out) == {"grpo-seed1@8", "rloo-seed1@16"}
    shutil.rmtree(tmp_path / "outputs/grpo/seed1")
    train(FIRST, tmp_path / "outputs/grpo/seed1", 16)
    monkeypatch.chdir(tmp_path / "outputs/grpo")
    assert hubpub.push_checkpoint("seed1", to_dir=out).checkpoints[0].path == "grpo-seed1/global_step_16"


def test_a_published_run_keeps_its_id_when_a_namesake_appears(tmp_path, out, publish):
    train(RUN_A, tmp_path / "outputs/rloo/seed1", 8)
    publish()
    # Both resume from the published checkpoint, so they have the same opening.
    train(RUN_B, tmp_path / "outputs/grpo/seed1", 16)
    train(RUN_B, tmp_path / "outputs/rloo/seed1", 12)
    publish()
    assert published(out) == {"seed1@8", "seed1@12", "grpo-seed1@16"}
    assert not publish().changed


def test_namesakes_in_two_tables(tmp_path, out):
    train(FIRST, tmp_path / "grpo/seed1", 8)
    train(SECOND, tmp_path / "rloo/seed1", 8)
    tables = "".join(table("checkpoints", f"{method}/*", to_dir=out.name) for method in ("grpo", "rloo"))
    hubpub.sync(write(tmp_path / "sync.toml", tables))
    assert published(out) == {"grpo-seed1@8", "rloo-seed1@8"}


def test_an_id_in_lineage_json_is_never_lengthened(tmp_path, out, publish):
    train(FIRST, tmp_path / "outputs/grpo/seed1", 8)
    train(THIRD, tmp_path / "outputs/rloo/seed1", 8)
    write(tmp_path / "outputs/grpo/seed1/lineage.json", json.dumps({"run_id": "seed1"}))
    publish()
    assert published(out) == {"seed1@8", "rloo-seed1@8"}


def save(run, step, seed):
    shutil.rmtree(run / f"global_step_{step}", ignore_errors=True)
    folder = copy(BASE, run / f"global_step_{step}")
    add_tensors(folder, {"model.norm.weight": np.full(32, seed + step / 100, np.float32)})


def log(run, steps, seed, **fields):
    rows = [{"step": step, "mode": "train", "reward": seed + step / 100, **fields} for step in steps]
    write_lines(run / "metrics.jsonl", rows)
    return opening_of({"reward": rows[0]["reward"]}).suffix


@pytest.mark.parametrize("has_times", [False, True])
def test_without_a_state_the_logs_tell_the_training(run, out, publish, has_times):
    def now():
        return {"timestamp_utc": datetime.now(UTC).isoformat()} if has_times else {}

    log(run, range(1, 7), 1, **now())
    save(run, 2, 1)
    save(run, 3, 1)
    publish()
    later = f"run-{log(run, range(1, 5), 2, **now())}"
    save(run, 2, 2)
    save(run, 4, 2)
    publish()
    assert published(out) == {"run@2", "run@3", f"{later}@2", f"{later}@4"}
    # A resume that starts its log afresh.
    log(run, [5, 6], 2, **now())
    save(run, 6, 2)
    publish()
    assert published(out) == {"run@2", "run@3", f"{later}@2", f"{later}@4", f"{later}@6"}
    assert not publish().changed


def test_a_save_beyond_the_new_log_stays_with_the_old_run(run, out, publish):
    log(run, range(1, 9), 1)
    save(run, 2, 1)
    publish()
    save(run, 8, 1)
    later = f"run-{log(run, [1, 2], 2)}"
    save(run, 2, 2)
    publish()
    assert published(out) == {"run@2", "run@8", f"{later}@2"}


def test_other_weights_are_refused_where_nothing_shows_the_training(run, out):
    save(run, 2, 1)
    hubpub.push_checkpoint(run, to_dir=out)
    save(run, 2, 2)
    with pytest.raises(hubpub.InputError, match="other weights in run/global_step_2"):
        hubpub.push_checkpoint(run, to_dir=out)


def test_a_checkpoint_under_another_name_stays_whole(run, out, publish):
    train(FIRST, run / "ckpts", 8)
    publish(run_id="ckpts")
    before = contents(out / "ckpts")
    publish()
    assert published(out) == {"ckpts@8", "run@8"}
    assert contents(out / "ckpts") == before
