"""The program draws in worker processes, which end with it however it ends."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import hubpub
from hubpub.runtime.parallel import allowed_cores
from hubpub.targets.folder.lock import locked
from tests.generations.logs import train, write_run
from tests.sync.jobs import HUBPUB, PATIENCE_SECONDS, is_running, wait_until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux" or allowed_cores() < 2, reason="There are no workers"),
]


@pytest.fixture
def runs(tmp_path):
    for number in range(5):
        write_run(tmp_path / "runs" / f"run-{number}", train(range(1, 3 + number)))
    return tmp_path / "runs"


def start_push(runs, out):
    """A push that has got as far as the folder, which the caller has locked; and its workers' ids."""
    command = [*HUBPUB, "push-generations", runs, "--to-dir", out]
    push = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, process_group=0)
    assert any("Waiting for another hubpub command" in line for line in push.stderr)
    workers = Path(f"/proc/{push.pid}/task/{push.pid}/children").read_text().split()
    assert workers
    return push, list(map(int, workers))


def pictures_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.png")}


@pytest.mark.parametrize("workers_die", [False, True])
def test_the_program_draws_what_the_library_draws(runs, tmp_path, workers_die):
    (out := tmp_path / "out").mkdir()
    with locked(out, writing=True):
        push, workers = start_push(runs, out)
        if workers_die:
            os.kill(workers[0], signal.SIGKILL)
    assert "Traceback" not in push.communicate(timeout=PATIENCE_SECONDS)[1]
    assert push.returncode == 0
    assert not any(map(is_running, workers))
    hubpub.push_generations([runs], to_dir=tmp_path / "library")
    assert len(pictures_in(out)) >= 5
    assert pictures_in(out) == pictures_in(tmp_path / "library")


@pytest.mark.parametrize(
    ("send", "stop"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.kill, signal.SIGKILL)]
)
def test_a_stopped_push_leaves_no_worker(runs, tmp_path, send, stop):
    (out := tmp_path / "out").mkdir()
    with locked(out, writing=True):
        push, workers = start_push(runs, out)
        send(push.pid, stop)
        assert "Traceback" not in push.communicate(timeout=PATIENCE_SECONDS)[1]
    assert push.returncode in (-stop, 128 + stop)
    wait_until(lambda: not any(map(is_running, workers)))


def run_python(code):
    start = "import os, signal\nfrom hubpub.render import pictures\n"
    return subprocess.run([sys.executable, "-c", start + code], capture_output=True, text=True)


@pytest.mark.parametrize(("block", "is_drawn_here"), [("with pictures.with_workers()", False), ("if True", True)])
def test_only_the_program_has_workers(block, is_drawn_here):
    done = run_python(f"{block}:\n with pictures.started([os.getpid]) as drawn: print(drawn() == [os.getpid()])")
    assert done.stdout == f"{is_drawn_here}\n"


def test_a_drawing_that_fails_raises_in_the_caller():
    done = run_python("with pictures.with_workers(), pictures.started([int, len]) as drawn: drawn()")
    assert done.stderr.splitlines()[-1].startswith("TypeError: len()")


def test_ctrl_c_during_a_fork_stops_the_program():
    done = run_python(
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "os.register_at_fork(after_in_parent=lambda: signal.raise_signal(signal.SIGINT))\n"
        "with pictures.with_workers(): print('went on')"
    )
    assert (done.returncode, done.stdout) == (-signal.SIGINT, "")
