"""Notes on the viewer's statistics. Each verdict is the one that the viewer's own code gives for the same rows."""

import math

import pyarrow as pa
import pytest

import hubpub
from tests.doctor.repos import FIRST, SECOND, build
from tests.folders import contents
from tests.generations.logs import write_run

VERDICTS = [
    ("flag", [0, 1, 1], True),
    ("flag", [0, 1, 2], False),
    ("flag", [True, False, None], False),
    ("flag", [1, 1, 1], False),
    ("kl", [0.5, None], True),
    ("kl", [0.5, math.nan], True),
    ("kl", [0.5] * 200 + [-math.inf], True),
    ("kl", [math.inf, math.inf], False),
    ("kl", [1e20, 3e20], True),
    ("kl", [0.0, 1.0], False),
    ("ids", [[1], [1, 2]], True),
    ("ids", [[1], None], True),
    ("ids", [[1], [1, 2]] * 100 + [[]], False),
    ("uid", [f"p{n}" for n in range(1, 12)], True),
    ("uid", [f"p{n}" for n in range(1, 11)], False),
    ("uid", [*(f"p{n}" for n in range(1, 11)), None], True),
    ("uid", [f"p{n}" for n in range(1, 12)] * 5, False),
    ("uid", [f"p{n}" for n in range(101)], False),
    ("uid", [f"{'é' * (n % 2)}{n:03}" for n in range(20)], True),
    ("name", [1.5, 7.0], True),
    ("name", ["a", "b"], False),
    ("count", ["a", "many"], True),
    ("count", [True, False], True),
    ("count", ["a" * n for n in range(1, 20)], False),
    ("timestamp_utc", ["2026-01-01T00:00:00Z", None], True),
    ("timestamp_utc", ["2026-01-01T00:00:00Z", "2026-01-01T00:00:01.9Z"], True),
    ("timestamp_utc", ["2026-01-01T00:00:00Z", "2026-01-01T00:00:00.9Z"], False),
    ("timestamp_utc", ["2026-01-01T00:00:00Z", "2026-01-01T00:00:02Z"], False),
]


def failing(result):
    assert result.ok
    return [name for note in result.findings if note.kind == "statistics" for name in note.columns]


@pytest.mark.parametrize(("name", "values", "fails"), VERDICTS)
def test_a_published_column_that_fails_is_named(name, values, fails, tmp_path, hub):
    logged = [{"step": 10 * number, "mode": "train", name: value} for number, value in enumerate(values)]
    hubpub.push_generations([write_run(tmp_path / "a", generations=logged)], to_dir=tmp_path / "out")
    hub.create("lab/runs", "dataset", contents(tmp_path / "out"))
    expected = [name] if fails else []
    assert failing(hubpub.doctor(tmp_path / "out")) == expected
    assert failing(hubpub.doctor(repo_id="lab/runs")) == expected


@pytest.mark.parametrize("as_json", [False, True])
def test_a_split_is_judged_over_all_its_files(tmp_path, as_json):
    shared = [f"t{number}" for number in range(5, 13)]
    first = {"flag": [0] * 8, "ids": [[1]] * 8, "task": shared, "uid": [f"p{number}" for number in range(8)]}
    second = {"flag": [1] * 8, "ids": [[1, 2]] * 8, "task": shared, "uid": [f"p{number}" for number in range(8, 16)]}
    files = {FIRST: first, SECOND: second}
    if as_json:
        files = {path.replace("parquet", "jsonl"): pa.table(table).to_pylist() for path, table in files.items()}
    assert failing(hubpub.doctor(build(tmp_path, files))) == ["flag", "ids", "uid"]


def test_columns_of_other_writers_types_are_measured(tmp_path):
    table = {
        "half": pa.array([0.5, None], pa.float16()),
        "coded": pa.array(["a", "bb"]).dictionary_encode(),
        "large": pa.array([["a"], []], pa.large_list(pa.large_string())),
        "pair": pa.array([[1, 2], [3, 4]], pa.list_(pa.int8(), 2)),
        "at": pa.array([1, 1_500_000_001], pa.timestamp("ns")),
        "huge": pa.array([2**64 - 1, 2**64 - 2], pa.uint64()),
    }
    assert failing(hubpub.doctor(build(tmp_path, {FIRST: table}))) == ["half", "large", "at", "huge"]
