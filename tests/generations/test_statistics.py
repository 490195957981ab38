"""The viewer's statistics. Each verdict here is the one that the viewer's own code gives for the same rows."""

import math
import re
import shutil

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hubpub
from tests import DATA, check_dataset
from tests.doctor.repos import load
from tests.folders import contents
from tests.generations.logs import completions, train, write_run

CONFIGS = ("generations", "metrics", "chain_metrics")
INDEX, STEP = "run_sequence_index", "global_step"


def causes(result):
    """The columns that the push names, by config."""
    lines = [note for note in result.notes if "no statistics" in note]
    assert len(lines) <= 1
    found = re.findall(r"(\w+(?: or \w+)*) \((.*?)\)", "".join(lines))
    return {config: names.split(", ") for configs, names in found for config in configs.split(" or ")}


def labels(folder, config, name):
    feature = load(folder, config).features[name]
    return feature.names if isinstance(feature, datasets.ClassLabel) else None


def rows_with(name, values):
    return [{"step": 10 * n, "mode": "train", name: value} for n, value in enumerate(values)]


def test_a_resumed_run_gets_class_labels_and_stays_integers(out, push):
    # Only one of the two runs finished, and logged these once.
    once = ["total_flos", "train_loss", "train_runtime", "train_samples_per_second", "train_steps_per_second"]
    assert causes(push(DATA / "trl/trl-chain")) == {"metrics": once, "chain_metrics": once}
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
    assert not causes(push(write_run(tmp_path / "b", train([1, 5]), lineage=lineage)))
    assert len(labels(out, "metrics", INDEX) or ()) == names
    assert {row[INDEX] for row in check_dataset.load(out, "metrics", streaming=True)} == {0, logged}


def test_verify_refuses_labels_that_miss_an_index(tmp_path, out, push):
    push(write_run(tmp_path / "a", train([1, 5]), lineage={"parent_run_id": "lost"}))
    card = out / "README.md"
    card.write_text(re.sub(r' *"1": "1"\n', "", card.read_text()))
    assert {problem.path for problem in hubpub.verify(out).problems} == {"README.md"}


def test_the_step_is_a_label_only_while_it_would_fail(tmp_path, out, push):
    assert not causes(push(write_run(tmp_path / "a", train([1, 2]), completions([3], each=4))))
    assert [labels(out, config, STEP) for config in CONFIGS] == [None, ["0", "1", "2"], ["0", "1", "2"]]
    assert hubpub.verify(out).ok and not hubpub.doctor(out).findings
    push(write_run(tmp_path / "a", train([1, 2, 3]), completions([3], each=4)))
    assert [labels(out, config, STEP) for config in CONFIGS] == [None, None, None]


def test_a_chain_is_judged_by_its_own_rows(tmp_path, out, push):
    push(write_run(tmp_path / "a", train([1]) + train([5, 9], loss=0.5)))
    result = push(write_run(tmp_path / "b", train([2], loss=0.25)), parent="a@1")
    assert causes(result) == {"chain_metrics": ["loss"]}
    assert labels(out, "chain_metrics", STEP) and not labels(out, "metrics", STEP)


def test_steps_too_large_for_labels_are_named(tmp_path, push):
    assert causes(push(write_run(tmp_path / "a", generations=completions([5000, 5001])))) == {"generations": [STEP]}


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


@pytest.mark.parametrize(("name", "values", "fails"), VERDICTS)
def test_the_push_names_a_column_that_fails(name, values, fails, tmp_path, push, tiny_chunks):
    result = push(write_run(tmp_path / "a", generations=rows_with(name, values)))
    assert causes(result) == ({"generations": [name]} if fails else {})


def test_our_own_text_columns_are_named_too(tmp_path, push):
    runs = [write_run(tmp_path / f"seed-{n}", generations=rows_with("", [n, n])) for n in range(11)]
    assert causes(push(*runs)) == {"generations": ["run_id", "chain_id", "root_run_id", "other_fields"]}


def test_labels_that_runs_share_are_counted_once(tmp_path, push):
    rows = rows_with("task", [f"t{n}" for n in range(5, 13)])
    assert not causes(push(write_run(tmp_path / "a", generations=rows), write_run(tmp_path / "b", generations=rows)))


def test_the_whole_config_is_judged_without_downloading_it(tmp_path, hub, push):
    def pushed(name, flags):
        return push(write_run(tmp_path / name, generations=rows_with("flag", flags)), to_dir=None, repo_id="lab/runs")

    assert not causes(pushed("a", [0, 0]))
    hub.forget_requests()
    assert causes(pushed("b", [1, 1])) == {"generations": ["flag"]}
    assert not causes(pushed("b", [1, 1])), "a push that changes nothing has nothing to say"
    assert not causes(pushed("c", [2, 2]))
    assert not [path for path in hub.downloads() if "parquet" in str(path)]


def test_a_format_1_card_changes_only_with_the_repo(tmp_path, out, push):
    shutil.copytree(DATA / "format-1/dataset", out)
    before = contents(out)
    assert not push(DATA / "trl/trl-chain/run-a", no_hyperparameters=True).changed and contents(out) == before
    push(DATA / "trl/trl-chain/run-b")
    assert labels(out, "metrics", INDEX) == ["0", "1"]


def test_a_format_1_card_is_mended_by_the_same_push(out, push):
    push(DATA / "trl/trl-chain")
    card = out / "README.md"
    mended = card.read_text()
    card.write_text(re.sub(r'dtype:\n +class_label:\n +names:\n( +"\d": "\d"\n)+', "dtype: int64\n", mended))
    assert not labels(out, "metrics", INDEX) and hubpub.verify(out).ok and hubpub.doctor(out).ok
    result = push(DATA / "trl/trl-chain")
    assert {run.status for run in result.runs} == {"unchanged"} and result.updated == ("README.md",)
    assert card.read_text() == mended
