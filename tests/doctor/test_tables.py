"""Which files are tables: summaries, small shards, tables that do not load, and tables that are stored twice."""

import gzip
import json
import shutil
from datetime import UTC, datetime

import datasets
import pyarrow as pa
import pytest

import hubpub
from tests import DATA
from tests.doctor.repos import bare, build, decision, faults, fix, load, rows
from tests.folders import contents

SAMPLES = [{"prompt": f"{n}+{n}?", "response": f"it is {2 * n}", "reward": n / 4} for n in (1, 2, 3)]
METRICS = [{"step": n, "reward": n / 4} for n in (1, 2, 3)]
METRICS_CSV = "step,reward\n1,0.25\n2,0.5\n3,0.75\n"
TOTALS = {"total": 3, "mean_reward": 0.5}
EVERYTHING = {"configs": [{"config_name": "default", "data_files": "data/*"}]}


def everything(folder):
    """The rows that real `datasets` loads, by `config/split`."""
    return {
        f"{config}/{split}": bare(table.to_list())
        for config in datasets.get_dataset_config_names(str(folder))
        for split, table in load(folder, config, split=None).items()
    }


@pytest.mark.parametrize(("name", "count", "kinds"), [("data", 6, {"swept_in"}), ("run", 3, {"swept_in", "tables"})])
def test_the_samples(tmp_path, name, count, kinds):
    folder = shutil.copytree(DATA / "summaries-as-data" / name, tmp_path / name)
    logs = sorted([*folder.rglob("results.jsonl"), *folder.glob("metrics.jsonl")])
    written = [json.loads(line) for log in logs for line in log.read_text().splitlines()]
    assert {fault.kind for fault in faults(hubpub.doctor(folder))} == kinds
    assert fix(folder).changes.added == ("README.md",)
    assert everything(folder) == {"default/train": written} and len(written) == count


def test_a_table_that_does_not_load_on_the_hub(hub):
    hub.create("lab/run", "dataset", contents(DATA / "summaries-as-data/run"))
    result = hubpub.doctor(repo_id="lab/run", fix=True)
    assert result.ok and ("metrics.jsonl",) in [fault.files for fault in faults(result)]


@pytest.mark.parametrize("card", [{}, EVERYTHING], ids=["no configs", "wildcard"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("summary.jsonl", [TOTALS]),
        ("summary.jsonl", [{"reward": 0.5}]),
        ("summary.jsonl", [{"task": "a", **TOTALS}, {"task": "b", **TOTALS}]),
        ("summary.jsonl", [{key: row[key] for key in list(row)[1:]} for row in SAMPLES[:2]]),
        ("summary.jsonl.gz", gzip.compress(json.dumps(TOTALS).encode(), mtime=0)),
        ("final.jsonl", json.dumps(TOTALS, indent=1)),
        ("scores.jsonl", [TOTALS]),
        ("samples.json", json.dumps({"reward": 0.5, "n": 3})),
        ("eval_summary.csv", "metric,value\ntotal,3\nreward,0.5\n"),
    ],
)
def test_a_summary_is_not_data(tmp_path, name, content, card):
    build(tmp_path, {"data/samples.jsonl": SAMPLES, f"data/{name}": content}, **card)
    assert [fault.files for fault in faults(hubpub.doctor(tmp_path)) if fault.kind == "swept_in"] == [(f"data/{name}",)]
    fix(tmp_path)
    assert everything(tmp_path) == {"default/train": SAMPLES}


def test_a_csv_summary_beside_a_csv_table(tmp_path):
    fix(build(tmp_path, {"log.csv": METRICS_CSV, "summary.csv": "total,reward\n3,0.5\n"}))
    assert everything(tmp_path) == {"default/train": METRICS}


@pytest.mark.parametrize(
    ("first", "second", "row"),
    [
        ("a/results.jsonl", "b/results.jsonl", SAMPLES[0]),
        ("a/results.jsonl", "b/results.jsonl", {"prompt": "?", "error": "timeout", "tries": 3}),
        ("a/stats-0.jsonl", "a/stats-1.jsonl", {"prompt": "?"}),
        ("part-0.jsonl", "part-1.jsonl", {"error": "timeout"}),
        ("samples.jsonl", "summary_task.jsonl", SAMPLES[0]),
        ("algebra.jsonl", "metamath.jsonl", {"prompt": "?"}),
        ("a.jsonl", "results.jsonl", {**SAMPLES[0], "judge": "x"}),
    ],
)
def test_a_shard_of_one_row_is_data(tmp_path, first, second, row):
    fix(build(tmp_path, {first: SAMPLES, second: [row], "summary.jsonl": [TOTALS]}))
    assert everything(tmp_path) == {"default/train": [*SAMPLES, row]}


# The files, and what loads after the repair.
TABLES = {
    "a split's name hides another table": (
        {"eval_samples.jsonl": SAMPLES, "metrics.jsonl": METRICS},
        {"default/test": SAMPLES, "metrics/train": METRICS},
    ),
    "more rows stay out of the train split": (
        {"train.jsonl": SAMPLES[:2], "held_out.jsonl": SAMPLES[2:]},
        {"default/train": SAMPLES[:2], "held_out/train": SAMPLES[2:]},
    ),
    "another format": (
        {"samples.jsonl": SAMPLES, "history.csv": METRICS_CSV},
        {"default/train": SAMPLES, "history/train": METRICS},
    ),
    "a summary hides two tables": (
        {"eval_summary.json": json.dumps(TOTALS), "metrics.jsonl": METRICS, "samples.jsonl": SAMPLES},
        {"default/train": SAMPLES, "metrics/train": METRICS},
    ),
    "a summary hides the splits": (
        {"eval/summary.jsonl": [TOTALS], "train.jsonl": SAMPLES[:2], "test.jsonl": SAMPLES[2:]},
        {"default/train": SAMPLES[:2], "default/test": SAMPLES[2:]},
    ),
    "a summary hides a table that is stored twice": (
        {"eval_summary.json": json.dumps(TOTALS), "metrics.jsonl": METRICS, "metrics.csv": METRICS_CSV},
        {"default/train": METRICS},
    ),
    "a console log hides a table": (
        {"train_log.txt": "step 1\n", "metrics.jsonl": METRICS},
        {"default/train": METRICS},
    ),
    "metrics load as samples": (
        {"generations.jsonl": [{"step": 1, **row} for row in SAMPLES], "metrics.jsonl": METRICS[:1]},
        {"default/train": [{"step": 1, **row} for row in SAMPLES], "metrics/train": METRICS[:1]},
    ),
    "a log with a summary's name": (
        {"samples.jsonl": SAMPLES, "stats.jsonl": METRICS},
        {"default/train": SAMPLES, "stats/train": METRICS},
    ),
    "a namesake with other values": (
        {"log.jsonl": METRICS[::-1], "log.csv": METRICS_CSV},
        {"default/train": METRICS[::-1], "log/train": METRICS},
    ),
}


@pytest.mark.parametrize("name", TABLES)
def test_each_table_loads_with_its_own_rows(tmp_path, name):
    files, expected = TABLES[name]
    assert "tables" in [fault.kind for fault in faults(hubpub.doctor(build(tmp_path, files)))]
    fix(tmp_path)
    assert everything(tmp_path) == expected


def test_the_config_that_loaded_stays_the_default(tmp_path):
    files = {"en/test.jsonl": SAMPLES, "en/metrics.jsonl": METRICS}
    fix(build(tmp_path, files, configs=[{"config_name": "en", "data_dir": "en"}]))
    assert rows(tmp_path, None, "test") == SAMPLES and rows(tmp_path, "en_metrics") == METRICS


@pytest.mark.parametrize(
    ("files", "card"),
    [
        ({"data/a.jsonl": METRICS, "raw.jsonl": SAMPLES}, EVERYTHING),
        ({"log.jsonl": METRICS, "log.csv": METRICS_CSV}, {}),
        ({"train.jsonl": METRICS, "tokenizer.json": '{"vocab": {"a": 1}}', "summary.csv": "total\n3\n"}, {}),
    ],
    ids=["the card chose", "a copy", "no tables"],
)
def test_files_that_are_rightly_left_out(tmp_path, files, card):
    assert not fix(build(tmp_path, files, **card)).changes.changed and rows(tmp_path) == METRICS


TYPED = pa.table(
    {
        "id": ["007"],
        "n": [2**60],
        "x": pa.array([0.1], pa.float32()),
        "ok": [True],
        "at": [datetime(2026, 1, 2, tzinfo=UTC)],
        "tags": [["a"]],
        "gap": pa.array([None], pa.int64()),
    }
)
CELLS = {"id": "007", "n": str(2**60), "x": "0.1", "ok": "True", "at": "2026-01-02T00:00Z", "tags": "['a']", "gap": ""}


def twins(folder, cells):
    text = f"{','.join(cells)}\n{','.join(cells.values())}\n"
    return build(folder, {"data/a.parquet": TYPED, "data/a.csv": text}, **EVERYTHING)


@pytest.mark.parametrize("index", [{}, {"": "0"}])
def test_a_csv_with_the_same_values_is_a_twin(tmp_path, index):
    fix(twins(tmp_path, index | CELLS))
    assert load(tmp_path).to_list() == TYPED.to_pylist()


@pytest.mark.parametrize(
    "change",
    [
        {"id": "7"},
        {"n": str(2**60 + 1)},
        {"x": "0.11"},
        {"ok": "False"},
        {"at": "2026-01-03T00:00Z"},
        {"tags": "['b']"},
        {"gap": "0"},
        {"more": "x"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_csv_with_another_value_is_no_twin(tmp_path, change):
    assert "hold different rows" in decision(twins(tmp_path, CELLS | change))
