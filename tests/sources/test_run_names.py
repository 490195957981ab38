"""A run has one name in the dataset and in the model repo, and what is published keeps its place."""

import pytest

import hubpub
from tests.checkpoints.models import RUN_A, RUN_B, copy


def names(path, tmp_path):
    runs = hubpub.push_generations(path, to_dir=tmp_path / "dataset").runs
    checkpoints = hubpub.push_checkpoint(path, to_dir=tmp_path / "model", layout="collection").checkpoints
    return [run.run_id for run in runs], [checkpoint.path for checkpoint in checkpoints]


@pytest.mark.parametrize(
    "place",
    ["checkpoint-8", "ckpts/checkpoint-8", "Checkpoints/checkpoint-8", "weights/checkpoint-8", "ckpt-8", "final"],
)
@pytest.mark.parametrize("given", ["myrun", "latest", "checkpoint"])
def test_both_repos_name_a_run_alike(tmp_path, place, given):
    checkpoint = copy(RUN_A / "checkpoint-8", tmp_path / "myrun" / place)
    (tmp_path / "latest").symlink_to("myrun")
    path = checkpoint if given == "checkpoint" else tmp_path / given
    assert names(path, tmp_path) == (["myrun"], ["myrun/global_step_8"])


def test_both_repos_take_the_id_in_lineage_json(tmp_path):
    copy(RUN_A / "checkpoint-8", tmp_path / "myrun/ckpts/checkpoint-8")
    (tmp_path / "myrun/lineage.json").write_text('{"run_id": "logged"}')
    assert names(tmp_path / "myrun", tmp_path) == (["logged"], ["logged/global_step_8"])


@pytest.mark.parametrize("inner", ["lora", "iter_2"])
def test_a_run_with_a_final_save_inside_another_runs_folder_stays_apart(tmp_path, inner):
    copy(RUN_A / "checkpoint-8", tmp_path / "out/checkpoint-8")
    copy(RUN_B / "checkpoint-16", tmp_path / "out" / inner)
    runs = hubpub.push_generations(tmp_path / "out", to_dir=tmp_path / "dataset").runs
    assert [run.run_id for run in runs] == ["out", inner]


def test_runs_that_only_their_links_or_folders_tell_apart(tmp_path):
    (tmp_path / "all").mkdir()
    for name in "ab":
        copy(RUN_A / "checkpoint-8", tmp_path / name / "output/checkpoint-8")
        (tmp_path / "all" / name).symlink_to(tmp_path / name / "output")
    for name in ("best", "final"):
        copy(RUN_A / "checkpoint-8", tmp_path / "all" / name / "step_8")
    pushed = hubpub.push_checkpoint(tmp_path / "all", to_dir=tmp_path / "model", steps="last")
    assert [one.run for one in pushed.checkpoints] == ["a-output", "b-output", "best", "final"]
