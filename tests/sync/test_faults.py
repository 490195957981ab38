"""Whole commands as real processes: racing, killed, interrupted and out of disk."""

import resource
import signal
import subprocess
import sys

import pytest

import hubpub
from tests import check_dataset
from tests.checkpoints.models import RUN_A, copy
from tests.folders import contents
from tests.generations.logs import completions, train, write_run
from tests.loopback import DROP, LOSE_REPLY, STALL
from tests.sync.jobs import PATIENCE_SECONDS, statuses, table, wait_until

pytestmark = pytest.mark.slow

WRITERS = range(8)


def all_succeed(processes):
    for process in processes:
        errors = process.communicate(timeout=3 * PATIENCE_SECONDS)[1]
        assert process.returncode == 0, errors


def states(hub, folder, to_hub):
    """Every commit as a folder. A folder target has only its last state."""
    if not to_hub:
        return [folder]
    repo = hub.repo("lab/shared")
    assert len(repo.pushes()) == len(WRITERS)
    return [repo.materialise(folder / commit.id, commit) for commit in repo.pushes()]


@pytest.fixture(params=[True, False], ids=["hub", "folder"])
def to_hub(request):
    return request.param


@pytest.fixture
def target(to_hub, hub, tmp_path, monkeypatch):
    monkeypatch.setenv("HUBPUB_RETRY_SECONDS", "60")
    return ["--repo-id", "lab/shared"] if to_hub else ["--to-dir", tmp_path / "shared"]


def test_eight_runs_at_once_each_with_its_own_column(start, hub, outputs, tmp_path, target, to_hub):
    runs = [write_run(outputs / f"r{n}", train([1], **{f"m{n}": n}), completions([1], **{f"g{n}": n})) for n in WRITERS]
    all_succeed([start("push-generations", run, *target) for run in runs])
    for state in states(hub, tmp_path / "shared", to_hub):
        assert not list(check_dataset.problems(state)) and hubpub.verify(state).ok
    assert sorted(row[f"g{row['run_id'][1]}"] for row in check_dataset.rows(state, "generations")) == list(WRITERS)


def test_eight_checkpoints_at_once_into_one_collection(start, hub, tmp_path, target, to_hub):
    flags = [RUN_A / "checkpoint-4", "--layout", "collection", *target]
    all_succeed([start("push-checkpoint", *flags, "--run-id", f"r{n}") for n in WRITERS])
    for state in states(hub, tmp_path / "shared", to_hub):
        assert hubpub.verify(state).ok
    assert len(list(state.glob("r*/global_step_4"))) == len(WRITERS)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("command", ["push-generations", "push-checkpoint"])
def test_after_a_stop_at_the_commit_a_rerun_sends_no_blob_again(start, hub, temporary, command, stop):
    hub.fail("commit", STALL)
    process = start(command, RUN_A, "--repo-id", "lab/shared")
    wait_until(lambda: hub.seen("commit"))
    process.send_signal(stop)
    assert "Traceback" not in process.communicate(timeout=PATIENCE_SECONDS)[1] and process.returncode
    assert hub.uploaded_bytes and not hub.repo("lab/shared").pushes()
    hub.forget_requests()
    all_succeed([start(command, RUN_A, "--repo-id", "lab/shared")])
    assert not hub.uploaded_bytes and not any(temporary.iterdir()) and hubpub.verify(repo_id="lab/shared").ok


# `hubpub sync CONFIG`, which sends itself a signal when some new checkpoints are in place and others are not.
STOPPED_AMONG_THE_RENAMES = """
import os, sys
from hubpub.cli.program import run

def stop(event, arguments):
    if event == "os.rename" and os.fspath(arguments[1]).endswith("run3/global_step_4/model.safetensors") and signals:
        os.kill(os.getpid(), signals.pop())

signals, sys.argv[1] = [int(sys.argv[1])], "sync"
sys.addaudithook(stop)
run()
"""


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_folder_that_is_stopped_in_a_commit_is_put_right_by_the_next_pass(config, outputs, home, stop):
    copy(RUN_A, outputs / "first")
    path, folder = config(table("checkpoints")), home / "checkpoints"
    hubpub.sync(path)
    for number in range(6):
        copy(RUN_A, outputs / f"run{number}")
    stopped = subprocess.run(
        [sys.executable, "-c", STOPPED_AMONG_THE_RENAMES, str(int(stop)), path], timeout=PATIENCE_SECONDS
    )
    published = len(list(folder.glob("*/global_step_*")))
    if stop == signal.SIGKILL:
        assert stopped.returncode == -stop and 2 < published < 14 and not hubpub.verify(folder).ok
    else:
        assert stopped.returncode == 130 and published == 2 and hubpub.verify(folder).ok
    assert hubpub.sync(path).exit_code == 0 and hubpub.verify(folder).ok and not list(folder.glob(".hubpub*"))
    assert len(list(folder.glob("*/global_step_*"))) == 14


@pytest.mark.parametrize("command", ["push-generations", "push-checkpoint", "sync"])
def test_a_full_disk_leaves_the_old_state(cli, config, start, outputs, home, temporary, command):
    run, folder = copy(RUN_A, outputs / "first"), home / "checkpoints"
    arguments = [command, config(table("checkpoints"))] if command == "sync" else [command, outputs, "--to-dir", folder]
    assert cli(*arguments).code == 0
    before = contents(folder)
    copy(run, outputs / "second")
    # A limit on the size of files fails a write as a full disk does, and needs no right to mount one.
    process = start(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000)))
    errors = process.communicate(timeout=PATIENCE_SECONDS)[1]
    assert process.returncode == 3 and "Traceback" not in errors and "space" in errors
    assert contents(folder) == before and not any(temporary.iterdir())
    assert cli(*arguments).code == 0 and hubpub.verify(folder).ok


def test_a_pass_rides_out_passing_faults_with_one_commit_a_repo(sync, hub, outputs):
    copy(RUN_A, outputs / "run")
    for route, fault in [("*", 503), ("preupload", 429), ("upload", DROP), ("commit", LOSE_REPLY), ("commit", 412)]:
        hub.fail(route, fault)
    result = sync(table("generations", repo_id="lab/runs"), table("checkpoints", repo_id="lab/model"))
    assert set(statuses(result).values()) == {"published"} and not any(fault.times for fault in hub.faults)
    assert [len(repo.pushes()) for repo in hub.repos.values()] == [1, 1]


def test_a_file_that_the_repo_ignores_fails_the_pass(sync, hub, outputs):
    copy(RUN_A, outputs / "run")
    hub.create("lab/runs", "dataset", {".gitignore": b"*.png\n"})
    result = sync(table("generations", repo_id="lab/runs"))
    assert result.exit_code == 2 and ".gitignore" in result.items[0].reason
