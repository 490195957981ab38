import os
import subprocess

import pytest

import hubpub
from tests.checkpoints.models import raw_verl
from tests.generations.conftest import quick_curves, real_curves  # noqa: F401
from tests.sync.jobs import HUBPUB


@pytest.fixture
def home(tmp_path):
    """The config's folder, with a name that is no glob and no working directory."""
    (tmp_path / "lab [1]/outputs").mkdir(parents=True)
    return tmp_path / "lab [1]"


@pytest.fixture
def outputs(home):
    return home / "outputs"


@pytest.fixture
def config(home):
    def write(*tables):
        (home / "draft").write_text("\n".join(tables))
        return (home / "draft").replace(home / "sync.toml")

    return write


@pytest.fixture
def sync(config):
    return lambda *tables, **options: hubpub.sync(config(*tables), **options)


@pytest.fixture
def verl(outputs):
    def save(*steps, run="verl"):
        actors = [raw_verl(outputs / run, step) for step in steps]
        (outputs / run / "latest_checkpointed_iteration.txt").write_text(str(steps[-1]))
        return actors

    return save


@pytest.fixture
def temporary(tmp_path):
    (tmp_path / "tmp").mkdir()
    return tmp_path / "tmp"


@pytest.fixture
def start(temporary):
    """Start hubpub as a process, which ends with the test."""
    started = []

    def run(*arguments, env=None, **options):
        environment = os.environ | {"TMPDIR": str(temporary)} | (env or {})
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([*HUBPUB, *map(str, arguments)], env=environment, **pipes, **options))
        return started[-1]

    yield run
    for process in started:
        with process:
            process.kill()
