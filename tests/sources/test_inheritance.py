"""A resumed Trainer run that is pushed without its parent."""

import shutil
from itertools import permutations

import pyarrow.parquet as pq
import pytest

import hubpub
from tests import DATA
from tests.sources.logs import Trainer, steps

CHAIN = DATA / "trl/trl-chain"


def push(repo, *paths, **options):
    notes = hubpub.push_generations(paths, to_dir=repo, **options).notes
    return "\n".join(note for note in notes if "log_completions" not in note)


def metrics(repo, run_id):
    return pq.read_table(repo / f"runs/{run_id}/metrics.parquet").to_pylist()


def files(repo):
    paths = (path.relative_to(repo) for path in repo.rglob("*") if path.is_file())
    return {path: (repo / path).read_bytes() for path in paths if not path.parts[0].startswith(".")}


@pytest.fixture
def repo(tmp_path):
    return tmp_path / "repo"


@pytest.mark.parametrize("parent", [None, "run-a@8"])
def test_a_proven_resume_publishes_no_inherited_row(repo, parent):
    notes = push(repo, CHAIN / "run-b", parent=parent)
    assert min(steps(metrics(repo, "run-b"))) == 9
    assert "steps 1 to 8 are left out" in notes and "parent publishes them" in notes and "kept" not in notes
    assert "left out" not in push(repo, CHAIN, parent=None)
    assert {row["parent_run_id"] for row in metrics(repo, "run-b")} == {"run-a"}


@pytest.mark.slow
def test_every_order_gives_the_same_files(tmp_path):
    root = Trainer(tmp_path / "a", eval_steps=4).train(10)
    child = Trainer(tmp_path / "b", seed=1, eval_steps=4, eval_on_start=True).train(12, root.checkpoint(8))
    grandchild = Trainer(tmp_path / "c", seed=2).train(16, child.checkpoint(12))
    results = []
    for number, order in enumerate(permutations([root, child, grandchild])):
        for trainer in order:
            push(tmp_path / f"repo{number}", trainer.folder)
        results.append(files(tmp_path / f"repo{number}"))
    assert all(result == results[0] for result in results)


def test_the_note_names_only_steps_that_no_run_holds(repo, tmp_path):
    root = Trainer(tmp_path / "a").train(8)
    middle = Trainer(tmp_path / "b").train(12, root.checkpoint(8))
    last = Trainer(tmp_path / "c").train(16, middle.checkpoint(12))
    assert "steps 9 to 12 are left out" in push(repo, root.folder, last.folder)


@pytest.mark.parametrize("settings", [{}, {"completions": False}, {"logging_steps": 3}])
def test_an_eval_on_start_stays(repo, tmp_path, settings):
    root = Trainer(tmp_path / "a", eval_steps=4, **settings).train(8)
    child = Trainer(tmp_path / "b", eval_on_start=True, **settings).train(13, root.checkpoint(8))
    for path in (child.folder, root.folder, child.folder):
        push(repo, path)
        rows = metrics(repo, "b")
        assert (steps(rows, "eval"), steps(rows, "train")[0]) == ([8], 9) and rows[0]["timestamp_utc"]


def test_later_events_alone_take_no_eval_on_start_away(repo, tmp_path):
    root = Trainer(tmp_path / "a", eval_steps=4).train(8)
    child = Trainer(tmp_path / "b", eval_on_start=True).train(12, root.checkpoint(8))
    push(repo, root.folder, child.folder)
    child.eval_on_start = False
    push(repo, child.train(14, child.checkpoint(12)).event_file(2))
    assert steps(metrics(repo, "b")) == list(range(8, 15))


@pytest.mark.parametrize("lack", ["no events", "an early checkpoint"])
def test_without_proof_all_rows_are_kept(repo, tmp_path, lack):
    root = Trainer(tmp_path / "a").train(8)
    child = Trainer(tmp_path / "b", events=lack != "no events").train(12, root.checkpoint(8))
    if lack == "an early checkpoint":
        shutil.copytree(root.checkpoint(8), child.checkpoint(8))
    assert "left out" not in push(repo, child.folder)
    assert steps(metrics(repo, "b")) == list(range(1, 13))


def test_steps_with_completions_are_its_own_though_their_events_are_gone(repo, tmp_path):
    child = Trainer(tmp_path / "b").train(8, Trainer(tmp_path / "a").train(4).checkpoint(4))
    child.train(12, child.checkpoint(8)).rotate(8).event_file(1).unlink()
    push(repo, child.folder)
    assert steps(metrics(repo, "b")) == list(range(5, 13))


@pytest.mark.parametrize("events", [True, False])
def test_published_rows_outlive_the_files_that_showed_them_to_be_its_own(repo, tmp_path, events):
    trainer = Trainer(tmp_path / "a", events=events, completions=False).train(8)
    push(repo, trainer.folder)
    trainer.events = True
    trainer.train(12, trainer.checkpoint(8)).rotate(4, 8).event_file(1).unlink(missing_ok=True)
    assert not push(repo, trainer.folder)
    push(repo, trainer.train(16, trainer.checkpoint(12)).rotate(12).folder)
    assert steps(metrics(repo, "a")) == list(range(1, 17))


def test_some_files_of_a_run_that_was_resumed_in_place(repo, tmp_path):
    trainer = Trainer(tmp_path / "a").train(4)
    trainer.train(8, trainer.checkpoint(4))
    push(repo, trainer.checkpoint(8), trainer.event_file(2))
    assert steps(metrics(repo, "a")) == list(range(1, 9))
