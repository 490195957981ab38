"""What every test shares: isolation from the user's machine and the network, the CLI, the Hub and the sample data.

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

from tests import DATA, loopback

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


def pytest_configure(config):
    # The Hub client's own use of httpx, on every LFS upload.
    config.addinivalue_line("filterwarnings", "ignore:Use 'content=:DeprecationWarning")


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.getbasetemp() / "config"))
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


def _point_clients_at(url, xet, monkeypatch):
    import datasets
    from huggingface_hub import HfFileSystem, constants, hf_api

    for name, value in loopback.environment(url, xet).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("HUBPUB_RETRY_SECONDS", "5")
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", not xet)
    monkeypatch.setattr(hf_api.api, "endpoint", url)
    monkeypatch.setattr(datasets.config, "HF_ENDPOINT", url)
    monkeypatch.setattr(datasets.config, "HUB_DATASETS_URL", url + "/datasets/{repo_id}/resolve/{revision}/{path}")
    # Otherwise `datasets` asks the viewer's own host.
    monkeypatch.setattr(datasets.config, "USE_PARQUET_EXPORT", False)
    HfFileSystem.clear_instance_cache()


@pytest.fixture
def hub(tmp_path_factory, monkeypatch):
    """See `tests.loopback`."""
    folder = tmp_path_factory.mktemp("hub")
    with loopback.Hub(folder) as server:
        _point_clients_at(server.url, False, monkeypatch)
        yield server
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def xet_hub(hub, monkeypatch):
    _point_clients_at(hub.url, True, monkeypatch)
    return hub


@pytest.fixture(params=["hub", "xet_hub"])
def any_hub(request):
    return request.getfixturevalue(request.param)
