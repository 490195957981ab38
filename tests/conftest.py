"""What every test shares: isolation from the user's machine and the network, the CLI, and the sample data.

from tests import DATA, check_dataset     # check_dataset.problems(folder), check_dataset.rows(folder, config)

def test_push(cli, tmp_path):
    done = cli("push-generations", DATA / "trl/trl-chain", "--to-dir", tmp_path, "--json")
    assert done.code == 0 and done.json and not list(check_dataset.problems(tmp_path))
"""

import atexit
import json
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass

import pytest

from tests import DATA

# Nothing listens on this port, so a test that forgets the `hub` fixture reaches no Hub at all.
NO_HUB = "http://127.0.0.1:9"


def _isolate_process():
    """The Hub libraries read their settings once, so this runs before any test module imports them."""
    home = tempfile.mkdtemp(prefix="hubpub-tests-")
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "HUBPUB_", "TRANSFORMERS_")):
            del os.environ[name]
    os.environ.update(
        HF_HOME=home,
        HF_ENDPOINT=NO_HUB,
        HF_HUB_DISABLE_TELEMETRY="1",
        HF_HUB_DISABLE_UPDATE_CHECK="1",
        HF_UPDATE_DOWNLOAD_COUNTS="0",
        HF_XET_TELEMETRY_ENABLED="false",
        DISABLE_SAFETENSORS_CONVERSION="1",
        NO_PROXY="127.0.0.1,localhost",
        no_proxy="127.0.0.1,localhost",
    )


_isolate_process()


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HUBPUB_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def data():
    return DATA


@dataclass(frozen=True)
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(monkeypatch, capfd):
    """Run `hubpub ARGUMENTS...` in this process."""
    from hubpub.cli.app import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["hubpub", *map(str, arguments)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main()
        return Finished(stopped.value.code or 0, *capfd.readouterr())

    return run
