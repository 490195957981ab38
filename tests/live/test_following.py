"""Whatever a trainer does between passes, each pass publishes the rows that a whole reading gives."""

import gzip
import json
import math
import random

import pytest

import hubpub
from hubpub.dataset import shards
from tests import check_dataset
from tests.folders import contents, write, write_lines
from tests.generations.logs import column, completions, summary, train
from tests.live.jobs import append, as_lines, grow
from tests.sources.logs import Trainer

pytestmark = pytest.mark.slow

SECRET = "hf_" + "qWeRtYuIoPaSdFgHjKlZxCvBnM12345678"


def awkward_rows(draw, steps):
    """Evals that sort before the train rows or arrive late, new columns, changing types, and rows without a step."""
    for step in steps:
        for mode in ["train"] + ["eval"] * (draw.random() < 0.3):
            at = max(step - draw.choice([0, 0, 0, 4]), 1) if mode == "eval" else step
            for index in draw.sample(range(3), 3):
                row = {"step": at, "mode": mode, "prompt_index": index, "completion": f"{step} {draw.random()}"}
                row["reward"] = draw.choice([0, 1] + [0.5, math.nan] * (step > 8))
                row["answer"] = draw.choice([12] + [0.5] * (step > 12) + ["x"] * (step > 20))
                row |= {f"late_{step // 15}": [step] * draw.randrange(2), "note": "n" if step > 25 else None}
                yield row | ({"step": None} if draw.random() < 0.01 else {})


@pytest.mark.parametrize("seed", range(4))
def test_a_plain_log_cut_anywhere(job, tiny_chunks, monkeypatch, seed):
    monkeypatch.setattr(shards, "MAX_SMALL_FILES", 6)
    draw = random.Random(seed)
    log = as_lines(awkward_rows(draw, range(1, 36)))
    cuts = sorted(draw.sample(range(300, len(log)), 11))
    for start, stop in zip([0, *cuts], [*cuts, len(log)], strict=True):
        append(job.run / "generations.jsonl", log[start:stop])
        job.step()
        job.assert_as_pushed()
        assert len(job.files()) <= 7
    assert len(job.files()) > 1 and not job.step().changed


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"events": False},
        {"eval_steps": 3, "eval_prompts": 1},
        {"eval_steps": 2, "events": False, "weights": [2, 1]},
    ],
    ids=str,
)
def test_trl_with_a_restart(job, parsed, settings):
    trainer = Trainer(job.run, **settings)
    for until in (2, 5, 6, 9, 14, 15):
        # The same launch, seen later.
        trainer.launches = 0
        trainer.train(until)
        parsed.clear()
        job.step()
        read = sum(parsed)
        job.assert_as_pushed()
    assert read <= 8 and len(job.files()) > 1
    trainer.seed = 1
    trainer.train(17, resume=trainer.checkpoint(12))
    early = {path: data for path, data in job.tables().items() if "00000" in path}
    job.step()
    job.assert_as_pushed()
    assert early.items() <= job.tables().items() and not job.step().changed


def dump(job, folder, step, text="a", **fields):
    rows = [{"input": "q", "output": f"{text}{n}", "score": n / 2, "step": step, **fields} for n in range(3)]
    return write_lines(job.run / folder / f"{step}.jsonl", rows)


def test_verl_replaces_only_the_file_of_a_rewritten_step(job):
    for last in (3, 6, 9, 12):
        for step in range(last - 2, last + 1):
            dump(job, "rollout_data", step)
        job.step()
    dump(job, "rollout_data", 5, "again")
    (job.run / "rollout_data/2.jsonl").unlink()
    changes = job.step()
    assert [path for path in changes.updated + changes.added + changes.deleted if "generations" in path] == [
        "runs/run/generations-00001.parquet"
    ]
    assert column(job.out, "generations", "completion")[9:18] == [
        f"{t}{n}" for t in ("a", "again", "a") for n in range(3)
    ]

    dump(job, "validation_data", 12, reward=1)
    job.step()
    job.age()
    job.step()
    assert job.files() == ["generations.parquet"]
    assert column(job.out, "generations", "global_step", "mode")[::3] == [
        *((step, "train") for step in range(1, 12)),
        (12, "eval"),
        (12, "train"),
    ]


def test_a_validation_that_overwrites_a_rollout_in_a_shared_folder(job):
    for step, fields in [(1, {}), (2, {}), (2, {"reward": 1}), (3, {}), (4, {}), (4, {"reward": 1})]:
        dump(job, "rollout_data", step, **fields)
        job.step()
        job.assert_as_pushed()


def test_a_dump_with_rows_of_another_step_is_never_skipped(job):
    for step in range(1, 6):
        dump(job, "rollout_data", step)
        job.step()
    append(job.run / "rollout_data/4.jsonl", [{"input": "q", "output": "stray", "score": 0, "step": 5}])
    for text in ("b", "c"):
        dump(job, "rollout_data", 5, text)
        job.step()
        job.assert_as_pushed()


def test_swift_with_repeated_steps(job, parsed):
    for step in (1, 2, 3, 4, 5, 3, 4, 5, 6, 7):
        batch = {"step": [str(step)] * 2, "prompt": ["q"] * 2, "completion": ["a", "b"], "acc": [0.0, step / 8]}
        append(job.run / "completions.jsonl", [batch | {"hardness": [0.5, 0.5]}])
        if step > 1:
            append(
                job.run / "logging.jsonl",
                [{"loss": 1, "rewards/acc/mean": 0, "global_step/max_steps": f"{step - 1}/9"}],
            )
        parsed.clear()
        job.step()
        read = sum(parsed)
        job.assert_as_pushed()
    assert read == 4


@pytest.mark.parametrize("where", ["nowhere", "rows", "lineage.json", "option", "after its parent's rows"])
def test_only_new_lines_are_parsed_wherever_the_id_is(job, parsed, where):
    run_id, fields = "run" if where == "nowhere" else "named", {}
    if "rows" in where:
        fields = {"run_id": run_id, "parent_run_id": "parent"}
    if where == "lineage.json":
        write(job.run / where, json.dumps({"run_id": run_id}))
    if where == "option":
        job.keys["run_id"] = run_id
    if "parent" in where:
        append(job.run / "generations.jsonl", completions([0], run_id="parent"))
        append(job.run / "metrics.jsonl", train([1], **fields))
    grow(job, range(1, 9), range(9, 12), **fields)
    before = job.tables()
    parsed.clear()
    changes = grow(job, [12], **fields)
    assert set(parsed) == {2} and changes.added == (f"runs/{run_id}/generations-00002.parquet",)
    assert before.items() <= job.tables().items()
    job.assert_as_pushed(run_id)


@pytest.mark.parametrize(
    "save", [gzip.compress, lambda data: data.decode().encode("utf-16"), lambda data: data.replace(b"\n", b"\r\n")[:-2]]
)
def test_logs_as_people_save_them(job, save):
    for last in (3, 5, 6):
        write(job.run / "generations.jsonl", save(as_lines(completions(range(last)))))
        job.step()
    assert column(job.out, "generations", "global_step") == list(range(6))


def test_a_last_line_that_gets_its_line_end_later_is_published_once(job, parsed):
    grow(job, [1], [2])
    append(job.run / "generations.jsonl", as_lines(completions([3]))[:-1])
    job.step()
    append(job.run / "generations.jsonl", b"\n" + as_lines(completions([4])))
    parsed.clear()
    job.step()
    assert parsed == [1] and column(job.out, "generations", "global_step") == [1, 1, 2, 2, 3, 4]


def test_a_csv_is_read_whole_and_still_sent_in_small_files(job):
    job.keys["paths"] = "outputs/run/generations.csv"
    append(job.run / "generations.csv", b"step,completion\n")
    for step in range(4):
        before = set(job.tables().values())
        append(job.run / "generations.csv", b"%d,text\n" % step)
        job.step()
        assert before < set(job.tables().values())
    assert column(job.out, "generations", "global_step") == [0, 1, 2, 3]


@pytest.mark.parametrize("edit", [lambda text: text.replace("a1.0", "b1.0"), lambda text: text.partition("\n")[2]])
def test_a_change_to_earlier_lines_is_noticed(job, edit):
    grow(job, [1, 2], [3], [4])
    log, before = job.run / "generations.jsonl", contents(job.out)
    log.write_text(edit(log.read_text()))
    append(log, completions([5, 6]))
    (item,) = job.sync().items
    assert item.status == "failed" and "a different run" in item.reason and contents(job.out) == before
    job.keys["replace"] = True
    job.step()
    job.assert_as_pushed()


def test_bad_lines_and_secrets_of_earlier_passes_stay_on_record(job, parsed):
    job.keys |= {"skip_bad_lines": True, "redact_secrets": True}
    for step in range(4):
        append(job.run / "generations.jsonl", b"broken\n")
        parsed.clear()
        grow(job, [step], each=1, key=SECRET)
    assert parsed == [1] and summary(job.out, "run")["skipped_lines"] == {"generations.jsonl": [1, 3, 5, 7]}
    assert list(summary(job.out, "run")["redacted_secrets"].values()) == [4]
    assert SECRET not in str(list(hubpub.read_rows(job.out))) and not job.step().changed
    del job.keys["redact_secrets"]
    assert "secret" in job.sync().items[0].reason


def test_a_path_in_the_rows_lineage_does_not_reach_the_cursor(job):
    job.keys["run_id"] = "run"
    grow(job, [1], [2], [3], run_id="/home/ada/outputs/run")
    assert len(job.files()) == 3 and not any(b"/home/ada" in data for data in contents(job.out).values())
    assert not list(check_dataset.problems(job.out))
