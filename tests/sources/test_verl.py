import json
import math
import os
import time

import pytest

import hubpub
from hubpub.errors import InputError
from hubpub.run import Reading
from hubpub.sources.find import find_sources
from tests.folders import write, write_lines
from tests.sources.logs import Read, steps, write_events

SCORE, VALIDATION = "critic/score/mean", "val-core/openai/gsm8k/acc/mean@1"
RAY = "\x1b[36m(TaskRunner pid=7)\x1b[0m "


def dump(path, **extras):
    return write_lines(path, [{"input": "q", "output": "a", "score": 1.0, "step": int(path.stem), **extras}])


def file_log(path, numbers):
    return write_lines(path, [{"step": step, "data": {SCORE: step / 7}} for step in numbers])


def test_console_lines_among_other_output(tmp_path):
    log = (
        f"{RAY}{{'actor_rollout_ref': {{'actor': {{}},\n{RAY} 'model': {{'lora': None,\n'path': '/data/me/Qwen3-8B'\n"
        f"{RAY}step:0 - {VALIDATION}:np.float64(0.25)\r\n"
        "[response] step:1 - add 3/4: then step:2 - carry:1\n"
        f"Progress: 1%\r{RAY}step:1 - {SCORE}:-1e-05 - a/n:np.int32(2) - a/on:True - a/kl:np.float64(nan)"
        " - val-aux/my set:v2/acc:0.5\x1b[32m [repeated 2x across cluster]\x1b[0m\n"
        f"{RAY}step:2 - {SCORE}:0.500 - a/max:infTraining Progress: 2%\n"
        f"{RAY}step:3 - {SCORE}:0.7"
    )
    read = Read(write(tmp_path / "exp/logs/train.log", log))
    assert math.isnan(read.metrics[1].pop("a/kl"))
    assert read.metrics == [
        {"global_step": 0, "mode": "eval", VALIDATION: 0.25},
        {"global_step": 1, "mode": "train", SCORE: -1e-05, "a/n": 2, "a/on": True, "val-aux/my set:v2/acc": 0.5},
        {"global_step": 2, "mode": "train", SCORE: 0.5, "a/max": math.inf},
    ]
    assert (read.source.name, read.run.source_model) == ("exp", "/data/me/Qwen3-8B") and "half-written" in read.notes


def test_a_job_that_died_before_its_first_step(tmp_path):
    with pytest.raises(InputError, match="no step yet"):
        Read(write(tmp_path / "train.log", "(main_task pid=1) {'actor_rollout_ref': {'actor': 1,\nTraceback\n"))


def test_launches_and_copies_of_the_console(tmp_path):
    for name, numbers in {"a-resumed.log": (3, 4), "first.log": (1, 2, 3), "slurm-1.out": (1, 2, 3)}.items():
        write(tmp_path / name, "".join(f"step:{step} - {SCORE}:{len(numbers)}\n" for step in numbers))
    assert steps(Read(tmp_path).metrics) == [1, 2, 3, 3, 4]


def test_the_file_logger_names_the_run(tmp_path):
    path = file_log(tmp_path / "project/grpo-7b.jsonl", [1])
    file_log(tmp_path / "project/ppo.jsonl", [1])
    assert [source.name for source in find_sources([tmp_path])] == ["grpo-7b", "ppo"]
    assert Read(path).metrics == [{"global_step": 1, "mode": "train", SCORE: 1 / 7}]


def test_loggers_fill_each_others_gaps_and_the_most_exact_wins(tmp_path):
    file_log(tmp_path / "project/exp.jsonl", [3, 4])
    write(tmp_path / "train.log", "".join(f"step:{step} - {SCORE}:{step / 7:.3f}\n" for step in (1, 2, 3, 4, 5)))
    events = [(step, {SCORE: step / 7}) for step in (2, 3, 4)]
    write_events(tmp_path / "tensorboard_log/project/exp/events.out.tfevents.1.host", events)
    scores = [row[SCORE] for row in Read(tmp_path).metrics]
    assert scores == [0.143, pytest.approx(2 / 7, abs=1e-7), 3 / 7, 4 / 7, 0.714]


def test_an_experiment_spread_over_verls_default_folders(tmp_path):
    for name in ("one", "two"):
        dump(tmp_path / f"checkpoints/project/{name}/rollout_data/1.jsonl")
        dump(tmp_path / f"validation_data/{name}/1.jsonl")
        write_events(tmp_path / f"tensorboard_log/project/{name}/events.out.tfevents.1", [(1, {SCORE: 1, "a": 2})])
    found = sorted((source.name, source.format, len(source.files)) for source in find_sources([tmp_path]))
    assert found == [("one", "verl", 3), ("two", "verl", 3)]


def test_dumps_get_their_mode_from_their_folder(tmp_path):
    for step in (2, 10):
        dump(tmp_path / f"rollout_data/{step}.jsonl")
    dump(tmp_path / "val_generations/10.jsonl", reward=0.5, acc=True)
    rows = Read(tmp_path).generations
    assert rows[0] == {"prompt": "q", "completion": "a", "reward": 1.0, "step": 2, "global_step": 2, "mode": "train"}
    assert steps(rows, "train") == [2, 10] and (rows[2]["mode"], rows[2]["reward"], rows[2]["score"]) == (
        "eval",
        0.5,
        1,
    )


def test_dumps_that_share_a_folder(tmp_path):
    path = dump(tmp_path / "dumps/1.jsonl")
    assert steps(Read(path).generations, "unknown") == [1]
    dump(tmp_path / "dumps/2.jsonl", reward=1.0)
    assert [row["mode"] for row in Read(tmp_path).generations] == ["train", "eval"]


@pytest.mark.parametrize("name", ["metrics/verl_file_logger.jsonl", "logs/train_metrics.jsonl", "metrics/log.jsonl"])
def test_a_file_log_without_a_name_of_its_own(tmp_path, name):
    logs = [file_log(tmp_path / experiment / name, [1]) for experiment in ("dapo", "grpo")]
    dump(tmp_path / "dapo/rollout_data/1.jsonl")
    for paths in ([tmp_path], logs):
        assert [source.name for source in find_sources(paths)] == ["dapo", "grpo"]


def test_the_folder_that_verl_ran_in_is_one_run(tmp_path):
    write(tmp_path / "job/verl_demo.log", f"step:1 - {SCORE}:{1 / 7}\n")
    file_log(tmp_path / "job/project/exp.jsonl", [1])
    dump(tmp_path / "job/checkpoints/project/exp/rollout_data/1.jsonl")
    read = Read(tmp_path / "job")
    assert (read.source.name, steps(read.metrics), steps(read.generations)) == ("job", [1], [1])


@pytest.mark.parametrize("odd", [None, {"step": None}, {"score": "n/a"}, {"new": [1]}, "broken"], ids=str)
def test_many_small_dumps_are_parsed_together_with_the_same_result(tmp_path, odd):
    logged = {
        step: [{"input": "q", "output": f"a{n}", "score": n / 2, "step": step} for n in (0, 1)] for step in range(1, 13)
    }
    if isinstance(odd, dict):
        logged[6][1] |= odd
    for step, rows in logged.items():
        text = "".join(json.dumps(row) + "\n" for row in rows)
        write(tmp_path / f"run/rollout_data/{step}.jsonl", text + "broken\n" * (odd == "broken" and step == 6))
    result = hubpub.push_generations(tmp_path / "run", to_dir=tmp_path / "out", skip_bad_lines=True)
    found = [(row["global_step"], row["reward"], row.get("new")) for row in hubpub.read_rows(tmp_path / "out")]
    assert found == [(step, row["score"], row.get("new")) for step, rows in logged.items() for row in rows]
    assert ("6.jsonl: left out 1 bad line: 3." in "".join(result.notes)) == (odd == "broken")


def test_a_dump_that_appears_after_the_search_is_not_called_unpublished(tmp_path):
    line = '{"input": "q", "output": "a", "score": 1}\n'
    write(tmp_path / "rollout_data/1.jsonl", line)
    (source,) = find_sources([tmp_path])
    for name in ("rollout_data/2.jsonl", "mine.jsonl"):
        os.utime(write(tmp_path / name, line), (time.time() + 1,) * 2)
    source.read(reading := Reading())
    assert list(reading.notes) == [f"{tmp_path}: not published with the run: mine.jsonl."]
