"""The viewer's statistics. Each verdict here is the one that the viewer's own code gives for the same rows."""

import re

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hubpub
from tests import DATA, check_dataset
from tests.doctor.repos import load
from tests.generations.logs import completions, train, write_run

CONFIGS = ("generations", "metrics", "chain_metrics")
INDEX, STEP = "run_sequence_index", "global_step"


def causes(folder):
    """The columns on which `doctor` says that the statistics fail."""
    return sorted({name for found in hubpub.doctor(folder).findings for name in found.columns})


def labels(folder, config, name):
    feature = load(folder, config).features[name]
    return feature.names if isinstance(feature, datasets.ClassLabel) else None


def test_a_resumed_run_gets_class_labels_and_stays_integers(out, push):
    # Only one of the two runs finished, and logged these once.
    once = ["total_flos", "train_loss", "train_runtime", "train_samples_per_second", "train_steps_per_second"]
    push(DATA / "trl/trl-chain")
    for config in CONFIGS:
        table = load(out, config)
        assert table.features[INDEX].names == ["0", "1"] and set(table[INDEX]) == {0, 1}
        assert table.features[STEP] == datasets.Value("int64")
    assert {pq.read_schema(path).field(INDEX).type for path in out.rglob("*.parquet")} == {pa.int64()}
    assert [list(found.columns) for found in hubpub.doctor(out).findings] == [once] and hubpub.verify(out).ok


@pytest.mark.parametrize(("logged", "names"), [(7, 8), (999, 1000), (10**12, 0)])
def test_the_labels_cover_a_logged_index_or_give_way(logged, names, tmp_path, out, push):
    push(write_run(tmp_path / "a", train([1, 5])))
    lineage = {"parent_run_id": "lost", INDEX: logged}
    push(write_run(tmp_path / "b", train([1, 5]), lineage=lineage))
    assert len(labels(out, "metrics", INDEX) or ()) == names
    assert {row[INDEX] for row in check_dataset.load(out, "metrics", streaming=True)} == {0, logged}


def test_verify_refuses_labels_that_miss_an_index(tmp_path, out, push):
    push(write_run(tmp_path / "a", train([1, 5]), lineage={"parent_run_id": "lost"}))
    card = out / "README.md"
    card.write_text(re.sub(r' *"1": "1"\n', "", card.read_text()))
    assert {problem.path for problem in hubpub.verify(out).problems} == {"README.md"}


def test_the_step_is_a_label_only_while_it_would_fail(tmp_path, out, push):
    push(write_run(tmp_path / "a", train([1, 2]), completions([3], each=4)))
    assert [labels(out, config, STEP) for config in CONFIGS] == [None, ["0", "1", "2"], ["0", "1", "2"]]
    assert hubpub.verify(out).ok and not hubpub.doctor(out).findings
    push(write_run(tmp_path / "a", train([1, 2, 3]), completions([3], each=4)))
    assert [labels(out, config, STEP) for config in CONFIGS] == [None, None, None]


def test_a_chain_is_judged_by_its_own_rows(tmp_path, out, push):
    push(write_run(tmp_path / "a", train([1]) + train([5, 9], loss=0.5)))
    push(write_run(tmp_path / "b", train([2], loss=0.25)), parent="a@1")
    assert causes(out) == ["loss"]
    assert labels(out, "chain_metrics", STEP) and not labels(out, "metrics", STEP)


def test_steps_too_large_for_labels_are_named_by_doctor(tmp_path, out, push):
    push(write_run(tmp_path / "a", generations=completions([5000, 5001])))
    assert causes(out) == [STEP]


def test_a_card_without_labels_verifies_and_is_mended_by_the_same_push(out, push):
    push(DATA / "trl/trl-chain")
    card = out / "README.md"
    mended = card.read_text()
    card.write_text(re.sub(r'dtype:\n +class_label:\n +names:\n( +"\d": "\d"\n)+', "dtype: int64\n", mended))
    assert not labels(out, "metrics", INDEX)
    assert hubpub.verify(out).ok
    assert push(DATA / "trl/trl-chain").updated == ("README.md",)
    assert card.read_text() == mended
