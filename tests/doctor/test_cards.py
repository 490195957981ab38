"""Faults in what the card declares, and in which files it takes."""

import io
import json

import pytest
from PIL import Image

import hubpub
from tests.doctor.repos import DATASETS, FIRST, build, decision, faults, fix, loads, rows
from tests.folders import contents

TABLE, ROWS = {"a": [1, 5]}, [{"a": 1}, {"a": 5}]
SUMMARY = json.dumps({"rows": 2, "model": "m"}, indent=2)


def config(name, files, **more):
    return {"config_name": name, "data_files": files, **more}


def counted(**splits):
    return {"splits": [{"name": name, "num_examples": size, "num_bytes": 1} for name, size in splits.items()]}


# The files, the metadata, the kind of fault, and the config and split that hold ROWS afterwards.
CASES = {
    "stale count": ({FIRST: TABLE}, {"dataset_info": counted(train=3)}, "row_counts", None, "train"),
    "stale split": ({FIRST: TABLE}, {"dataset_info": counted(train=2, test=1)}, "row_counts", None, "train"),
    "unknown dtype": (
        {FIRST: TABLE},
        {"dataset_info": {"features": [{"name": "a", "dtype": "integer"}]}},
        "features",
        None,
        "train",
    ),
    "split name": (
        {FIRST: TABLE},
        {"configs": [config("default", [{"split": "run-1", "path": "data/*"}])]},
        "name",
        None,
        "run_1",
    ),
    "split name in a shard": ({"data/run-1-00000-of-00001.parquet": TABLE}, {}, "name", None, "run_1"),
    "config name": ({FIRST: TABLE}, {"configs": [config("a/b", "data/*")]}, "name", "a_b", "train"),
    "first config matches nothing": (
        {FIRST: TABLE},
        {"configs": [config("gone", "old/*.parquet"), config("kept", "data/*")]},
        "pattern",
        "kept",
        "train",
    ),
    "data_dir": (
        {"en/a.parquet": TABLE},
        {"configs": [config("en", "a.parquet", data_dir="en")]},
        "data_dir",
        "en",
        "train",
    ),
    "info of an undeclared config": ({FIRST: TABLE}, {"dataset_info": {"config_name": "en"}}, "name", None, "train"),
    "summary beside logs": ({"rows.jsonl": ROWS, "summary.json": SUMMARY}, {}, "swept_in", None, "train"),
    "summary under a pattern": (
        {FIRST: TABLE, "data/summary.json": SUMMARY},
        {"configs": [config("default", "data/*")]},
        "swept_in",
        None,
        "train",
    ),
    "summary as a split": ({"train.parquet": TABLE, "eval_results.json": SUMMARY}, {}, "formats", None, "train"),
    "splits of two formats": ({"train.parquet": TABLE, "test.csv": "a\n1\n5\n"}, {}, "formats", None, "test"),
    "one table twice": (
        {"data/a.parquet": TABLE, "data/a.jsonl": ROWS},
        {"configs": [config("default", "data/*")]},
        "formats",
        None,
        "train",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_fault_and_repair(tmp_path, name):
    files, metadata, kind, config_name, split = CASES[name]
    before = contents(build(tmp_path, files, **metadata))
    assert not loads(tmp_path, config_name)
    assert kind in [fault.kind for fault in faults(hubpub.doctor(tmp_path))]
    assert contents(tmp_path) == before
    fix(tmp_path)
    assert rows(tmp_path, config_name, split) == ROWS


@pytest.mark.parametrize(
    ("values", "feature"),
    [(["x", "z"], {"dtype": {"class_label": {"names": ["x", "y"]}}}), ([[1], [1, 2]], {"list": "int64", "length": 2})],
)
def test_values_that_the_feature_refuses(tmp_path, values, feature):
    build(tmp_path, {FIRST: {"a": values}}, dataset_info={"features": [{"name": "a", **feature}]})
    assert not loads(tmp_path) and not hubpub.doctor(tmp_path).ok
    fix(tmp_path)
    assert [row["a"] for row in rows(tmp_path)] == values


def test_a_fault_of_the_card_rewrites_no_data(tmp_path):
    changes = fix(build(tmp_path, {FIRST: TABLE}, dataset_info=counted(train=3))).changes
    assert (changes.added, changes.updated) == ((), ("README.md",))


def test_documents_that_outnumber_the_data(tmp_path):
    build(tmp_path, {"x.parquet": TABLE, "A.md": "a", "B.md": "b"})
    kinds = [fault.kind for fault in faults(hubpub.doctor(tmp_path))]
    # Markdown is a data format from version 5.1.
    assert (loads(tmp_path), kinds) == ((False, ["swept_in"]) if DATASETS >= (5, 1) else (True, []))
    fix(tmp_path)
    assert rows(tmp_path) == ROWS


def test_summaries_that_outnumber_the_data(tmp_path):
    build(tmp_path, {"rows.parquet": TABLE, "a/summary.json": SUMMARY, "b/summary.json": SUMMARY})
    assert rows(tmp_path) != ROWS
    assert faults(hubpub.doctor(tmp_path))[0].files == ("a/summary.json", "b/summary.json")
    fix(tmp_path)
    assert rows(tmp_path) == ROWS


def test_a_json_config_beside_a_parquet_one(tmp_path):
    build(tmp_path, {FIRST: TABLE, "log.jsonl": ROWS}, configs=[config("p", "data/*"), config("j", "log.jsonl")])
    assert loads(tmp_path, "p") and not loads(tmp_path, "j")
    fix(tmp_path)
    assert rows(tmp_path, "p") == rows(tmp_path, "j") == ROWS


def test_configs_that_share_files_all_load_afterwards(tmp_path):
    configs = [config("all", "*.parquet"), config("x", "x.parquet"), config("y", "y.parquet")]
    fix(build(tmp_path, {"x.parquet": TABLE, "y.parquet": {"b": ["t"]}}, configs=configs))
    assert [rows(tmp_path, name) for name in ("all", "x", "y")] == [[*ROWS, {"b": "t"}], ROWS, [{"b": "t"}]]


@pytest.mark.parametrize(
    ("configs", "asked"),
    [
        ([config("a", "dta/*")], "correct the patterns"),
        ([config("a", "dta/*"), config("b", "other.parquet")], FIRST),
        ([config("default", "data/*"), config("b", "data/*", default=True)], "Choose one"),
        ([config("a", "../*.parquet")], "inside the repo"),
        ([config("a", "http://127.0.0.1:9/a.parquet")], "inside the repo"),
        ([{"data_files": "data/*"}], "config_name"),
    ],
)
def test_decisions(tmp_path, configs, asked):
    assert asked in decision(build(tmp_path, {FIRST: TABLE, "other.parquet": TABLE}, configs=configs))


def test_invalid_yaml_names_its_line(tmp_path):
    assert "README.md, line" in decision(build(tmp_path, {FIRST: TABLE, "README.md": "---\na: [\n---\n"}))


def test_other_formats_get_no_false_fault(tmp_path):
    picture = io.BytesIO()
    Image.new("RGB", (2, 2)).save(picture, "png")
    images = {f"train/{number}.png": picture.getvalue() for number in range(2)}
    captions = [{"file_name": f"{number}.png", "text": "x"} for number in range(2)]
    for name, files in {"images": {**images, "train/metadata.jsonl": captions}, "text": {"a.txt": "one\n"}}.items():
        assert loads(build(tmp_path / name, files))
        assert not fix(tmp_path / name).changes.changed
