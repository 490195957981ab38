"""Repos as version 0.1.0 wrote them. Every later version must verify them, read them and push onto them.

They were made from the TRL samples and `format-1/plain-run`, and are never made again.
"""

import json
import shutil

import pytest

import hubpub
from tests import DATA, check_dataset
from tests.generations.logs import holds, train, write_run

FORMAT_1, CHAIN = DATA / "format-1", DATA / "trl/trl-chain"


@pytest.fixture
def repos(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "repos")


def assert_plain_run_is_whole(dataset):
    logged = map(json.loads, (FORMAT_1 / "plain-run/generations.jsonl").read_text().splitlines())
    for row, back in zip(logged, hubpub.read_rows(dataset, run_id="plain-run"), strict=True):
        assert all(holds(back, name, value) for name, value in row.items())


def test_it_verifies():
    result = hubpub.verify(FORMAT_1 / "dataset")
    assert result.ok and result.files_checked >= 6


def test_the_dataset_opens_whole():
    assert not list(check_dataset.problems(FORMAT_1 / "dataset")) and hubpub.doctor(FORMAT_1 / "dataset").ok
    assert_plain_run_is_whole(FORMAT_1 / "dataset")


def test_the_same_sources_are_still_the_same_runs(repos):
    result = hubpub.push_generations([CHAIN / "run-a", FORMAT_1 / "plain-run"], to_dir=repos / "dataset")
    assert [run.run_id for run in result.runs] == ["run-a", "plain-run"]
    # One prompt is a conversation, so that column moves to the `Json` feature.
    rewritten = [path for path in result.added + result.updated if path.startswith("runs/") and "summary" not in path]
    assert rewritten == ["runs/plain-run/generations.parquet", "runs/run-a/generations.parquet"]
    assert repr(list(hubpub.read_rows(repos / "dataset"))) == repr(list(hubpub.read_rows(FORMAT_1 / "dataset")))
    assert hubpub.verify(repos / "dataset").ok
    assert not hubpub.push_generations([CHAIN / "run-a", FORMAT_1 / "plain-run"], to_dir=repos / "dataset").changed


def test_the_dataset_takes_a_child_and_a_wider_schema(repos, tmp_path):
    wider = write_run(tmp_path / "wider", train([1], loss="n/a"), train([1], tokens="many"))
    runs = hubpub.push_generations([CHAIN / "run-b", wider], to_dir=repos / "dataset").runs
    assert (runs[0].parent_run_id, runs[0].resume_step) == ("run-a", 8)
    assert hubpub.verify(repos / "dataset").ok and not list(check_dataset.problems(repos / "dataset"))
    assert_plain_run_is_whole(repos / "dataset")


def test_runs_that_were_misread_open_and_are_mended_as_the_changelog_says(tmp_path):
    outputs = DATA / "format-1-misread/outputs"
    dataset = shutil.copytree(DATA / "format-1-misread/dataset", tmp_path / "dataset")
    assert hubpub.verify(dataset).ok and not list(check_dataset.problems(dataset))

    with pytest.raises(hubpub.InputError, match=r"different run.*--replace"):
        hubpub.push_generations(outputs / "steps", to_dir=dataset)
    hubpub.push_generations(outputs / "steps", to_dir=dataset, replace=True)
    assert [row["global_step"] for row in hubpub.read_rows(dataset, run_id="steps")] == [10, 20]

    # It was named after an inner folder, which no longer names a run.
    (run,) = hubpub.push_generations(outputs / "weights", to_dir=dataset, run_id="weights").runs
    assert (run.run_id, run.status, run.generations_rows) == ("weights", "updated", 16)
    assert hubpub.verify(dataset).ok
