"""A removed run's rows do not come back as its child's, whenever the child is pushed."""

import json
import shutil

import datasets
import pytest

import hubpub
from tests import DATA
from tests.checkpoints.models import RUN_A, RUN_B
from tests.folders import contents, write_lines
from tests.generations.logs import column, completions, train, write_run


@pytest.mark.parametrize("parent", [None, "run-a", "run-a@8"])
def test_a_trainers_child(tmp_path, push, out, parent):
    # Without events and completions, only the parent shows which rows the child copied.
    a, b = (
        shutil.copytree(run, tmp_path / run.name, ignore=shutil.ignore_patterns("runs", "completions"))
        for run in (RUN_A, RUN_B)
    )
    push(a)
    hubpub.remove("run-a", to_dir=out)
    (out / "hubpub_index.json").unlink()
    assert "as those of run-a, which was removed" in " ".join(push(b, parent=parent).notes)
    assert min(column(out, "metrics", "global_step")) == min(column(out, "chain_metrics", "global_step")) == 9
    push(a, replace=True)
    assert column(out, "chain_metrics", "run_id")[0] == "run-a" and hubpub.verify(out).ok


def plain_pair(folder, steps, **lineage):
    parent = write_run(folder / "parent", train(range(1, 5)), completions(range(1, 5)))
    lineage = {"parent_run_id": "parent", **lineage}
    return parent, write_run(folder / "child", train(steps), completions(steps), lineage=lineage)


@pytest.mark.parametrize(("lineage", "first"), [({"resume_step": 3}, 4), ({}, 5)])
@pytest.mark.parametrize("is_published", [False, True])
def test_a_plain_log_that_starts_with_a_copy(tmp_path, push, out, monkeypatch, lineage, first, is_published):
    parent, child = plain_pair(tmp_path, range(1, 8), **lineage)
    push(parent, *([child] if is_published else []))
    hubpub.remove("parent", to_dir=out)
    if not is_published:
        push(child)
    for config in ("generations", "metrics", "chain_metrics"):
        assert column(out, config, "global_step") == list(range(first, 8))
    before = contents(out)
    monkeypatch.setenv("HUBPUB_CACHE", str(tmp_path / "another machine"))
    push(child)
    assert contents(out) == before and hubpub.verify(out).ok
    push(plain_pair(tmp_path, range(1, 10), **lineage)[1])
    assert column(out, "generations", "global_step") == list(range(first, 10))


def test_a_child_with_no_row_of_its_own_waits(tmp_path, push, out):
    parent, child = plain_pair(tmp_path, range(1, 5), resume_step=4)
    push(parent)
    hubpub.remove("parent", to_dir=out)
    assert not push(child).changed


def test_a_second_stage_that_counts_from_1_keeps_its_rows(tmp_path, push, out):
    push(write_run(tmp_path / "parent", train([1, 2, 3]), completions([1, 2, 3])))
    hubpub.remove("parent", to_dir=out)
    push(write_run(tmp_path / "b", train([1, 2], reward=0.9), completions([1, 2], completion="b")), parent="parent@3")
    assert column(out, "generations", "global_step") == column(out, "metrics", "global_step") == [1, 2]


@pytest.mark.parametrize("kind", ["trl", "plain"])
def test_a_renamed_run_with_no_generations_is_known_by_its_timings(tmp_path, push, out, kind):
    runs = tmp_path / "runs"
    if kind == "trl":
        shutil.copytree(RUN_A, runs / "private")
    else:
        write_run(runs / "private", train([1, 2], step_time=1.2345))
    push(runs, metrics_only=True)
    hubpub.remove("private", to_dir=out)
    (runs / "private").rename(runs / "archived")
    assert not push(runs).runs


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"drop_column": ["reward", "prompt"]}),
        ({"drop_column": ["reward", "prompt"]}, {"keep_column": "*"}),
        ({"metrics_only": True}, {"keep_generations": True}),
    ],
)
def test_copies_are_known_whatever_the_rules_were(tmp_path, push, out, before, after):
    parent, child = plain_pair(tmp_path, range(1, 8), resume_step=4)
    push(parent, **before)
    hubpub.remove("parent", to_dir=out)
    push(child, **after)
    assert column(out, "generations", "global_step") == column(out, "metrics", "global_step") == [5, 6, 7]


@pytest.mark.parametrize("rule", [{"drop_column": "prompt"}, {"metrics_only": True}])
def test_so_is_a_renamed_run(tmp_path, push, out, rule):
    push(run := write_run(tmp_path / "runs/private", train([1, 2]), completions([1, 2])))
    hubpub.remove("private", to_dir=out)
    run.rename(run.with_name("archived"))
    assert not push(tmp_path / "runs", **rule).runs


def test_a_child_that_left_its_parent_at_an_unknown_step_loses_no_row(tmp_path, push, out):
    parent = write_run(tmp_path / "parent", train(range(1, 9)))
    child = write_run(tmp_path / "child", train([1, 2]) + train([3, 4], loss=7), lineage={"parent_run_id": "parent"})
    push(parent, child)
    with pytest.raises(hubpub.InputError, match="--parent parent@STEP"):
        hubpub.remove("parent", to_dir=out)
    push(child, parent="parent@2")
    hubpub.remove("parent", to_dir=out)
    assert column(out, "metrics", "global_step") == [3, 4]


def test_a_child_that_began_as_a_copy_of_the_whole_folder(tmp_path, push, out, monkeypatch):
    child = shutil.copytree(RUN_B, shutil.copytree(RUN_A, tmp_path / "run-b"), dirs_exist_ok=True)
    push(RUN_A)
    hubpub.remove("run-a", to_dir=out)
    for cache in "ab":
        monkeypatch.setenv("HUBPUB_CACHE", str(tmp_path / cache))
        assert push(child).changed == (cache == "a")
        # The copied events also have the steps that the parent trained after the resume.
        assert column(out, "metrics", "global_step") == column(out, "chain_metrics", "global_step")
        assert min(column(out, "metrics", "global_step")) == min(column(out, "generations", "global_step")) == 9


@pytest.mark.parametrize("removed", ["run-a", "run-b"])
def test_if_both_are_published_the_user_must_say_which_is_the_copy(tmp_path, push, out, removed):
    child = shutil.copytree(RUN_B, shutil.copytree(RUN_A, tmp_path / "run-b"), dirs_exist_ok=True)
    push(RUN_A, child)
    with pytest.raises(hubpub.InputError, match="--parent RUN@8"):
        hubpub.remove(removed, to_dir=out)
    push(child, parent="run-a@8")
    hubpub.remove(removed, to_dir=out)
    first = 9 if removed == "run-a" else 1
    assert min(column(out, "metrics", "global_step")) == min(column(out, "generations", "global_step")) == first
    assert column(out, "metrics", "global_step") == column(out, "chain_metrics", "global_step")


def test_a_child_that_has_only_some_of_the_generations(tmp_path, push, out):
    parent, child = plain_pair(tmp_path, range(1, 7), resume_step=3)
    write_lines(child / "generations.jsonl", completions([2, 3]) + completions([4, 5], completion="own"))
    push(parent)
    hubpub.remove("parent", to_dir=out)
    push(child)
    assert column(out, "generations", "global_step") == [4, 5]


def test_a_parent_that_format_2_removed(tmp_path, push, out):
    index = shutil.copytree(DATA / "format-2-private/dataset", out) / "hubpub_index.json"
    stored = json.loads(index.read_text())
    index.write_text(json.dumps(stored | {"rules": stored["rules"] | {"removed": ["parent"]}}))
    with pytest.raises(hubpub.InputError, match=r"--parent parent@4.*--parent parent@0"):
        push(plain_pair(tmp_path, range(1, 7), resume_step=4)[1])
    for last, parent in ((6, "parent@4"), (7, None)):
        push(child := plain_pair(tmp_path, range(1, last + 1), resume_step=4)[1], parent=parent)
        assert [(run.first_step, run.last_step) for run in hubpub.show(out).runs if run.run_id == "child"] == [
            (5, last)
        ]
    assert push(child, parent="parent@0").runs[0].metrics_rows == 7


def test_a_renamed_run_with_only_untimed_metrics_is_known_by_its_ends(tmp_path, push, out):
    push(run := write_run(tmp_path / "runs/private", train([1, 2, 3])))
    hubpub.remove("private", to_dir=out)
    run.rename(run.with_name("archived"))
    write_run(tmp_path / "runs/same-seed", train([1, 2]) + train([3], reward=0.123))
    assert [run.run_id for run in push(tmp_path / "runs").runs] == ["same-seed"]


def test_a_run_that_is_taken_for_a_removed_one_is_named(tmp_path, push, out):
    push(write_run(tmp_path / "a", train([1, 2], step_time=1.2345)))
    hubpub.remove("a", to_dir=out)
    with pytest.raises(hubpub.InputError, match=r"/b is taken for it.*--parent a@STEP"):
        push(child := write_run(tmp_path / "b", train([1, 2, 3], step_time=1.2345)))
    assert push(child, parent="a@2").runs[0].metrics_rows == 1


def test_a_dataset_with_no_run_left_is_sound_and_takes_another(tmp_path, push, out):
    parent, child = plain_pair(tmp_path, [5, 6])
    push(parent)
    hubpub.remove("parent", to_dir=out)
    assert hubpub.doctor(out).ok and hubpub.verify(out).ok and len(datasets.load_dataset(str(out), split="train")) == 1
    push(child)
    assert "hubpub_index" not in datasets.get_dataset_config_names(str(out)) and hubpub.doctor(out).ok
