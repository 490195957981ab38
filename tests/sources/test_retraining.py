"""A folder that was trained in more than once gives only its last training, and a single training loses no row."""

import json
import os
import shutil

import pytest

from hubpub.sources.find import find_sources
from tests.folders import write, write_lines
from tests.generations.trackers import TRAINER_AXES, trainer_calls, verl_calls, write_wandb
from tests.sources.logs import Read, Trainer, steps, write_events

SCORE, VALIDATION = "critic/score/mean", "val-core/math/acc/mean@1"
NOTE = "only the last training"


def set_times(folder, seconds):
    for path in folder.rglob("*"):
        os.utime(path, (seconds, seconds))


def lay_over(old, new, folder, times):
    """`times` says whose files seem to be the newer: a copy may give them any."""
    old_time, new_time = {"true": (1000, 2000), "equal": (1000, 1000), "reversed": (2000, 1000)}[times]
    for source, seconds in ((old, old_time), (new, new_time)):
        set_times(source, seconds)
        shutil.copytree(source, folder, dirs_exist_ok=True)
    return Read(folder)


def content(read):
    run = read.run
    return repr((read.metrics, read.generations, run.history, run.hyperparameters, run.final_step, run.summary))


def assert_is_only(read, folder):
    assert content(read) == content(Read(folder))
    assert read.notes.count(NOTE) == 1


every_time = pytest.mark.parametrize("times", ["true", "equal", "reversed"])


@every_time
@pytest.mark.parametrize(
    ("old", "new", "until"),
    [
        ({}, {"seed": 1, "launches": 1}, 16),
        ({}, {"launches": 1, "weights": [2.0, 1.0]}, 16),
        ({"launches": 1}, {"seed": 1}, 16),
        ({}, {"launches": 1}, 8),
        ({}, {"seed": 1, "launches": 1}, 3),
        ({}, {"seed": 1, "launches": 1, "logging_steps": 2}, 8),
        ({}, {"seed": 1, "events": False}, 8),
        ({}, {"seed": 1, "events": False}, 16),
        ({}, {"seed": 1, "events": False}, 3),
        ({"events": False}, {"seed": 1}, 6),
        ({"events": False}, {"seed": 1, "events": False}, 8),
        ({"events": False}, {"seed": 1, "events": False}, 6),
        ({"events": False}, {"seed": 1, "events": False}, 2),
        ({"events": False, "logging_steps": 2}, {"seed": 1, "events": False, "logging_steps": 2}, 8),
        ({"completions": False}, {"seed": 1, "launches": 1, "completions": False}, 2),
    ],
    ids=str,
)
def test_a_trainer_in_a_used_folder(tmp_path, times, old, new, until):
    old, new = Trainer(tmp_path / "old", **old).train(16), Trainer(tmp_path / "new", **new).train(until)
    assert_is_only(lay_over(old.folder, new.folder, tmp_path / "run", times), new.folder)


@every_time
@pytest.mark.parametrize("saved_by", ["old", "new"])
def test_a_state_at_the_root(tmp_path, times, saved_by):
    for seed, (name, until) in enumerate([("old", 16), ("new", 8)]):
        trainer = Trainer(tmp_path / name, seed=seed, events=False).train(until)
        write(trainer.checkpoint(until) / "reward_state.json", json.dumps({"of": name}))
        if name == saved_by:
            shutil.copy(trainer.checkpoint(until) / "trainer_state.json", trainer.folder)
    read = lay_over(tmp_path / "old", tmp_path / "new", tmp_path / "run", times)
    assert_is_only(read, tmp_path / "new")
    assert read.run.reward_state != {"of": "old"}


def test_the_note_names_what_is_left_out_however_long_its_path(tmp_path):
    old, new = Trainer(tmp_path / "old").train(16), Trainer(tmp_path / "new", seed=1, launches=1).train(8)
    folder = tmp_path / ("experiments" * 10) / "run"
    notes = lay_over(old.folder, new.folder, folder, "true").notes
    assert f"Left out: rows of {folder}/runs/" in notes and f"{folder}/checkpoint-12/trainer_state.json" in notes


def test_a_live_retraining_whose_first_completions_are_the_same(tmp_path):
    old = Trainer(tmp_path / "old", events=False).train(16)
    new = Trainer(tmp_path / "new", seed=1, events=False).train(3)
    shutil.copy(old.folder / "completions/completions_00001.parquet", new.folder / "completions")
    assert_is_only(lay_over(old.folder, new.folder, tmp_path / "run", "true"), new.folder)


def test_completions_that_outlived_their_checkpoints(tmp_path):
    old = Trainer(tmp_path / "old", events=False).train(16).rotate(4, 8, 12, 16)
    new = Trainer(tmp_path / "new", seed=1, events=False).train(10)
    assert_is_only(lay_over(old.folder, new.folder, tmp_path / "run", "true"), new.folder)


@pytest.mark.parametrize("events", [True, False])
@pytest.mark.parametrize("logging_steps", [1, 2])
def test_a_resume_in_place_is_one_training_whatever_the_times(tmp_path, events, logging_steps):
    trainer = Trainer(tmp_path, events=events, logging_steps=logging_steps).train(14)
    trainer.seed = 1
    trainer.train(10, trainer.checkpoint(4))
    for number, path in enumerate(sorted(tmp_path.rglob("*"), reverse=True)):
        os.utime(path, (1000 + number / 100,) * 2)
    read = Read(tmp_path)
    assert set(steps(read.generations)) == set(range(logging_steps, 15, logging_steps))
    assert NOTE not in read.notes


def test_a_tracker_of_the_earlier_training_is_no_launch_of_the_later(tmp_path):
    old = Trainer(tmp_path / "job/run", events=False).train(12)
    write_wandb(tmp_path / "job", trainer_calls(old._history), config={"output_dir": "run"}, axes=TRAINER_AXES)
    assert len(find_sources([tmp_path])[0].launches()) == 1
    Trainer(old.folder, seed=1, events=False).train(8)
    (source,) = find_sources([tmp_path])
    assert (source.tracker_id(), source.launches()) == (None, [])
    read = Read(tmp_path)
    assert (steps(read.metrics), max(steps(read.generations))) == (list(range(1, 9)), 8)


def verl(folder, logger, until, score, launch=1, validations=(0, 4, 8)):
    """Write one launch from the first step, as verl does in a folder that it may have used before."""
    rows = {0: {}} | {step: {SCORE: score + step / 64} for step in range(1, until + 1)}
    for step, row in rows.items():
        row |= {VALIDATION: score} if step in validations else {}
        for name in [*(["rollout_data"] if step else []), *(["validation_data"] if step in validations else [])]:
            write_lines(folder / f"{name}/{step}.jsonl", [{"input": "q", "output": "a", "score": score}])
    if logger == "console":
        with (folder / "train.log").open("a") as log:
            log.write(repr({"actor_rollout_ref": {"model": {"path": f"org/model-{launch}"}}}) + "\n")
            log.writelines(
                f"step:{n} - " + " - ".join(f"{k}:{v}" for k, v in row.items()) + "\n" for n, row in rows.items()
            )
    elif logger == "events":
        write_events(folder / f"tensorboard_log/events.out.tfevents.{launch}", list(rows.items()))
    elif logger == "file":
        write_lines(
            folder / "logs/metrics.jsonl",
            [{"step": step, "data": {"actor/lr": 1, **row}} for step, row in rows.items()],
        )
    return folder


@pytest.mark.parametrize(
    ("logger", "old_time"),
    [("console", 1000), ("console", 4e9), ("events", 1000), ("events", 4e9), ("file", 1000)],
)
def test_verl_in_a_used_folder(tmp_path, logger, old_time):
    run = verl(tmp_path / "run", logger, 10, 0.25)
    before = find_sources([run])[0].launches()
    set_times(run, old_time)
    for folder in (run, tmp_path / "alone"):
        verl(folder, logger, 6, 0.5, launch=2, validations=(0, 3, 6))
    read = Read(run)
    assert_is_only(read, tmp_path / "alone")
    assert read.run.source_model == ("org/model-2" if logger == "console" else None)
    assert set(before).isdisjoint(read.source.launches())


def test_old_events_beside_verls_new_file_log(tmp_path):
    run = verl(tmp_path / "run", "events", 10, 0.25)
    set_times(run, 1000)
    for folder in (run, tmp_path / "alone"):
        verl(folder, "file", 6, 0.5)
    assert_is_only(Read(run), tmp_path / "alone")


def test_dumps_past_the_end_of_a_single_trainings_log_stay(tmp_path):
    verl(tmp_path, "file", 6, 0.25)
    verl(tmp_path, None, 10, 0.25)
    assert max(steps(Read(tmp_path).generations)) == 10


@pytest.mark.parametrize("later_id", ["a", "b"])
def test_each_training_in_wandb_is_a_run_and_the_last_gets_the_files(tmp_path, later_id):
    config = {"actor_rollout_ref": {}, "trainer": {"rollout_data_dir": "run/rollout_data"}}
    for launch, (run_id, until) in enumerate([("a", 10), (later_id, 6)]):
        verl(tmp_path / "run", None, until, launch, validations=())
        write_wandb(tmp_path, verl_calls(range(1, until + 1), launch), run_id, "exp", config, launch=launch)
    set_times(tmp_path, 1000)
    last, first = find_sources([tmp_path])
    assert (last.name, first.tracker_id()) == ("run", "a")
    assert set(first.launches()).isdisjoint(last.launches())
    read = Read(tmp_path, name="run")
    assert steps(read.metrics) == steps(read.generations) == list(range(1, 7))


def swift(folder, numbers, score):
    rows = [{"loss": score + step, "global_step/max_steps": f"{step}/9"} for step in numbers]
    closing = {"last_model_checkpoint": f"checkpoint-{numbers[-1]}", f"only_{score}": 1}
    batches = [{"step": [step], "prompt": ["q"], "completion": ["a"], "acc": [score]} for step in numbers]
    folder.mkdir(exist_ok=True)
    for name, lines in (("logging.jsonl", [*rows, closing]), ("completions.jsonl", batches)):
        with (folder / name).open("a") as log:
            log.writelines(json.dumps(line) + "\n" for line in lines)
    return folder


def test_swifts_appended_logs(tmp_path):
    swift(tmp_path / "run", [1, 2, 3, 4, 5], 0.25)
    for folder in (tmp_path / "run", tmp_path / "alone"):
        swift(swift(folder, [1, 2, 3], 0.5), [3, 4], 0.75)
    read = Read(tmp_path / "run")
    assert_is_only(read, tmp_path / "alone")
    assert steps(read.metrics) == steps(read.generations) == [1, 2, 3, 3, 4]


def test_swifts_first_completions_of_a_retraining_do_not_join_the_earlier_one(tmp_path):
    log = swift(tmp_path / "run", [1, 2, 3], 0.25) / "logging.jsonl"
    logged, before = log.read_bytes(), Read(tmp_path / "run").generations
    swift(tmp_path / "run", [1], 0.5)
    log.write_bytes(logged)
    read = Read(tmp_path / "run")
    assert read.generations == before and "start another training" in read.notes


def test_two_writers_that_lag_are_one_training(tmp_path):
    write(tmp_path / "configs/orchestrator.json", "{}")
    orchestrator, trainer = "train/agg/all/agent/reward/mean", "loss/mean"
    rows = [
        {"step": step, key: step / 7, "time/step": 1.5}
        for pair in ((1, 2), (3, 4))
        for key in (orchestrator, trainer)
        for step in pair
    ]
    write_lines(tmp_path / "metrics.jsonl", rows)
    assert Read(tmp_path).metrics == rows


def test_the_event_files_of_a_scripts_ranks_are_one_training(tmp_path):
    for rank in (1, 2):
        write_events(tmp_path / f"events.out.tfevents.{rank}", [(n, {"train/loss": rank / n}) for n in (1, 2, 3)])
    assert steps(Read(tmp_path).metrics) == [1, 2, 3, 1, 2, 3]


def test_the_events_of_an_unknown_script_that_ran_twice(tmp_path):
    for launch, until in ((1, 3), (2, 2)):
        scalars = [(step, {"charts/return": launch / step, "charts/length": 9}) for step in range(1, until + 1)]
        write_events(tmp_path / f"events.out.tfevents.{launch}", scalars, started=1.8e9 + 100 * launch)
    assert [row["charts/return"] for row in Read(tmp_path).metrics] == [2, 1]


def test_a_plain_log_stays_whole(tmp_path):
    write_lines(tmp_path / "metrics.jsonl", [{"step": step, "reward": n / 7} for n, step in enumerate([1, 2, 1, 2])])
    assert steps(Read(tmp_path).metrics) == [1, 2, 1, 2]
