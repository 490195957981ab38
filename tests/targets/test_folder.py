"""What only a folder has: rights, links, a disk that fills, and commits that are cut short."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from hubpub.errors import InputError, TargetError
from hubpub.runtime import progress
from hubpub.runtime.blob import Blob
from hubpub.targets.folder.target import FolderTarget
from hubpub.targets.publish import publish
from tests.targets.pushing import Recorder, in_folder, noise, plan_of, push, start_python

OLD = {"README.md": b"old", "gone/deep/file": b"1", "turns": b"file", "theirs": b"2"}
CHANGE = {"README.md": b"new", "gone/deep/file": None, "turns": None, "turns/folder": b"3", "runs/a/x": b"4"}
NEW = {path: content for path, content in (OLD | CHANGE).items() if content is not None}


@pytest.fixture
def folder(tmp_path):
    push(FolderTarget(tmp_path / "repo"), OLD)
    return tmp_path / "repo"


def seen_by_reader(folder):
    with FolderTarget(folder).snapshot() as snapshot:
        return {path: snapshot.read(path) for path in snapshot.files}, snapshot.half_written


# For each line "FOLDER STEP", a forked push that meets the fault just before its STEPth change to the disk.
FAULTY_PUSHES = f"""
    import errno, itertools
    from hubpub.errors import TargetError
    from hubpub.targets.folder.target import FolderTarget

    def strike(event, arguments):
        changes = event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir")
        if (changes or event == "open" and arguments[2] & os.O_CREAT) and next(steps) == int(step):
            print("struck", end=" ", flush=True)
            if sys.argv[1] == "kill":
                os.kill(os.getpid(), 9)
            raise KeyboardInterrupt if sys.argv[1] == "interrupt" else OSError(errno.ENOSPC, "No space")

    for line in sys.stdin:
        folder, step = line.rsplit(maxsplit=1)
        if not os.fork():
            steps = itertools.count()
            sys.addaudithook(strike)
            try:
                push(FolderTarget(Path(folder)), {CHANGE!r})
            except (TargetError, KeyboardInterrupt):
                os._exit(3)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.fixture
def faulty_push(request):
    """Gives the exit code, or None once `step` is past the push's last."""
    with start_python(FAULTY_PUSHES, request.param, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as helper:

        def run(folder, step):
            print(folder, step, file=helper.stdin, flush=True)
            *struck, code = helper.stdout.readline().split()
            return int(code) if struck else None

        yield run


def copies(folder):
    for step in itertools.count():
        yield step, shutil.copytree(folder, folder.with_name(f"{folder.name}-{step}"))


@pytest.mark.parametrize("faulty_push", ["kill"], indirect=True)
def test_a_kill_at_any_step_is_flagged_and_then_put_right(folder, faulty_push):
    outcomes = set()
    for step, copy in copies(folder):
        if (code := faulty_push(copy, step)) is None:
            break
        assert code == -signal.SIGKILL
        raw = in_folder(copy)
        state, half_written = seen_by_reader(copy)
        assert state in (OLD, NEW) and in_folder(copy) == raw
        assert half_written or {path: raw[path] for path in raw if not path.startswith(".hubpub")} == state
        push(FolderTarget(copy), {})
        assert in_folder(copy) == state
        outcomes.add((state == NEW, half_written))
    assert outcomes == {(False, False), (False, True), (True, False)}


@pytest.mark.parametrize("faulty_push", ["kill"], indirect=True)
def test_putting_it_right_may_be_killed_too(folder, faulty_push):
    torn = None
    for step, copy in copies(folder):
        if faulty_push(copy, step) is None:
            break
        torn = copy if seen_by_reader(copy)[1] else torn
    for step, copy in copies(torn):
        if faulty_push(copy, step) is None:
            break
        state, _ = seen_by_reader(copy)
        push(FolderTarget(copy), {})
        assert state in (OLD, NEW) and in_folder(copy) == state
    assert step > 20


@pytest.mark.parametrize("faulty_push", ["full disk"], indirect=True)
def test_an_error_at_any_step_is_reported_truly(folder, faulty_push):
    for step, copy in copies(folder):
        if (code := faulty_push(copy, step)) is None:
            break
        assert seen_by_reader(copy) == ({0: NEW, 3: OLD}[code], False)
    assert step > 10


@pytest.mark.parametrize("faulty_push", ["interrupt"], indirect=True)
def test_ctrl_c_at_any_step_leaves_a_whole_state(folder, faulty_push):
    for step, copy in copies(folder):
        if faulty_push(copy, step) is None:
            break
        assert seen_by_reader(copy) in [(OLD, False), (NEW, False)]
    assert step > 10


def test_a_disk_that_fills_leaves_the_old_state_or_nothing(folder, tmp_path):
    code = """
        import resource
        from hubpub.errors import TargetError
        from hubpub.targets.folder.target import FolderTarget
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        for folder in sys.argv[1:]:
            try:
                push(FolderTarget(Path(folder)), {"README.md": b"new", "big": noise(5000)})
            except TargetError as error:
                print(error)
    """
    said, _ = start_python(code, folder, tmp_path / "new/repo", stdout=subprocess.PIPE, text=True).communicate()
    assert said.count("Free some space") == 2
    assert in_folder(folder) == OLD and not (tmp_path / "new").exists()


def test_eight_processes_take_turns(tmp_path):
    code = """
        from hubpub.targets.folder.target import FolderTarget

        def planner(head):
            count = int(head.read("a")) if head.files else 0
            assert not head.files or head.read("a") == head.read("b")
            return plan_of({"a": b"%d" % (count + 1), "b": b"%d" % (count + 1)})

        for _ in range(3):
            os.fork()
        for _ in range(5):
            publish(FolderTarget(Path(sys.argv[1])), planner)
    """
    assert start_python(code, tmp_path / "repo", stderr=subprocess.PIPE).communicate()[1] == b""
    assert in_folder(tmp_path / "repo") == {"a": b"40", "b": b"40"}


def test_a_reader_waits_for_a_writer(folder):
    waiting, seen, listener = threading.Event(), [], Recorder()
    listener.status = lambda _: waiting.set()

    def read():
        with progress.listening(listener):
            seen.append(seen_by_reader(folder))

    reader, target = threading.Thread(target=read), FolderTarget(folder)
    with target.snapshot(writing=True) as head:
        reader.start()
        assert waiting.wait(60)
        target.commit(plan_of(CHANGE), head)
    reader.join()
    assert seen == [(NEW, False)]


def test_a_thread_does_not_wait_for_itself(folder):
    with FolderTarget(folder).snapshot():
        publish(FolderTarget(folder), lambda _: plan_of(CHANGE | {"theirs": seen_by_reader(folder)[0]["theirs"]}))
    assert in_folder(folder) == NEW


def test_a_file_system_without_locks_still_works(folder, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", unsupported)
    push(FolderTarget(folder), CHANGE)
    assert in_folder(folder) == NEW


def test_an_edit_during_planning_is_not_overwritten(folder):
    def planner(head):
        card = head.read("README.md")
        if card == b"old":
            (folder / "README.md").write_bytes(b"edited")
        return plan_of({"README.md": card + b"!"})

    publish(FolderTarget(folder), planner)
    assert (folder / "README.md").read_bytes() == b"edited!"


def test_git_and_cache_folders_and_special_files_are_not_content(folder):
    for name in (".git", ".cache"):
        (folder / name).mkdir()
        (folder / name / "file").touch()
    os.mkfifo(folder / "pipe")
    (folder / "dangling").symlink_to("nowhere")
    assert seen_by_reader(folder) == (OLD, False)


def test_links_are_never_written_through(folder, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "file").write_bytes(b"mine")
    (folder / "runs").symlink_to(outside)
    (folder / "link").symlink_to(outside / "file")
    for path in ("runs/file", "runs/new"):
        with pytest.raises(TargetError, match="symbolic link"):
            push(FolderTarget(folder), {"README.md": b"new", path: b"x"})
    assert push(FolderTarget(folder), {"link": b"x"}).updated == ("link",)
    assert in_folder(outside) == {"file": b"mine"} and seen_by_reader(folder) == (OLD | {"link": b"x"}, False)


@pytest.mark.parametrize(
    ("journal", "complaint"),
    [
        ('{"format_version": 2, "writes": {}}', "Upgrade"),
        ('{"format_version": 1, "writes": ["../outside"]}', "cannot be a path"),
        ("{", "damaged"),
    ],
)
def test_a_journal_that_is_not_ours_is_not_followed(folder, journal, complaint):
    (folder / ".hubpub-commit").mkdir()
    (folder / ".hubpub-commit/journal.json").write_text(journal)
    before = in_folder(folder)
    with pytest.raises((InputError, TargetError), match=complaint):
        push(FolderTarget(folder), CHANGE)
    assert in_folder(folder) == before


def test_scratch_files_are_linked_and_all_files_get_the_umask(tmp_path):
    for name in ("ours", "source"):
        (tmp_path / name).write_bytes(name.encode())
        (tmp_path / name).chmod(0o600)
    blobs = {"a": Blob.of_file(tmp_path / "ours", ours=True), "b": Blob.of_file(tmp_path / "source"), "c": b"1"}
    before = os.umask(0o027)
    try:
        push(FolderTarget(tmp_path / "repo"), blobs)
    finally:
        os.umask(before)
    assert {path.stat().st_mode & 0o777 for path in (tmp_path / "repo").iterdir()} == {0o640}
    assert (tmp_path / "repo/a").samefile(tmp_path / "ours") and not (tmp_path / "repo/b").samefile(tmp_path / "source")


def test_large_files_are_not_read_again_until_they_change(folder, monkeypatch):
    weights = {"w": noise(2**20)}
    push(FolderTarget(folder), weights)
    with monkeypatch.context() as patch:
        patch.delattr("hashlib.file_digest")
        assert not push(FolderTarget(folder), weights).changed
    (folder / "new").write_bytes(bytes(2**20))
    (folder / "new").replace(folder / "w")
    assert push(FolderTarget(folder), weights).updated == ("w",)


@pytest.mark.parametrize("name", ["theirs", "theirs/below"])
def test_a_file_in_the_way_fails_early(folder, name):
    with pytest.raises(TargetError, match="not a folder"):
        FolderTarget(folder / name).check_writable()


def test_without_the_right_to_write_a_folder_can_still_be_read(folder):
    code = """
        from hubpub.errors import TargetError
        from hubpub.targets.folder.target import FolderTarget
        if os.getuid() == 0:
            os.setuid(65534)
        target = FolderTarget(Path(sys.argv[1]))
        assert push(target, {"a": b"1"}, dry_run=True).changed
        for attempt in (target.check_writable, lambda: push(target, {"a": b"1"})):
            try:
                attempt()
            except TargetError as error:
                print(error)
    """
    # Unlike pytest's own folders, one that another user can reach.
    with tempfile.TemporaryDirectory() as reachable:
        shutil.copytree(folder, reachable, dirs_exist_ok=True)
        Path(reachable).chmod(0o555)
        said, _ = start_python(code, reachable, stdout=subprocess.PIPE, text=True).communicate()
        assert said.count("owner and rights") == 2 and in_folder(Path(reachable)) == OLD


def test_links_are_relative_and_tags_are_refused(folder):
    assert FolderTarget(folder).file_url("chains/a (1)/é.png") == "chains/a%20%281%29/%C3%A9.png"
    with pytest.raises(InputError, match="--repo-id"):
        FolderTarget(folder).tag("v1", "")
