import os
import signal
import subprocess
import sys

import pytest

from hubpub.runtime import forking
from hubpub.runtime.parallel import allowed_cores


@pytest.fixture(autouse=True)
def allowed(monkeypatch):
    monkeypatch.setattr(forking, "_is_allowed", True)
    monkeypatch.setattr(forking, "allowed_cores", lambda: 2)


def test_results_come_in_order_from_other_processes():
    with forking.started([lambda n=n: (n, os.getpid()) for n in range(5)]) as results:
        numbers, processes = zip(*results(), strict=True)
    assert numbers == (0, 1, 2, 3, 4) and len(set(processes) - {os.getpid()}) == 2


def test_a_failing_job_raises_in_the_parent():
    with forking.started([lambda: 1, lambda: 1 / 0]) as results, pytest.raises(ZeroDivisionError):
        results()


def test_a_child_holds_none_of_the_parents_files(tmp_path):
    with (tmp_path / "lock").open("w") as file:
        with forking.started([lambda: os.path.lexists(f"/dev/fd/{file.fileno()}")]) as results:
            assert results() == [False]
        assert os.path.lexists(f"/dev/fd/{file.fileno()}")


@pytest.mark.skipif(sys.platform != "linux" or allowed_cores() < 2, reason="Nothing is forked")
def test_ctrl_c_during_a_fork_stops_the_program():
    code = (
        "import os, signal; from hubpub.runtime import forking; forking.allow()\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "os.register_at_fork(after_in_parent=lambda: signal.raise_signal(signal.SIGINT))\n"
        "with forking.started([int]): print('went on')"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (-signal.SIGINT, "") and "ignored" not in done.stderr
