"""What a folder and the Hub, over LFS and over Xet, all do alike."""

import hashlib
import os
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from hubpub.errors import InputError
from hubpub.runtime.blob import Blob
from hubpub.targets.base import Conflict, SourceChanged
from hubpub.targets.folder.target import FolderTarget
from hubpub.targets.publish import publish
from tests.targets.pushing import hub_target, in_folder, noise, on_hub, plan_of, push

FILES = {"README.md": b"# Runs\n", "runs/a/x.parquet": noise(300_000), "runs/é #1?%20/s.json": b"{}", "empty.bin": b""}


class Place:
    """`target()` opens it afresh; `contents()` reads it without hubpub."""

    def __init__(self, target, contents, exists):
        self.target, self.contents, self.exists = target, contents, exists


@pytest.fixture(params=["folder", "hub", "xet_hub"])
def place(request, tmp_path, scratch):
    if request.param == "folder":
        folder = tmp_path / "new/repo"
        return Place(lambda: FolderTarget(folder), lambda: in_folder(folder), folder.parent.exists)
    hub = request.getfixturevalue(request.param)
    return Place(lambda: hub_target(scratch), lambda: on_hub(hub), lambda: bool(hub.repos))


def test_looking_and_dry_runs_create_nothing(place):
    target = place.target()
    target.check_writable()
    with target.snapshot(writing=True) as snapshot:
        assert (snapshot.exists, snapshot.files) == (False, {})
    assert push(target, FILES, dry_run=True).added == tuple(sorted(FILES))
    assert not push(target, {}).changed
    assert not place.exists()


def test_a_push_lands_and_the_same_push_changes_nothing(place):
    first, second = push(place.target(), FILES), push(place.target(), FILES)
    assert place.contents() == FILES
    assert (first.changed, second.changed, second.commit) == (True, False, first.commit)


def test_one_commit_adds_updates_and_deletes(place):
    push(place.target(), FILES)
    changes = push(place.target(), {"README.md": b"# Rows\n", "new": b"1", "runs/a/x.parquet": None, "absent": None})
    assert (changes.added, changes.updated, changes.deleted) == (("new",), ("README.md",), ("runs/a/x.parquet",))
    assert place.contents() == {"README.md": b"# Rows\n", "new": b"1", "runs/é #1?%20/s.json": b"{}", "empty.bin": b""}


def test_a_snapshot_reads_in_every_way(place):
    push(place.target(), FILES)
    with place.target().snapshot() as snapshot:
        for path, content in FILES.items():
            with snapshot.open(path) as file:
                file.seek(-min(10, len(content)), os.SEEK_END)
                assert (file.read(), file.tell(), file.read(1)) == (content[-10:], len(content), b"")
                file.seek(1)
                assert file.read(100_000) == content[1:100_001]
            assert snapshot.read(path) == snapshot.fetch(path).read_bytes() == content
            assert snapshot.sha256(path) == hashlib.sha256(content).hexdigest()
            assert snapshot.files[path].size == len(content)
        assert not snapshot.holds("README.md", Blob.of_bytes(b"# Rows\n"))


def test_blobs_may_be_sources_or_scratch_files_and_may_repeat(place, scratch, tmp_path):
    source, staged = tmp_path / "source", scratch.path()
    source.write_bytes(noise(70_000))
    staged.write_bytes(noise(70_000, seed=1))
    before, theirs, ours = source.stat(), Blob.of_file(source), Blob.of_file(staged, ours=True)
    blobs = {"a.bin": theirs, "b.json": theirs, "c.bin": ours, "d.bin": ours}
    push(place.target(), blobs)
    assert place.contents() == {path: blob.content.read_bytes() for path, blob in blobs.items()}
    assert source.stat().st_ctime_ns == before.st_ctime_ns


@pytest.mark.parametrize("first", [{}, {"a": b"0"}], ids=["new", "existing"])
@pytest.mark.parametrize("theirs", [b"theirs", b"ours"], ids=["different", "identical"])
def test_a_stale_parent_is_a_conflict(place, first, theirs):
    target = place.target()
    push(target, first)
    with target.snapshot() as stale:
        pass
    push(place.target(), {"a": theirs})
    with pytest.raises(Conflict):
        target.commit(plan_of({"a": b"ours"}), stale)
    assert place.contents() == {"a": theirs}


def test_eight_writers_race_to_a_new_target_and_none_is_lost(place):
    barrier = Barrier(8)

    def add(name):
        def planner(snapshot):
            names = snapshot.read("index").decode() if "index" in snapshot.files else ""
            return plan_of({"index": (names + name).encode(), f"{name}.bin": name.encode() * 1000})

        barrier.wait()
        return publish(place.target(), planner)[1]

    with ThreadPoolExecutor(8) as pool:
        assert all(changes.changed for changes in pool.map(add, "abcdefgh"))
    contents = place.contents()
    assert bytes(sorted(contents.pop("index"))) == b"abcdefgh"
    assert contents == {f"{name}.bin": name.encode() * 1000 for name in "abcdefgh"}


def rewrite_keeping_size_and_time(path):
    before = path.stat()
    path.write_bytes(noise(before.st_size, seed=9))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("name", ["weights.safetensors", "config.json"])
@pytest.mark.parametrize("change", [rewrite_keeping_size_and_time, os.unlink, lambda path: os.truncate(path, 5)])
def test_a_source_that_changes_after_hashing_never_lands(place, tmp_path, name, change):
    source = tmp_path / name
    source.write_bytes(noise(5000))
    blob = Blob.of_file(source)
    change(source)
    with pytest.raises(SourceChanged) as caught:
        push(place.target(), {"README.md": b"new", name: blob})
    assert caught.value.path == source
    assert not place.exists()


def test_an_older_folder_moved_over_the_source_is_noticed(place, scratch, tmp_path, monkeypatch):
    for seed, name in enumerate(["step", "older"]):
        (tmp_path / name).mkdir()
        (tmp_path / name / "w.bin").write_bytes(noise(5000, seed))
    # The files predate the command; the pauses only outlast the file system's clock tick.
    monkeypatch.setattr("hubpub.targets.blob_reading.CLOCK_MARGIN_SECONDS", 0)
    time.sleep(0.03)
    scratch.started, blob = time.time(), Blob.of_file(tmp_path / "step/w.bin")
    time.sleep(0.03)
    (tmp_path / "step").rename(tmp_path / "gone")
    (tmp_path / "older").rename(tmp_path / "step")
    with pytest.raises(SourceChanged):
        push(place.target(), {"w.bin": blob})


def test_unsafe_paths_are_refused(place):
    for path in ["../x", "/x", "a//b", "a/./b", ".git/config", "a/.cache/b", ".hubpub-lock", "a\\b", "\udc80", "a\nb"]:
        with pytest.raises(InputError, match="cannot be a path"):
            push(place.target(), {path: b"x"})
    assert not place.exists()


def test_a_name_is_a_file_or_a_folder_and_may_change_kind(place):
    push(place.target(), {"a": b"1", "b/c": b"2"})
    for clash in ("a/x", "b"):
        with pytest.raises(InputError, match="both a file and the folder"):
            push(place.target(), {clash: b"3"})
    push(place.target(), {"a": None, "a/x": b"3", "b/c": None, "b": b"4"})
    assert place.contents() == {"a/x": b"3", "b": b"4"}
