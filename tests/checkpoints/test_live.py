"""The push as a scheduled pass uses it."""

import os
import shutil
import time

import numpy as np
import pytest

from hubpub import verify
from hubpub.commands.checkpoint_logs import CheckpointLogs
from hubpub.commands.sync.checkpoints import publish_live
from hubpub.models.incoming import Item
from hubpub.models.options import CheckpointOptions
from hubpub.runtime.scratch import scratch_space
from hubpub.sources.checkpoints.discovery import discover
from hubpub.targets import open_target
from tests.checkpoints.models import (
    BASE,
    RUN_A,
    RUN_B,
    SHARDED,
    add_tensors,
    copy,
    edit_json,
    flip_last_bit,
    raw_verl,
    shard,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path):
    return copy(RUN_A, tmp_path / "run")


def one_pass(run, out=None, repo_id=None, prepare=None, **options):
    with scratch_space() as scratch:
        target = open_target("model", scratch, repo_id=repo_id, folder=out)
        items = [
            Item(one, CheckpointOptions(**options), CheckpointLogs(scratch), prepare)
            for one in discover([run], scratch).checkpoints
        ]
        result = publish_live(items, target, scratch, "job", dry_run=False)
    return {one.step: one.status for one in result.checkpoints}


def forget():
    shutil.rmtree(os.environ["HUBPUB_CACHE"])


def test_each_checkpoint_has_its_own_outcome(run, out):
    copy(RUN_B / "checkpoint-12", run / "checkpoint-12")
    (run / "checkpoint-12/trainer_state.json").write_text('{"global_')
    (run / "checkpoint-16").mkdir()
    add_tensors(run / "checkpoint-4", {"model.norm.weight": np.full(32, np.nan, np.float32)})
    assert one_pass(run, out) == {4: "failed", 8: "published", 12: "skipped", 16: "skipped"}
    assert verify(out).ok


def test_published_weights_are_not_read_again_even_without_the_cache(run, out, monkeypatch):
    one_pass(run, out)
    with monkeypatch.context() as patch:
        patch.setattr("hubpub.models.incoming.inspect", None)
        assert one_pass(run, out) == {4: "unchanged", 8: "unchanged"}
        forget()
        assert one_pass(run, out) == {4: "unchanged", 8: "unchanged"}
    assert one_pass(run, out, base_model="lab/base") == {4: "published", 8: "published"}


def flip_one_bit_between_the_samples(folder):
    path = folder / "model.safetensors"
    before, content = path.stat(), bytearray(path.read_bytes())
    content[len(content) // 32 * 17 // 4 * 4 - 2048] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    (folder / "config.json").touch()


def overwrite_and_copy_the_folder(folder):
    shutil.copyfile(RUN_B / "checkpoint-16/model.safetensors", folder / "model.safetensors")
    copy(folder.rename(folder.with_name(".old")), folder)


def save_again(folder):
    flip_last_bit(folder / "model.safetensors")
    edit_json(folder / "trainer_state.json", total_flos=1.0)


@pytest.mark.parametrize("with_cache", [True, False])
@pytest.mark.parametrize("change", [save_again, flip_one_bit_between_the_samples, overwrite_and_copy_the_folder])
def test_other_weights_for_a_step_are_noticed_with_or_without_the_cache(run, out, change, with_cache):
    one_pass(run, out)
    change(run / "checkpoint-8")
    if not with_cache:
        forget()
    assert one_pass(run, out) == {4: "unchanged", 8: "failed"}
    assert one_pass(run, out, replace=True) == {4: "unchanged", 8: "published"}


def test_touched_weights_are_read_once_and_then_known_by_the_cache(run, out, monkeypatch):
    one_pass(run, out)
    (run / "checkpoint-8/model.safetensors").chmod(0o640)
    assert one_pass(run, out) == {4: "unchanged", 8: "unchanged"}
    monkeypatch.setattr("hubpub.models.incoming.inspect", None)
    assert one_pass(run, out) == {4: "unchanged", 8: "unchanged"}


def test_a_save_in_progress_over_an_old_one_is_skipped(run, out):
    os.utime(run / "checkpoint-8/trainer_state.json", (time.time() - 100,) * 2)
    assert one_pass(run, out) == {4: "published", 8: "skipped"}


def test_a_checkpoint_deleted_during_the_upload_does_not_hold_back_the_rest(run, hub):
    hub.fail("preupload", lambda: shutil.rmtree(run / "checkpoint-4"))
    assert one_pass(run, repo_id="lab/model") == {4: "skipped", 8: "published"}
    assert verify(repo_id="lab/model").ok


def test_raw_checkpoints_are_prepared_once_when_complete(tmp_path, out):
    run, prepared = tmp_path / "experiment", []

    def prepare(checkpoint):
        prepared.append(checkpoint.step)
        return copy(BASE, tmp_path / f"merged{len(prepared)}")

    raw_verl(run, 10)
    assert one_pass(run, out, prepare=prepare) == {10: "skipped"}
    (run / "latest_checkpointed_iteration.txt").write_text("10")
    raw_verl(run, 20)
    assert one_pass(run, out, prepare=prepare) == {10: "published", 20: "skipped"}
    forget()
    assert one_pass(run, out, prepare=prepare) == {10: "unchanged", 20: "skipped"}
    assert prepared == [10] and (out / "experiment/global_step_10/model.safetensors").exists()


def test_an_export_without_a_marker_is_skipped_until_it_is_whole(tmp_path, out):
    export = copy(SHARDED, tmp_path / "run/global_step5_hf")
    (export / shard(3)).write_bytes((SHARDED / shard(3)).read_bytes()[:-8])
    assert one_pass(tmp_path / "run", out) == {5: "skipped"}
    for path in (export, *export.iterdir()):
        os.utime(path, (0, 0))
    assert one_pass(tmp_path / "run", out) == {5: "failed"}
