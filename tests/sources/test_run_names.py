"""A run has one name in the dataset and in the model repo, and what is published keeps its place."""

import shutil

import pytest

import hubpub
from tests.checkpoints.models import RUN_A, RUN_B, copy, edit_json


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


@pytest.mark.parametrize("command", ["push", "sync"])
def test_a_checkpoint_published_under_its_former_run_keeps_its_place(tmp_path, command):
    def publish():
        if command == "sync":
            (tmp_path / "sync.toml").write_text('[[checkpoints]]\npaths = "outputs/*"\nto_dir = "model"')
            return {one.path: one.status for one in hubpub.sync(tmp_path / "sync.toml").items}
        pushed = hubpub.push_checkpoint(tmp_path / "outputs", to_dir=tmp_path / "model")
        return {one.path: one.status for one in pushed.checkpoints}

    first = copy(RUN_A / "checkpoint-8", tmp_path / "outputs/myrun/ckpts/checkpoint-8")
    hubpub.push_checkpoint(first, to_dir=tmp_path / "model", layout="collection", run_id="ckpts")
    assert publish() == {"ckpts/global_step_8": "unchanged"}

    edit_json(first / "generation_config.json", temperature=0.5)
    other = copy(RUN_B / "checkpoint-12", tmp_path / "outputs/other/ckpts/checkpoint-8")
    edit_json(other / "trainer_state.json", global_step=8)
    copy(RUN_B / "checkpoint-12", first.with_name("checkpoint-12"))
    assert list(publish()) == ["ckpts/global_step_8", "myrun/global_step_12", "other/global_step_8"]
    assert hubpub.verify(tmp_path / "model").ok


def test_a_step_that_is_saved_again_still_conflicts_with_its_former_place(tmp_path):
    run = copy(RUN_A, tmp_path / "myrun/ckpts")
    hubpub.push_checkpoint(run, to_dir=tmp_path / "model", run_id="ckpts")
    shutil.copyfile(RUN_B / "checkpoint-16/model.safetensors", run / "checkpoint-8/model.safetensors")
    edit_json(run / "checkpoint-8/trainer_state.json", total_flos=1.0)
    with pytest.raises(hubpub.InputError, match="other weights in ckpts/global_step_8"):
        hubpub.push_checkpoint(run, to_dir=tmp_path / "model")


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
    assert [one.run for one in pushed.checkpoints] == ["a", "b", "best", "final"]
