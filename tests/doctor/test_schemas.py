"""Parquet files that disagree. The verdict has to be the one that `datasets` and DuckDB give."""

import io
from datetime import datetime
from decimal import Decimal

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import hubpub
from hubpub.commands.doctor.checks import parquet
from hubpub.commands.doctor.repairs import rewrite
from tests.doctor.repos import (
    FIRST,
    SECOND,
    bare,
    build,
    decision,
    faults,
    fix,
    load,
    loads,
    rows,
    searched_rows,
)
from tests.folders import contents

BIG = 2**53 + 1
A, AB = {"a": "int64"}, {"a": "int64", "b": "string"}
# The first file, the second, the card's features, and whether the repo is sound.
CASES = {
    "later adds a column": ({"a": [1]}, {"a": [5], "b": ["x"]}, AB, False),
    "later adds a list": ({"a": [1]}, {"a": [5], "b": [[1, 2]]}, {"a": "int64", "b": ["int64"]}, False),
    "later lacks a column": ({"a": [1], "b": ["x"]}, {"a": [5]}, AB, False),
    "undeclared column": ({"a": [1]}, {"a": [5], "b": ["x"]}, A, False),
    "no features, later wider": ({"a": [1]}, {"a": [5], "b": ["x"]}, None, False),
    "int then float": ({"a": [1]}, {"a": [0.4]}, {"a": "float64"}, False),
    "int then float, no features": ({"a": [1]}, {"a": [0.4]}, None, False),
    "float then int": ({"a": [0.4]}, {"a": [1]}, {"a": "float64"}, True),
    "big int declared float": ({"a": [0.5]}, {"a": [BIG]}, {"a": "float64"}, False),
    "only big ints, declared float": ({"a": [1]}, {"a": [BIG]}, {"a": "float64"}, False),
    "fraction declared int": ({"a": [1]}, {"a": [0.4]}, A, False),
    "null then string": ({"a": [None], "b": [1]}, {"a": ["x"], "b": [5]}, {"a": "string", "b": "int64"}, False),
    "int then string": ({"a": [1]}, {"a": ["x"]}, {"a": "string"}, False),
    "string then null": ({"a": ["x"]}, {"a": [None]}, {"a": "string"}, True),
    "struct gains a declared field": ({"s": [{"a": 1}]}, {"s": [{"a": 2, "b": "x"}]}, {"s": AB}, False),
    "struct gains an undeclared field": ({"s": [{"a": 1}]}, {"s": [{"a": 2, "b": "x"}]}, {"s": A}, False),
    "another order": ({"a": [1], "b": ["x"]}, {"b": ["y"], "a": [5]}, AB, True),
    "typed null column": ({"a": [1], "b": pa.nulls(1, pa.string())}, {"a": [5], "b": ["x"]}, AB, True),
    "plain shards": ({"a": [1]}, {"a": [5]}, None, True),
    "large strings": ({"a": ["x"]}, {"a": pa.array(["y"], pa.large_string())}, None, True),
    "list of int then of float": ({"a": [[1]]}, {"a": [[0.5]]}, None, False),
    "scalar then object": ({"a": ["x"]}, {"a": [{"b": 1}]}, None, False),
    "feature that no file has": ({"a": [1]}, {"a": [5]}, AB, False),
    "names differ by case": ({"a": [1], "A": [7]}, {"a": [5], "A": [9]}, None, False),
}


def feature(spec):
    if isinstance(spec, dict):
        return {name: feature(item) for name, item in spec.items()}
    return datasets.List(feature(spec[0])) if isinstance(spec, list) else datasets.Value(spec)


def case(folder, name):
    first, second, features, _ = CASES[name]
    info = {"dataset_info": {"features": datasets.Features(feature(features))._to_yaml_list()}} if features else {}
    return build(folder, {FIRST: first, SECOND: second}, **info)


def works(folder, expected):
    return loads(folder) and rows(folder) == expected and searched_rows(folder) == expected


@pytest.mark.parametrize("name", CASES)
def test_verdict_agrees_with_the_readers_before_and_after(tmp_path, name):
    first, second, _, is_sound = CASES[name]
    expected = bare(pa.table(first).to_pylist() + pa.table(second).to_pylist())
    result = hubpub.doctor(case(tmp_path, name))
    assert result.ok == works(tmp_path, expected) == is_sound
    assert loads(tmp_path) == all("loading" not in fault.breaks for fault in faults(result))
    assert all(fault.files and fault.columns for fault in faults(result))
    assert fix(tmp_path).changes.changed != is_sound
    assert works(tmp_path, expected)


def test_footers_alone_give_the_same_verdicts(hub, tmp_path):
    for number, name in enumerate(CASES):
        hub.create(f"lab/case{number}", "dataset", contents(case(tmp_path / str(number), name)))
        assert hubpub.doctor(repo_id=f"lab/case{number}").ok == CASES[name][3], name


def test_labels_and_images_survive(tmp_path):
    picture = io.BytesIO()
    Image.new("RGB", (3, 2)).save(picture, "png")
    features = datasets.Features({"label": datasets.ClassLabel(names=["no", "yes"]), "image": datasets.Image()})
    table = datasets.Dataset.from_dict({"label": [1], "image": [{"bytes": picture.getvalue()}]}, features).data.table
    fix(build(tmp_path, {FIRST: table, SECOND: table.append_column("extra", [["x"]])}))
    loaded = load(tmp_path)
    assert loaded.features["label"].names == ["no", "yes"] and loaded[1]["image"].size == (3, 2)


def test_labels_numbered_differently_need_a_decision(tmp_path):
    def labelled(*names):
        return pa.table({"label": [0]}, datasets.Features({"label": datasets.ClassLabel(names=names)}).arrow_schema)

    assert "label" in decision(build(tmp_path, {FIRST: labelled("a", "b"), SECOND: labelled("b", "a")}))


def test_times_and_maps_become_json_text(tmp_path):
    pairs = pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int64()))
    fix(build(tmp_path, {FIRST: {"at": [datetime(2026, 1, 2)], "m": pairs}, SECOND: {"at": ["soon"]}}))
    assert rows(tmp_path) == [{"at": "2026-01-02T00:00:00", "m": [["k", 1]]}, {"at": "soon"}]


@pytest.mark.parametrize(("large", "kind"), [(7, pa.int64()), (2**64 - 1, pa.string())])
def test_signed_beside_unsigned_integers(tmp_path, large, kind):
    fix(build(tmp_path, {FIRST: {"a": pa.array([large], pa.uint64())}, SECOND: {"a": [-1]}}))
    assert rows(tmp_path) == [{"a": large}, {"a": -1}]
    assert pq.read_schema(tmp_path / FIRST).field("a").type == kind


@pytest.mark.parametrize(("first", "second"), [("x", b"y"), (["x"], [b"y"]), (0.5, Decimal("0.25"))])
def test_types_that_only_arrow_would_merge_need_a_decision(tmp_path, first, second):
    assert "Choose a type" in decision(build(tmp_path, {FIRST: {"a": [first]}, SECOND: {"a": [second]}}))


def test_escapes_that_a_file_already_has_are_kept(tmp_path):
    escaped = {"a": [1], "b": ["[2]"], "B": [3], "json_fields": ['["b"]'], "other_fields": ['{"c": 4}']}
    fix(build(tmp_path, {FIRST: escaped, SECOND: {"a": ["x"]}}))
    assert rows(tmp_path) == [{"a": 1, "b": [2], "B": 3, "c": 4}, {"a": "x"}]


@pytest.mark.parametrize(
    "escapes", [{"other_fields": ['{"A": 9}']}, {"json_fields": ['["A"]']}, {"json_fields": ["?"]}]
)
def test_escapes_that_clash_with_a_moved_column_need_a_decision(tmp_path, escapes):
    assert FIRST in decision(build(tmp_path, {FIRST: {"a": [1], "A": ["7"], **escapes}}))


@pytest.mark.slow
def test_columns_past_the_limit_move_to_other_fields(tmp_path):
    wide = {f"c{number}": [number] for number in range(1005)}
    assert [fault.kind for fault in faults(hubpub.doctor(build(tmp_path, {FIRST: wide})))] == ["too_many_columns"]
    fix(tmp_path)
    assert len(pq.read_schema(tmp_path / FIRST)) <= 1000
    assert rows(tmp_path) == pa.table(wide).to_pylist()


def test_an_oversized_row_group_is_split_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "VIEWER_READ_BYTES", 100_000)
    monkeypatch.setattr(rewrite, "GROUP_BYTES", 50_000)
    table = pa.table({"a": range(30_000, 0, -1)})
    assert [fault.kind for fault in faults(hubpub.doctor(build(tmp_path, {FIRST: table})))] == ["row_groups"]
    fix(tmp_path)
    assert pq.read_table(tmp_path / FIRST) == table and pq.read_metadata(tmp_path / FIRST).num_row_groups > 1


def test_a_rewrite_that_changes_a_value_is_never_committed(tmp_path, monkeypatch):
    encode = rewrite.encode
    monkeypatch.setattr(rewrite, "encode", lambda size, cells, columns: encode(size, cells, columns)[::-1])
    assert "exactly" in decision(build(tmp_path, {FIRST: {"a": [1, 2]}, SECOND: {"a": [0.5, 3]}}))


@pytest.mark.parametrize("empty", [b"", pa.table({"a": pa.array([], pa.int64())})], ids=["no bytes", "no rows"])
def test_an_empty_file(tmp_path, empty):
    build(tmp_path, {FIRST: empty, SECOND: {"a": [1, 5]}})
    assert not loads(tmp_path) and faults(hubpub.doctor(tmp_path))[0].files == (FIRST,)
    fix(tmp_path)
    assert works(tmp_path, [{"a": 1}, {"a": 5}])


def test_a_cut_file_needs_a_decision(tmp_path):
    assert SECOND in decision(build(tmp_path, {FIRST: {"a": [1]}, SECOND: b"PAR1 cut short"}))


def test_what_only_the_statistics_trip_over_is_a_note(tmp_path):
    result = hubpub.doctor(build(tmp_path, {FIRST: {"x": [1, float("inf")], "flag": [0, 1], "fine": [1, 7]}}))
    assert result.ok
    assert [note.columns for note in result.findings if note.kind == "statistics"] == [("x",), ("flag",)]


def test_many_files_and_columns_give_a_few_lines(cli, tmp_path):
    wide = {f"column{number}": [0.5, 2.5] for number in range(116)}
    files = {f"data/train-{number:05}-of-00060.parquet": wide if number else {"a": [1, 5]} for number in range(60)}
    done = cli("doctor", build(tmp_path, files))
    assert done.code == 1 and "data/train-00001-of-00060.parquet" in done.out and len(done.out) < 2500
