import shutil

import pytest

from hubpub.dataset.lineage.infer_parent import Ancestry, combined, family, infer_ancestry
from tests.sources.logs import Read, Trainer

BARE = {"events": False, "completions": False}


@pytest.fixture
def run(tmp_path):
    return lambda name, **settings: Trainer(tmp_path / name, **settings)


def infer(*trainers):
    histories = {trainer.folder.name: Read(trainer.folder).run.history for trainer in trainers}
    found = {run_id: infer_ancestry(run_id, histories) for run_id in histories}
    assert found == {run_id: infer_ancestry(run_id, dict(reversed(histories.items()))) for run_id in histories}
    for name, ancestry in found.items():
        assert ancestry.doubt is None or "--parent" in ancestry.doubt
        assert not ancestry.parent_run_id or family(histories[name]) == family(histories[ancestry.parent_run_id])
    return found


@pytest.mark.parametrize("settings", [{}, BARE, {"events": False}, {"completions": False}, {"timed": False}])
def test_a_line_of_three_with_a_sibling(run, settings):
    root = run("z", **settings).train(10)
    child = run("y", seed=1, **settings).train(16, root.checkpoint(8))
    sibling = run("x", seed=2, **settings).train(12, root.checkpoint(8))
    grandchild = run("w", seed=3, **settings).train(20, child.checkpoint(12))
    assert infer(root, child, sibling, grandchild) == {
        "z": Ancestry(),
        "y": Ancestry("z", 8, 8),
        "x": Ancestry("z", 8, 8),
        "w": Ancestry("y", 12, 12),
    }


@pytest.mark.parametrize("settings", [{}, BARE, {"timed": False}])
def test_siblings_without_their_parent_keep_their_rows(run, settings):
    root = run("root", **settings).train(8)
    children = [run(name, seed=len(name), **settings).train(12, root.checkpoint(8)) for name in ("a", "bb")]
    for ancestry in infer(*children).values():
        assert ancestry.doubt and ancestry.parent_run_id is None and ancestry.inherited_through is None


@pytest.mark.parametrize("settings", [{}, BARE, {"timed": False}, {"timed": False, **BARE}])
def test_one_seed_is_no_relation(run, settings):
    assert infer(run("a", **settings).train(8), run("b", **settings).train(16)) == {"a": Ancestry(), "b": Ancestry()}


def test_without_timings_or_own_logs_a_resume_cannot_be_told_from_one_seed(run):
    twins = run("a", timed=False, **BARE).train(8), run("b", timed=False, **BARE).train(16).rotate(4, 8)
    ancestry = infer(*twins)["b"]
    assert "seed" in ancestry.doubt and ancestry.inherited_through is None


def test_steps_that_a_child_repeats_exactly_are_its_own(run):
    root = run("a", timed=False).train(10)
    assert infer(root, run("b", timed=False).train(12, root.checkpoint(8)))["b"] == Ancestry("a", 8, 8)


def test_a_grandparent_is_not_the_parent(run):
    root = run("a").train(8)
    middle = run("b").train(12, root.checkpoint(8))
    ancestry = infer(root, run("c").train(16, middle.checkpoint(12)))["c"]
    assert (ancestry.parent_run_id, ancestry.inherited_through) == (None, 8) and "a@8" in ancestry.doubt


def test_an_eval_on_start_is_the_childs_own(run):
    root = run("a", eval_steps=4).train(8)
    child = run("b", eval_steps=4, eval_on_start=True).train(12, root.checkpoint(8))
    assert infer(root, child)["b"] == Ancestry("a", 8, 7, inherited_at_next_step=2)


def test_rotated_checkpoints_of_the_parent(run):
    root = run("a").train(16)
    child = run("b").train(12, root.checkpoint(8))
    assert infer(root.rotate(4, 8, 12), child) == {"a": Ancestry(), "b": Ancestry("a", 8, 8)}


def test_a_checkpoint_copied_into_the_childs_folder(run):
    root, child = run("a").train(8), run("b")
    shutil.copytree(root.checkpoint(8), child.checkpoint(8))
    assert infer(root, child.train(10, child.checkpoint(8))) == {"a": Ancestry(), "b": Ancestry("a", 8, 8)}


@pytest.mark.parametrize("eval_on_start", [False, True])
def test_logging_and_saving_on_different_grids(run, eval_on_start):
    root = run("a", logging_steps=3).train(14)
    child = run("b", logging_steps=3, eval_on_start=eval_on_start).train(20, root.checkpoint(8))
    assert infer(root, child)["b"] == Ancestry("a", 8, 6)


def test_a_resume_in_place_whose_first_events_are_gone(run):
    trainer = run("a", completions=False).train(6)
    trainer.train(12, trainer.checkpoint(4)).event_file(1).unlink()
    assert infer(trainer)["a"] == Ancestry()
    assert infer(trainer.rotate(4))["a"].inherited_through is None


def test_a_child_with_only_events_so_far(run):
    root = run("a").train(8)
    ancestry = infer(root, run("b").train(10, root.checkpoint(8)))["b"]
    assert "after step 8" in ancestry.doubt and ancestry.inherited_through is None


def test_a_parent_that_is_known_only_by_its_events(run):
    root = run("a", eval_steps=4).train(8)
    child = run("b").train(12, root.checkpoint(8))
    assert infer(root.rotate(4, 8), child)["b"] == Ancestry("a", 8, 8)


def test_one_file_takes_no_evidence_away(run):
    child = run("b").train(16, run("a").train(8).checkpoint(8))
    whole = Read(child.folder).run.history
    state, events = (Read(path).run.history for path in (child.checkpoint(16), child.event_file(1)))
    for part in (state, events, Read(child.checkpoint(12)).run.history):
        assert combined(whole, part) == whole
    assert combined(state, events) == combined(events, state)
    assert combined(state, events).marks == whole.marks
