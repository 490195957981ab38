"""Configs, and hubpub as a real process."""

import json
import sys
import time
from pathlib import Path

from tests.checkpoints.models import BASE

HUBPUB = [sys.executable, "-m", "hubpub"]
PATIENCE_SECONDS = 120


def table(kind, paths="outputs/*", **keys):
    if "repo_id" not in keys:
        keys.setdefault("to_dir", kind)
    return f"[[{kind}]]\n" + "".join(
        f"{key} = {json.dumps(value)}\n" for key, value in {"paths": paths, **keys}.items()
    )


def python(code):
    """A `prepare` command whose code has `source`, `target` and `merge()`, and counts its calls in calls.txt."""
    start = (
        "import os, shutil, subprocess, sys, time; source, target = sys.argv[1:]; "
        "print(source, file=open('calls.txt', 'a'), flush=True); "
        f"merge = lambda: shutil.copytree({str(BASE)!r}, target, dirs_exist_ok=True)\n"
    )
    return [sys.executable, "-S", "-c", start + code, "{source}", "{target}"]


def statuses(result):
    return {f"{item.run_id}@{item.step}" if item.step else item.run_id: item.status for item in result.items}


def wait_until(condition):
    end = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < end, "gave up waiting"
        time.sleep(0.02)
    return value


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False
