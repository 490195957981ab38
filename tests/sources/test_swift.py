import json

import pytest

from hubpub.errors import InputError
from hubpub.run import Lineage
from tests.folders import write, write_lines
from tests.sources.logs import Read, Trainer, steps


def metrics(step, **values):
    return {**values, "global_step/max_steps": f"{step}/3", "elapsed_time": "6s"}


def batch(step, prompt, scores):
    size = len(scores)
    texts = {"step": [str(step)] * size, "prompt": [prompt] * size, "completion": ["c"] * size}
    return texts | {"Accuracy": scores, "advantages": [0.0] * size, "entropy": [0.3] * size}


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "out/v1-20260102-030405"
    evaluated = {"eval_reward": 1.0, "eval_runtime": 2.0, "eval_samples_per_second": 4.0}
    closing = {"last_model_checkpoint": f"{folder}/checkpoint-3", "best_metric": 0.5, "log_history": [{"step": 2}]}
    log = [metrics(step, loss=0.1, reward=1.0, **{"rewards/Accuracy/mean": 0.5}) for step in (2, 3)]
    write_lines(folder / "logging.jsonl", [*log, metrics(3, **evaluated), metrics(3, train_runtime=9.0), closing])
    lines = [batch(2, "t", [0.0, 1.0]), batch(3, "t", [1.0, 0.0]), batch(3, "e", [1.0, 1.0]), batch(3, "e", [1.0, 1.0])]
    write_lines(folder / "completions.jsonl", lines)
    arguments = {
        "model": "/home/me/.cache/modelscope/hub/models/Qwen/Qwen3-8B",
        "reward_weights": [2.0],
        "resume_from_checkpoint": "/home/me/out/v0-20260101-000000/checkpoint-1",
    }
    write(folder / "args.json", json.dumps(arguments))
    Trainer(folder, save_steps=3, completions=False).train(3)
    return folder


def test_a_folder_of_launches(folder):
    read = Read(folder.parent)
    assert (read.source.format, read.source.name, read.run.source_model) == (
        "ms-swift",
        folder.name,
        "/home/me/.cache/modelscope/hub/models/Qwen/Qwen3-8B",
    )
    assert steps(read.metrics, "train") == [2, 3, 3] and steps(read.metrics, "eval") == [3]
    assert read.run.lineage == Lineage(parent_run_id="v0-20260101-000000", resume_step=1)
    assert read.run.summary == {"last_model_checkpoint": "checkpoint-3", "best_metric": 0.5}


def test_batches_become_rows(folder):
    rows = Read(folder / "completions.jsonl").generations
    assert [row["mode"] for row in rows] == ["train"] * 4 + ["eval"] * 2
    expected = {"step": 2, "prompt": "t", "completion": "c", "rewards/Accuracy": 1.0, "reward": 2.0}
    assert rows[1] == expected | {"advantages": 0.0, "entropy": 0.3, "mode": "train"}


def test_modes_are_unknown_without_the_log(folder):
    (folder / "logging.jsonl").unlink()
    assert len(steps(Read(folder / "completions.jsonl").generations, "unknown")) == 6


def test_a_ragged_batch_is_a_bad_line(folder):
    write_lines(folder / "completions.jsonl", [batch(2, "t", [1.0]), batch(3, "t", [1.0]) | {"completion": []}])
    with pytest.raises(InputError, match=r"completions\.jsonl, line 2"):
        Read(folder)


def test_the_first_versions(tmp_path):
    write_lines(tmp_path / "logging.jsonl", [{"loss": 1.0, "global_step": 1}, {"loss": 0.5, "global_step": "5/10"}])
    line = {"step": ["0"], "messages": [[{"role": "user", "content": "q"}]], "completion": ["c"], "reward": [0.5]}
    write_lines(tmp_path / "completions.jsonl", [line])
    read = Read(tmp_path)
    assert steps(read.metrics) == [1, 5] and not read.run.derived
    assert steps(read.generations, "train") == [1]
    assert (read.generations[0]["prompt"], read.generations[0]["reward"]) == (line["messages"][0], 0.5)


def test_evaluations_of_megatron_3_get_their_own_steps(tmp_path):
    trained = [{"loss": 1.0, "global_step/max_steps": f"{step}/13"} for step in (1, 5, 10)]
    evaluated = {"eval_loss": 0.5}
    write_lines(tmp_path / "logging.jsonl", [*trained[:2], evaluated, trained[2], evaluated, evaluated])
    write(tmp_path / "args.json", json.dumps({"log_interval": 5, "eval_interval": 6}))
    assert steps(Read(tmp_path).metrics, "eval") == [6, 12, 13]


@pytest.mark.parametrize(
    "text",
    [
        r'"caf\u00e9 \ud83d\ude00 \u0000 \" \\ \/ é"',
        r'"\ud800"',
        r'"\udc00"',
        '"2026-01-01"',
        "null",
        "7",
        "NaN",
        '{"a": []}',
    ],
)
def test_any_completion_is_read_as_python_reads_it(tmp_path, text):
    odd = f'{{"step": ["2"], "prompt": ["q"], "completion": [{text}], "answer": [{2**70}]}}'
    write(tmp_path / "completions.jsonl", json.dumps(batch(1, "t", [1.0])) + f"\n{odd}\n")
    first, second = Read(tmp_path).generations
    assert (first["completion"], repr(second["completion"]), second["answer"]) == ("c", repr(json.loads(text)), 2**70)


@pytest.mark.parametrize(
    "line",
    [
        b'{"step": ["2"], "prompt": ["q"], "completion": ["\xff"]}',
        b'{"step": ["2"], "prompt": ["q"], "completion": ["a"]} {"prompt": ["q"], "completion": ["a"]}',
        b'{"step": ["2"], "prompt": ["q"], "completion": ["a"], "deep": %b}' % (b"[" * 200 + b"]" * 200),
        b"null",
    ],
    ids=["not UTF-8", "two objects", "too deep", "no object"],
)
def test_a_bad_line_is_named_among_good_ones(tmp_path, line):
    write(tmp_path / "completions.jsonl", json.dumps(batch(1, "t", [1.0])).encode() + b"\n" + line + b"\n")
    with pytest.raises(InputError, match="line 2"):
        Read(tmp_path)
    assert steps(Read(tmp_path, skip_bad_lines=True).generations) == [1]


def test_the_console_adds_no_rounded_copies(tmp_path):
    logged = [metrics(step, loss=step / 7, reward=1 + step / 7, epoch=step / 3) for step in (1, 2)]
    printed = ({key: f"{value:.4g}" if type(value) is float else value for key, value in row.items()} for row in logged)
    write(tmp_path / "run.log", "".join(f"{row}\n" for row in printed))
    write_lines(tmp_path / "completions.jsonl", [batch(1, "t", [1.0])])
    assert [row["reward"] for row in Read(tmp_path).metrics] == [1.143, 1.286]
    write_lines(tmp_path / "logging.jsonl", logged)
    assert [row["reward"] for row in Read(tmp_path).metrics] == [1 + 1 / 7, 1 + 2 / 7]
