"""Overlapping passes, signals and `--every`."""

import json
import os
import signal

import pytest

import hubpub
from tests.generations.logs import train, write_run
from tests.loopback import STALL
from tests.sync.jobs import PATIENCE_SECONDS, is_running, python, table, wait_until

pytestmark = pytest.mark.slow

HANG = """
if os.path.exists('pids'): merge(); sys.exit()
child = subprocess.Popen(['sleep', '600'])
print(os.getpid(), child.pid, file=open('pids', 'w'), flush=True); child.wait()
"""


def read_until(process, text):
    assert any(text in line for line in process.stderr)


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_one_pass_at_a_time_and_a_stopped_one_leaves_nothing(cli, config, start, verl, home, tmp_path, stop, code):
    verl(10)
    text = table("checkpoints", prepare=python(HANG))
    first = start("sync", config(text), env={"HOME": str(tmp_path), "HUBPUB_CACHE": str(tmp_path / "cache")})
    pids = wait_until(lambda: (home / "pids").exists() and (home / "pids").read_text().split())
    os.link(home / "sync.toml", tmp_path / "same file.toml")
    assert hubpub.sync(tmp_path / "same file.toml").already_running
    # Saved again, as by an editor, which makes it another file.
    second = cli("sync", config(text))
    assert second.code == 0 and "already running" in second.err
    first.send_signal(stop)
    assert "Traceback" not in first.communicate(timeout=PATIENCE_SECONDS)[1] and first.returncode == code
    wait_until(lambda: not any(map(is_running, pids)))
    assert sorted(path.name for path in (home).iterdir()) == ["calls.txt", "outputs", "pids", "sync.toml"]
    assert hubpub.sync(home / "sync.toml").changed


def test_every_outlives_failures_and_reads_the_config_again(config, start, outputs, home, temporary):
    (write_run(outputs / "bad", []) / "metrics.jsonl").write_text("oops\n")
    process = start("sync", config(table("generations")), "--every", "0.1s", "--json")
    read_until(process, "1 failed")
    config("[[generations")
    read_until(process, "not valid TOML")
    write_run(outputs / "good", train([1]))
    config(table("generations", "outputs/good"))
    read_until(process, "1 unchanged")
    process.terminate()
    summary = json.loads(process.communicate(timeout=PATIENCE_SECONDS)[0])
    assert process.returncode == 0 and summary["passes"] > summary["failed_passes"] >= 2
    assert summary["last_pass"]["exit_code"] == 0 and not any(temporary.iterdir())


def test_sigterm_ends_a_pass_that_waits_for_the_hub(config, start, hub, outputs, temporary):
    write_run(outputs / "run", train([1]))
    hub.fail("upload", STALL, times=None)
    process = start("sync", config(table("generations", repo_id="lab/runs")), "--every", "1h", "--json")
    wait_until(lambda: hub.seen("upload"))
    process.terminate()
    assert json.loads(process.communicate(timeout=PATIENCE_SECONDS)[0])["passes"] == 0
    assert process.returncode == 0 and not any(temporary.iterdir()) and not hub.repo("lab/runs").pushes()


def test_children_are_waited_for_though_the_scheduler_ignores_their_signal(start, config, outputs, verl):
    write_run(outputs / "run", train([1, 2]))
    verl(1)
    tables = table("generations"), table("checkpoints", prepare=python("merge(); sys.exit(7)"))
    process = start("sync", config(*tables), preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))
    out, err = process.communicate()
    assert "exited with code 7" in err and out.splitlines()[-1] == "1 failed, 1 published"
