"""How long the end of a training waits for a Hub that is down."""

import atexit
import io
import random
import threading
from types import SimpleNamespace

import pytest
from huggingface_hub import HfApi
from huggingface_hub.utils import httpx

import hubpub
from hubpub.errors import TargetError
from hubpub.runtime.blob import Blob
from hubpub.runtime.scratch import scratch_space
from hubpub.targets import backoff
from hubpub.targets.backoff import HURRIED_SECONDS, HURRY_FILE, Backoff
from hubpub.targets.hub.client import HubClient
from hubpub.targets.hub.target import HubTarget
from tests.checkpoints.models import RUN_A, copy
from tests.loopback import DROP, STALL
from tests.sync.test_callback import Training


@pytest.fixture
def hurry(hub, tmp_path, monkeypatch):
    """This process as a pass of the callback, after training has ended."""
    monkeypatch.delenv("HUBPUB_RETRY_SECONDS")
    monkeypatch.setenv(HURRY_FILE, str(path := tmp_path / "hurry"))
    path.touch()
    return path


@pytest.fixture
def clock(monkeypatch):
    """Only pauses move it, and they take no time."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(backoff, "time", clock)
    monkeypatch.setattr(backoff, "random", random.Random(0))
    return clock


def ask():
    client = HubClient("lab/grpo", "model")
    with client.calling():
        return client.request("GET", f"{client.endpoint}/api/whoami-v2")


@pytest.mark.parametrize(("fault", "cause"), [(503, "HTTP 503"), (429, "rate limited"), (DROP, "connection failed")])
def test_an_outage_is_waited_for_once(hub, hurry, clock, fault, cause):
    hub.fail("*", fault, times=None)
    with pytest.raises(TargetError, match=cause):
        ask()
    assert HURRIED_SECONDS - 2 < clock.now <= HURRIED_SECONDS
    hub.forget_requests()
    with pytest.raises(TargetError, match=cause):
        ask()
    assert len(hub.requests) == 1
    hub.faults.clear()
    assert ask().is_success


def test_retries_are_as_usual_while_training_goes_on(hub, hurry, clock):
    hurry.unlink()
    hub.fail("*", 429, headers={"Retry-After": "200"})
    hub.fail("*", 503, times=10)
    assert ask().is_success and clock.now > 200 and not hurry.exists()


def test_faults_far_apart_do_not_add_up(hub, hurry, clock):
    for _ in range(5):
        hub.fail("*", 429, headers={"Retry-After": "8"})
        assert ask().is_success


def test_refused_connections_get_the_whole_time(hurry, clock):
    tries = Backoff()
    while tries.pause("refused", within=3):
        pass
    assert HURRIED_SECONDS - 2 < clock.now <= HURRIED_SECONDS


def test_the_timeout_shrinks_unless_the_user_set_it(hub, hurry, monkeypatch):
    assert ask().request.extensions["timeout"]["read"] == HURRIED_SECONDS
    hurry.write_bytes(b"\0")
    assert ask().request.extensions["timeout"]["read"] == 2
    monkeypatch.setenv("HUBPUB_TIMEOUT_SECONDS", "50")
    assert ask().request.extensions["timeout"]["read"] == 50


def test_an_upload_keeps_its_timeout_until_it_has_stalled(hub, hurry, clock):
    timeouts = []

    def send(request):
        timeouts.append(request.extensions["timeout"]["read"])
        if len(timeouts) == 2:
            raise httpx.ReadTimeout("stalled")
        return httpx.Response(503 if len(timeouts) == 1 else 200)

    HubClient("lab/grpo", "model")._send(io.BytesIO(), send, httpx.Request("PUT", hub.url, content=b"weights"))
    assert timeouts == [60, 60, HURRIED_SECONDS]


def test_a_xet_upload_that_gets_further_is_not_given_up(xet_hub, hurry, clock, monkeypatch):
    monkeypatch.setattr("hubpub.targets.hub.upload.XET_TAKES_OPEN_FILES", True)
    failing_at = [3000, 2000, 1000]

    def upload(api, repo_id, operations, **_):
        if failing_at:
            clock.sleep(600)
            operations[0].path_or_fileobj.read(failing_at.pop())
            raise RuntimeError("503 Service Unavailable")

    monkeypatch.setattr(HfApi, "preupload_lfs_files", upload)
    xet_hub.create("lab/grpo", "model")
    with scratch_space() as scratch:
        (path := scratch.path()).write_bytes(bytes(4000))
        HubTarget("lab/grpo", "model", scratch).send_early({"model.safetensors": Blob.of_file(path)})
    assert not failing_at


@pytest.fixture
def training(hub, tmp_path, monkeypatch):
    """With default settings. `exit` runs its exit handlers."""
    monkeypatch.delenv("HUBPUB_RETRY_SECONDS")
    # Its requests would be counted with those of the passes.
    monkeypatch.setattr("hubpub.cli.callback._check_targets", lambda _: None)
    handlers = []
    recorder = SimpleNamespace(register=lambda *call: handlers.append(call), unregister=atexit.unregister)
    monkeypatch.setattr("hubpub.cli.callback.atexit", recorder)
    training = Training(tmp_path / "run", hubpub.HubpubCallback("lab/grpo"))
    training.exit = lambda: handlers[-1][0](*handlers[-1][1:])
    return training


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "cause", "retries"), [(429, "in 500 s", 0), (STALL, "no answer in time", 1)])
def test_all_the_last_passes_share_one_wait(hub, training, capfd, fault, cause, retries):
    under_way = threading.Event()
    hub.fail("*", under_way.set)
    hub.fail("*", fault, times=None, headers={"Retry-After": "500"})
    training.save(4)
    assert under_way.wait(60)
    training.send("on_train_end")
    (copy(RUN_A / "checkpoint-8", training.folder / "final") / "trainer_state.json").unlink()
    training.exit()
    said = capfd.readouterr().err
    assert cause in said and said.count("FAILED") == 2
    # After the request that was answered, there is one for each of two targets in three passes.
    assert len(hub.requests) <= 1 + 2 * 3 + retries


@pytest.mark.slow
def test_a_hiccup_at_the_end_loses_nothing(hub, training, capfd):
    hub.fail("auth", 503, times=4)
    hub.fail("commit", 429, headers={"Retry-After": "2"})
    copy(RUN_A / "checkpoint-8", training.folder / "checkpoint-8")
    training.send("on_train_end")
    assert "FAILED" not in capfd.readouterr().err and hubpub.verify(repo_id="lab/grpo").ok


@pytest.mark.slow
def test_the_users_own_retry_time_is_not_cut(hub, training, capfd, monkeypatch):
    monkeypatch.setenv("HUBPUB_RETRY_SECONDS", "90")
    hub.fail("auth", 429, headers={"Retry-After": str(HURRIED_SECONDS + 1)})
    copy(RUN_A / "checkpoint-8", training.folder / "checkpoint-8")
    training.send("on_train_end")
    assert "FAILED" not in capfd.readouterr().err and hubpub.verify(repo_id="lab/grpo").ok
