"""What `datasets` refuses or misreads although the files agree with each other."""

import datasets
import pyarrow as pa
import pytest

import hubpub
from tests.doctor.repos import FIRST, SECOND, build, decision, faults, fix, load, loads, rows, searched_rows

TABLE = {"a": [1, 5]}


def labelled(*names):
    return pa.table({"label": [0]}, datasets.Features({"label": datasets.ClassLabel(names=names)}).arrow_schema)


def label_info(*names):
    return {"features": [{"name": "label", "dtype": {"class_label": {"names": list(names)}}}]}


@pytest.mark.parametrize("name", ["__filename", "__fragment_index", "__batch_index", "__last_in_fragment"])
def test_a_column_that_the_parquet_scanner_adds(tmp_path, name):
    build(tmp_path, {FIRST: {name: ["x"], "a": [1]}})
    (fault,) = faults(hubpub.doctor(tmp_path))
    assert not loads(tmp_path) and (fault.files, fault.columns) == ((FIRST,), (name,))
    fix(tmp_path)
    assert rows(tmp_path) == searched_rows(tmp_path) == [{name: "x", "a": 1}]


def test_such_a_column_is_sound_in_json_until_it_is_copied(tmp_path):
    written = [{"__filename": "x", "a": 1}, {"__filename": "y", "a": 2}]
    build(tmp_path, {"a.jsonl": written})
    assert loads(tmp_path) and hubpub.doctor(tmp_path).ok
    written.append({"__filename": "z", "a": 2**70})
    fix(build(tmp_path, {"a.jsonl": written}))
    assert rows(tmp_path) == written


@pytest.mark.parametrize(
    ("files", "metadata", "cause"),
    [
        ({"repo.py": ""}, {}, "loading script"),
        ({"state.json": "{}"}, {}, "save_to_disk"),
        ({"README.md": b"# Title\ncaf\xe9"}, {}, "line 2"),
        ({}, {"configs": [{"config_name": "default", "version": 1.0}]}, "1.0.0"),
        ({}, {"configs": [{"config_name": "default", "columns": ["b"]}]}, "`columns`"),
        ({}, {"dataset_info": {"splits": [{"name": "train", "rows": 2}]}}, "dataset_info"),
    ],
)
def test_what_only_the_owner_can_mend(tmp_path, files, metadata, cause):
    folder = build(tmp_path / "repo", {FIRST: TABLE, **files}, **metadata)
    assert not loads(folder) and cause in decision(folder)
    assert any(fault.needs_decision for fault in faults(hubpub.doctor(folder)))


def test_a_selected_column_that_one_file_lacks_is_added(tmp_path):
    configs = [{"config_name": "default", "columns": ["a", "b"]}]
    fix(build(tmp_path, {FIRST: {"a": [1], "b": ["x"]}, SECOND: {"a": [5]}}, configs=configs))
    assert rows(tmp_path) == [{"a": 1, "b": "x"}, {"a": 5}]


def test_a_loading_script_on_the_hub(hub):
    hub.create("lab/data", "dataset", {"data.py": b"", "train.jsonl": b'{"a": 1}\n'})
    assert "refused" in [fault.kind for fault in faults(hubpub.doctor(repo_id="lab/data"))]


def test_csv_rows_longer_than_the_header(tmp_path):
    build(tmp_path, {"a.csv": "a,b\n1,x,\n2,y,\n"})
    assert load(tmp_path)[0]["a"] == "x" and "a.csv, line 2" in decision(tmp_path)


def test_a_first_csv_file_with_only_a_header(tmp_path):
    build(tmp_path, {"a.csv": "a,b\n", "b.csv": "a,b\n1,x\n"})
    assert not loads(tmp_path) and [fault.files for fault in faults(hubpub.doctor(tmp_path))] == [("a.csv",)]
    fix(tmp_path)
    assert rows(tmp_path) == [{"a": 1, "b": "x"}]


def test_a_list_of_fixed_length_beside_a_longer_one(tmp_path):
    build(tmp_path, {FIRST: {"a": pa.array([[1, 2]], pa.list_(pa.int64(), 2))}, SECOND: {"a": [[1, 2, 3]]}})
    assert not loads(tmp_path)
    fix(tmp_path)
    assert rows(tmp_path) == searched_rows(tmp_path) == [{"a": [1, 2]}, {"a": [1, 2, 3]}]


@pytest.mark.parametrize("second", [labelled("b", "a"), {"label": ["b"]}])
def test_labels_that_the_card_cannot_reconcile(tmp_path, second):
    build(tmp_path, {FIRST: labelled("a", "b"), SECOND: second}, dataset_info=label_info("a", "b"))
    assert "class labels" in decision(tmp_path)


@pytest.mark.parametrize(("second", "names"), [(labelled("a", "b", "c"), "abc"), (labelled("a", "b"), "xy")])
def test_a_card_may_extend_or_rename_labels(tmp_path, second, names):
    build(tmp_path, {FIRST: labelled("a", "b"), SECOND: second}, dataset_info=label_info(*names))
    assert loads(tmp_path) and hubpub.doctor(tmp_path).ok


@pytest.mark.parametrize("odd", [pa.array([b"\xff"]).view(pa.string()), pa.array([2**60], pa.timestamp("ms"))])
def test_values_that_python_cannot_hold(tmp_path, odd):
    assert FIRST in decision(build(tmp_path, {FIRST: {"a": odd}, SECOND: {"a": [True]}}))


def test_a_feature_that_leaves_the_card_is_reported(tmp_path):
    features = [{"name": name, "dtype": "int64"} for name in ("a", "gone")]
    notes = fix(build(tmp_path, {FIRST: TABLE}, dataset_info={"features": features})).changes.notes
    assert any("gone" in note for note in notes)


@pytest.mark.parametrize(
    "splits",
    [[{"name": "train", "num_examples": 7}], [{"name": "train"}], [], {"train": {"name": "train", "num_examples": 7}}],
)
def test_counts_written_by_hand_are_checked_too(tmp_path, splits):
    build(tmp_path, {FIRST: TABLE}, dataset_info={"splits": splits})
    assert not loads(tmp_path) and [fault.kind for fault in faults(hubpub.doctor(tmp_path))] == ["row_counts"]
    fix(tmp_path)
    assert rows(tmp_path) == [{"a": 1}, {"a": 5}]
