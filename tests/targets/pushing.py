"""Small pushes, and a view of each target that does not go through the code under test."""

import random
import subprocess
import sys
import textwrap
from contextlib import nullcontext
from pathlib import Path

from hubpub.runtime.blob import Blob
from hubpub.targets import open_target
from hubpub.targets.plan import Plan
from hubpub.targets.publish import publish
from tests import DATA

REPO = "lab/runs"


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def plan_of(contents):
    """Bytes or a Blob to write, None to delete."""
    writes = {
        path: content if isinstance(content, Blob) else Blob.of_bytes(content)
        for path, content in contents.items()
        if content is not None
    }
    return Plan("Test", None, writes, frozenset(contents.keys() - writes.keys()))


def push(target, contents, **options):
    return publish(target, lambda _: plan_of(contents), **options)[1]


def hub_target(scratch, repo_type="dataset", **options):
    return open_target(repo_type, scratch, repo_id=REPO, folder=None, **options)


def on_hub(hub, revision="main"):
    repo = hub.repos.get(("dataset", REPO))
    return (
        {path: repo.read(path, revision) for path in repo.files(revision) if path != ".gitattributes"} if repo else {}
    )


def in_folder(folder: Path):
    """Every file, hidden or not, and every empty folder as None."""
    found = {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}
    return {
        str(path.relative_to(folder)): content
        for path, content in found.items()
        if content is not None or not any(path.iterdir())
    }


class Recorder:
    """A progress listener."""

    def __init__(self):
        self.statuses, self._amounts = [], {}
        self.status = self.statuses.append

    def task(self, label, total_bytes):
        return nullcontext(self._amounts.setdefault(label, []).append)

    @property
    def done(self):
        return {label: sum(amounts) for label, amounts in self._amounts.items()}


def start_python(code, *arguments, **options):
    """A real process that has this module's names, `Blob` and `sys.argv[1:] == arguments`."""
    code = f"import os, sys\nfrom tests.targets.pushing import *\n{textwrap.dedent(code)}"
    return subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)], cwd=DATA.parent.parent, **options)
