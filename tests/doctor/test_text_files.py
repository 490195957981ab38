"""Repos of JSON, JSON Lines and CSV files."""

import gzip
import json

import pytest

import hubpub
from tests.doctor.repos import DATASETS, bare, build, decision, faults, fix, loads, rows

# The rows of two files, and whether the repo is sound.
CASES = {
    "alike": ([{"a": 1, "s": {"x": [0.1]}}], [{"a": 5, "s": {"x": []}}], True),
    "later lacks a column": ([{"a": 1, "b": "x"}], [{"a": 5}], True),
    "later adds a column": ([{"a": 1}], [{"a": 5, "b": "x"}], False),
    "int then float": ([{"a": 1}], [{"a": 0.4}], False),
    "null then text": ([{"a": None, "b": 1}], [{"a": "x", "b": 5}], False),
    "text then number": ([{"a": "x"}], [{"a": 7}], False),
    "object gains a field": ([{"s": {"a": 1}}], [{"s": {"a": 2, "b": 3}}], False),
    "text like a date": ([{"a": "2026-01-02"}], [{"a": "2026-01-03"}], False),
    "an empty object rounds floats": ([{"s": {}, "x": 0.123456789012345}], [{"s": {}, "x": 0.5}], False),
    "huge integer": ([{"a": 10**30 + 1}], [{"a": 1}], False),
    "lone surrogate": ([{"a": "x"}], [{"a": "\ud800"}], False),
    "first is empty": ([], [{"a": 1}], DATASETS >= (5, 1)),
}


@pytest.mark.parametrize("name", CASES)
def test_verdict_agrees_with_datasets_before_and_after(tmp_path, name):
    first, second, is_sound = CASES[name]
    expected = bare(first + second)
    result = hubpub.doctor(build(tmp_path, {"data/a.jsonl": first, "data/b.jsonl": second}))
    assert result.ok == (loads(tmp_path) and rows(tmp_path) == expected) == is_sound
    assert not set(fix(tmp_path).changes.updated) - {"README.md"}
    assert rows(tmp_path) == expected


def test_the_logs_stay_the_data_where_features_are_enough(tmp_path):
    zipped = gzip.compress(b'{"a": 0.5, "b": "x"}\n')
    build(tmp_path, {"a.jsonl": [{"a": 1}], "b.jsonl.gz": zipped})
    assert {(fault.files, fault.columns) for fault in faults(hubpub.doctor(tmp_path))} == {
        (("b.jsonl.gz",), ("a",)),
        (("b.jsonl.gz",), ("b",)),
    }
    assert fix(tmp_path).changes.added == ()
    assert rows(tmp_path) == [{"a": 1}, {"a": 0.5, "b": "x"}]


def test_documents_with_a_field(tmp_path):
    files = {"a.json": json.dumps({"data": [{"a": 1}]}), "b.json": json.dumps({"data": [{"a": 2, "b": "x"}]}, indent=1)}
    fix(build(tmp_path, files, configs=[{"config_name": "default", "data_files": "*.json", "field": "data"}]))
    assert rows(tmp_path) == [{"a": 1}, {"a": 2, "b": "x"}]


def test_a_broken_line_needs_a_decision(tmp_path):
    assert "a.jsonl, line 2" in decision(build(tmp_path, {"a.jsonl": '{"a": 1}\n{"a": \n{"a": 3}\n'}))


@pytest.mark.parametrize(
    ("first", "second", "expected", "is_sound"),
    [
        ("a,b\n1,x\n2,y\n", "a,b\n5,\n", [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}, {"a": 5}], True),
        ("a,b\n1,x\n", "a,b\n5,\n", [{"a": 1, "b": "x"}, {"a": 5}], DATASETS < (4, 8, 5)),
        ("", "a\n1\n", [{"a": 1}], False),
        ("a\n1\n", "a,b\n0.5,x\n", [{"a": 1}, {"a": 0.5, "b": "x"}], False),
        ("zip\n00501\n", "zip\n10001\n", [{"zip": "00501"}, {"zip": "10001"}], False),
        ("a\n1\n", "a\nx\n", [{"a": "1"}, {"a": "x"}], False),
    ],
)
def test_csv(tmp_path, first, second, expected, is_sound):
    result = hubpub.doctor(build(tmp_path, {"a.csv": first, "b.csv": second}))
    assert result.ok == (loads(tmp_path) and rows(tmp_path) == expected) == is_sound
    fix(tmp_path)
    assert rows(tmp_path) == expected


def test_a_csv_row_with_too_many_cells_needs_a_decision(tmp_path):
    assert "line 3" in decision(build(tmp_path, {"a.csv": "a,b\n1,2\n3,4,5\n"}))
