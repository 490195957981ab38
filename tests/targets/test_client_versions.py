"""A client that has lost or changed an undocumented name is used through its documented calls."""

import importlib

import pytest
from huggingface_hub import CommitOperationAdd, lfs
from huggingface_hub.utils import are_progress_bars_disabled

from hubpub.errors import InputError, TargetError
from hubpub.runtime.blob import Blob
from hubpub.targets.base import SourceChanged
from hubpub.targets.hub import client_internals
from tests.loopback import DROP
from tests.targets.pushing import REPO, hub_target, noise, on_hub, push, start_python

FILES = {"README.md": b"# Runs\n", "empty.bin": b"", "one.parquet": noise(5000), "parts.parquet": noise(50_000, seed=1)}


@pytest.fixture
def changed_client(monkeypatch):
    # The client's own modules keep the names that they have imported, as they would after a rename.
    importlib.import_module("huggingface_hub._commit_api")
    return monkeypatch


@pytest.fixture
def plain(changed_client):
    changed_client.delattr(lfs, "lfs_upload")


def test_the_installed_client_is_used_directly():
    assert client_internals.can_upload_directly() and client_internals.can_stream_to_xet()


CHANGES = {
    "no batch call": lambda patch: patch.delattr(lfs, "post_lfs_batch_info"),
    "no lfs_upload": lambda patch: patch.delattr(lfs, "lfs_upload"),
    "other arguments": lambda patch: patch.setattr(lfs, "lfs_upload", lambda operation, instructions: None),
    "no field": lambda patch: patch.delitem(CommitOperationAdd.__dataclass_fields__, "_is_uploaded"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_push_lands_all_the_same(any_hub, scratch, changed_client, capfd, change):
    CHANGES[change](changed_client)
    any_hub.part_bytes = 20_000
    any_hub.create(REPO, contents={"old": b"1"})
    assert push(hub_target(scratch), FILES | {"old": None}).changed
    assert on_hub(any_hub) == FILES and len(any_hub.seen("commit")) == 1
    # Only the documented way asks about each large file by itself.
    assert len(any_hub.seen("preupload")) > 2
    assert "%|" not in capfd.readouterr().err and not are_progress_bars_disabled()


def test_faults_and_a_conflict_are_survived(hub, scratch, plain):
    hub.part_bytes = 20_000
    repo = hub.create(REPO)
    hub.fail("upload", 503)
    hub.fail("part", DROP, skip=1)
    hub.fail("commit", lambda: repo.commit({"theirs": b"1"}))
    push(hub_target(scratch), FILES)
    assert on_hub(hub) == FILES | {"theirs": b"1"} and [request.status for request in hub.seen("commit")] == [412, 200]


@pytest.mark.parametrize("route", ["batch", "upload"])
def test_a_refusal_keeps_its_next_step(hub, scratch, plain, route):
    hub.fail(route, 507)
    with pytest.raises(TargetError, match="Free some storage"):
        push(hub_target(scratch), FILES)


def test_an_ignored_file_still_stops_the_push(hub, scratch, plain):
    hub.create(REPO, contents={".gitignore": b"one.*\n"})
    with pytest.raises(InputError, match=r"would drop one\.parquet"):
        push(hub_target(scratch), FILES)


def test_a_source_that_changes_still_never_arrives(any_hub, scratch, plain, tmp_path):
    (tmp_path / "w").write_bytes(noise(50_000))
    any_hub.fail("preupload", lambda: (tmp_path / "w").write_bytes(bytes(50_000)), skip=1)
    with pytest.raises(SourceChanged):
        push(hub_target(scratch), {"w.bin": Blob.of_file(tmp_path / "w")})
    assert not any_hub.seen("commit")


def test_a_changed_xet_gives_way_to_lfs(xet_hub, scratch, monkeypatch):
    monkeypatch.delattr("hf_xet.XetConfig")
    push(hub_target(scratch), FILES)
    assert on_hub(xet_hub) == FILES and xet_hub.seen("upload") and not xet_hub.seen("xet_token")


def test_names_that_are_missing_from_the_start(hub):
    code = """
        import huggingface_hub._commit_api, huggingface_hub.hf_api
        from huggingface_hub import lfs, utils
        lazily = utils.__getattr__

        def without_the_names(name):
            if name in ("httpx", "build_hf_headers", "parse_ratelimit_headers"):
                raise AttributeError(name)
            return lazily(name)

        utils.__getattr__ = without_the_names
        for name in ("httpx", "build_hf_headers", "parse_ratelimit_headers"):
            vars(utils).pop(name, None)
        del lfs.UploadInfo, lfs.lfs_upload, lfs.post_lfs_batch_info

        from hubpub.runtime.scratch import scratch_space
        with scratch_space() as scratch:
            push(hub_target(scratch), {"a.bin": noise(5000)})
    """
    hub.fail("info", DROP)
    assert start_python(code).wait() == 0 and on_hub(hub) == {"a.bin": noise(5000)}
