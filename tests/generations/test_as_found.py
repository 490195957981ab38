"""Logs in the shapes that public repositories have are read rightly, and nothing in a run's folder is passed over."""

import json

import pytest

from hubpub.errors import InputError
from tests.folders import write, write_lines
from tests.generations.logs import column, completions, summary, train, write_run
from tests.sources.logs import Trainer


@pytest.mark.parametrize(
    ("row", "mode"),
    [
        ({"type": "eval", "reward": 1}, "eval"),
        ({"record_type": "Validation", "loss": 1}, "eval"),
        ({"split": "train", "stage": "eval", "reward": 1}, "eval"),
        ({"stage": "train", "val/x": 1}, "train"),
        ({"reward_type": "test", "type": "test_generation", "loss": 1}, "train"),
        ({"eval_split": "test", "run_name": "test", "reward": 1}, "train"),
        ({"env/all/reward/total": 1, "test/env/all/reward/total": 1}, "train"),
        ({"actor/lr": 1, "val/acc": 1}, "train"),
        ({"kl": 1, "val/ratio": 1}, "train"),
        ({"score": 1, "eval_loss": 1, "train/epoch": 1}, "eval"),
    ],
    ids=str,
)
def test_the_mode_of_a_metrics_row(push, out, tmp_path, row, mode):
    push(write_run(tmp_path / "run", [{"step": 1, **row}]))
    assert column(out, "metrics", "mode") == [mode]


@pytest.mark.parametrize("odd", [None, 2**70], ids=["in bulk", "row by row"])
def test_the_mode_of_generations(push, out, tmp_path, odd):
    labels = [("train", None), ("train", "val"), (None, "other"), ("test_hard", "train")]
    rows = [{"step": step, "split": a, "phase": b, "reward": odd or 1.5} for step, (a, b) in enumerate(labels)]
    push(write_run(tmp_path / "run", generations=rows))
    assert column(out, "generations", "mode") == ["train", "eval", "unknown", "eval"]


def test_each_reward_comes_from_its_own_key(push, out, tmp_path):
    push(write_run(tmp_path / "run", [{"step": 1, "env/all/reward/total": 0.25, "test/env/all/reward/total": 0.5}]))
    assert {mode: one["last"] for mode, one in summary(out, "run")["reward"].items()} == {"train": 0.25, "eval": 0.5}


@pytest.mark.parametrize("name", ["grpo_step", "iteration", "current_steps", "train/global_step"])
@pytest.mark.parametrize("named", ["", "metrics.jsonl"])
def test_a_step_of_another_name(push, out, tmp_path, name, named):
    push(write_run(tmp_path / "run", [{name: step, "update": "x", "reward": 1} for step in (10, 20)]) / named)
    assert column(out, "metrics", "global_step") == [10, 20]


def test_the_step_column_stays_as_the_log_grows(push, out, tmp_path):
    rows = [{"iteration": 1, "reward": 1}, {"iteration": 2, "step": 40, "eval_reward": 1}, {"iteration": "final"}]
    for count in (1, 2, 3):
        push(write_run(tmp_path / "run", rows[:count]))
    assert column(out, "metrics", "global_step") == [1, 40, "final"]


def test_a_logged_mode_that_changes_is_still_another_run(push, tmp_path):
    push(write_run(tmp_path / "run", train([1], mode="eval")))
    with pytest.raises(InputError, match="different run"):
        push(write_run(tmp_path / "run", train([1])))


@pytest.mark.parametrize("between", ["\n", "", "\r\n\r\n"])
@pytest.mark.parametrize("named", ["run/generations.jsonl", "run/samples.jsonl"])
def test_indented_objects(push, out, tmp_path, between, named):
    rows = completions([1, 2, 3], note={"text": "}\n{"})
    text = between.join(json.dumps(row, indent=2) for row in rows)
    assert "half-written" in "".join(push(write(tmp_path / named, text[:-9])).notes)
    push(write(tmp_path / named, text))
    assert column(out, "generations", "global_step", "note") == [(step, {"text": "}\n{"}) for step in (1, 2, 3)]
    with pytest.raises(InputError, match="line 1: it is not valid JSON"):
        push(write(tmp_path / named, text.replace('"step"', "step", 1)))


def test_a_reward_inside_an_object(push, out, tmp_path):
    rows = [{"doc_id": n, "resps": [["2"]], "metrics": {"task": {"reward": n / 2}}} for n in range(3)]
    push(write_lines(tmp_path / "run/samples.jsonl", rows), reward_column="metrics/task/reward")
    assert column(out, "generations", "reward", "metrics") == [(n / 2, rows[n]["metrics"]) for n in range(3)]


@pytest.mark.parametrize("copies_rows", [False, True])
def test_a_scripts_metrics_do_not_hide_the_trainers_files(push, out, tmp_path, copies_rows):
    trainer = Trainer(tmp_path / "run", events=False).train(4)
    history = json.loads((trainer.checkpoint(4) / "trainer_state.json").read_text())["log_history"]
    write_run(trainer.folder, [(row if copies_rows else {}) | {"step": row["step"], "gpu_gb": 7} for row in history])
    assert push(trainer.folder).runs[0].generations_rows == 16
    for name in ("reward", "gpu_gb"):
        assert sum(value is not None for value in column(out, "metrics", name)) == 4


def test_a_run_that_logs_everything_itself_stays_plain_and_the_rest_is_named(push, tmp_path):
    run = write_run(Trainer(tmp_path / "run").train(4).folder, train([1]), completions([1]))
    write(run / "analysis/scores.csv", "a\n1\n")
    write(run / "empty.log", "")
    write_run(run / "old", train([1]))
    result = push(run)
    assert [(one.format, one.generations_rows) for one in result.runs] == [("plain", 1)]
    (note,) = (note for note in result.notes if "not published" in note)
    assert "analysis/scores.csv, completions/completions_00001.parquet, " in note and "and 4 more" in note


def test_rollouts_in_step_folders(push, out, tmp_path):
    run = write_run(tmp_path / "run", train([1, 2]))
    for step, name in ((2, "train_rollouts"), (2, "eval_math_rollout_summaries"), (10, "sample_rollouts")):
        write_lines(run / f"iteration_{step:06}/{name}.jsonl", [{"total_reward": 1}])
    assert not any("not published" in note for note in push(run).notes)
    assert column(out, "generations", "global_step", "mode") == [(2, "eval"), (2, "train"), (10, "unknown")]


@pytest.mark.parametrize(
    ("names", "runs"),
    [(["a_trainer_state", "b_trainer_state"], ["a", "b"]), (["trainer_state_4", "trainer_state_8"], ["x"])],
)
def test_renamed_states(push, tmp_path, monkeypatch, names, runs):
    states = [
        write(tmp_path / f"x/{name}.json", json.dumps({"log_history": [{"step": 1, "loss": number}]}))
        for number, name in enumerate(names)
    ]
    monkeypatch.chdir(tmp_path / "x")
    assert [run.run_id for run in push(*(state.name for state in states)).runs] == runs


def test_a_chart_of_several_runs(push, out, tmp_path):
    header = ",".join(f"{run} - train/reward{end}" for run in ("lr 1/2", "b") for end in ("", "__MIN", "__MAX"))
    chart = write(tmp_path / "x/export.csv", f"Step,{header}\n1,0.25,0.25,0.25,,,\n2,0.5,0.5,0.5,1,1,1\n")
    push(chart)
    assert column(out, "metrics", "run_id", "global_step", "train/reward") == [
        ("b", 2, 1),
        ("lr-1-2", 1, 0.25),
        ("lr-1-2", 2, 0.5),
    ]
    assert [run.run_id for run in push(chart, run_id="x", to_dir=tmp_path / "one").runs] == ["x"]


def test_easyr1(push, out, tmp_path):
    def row(step):
        return {"step": step, "reward": {"overall": step / 4}, "critic": {"score": {"mean": step / 4}}}

    write(tmp_path / "run/experiment_config.json", '{"algorithm": {"adv_estimator": "grpo"}, "data": {"seed": 1}}')
    for rows in ([row(1), row(2)], [{"step": 2, "val": {"reward_score": 0.125}}, row(3)]):
        write_lines(tmp_path / "run/experiment_log.jsonl", rows)
        push(tmp_path / "run")
    published = summary(out, "run")
    assert published["hyperparameters"] == {"algorithm.adv_estimator": "grpo", "data.seed": 1}
    assert published["rows"] == {"metrics": 4}
    assert {mode: one["last"] for mode, one in published["reward"].items()} == {"train": 0.75, "eval": 0.125}


def test_llama_factory_logs_each_step_once_before_and_after_a_save(push, out, tmp_path):
    progress = [{"current_steps": step, "total_steps": 30, "loss": 1 / step, "lr": 0.1} for step in (10, 20, 30)]
    write_lines(tmp_path / "run/trainer_log.jsonl", progress[:2])
    push(tmp_path / "run")
    history = [{"step": step, "loss": 1 / step, "grad_norm": 1.0, "learning_rate": 0.1} for step in (10, 20)]
    write(tmp_path / "run/checkpoint-20/trainer_state.json", json.dumps({"global_step": 20, "log_history": history}))
    write_lines(tmp_path / "run/trainer_log.jsonl", progress)
    push(tmp_path / "run")
    assert column(out, "metrics", "global_step", "grad_norm", "lr") == [(10, 1, 0.1), (20, 1, 0.1), (30, None, 0.1)]
