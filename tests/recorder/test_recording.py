"""What the recorder writes, and how the ordinary commands read it."""

import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import hubpub
from hubpub import InputError
from tests import DATA, check_dataset
from tests.generations.logs import column, summary, write_run
from tests.generations.trackers import trainer_calls, write_wandb
from tests.live.jobs import Job
from tests.recorder.scripted import PROBLEMS, GRPOTrainer, even


@pytest.fixture
def run(tmp_path):
    return tmp_path / "outputs/run"


def completions(out, **where):
    rows = hubpub.read_rows(out)
    return sorted(row["completion"] for row in rows if all(row[name] == value for name, value in where.items()))


def pass_at(out, k):
    return hubpub.report(out, out=out.parent / "report", pass_at=[k], correct="reward").groups[0].metrics[f"pass@{k}"]


def test_a_run_with_no_checkpoint_or_tracker_is_published_whole(push, out, run):
    trainer = GRPOTrainer(run).recorded().train(3, ends=False)
    shutil.rmtree(run / "checkpoint-2")
    assert not push(run).notes[1:] and completions(out) == sorted(trainer.seen)
    assert column(out, "metrics", "global_step", "mode") == [(1, "train"), (2, "train"), (2, "eval"), (3, "train")]
    assert pass_at(out, 1).mean == pytest.approx(trainer.state.log_history[2]["eval_reward"])
    assert summary(out, "run")["source_model"] == "lab/base" and not list(check_dataset.problems(out))


def test_no_column_is_recorded_unasked_or_goes_into_an_id(run, tmp_path):
    def ids(folder, problems):
        GRPOTrainer(folder, problems=problems).recorded().train(2)
        text = "".join(path.read_text() for path in folder.glob("_rollouts/*"))
        assert "k-7731" not in text
        return {
            (row["prompt"], row["prompt_id"])
            for line in text.splitlines()
            if (row := json.loads(line).get("row")) and "prompt" in row
        }

    assert ids(run, [one | {"key": "k-7731"} for one in PROBLEMS]) == ids(tmp_path / "other", PROBLEMS[::-1])


def test_values_are_those_that_the_first_function_saw_and_each_returned(push, out, run):
    def spoil(completions, log_extra, **_):
        log_extra("mode", np.array([1, 2]))
        log_extra("answer", ["a", "b"])
        completions[:] = ["0", "0"]
        return (score for score in (np.float32(0.5), None))

    problems = [{"prompt": "cut \ud83d", "answer": {"value": 0.3}, "reward": "mine"}]
    rewards = [spoil, lambda **_: [0.1, math.nan], lambda **_: np.array([1, math.nan])]
    trainer = GRPOTrainer(run, rewards, problems).recorded(columns=["answer", "reward"]).train(1)
    push(run)
    first, second = hubpub.read_rows(out)
    assert [first["completion"], second["completion"]] == trainer.seen and first["prompt"] == "cut \ud83d"
    names = ("rewards/spoil", "rewards/<lambda>", "rewards/<lambda> (2)", "reward", "extra/mode", "extra/answer")
    assert [first[name] for name in names] == [0.5, 0.1, 1, 1.6, 1, "a"]
    assert repr([second[name] for name in names]) == "[None, nan, nan, nan, 2, 'b']"
    assert (first["answer"], first["extra/reward"]) == ({"value": 0.3}, "mine")


def test_problems_that_share_a_prompt_are_not_pooled(push, out, run):
    problems = [{"prompt": "Guess.", "answer": answer} for answer in (0, 1)]
    GRPOTrainer(run, [lambda answer, **_: answer], problems).recorded().train(2)
    push(run)
    assert pass_at(out, 2).mean == 0.5


def test_images_are_stored_once_and_tell_problems_apart(push, out, run, tmp_path):
    Image.new("CMYK", (4, 4), (255, 0, 255, 0)).save(tmp_path / "green.tiff")
    images = [Image.new("RGB", (4, 4), "red"), str(tmp_path / "green.tiff"), None]
    GRPOTrainer(run, problems=[{"prompt": "Which?", "image": image} for image in images]).recorded().train(4)
    push(run)
    rows = check_dataset.load(out, "generations")
    found = {(row["prompt_id"], row["images"] and row["images"][0].getpixel((0, 0))) for row in rows}
    assert {colour for _, colour in found} == {(255, 0, 0), (0, 255, 0), None} and len(dict(found)) == 3
    stored = list(run.glob("_rollouts/images/*"))
    assert len(stored) == 2
    stored[0].unlink()
    stored[0].symlink_to(tmp_path / "green.tiff")
    assert any("lacks recorded images" in note for note in push(run, to_dir=tmp_path / "again").notes)


@pytest.mark.parametrize("file", ["journal", "rollouts"])
def test_a_kill_at_any_byte_leaves_whole_batches(push, run, tmp_path, file):
    trainer = GRPOTrainer(run).recorded().train(3, ends=False)
    shutil.rmtree(run / "checkpoint-2")
    (path,) = run.glob(f"_rollouts/*.{file}.jsonl")
    whole, sizes = path.read_bytes(), set()
    for size in range(len(whole), len(whole) // 3, -len(whole) // 13):
        path.write_bytes(whole[:size])
        push(run, to_dir=(out := tmp_path / str(size)))
        published = completions(out)
        assert published == sorted(trainer.seen[: len(published)]) and len(published) % 2 == 0
        sizes.add(len(published))
    assert len(sizes) >= 3


def test_a_resume_keeps_what_it_did_again_and_marks_it(run):
    job, first = Job(run.parents[1]), GRPOTrainer(run).recorded().train(5, ends=False)
    first.evaluate(ends=False)
    with next(run.glob("_rollouts/*.rollouts.jsonl")).open("a") as file:
        file.write('{"batch": 99, "row": {"prom')
    job.step()
    second = GRPOTrainer(run, seed=1).recorded().train(3, run / "checkpoint-2", ends=False)
    job.step()
    assert completions(job.out, superseded=True) == sorted(first.seen[10:-6])
    job.assert_as_pushed()
    # Back to the first attempt's checkpoint, whose steps then count again.
    third = GRPOTrainer(run, seed=2).recorded().train(6, run / "checkpoint-4")
    job.step()
    job.assert_as_pushed()
    assert completions(job.out, superseded=False) == sorted(first.seen[:20] + third.seen)
    assert completions(job.out, superseded=True) == sorted(first.seen[20:22] + second.seen)


def test_only_a_steps_last_evaluation_counts(push, out, run):
    trainer = GRPOTrainer(run).recorded()
    trainer.evaluate()
    trainer.train(2).evaluate()
    push(run)
    assert completions(out, global_step=0) == sorted(trainer.seen[:6])
    assert completions(out, superseded=True) == sorted(trainer.seen[10:16])
    assert pass_at(out, 1).mean == pytest.approx(trainer.state.log_history[-1]["eval_reward"])


def test_an_evaluation_by_another_script_does_not_replace_the_training(push, out, run):
    trainer = GRPOTrainer(run).recorded().train(2)
    GRPOTrainer(run, seed=1).recorded().evaluate()
    assert any("outside the training" in note for note in push(run).notes)
    assert completions(out) == sorted(trainer.seen)


def test_a_new_training_is_its_own_run_from_its_first_batch(push, out, run):
    first = GRPOTrainer(run).recorded().train(4)
    push(run)
    second = GRPOTrainer(run, seed=1).recorded()
    second._log = lambda **_: None
    second.train(1, ends=False)
    (new,) = push(run).runs
    assert (completions(out, run_id="run"), completions(out, run_id=new.run_id)) == (
        sorted(first.seen),
        sorted(second.seen),
    )
    assert new.metrics_rows == 0


def test_a_later_training_without_the_recorder_is_the_last(push, out, run):
    GRPOTrainer(run).recorded().train(3, ends=False)
    later = GRPOTrainer(run, seed=1).train(2)
    assert push(run).runs[0].generations_rows == 0
    assert column(out, "metrics", "step_time")[0] == later.state.log_history[0]["step_time"]


def test_training_on_in_a_copy_of_the_folder_leaves_the_original(push, out, run):
    first = GRPOTrainer(run).recorded().train(4)
    push(run)
    fork = shutil.copytree(run, run.with_name("fork"))
    GRPOTrainer(fork, seed=1).recorded().train(6, fork / "checkpoint-2")
    assert [one.run_id for one in push(fork).runs] == ["fork"]
    assert completions(out, run_id="run", superseded=False) == sorted(first.seen)
    assert [summary(out, "fork")[key] for key in ("parent_run_id", "resume_step")] == ["run", 2]


def test_a_folder_that_was_moved_is_the_same_run(push, out, run, tmp_path):
    first = GRPOTrainer(run).recorded().train(2)
    push(run)
    moved = Path(shutil.move(run, tmp_path / "elsewhere/run"))
    second = GRPOTrainer(moved, seed=1).recorded().train(4, moved / "checkpoint-2")
    assert [one.run_id for one in push(moved).runs] == ["run"] and completions(out) == sorted(first.seen + second.seen)


def test_a_job_that_got_only_its_checkpoint_back_is_the_same_run(push, out, run, tmp_path):
    first = GRPOTrainer(run).recorded().train(3, ends=False)
    push(run)
    shutil.rmtree(run / "_rollouts")
    second = GRPOTrainer(run, seed=1).recorded().train(4, run / "checkpoint-2")
    push(run)
    assert completions(out, run_id="run") == sorted(first.seen[:10] + second.seen)


def test_a_full_disk_costs_a_batch_and_is_reported(push, out, run, capfd):
    def fill_disk(trainer_state, completions, **_):
        for path in run.glob("_rollouts/*.rollouts.jsonl"):
            if path.is_symlink():
                path.with_suffix(".kept").replace(path)
            elif trainer_state.global_step == 2 and trainer.model.training:
                path.replace(path.with_suffix(".kept"))
                path.symlink_to("/dev/full")
        return even(completions)

    trainer = GRPOTrainer(run, [fill_disk]).recorded()
    assert trainer.train(4).state.global_step == 4 and capfd.readouterr().err.count("recording failed") == 1
    assert any("recording failed at step 3" in note for note in push(run).notes)
    assert completions(out) == sorted(trainer.seen[:10] + trainer.seen[12:])


def test_a_value_that_cannot_be_copied_does_not_stop_the_training(run, capfd):
    loop = []
    loop.append(loop)
    trainer = GRPOTrainer(run, problems=[{"prompt": "q", "answer": loop}]).recorded(columns="answer")
    assert trainer.train(2).state.global_step == 2 and "RecursionError" in capfd.readouterr().err


def test_the_script_keeps_its_own_reward_objects(push, out, run):
    trainer = GRPOTrainer(run).recorded()
    own = trainer.reward_funcs
    assert own == [even]
    own[0] = seven = lambda **_: [7, 7]
    trainer.train(1)
    push(run)
    assert trainer.reward_funcs is own and own == [seven] and column(out, "generations", "reward") == [7, 7]


@pytest.mark.parametrize("is_best_model", [False, True])
def test_an_evaluation_of_other_weights_or_problems_does_not_pass_for_the_last_steps(push, out, run, is_best_model):
    trainer = GRPOTrainer(run, [lambda prompts, **_: [len(trainer.seen) > 20] * 2]).recorded()
    trainer.args.load_best_model_at_end = is_best_model
    trainer._send = lambda event, send=trainer._send, **more: (
        setattr(trainer.state, "best_model_checkpoint", "checkpoint-2"),
        send(event, **more),
    )
    trainer.train(4).evaluate(None if is_best_model else [{"prompt": "A test.", "answer": 0}])
    trainer.state.save_to_json(run / "trainer_state.json")
    push(run)
    assert completions(out, eval_set="outside_training/eval") == sorted(trainer.seen[20:])
    report = hubpub.report(out, out=out.parent / "report", pass_at=[1], correct="reward").groups[0].metrics
    assert (report["pass@1"].mean, report["eval_reward"].mean) == (0, 0) and not completions(out, superseded=True)
    assert column(out, "metrics", "outside_training/eval_reward")[-1] == 1


def test_an_evaluation_that_broke_off_is_no_part_of_the_next(push, out, run):
    trainer = GRPOTrainer(run).recorded().train(1)
    trainer.evaluate(ends=False)
    trainer.evaluate()
    push(run)
    assert completions(out, mode="eval") == sorted(trainer.seen[-6:])


def test_a_resume_without_the_recorder_supersedes_what_it_did_again(push, out, run):
    first = GRPOTrainer(run).recorded().train(3, ends=False)
    GRPOTrainer(run, seed=1).train(4, run / "checkpoint-2")
    push(run)
    assert completions(out, superseded=True) == sorted(first.seen[10:])


def test_a_launch_that_died_at_once_hides_nothing(push, out, run):
    first = GRPOTrainer(run).recorded().train(2)
    GRPOTrainer(run, seed=1).recorded().train(0, ends=False)
    push(run)
    assert completions(out) == sorted(first.seen)


def test_trls_own_files_never_replace_a_published_recording(push, out, run):
    trainer = GRPOTrainer(run).recorded().train(4)
    push(run)
    shutil.rmtree(run / "_rollouts")
    (run / "completions").mkdir()
    sample = {"step": [3], "prompt": ["q"], "completion": ["a sample"], "even": [1.0], "advantage": [0.0]}
    pq.write_table(pa.table(sample), run / "completions/completions_00003.parquet")
    assert [one.run_id for one in push(run).runs] == ["run"] and completions(out) == sorted(trainer.seen)


def test_a_second_stage_on_the_model_in_memory_is_no_seed_of_the_first(push, out, run):
    first, second = GRPOTrainer(run).recorded().train(2), GRPOTrainer(run.with_name("next"), seed=1)
    second.model = first.model
    second.recorded().train(2)
    push(run.parent)
    assert len(hubpub.report(out, out=out.parent / "report").groups) == 2


def test_a_line_that_is_lost_or_of_a_newer_format_is_refused(push, run):
    GRPOTrainer(run).recorded().train(2)
    journal, rollouts = sorted(run.glob("_rollouts/*"))
    rollouts.write_text(rollouts.read_text().partition("\n")[2])
    with pytest.raises(InputError, match=r"line 1: the batch .* --skip-bad-lines"):
        push(run)
    assert push(run, skip_bad_lines=True).runs[0].generations_rows == 9
    journal.write_text(journal.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(InputError, match="Upgrade hubpub"):
        push(run)


def test_what_cannot_be_recorded_is_refused_before_training(run):
    with pytest.raises(InputError, match=r"have no `anwser`.*answer"):
        GRPOTrainer(run).recorded(columns=["anwser"])
    del (trainer := GRPOTrainer(run)).reward_weights
    with pytest.raises(InputError, match="has no reward_weights"):
        trainer.recorded()
    for options in ({}, {"to_dir": run, "columns": ["answer"]}):
        (trainer := GRPOTrainer(run)).add_callback(hubpub.HubpubCallback(**options))
        with pytest.raises(InputError, match=r"attach\(trainer\)"):
            trainer.train(1)


@pytest.mark.slow
def test_an_evaluation_after_training_is_published_at_exit(run, out):
    code = (
        "import pathlib, sys; from tests.recorder.scripted import GRPOTrainer; "
        "_, run, out = map(pathlib.Path, sys.argv); "
        "GRPOTrainer(run).recorded(to_dir=out, checkpoints=False).train(1).evaluate()"
    )
    subprocess.run([sys.executable, "-c", code, run, out], cwd=Path(DATA).parents[1], check=True)
    assert len(completions(out, mode="eval")) == 6


def test_runs_from_two_local_bases_of_one_name_are_no_seeds(push, out, tmp_path):
    for seed, version in enumerate(["v1", "v1", "v2"]):
        (base := tmp_path / version / "tuned").mkdir(parents=True, exist_ok=True)
        trainer = GRPOTrainer(tmp_path / f"outputs/run{seed}", seed=seed).recorded()
        trainer.model.config.name_or_path = str(base)
        trainer.train(2)
    push(tmp_path / "outputs")
    groups = hubpub.report(out, out=tmp_path / "report").groups
    assert sorted(sorted(group.runs) for group in groups) == [["run0", "run1"], ["run2"]]
    assert tmp_path.name not in (out / "hubpub_index.json").read_text()


def test_a_test_set_before_and_after_training_stays_off_the_validation_curve(push, out, run):
    trainer = GRPOTrainer(run, [lambda prompts, **_: [prompt == "A test." for prompt in prompts]]).recorded()
    trainer.evaluate(test := [{"prompt": "A test.", "answer": 0}])
    trainer.train(4).evaluate(test)
    push(run)
    assert set(column(out, "metrics", "eval_reward")) == {None, 0} and pass_at(out, 1).mean == 0
    assert completions(out, eval_set="outside_training/eval") == sorted(trainer.seen[:2] + trainer.seen[-2:])


def test_a_requeued_job_that_only_evaluates_a_test_set_leaves_the_last_step_alone(push, out, run):
    rewards = [lambda prompts, **_: [prompt == "A test." for prompt in prompts]]
    GRPOTrainer(run, rewards).recorded().train(4)
    again = GRPOTrainer(run, rewards, seed=1).recorded().train(4, run / "checkpoint-4")
    again.evaluate([{"prompt": "A test.", "answer": 0}])
    push(run)
    assert set(column(out, "metrics", "eval_reward")) == {None, 0} and pass_at(out, 1).mean == 0


def test_no_logged_extra_and_no_nested_image_is_lost(push, out, run, tmp_path):
    def first(log_extra, **_):
        log_extra("note", ["a", "b"])
        log_extra("note", ["c", "d"])
        log_extra("batch", [7])
        return [0, 1]

    turned = Image.Exif()
    turned[0x0112] = 6
    Image.new("RGB", (4, 2)).save(tmp_path / "photo.jpg", exif=turned)
    problem = {"prompt": "q", "image": str(tmp_path / "photo.jpg"), "info": {"key": Image.new("RGB", (1, 1), "red")}}
    GRPOTrainer(run, [first], [problem]).recorded(columns="info").train(1)
    push(run)
    row = check_dataset.load(out, "generations")[1]
    assert (row["note"], row["note (2)"], row["batch"]) == ("b", "d", [7])
    assert row["images"][0].size == (2, 4) and row["info/key"][0].getpixel((0, 0)) == (255, 0, 0)


def test_a_plain_logs_own_superseded_column_takes_no_row_out(push, out, tmp_path):
    rows = [{"step": 1, "mode": "eval", "prompt": f"q{n}", "completion": "a", "reward": n} for n in (0, 1)]
    push(write_run(tmp_path / "plain", generations=[row | {"superseded": bool(row["reward"])} for row in rows]))
    assert pass_at(out, 1).mean == 0.5


def test_a_trackers_folder_in_another_table_is_no_second_run(out, run, tmp_path):
    trainer = GRPOTrainer(run).recorded().train(4)
    calls, axes = trainer_calls(trainer.state.log_history), {"*": "train/global_step"}
    write_wandb(tmp_path / "tracked", calls, name="run", axes=axes)
    tables = (f'[[generations]]\npaths = ["{path}"]\nto_dir = "out"\n' for path in ("tracked", "outputs/run"))
    (config := tmp_path / "sync.toml").write_text("".join(tables))
    for _ in range(2):
        assert any("has the recording" in note for note in hubpub.sync(config).notes)
        assert [one.run_id for one in hubpub.show(out).runs] == ["run"] and completions(out) == sorted(trainer.seen)
