"""Whatever the network and the Hub do, a push lands once or not at all."""

import os
import random
import signal
import subprocess
import threading
import time
from email.utils import formatdate
from itertools import chain
from types import SimpleNamespace

import pytest

from hubpub.errors import TargetError
from hubpub.runtime.blob import Blob
from hubpub.targets.base import SourceChanged
from hubpub.targets.publish import publish
from tests import DATA
from tests.loopback import CUT_REPLY, DROP, LOSE_REPLY, STALL, WRITE_TOKEN
from tests.targets.pushing import REPO, hub_target, noise, on_hub, plan_of, push, start_python

pytestmark = pytest.mark.slow

FILES = {"README.md": b"# Runs\n", "one.parquet": noise(5000), "parts.parquet": noise(50_000, seed=1)}
ROUTES = ["auth", "info", "validate", "create", "tree", "preupload", "commit", "paths_info"]
LFS_ROUTES = ["batch", "upload", "part", "complete", "verify"]


@pytest.fixture(autouse=True)
def in_parts(hub):
    hub.part_bytes = 20_000


@pytest.fixture
def pauses(monkeypatch):
    """The waits between tries, which take no time. They are seeded, and nothing else moves the clock."""
    waited = []
    # An earlier test's push may have failed and left a thread that still retries its own upload.
    strays = set(threading.enumerate()) - {threading.current_thread()}

    def sleep(seconds):
        (time.sleep if threading.current_thread() in strays else waited.append)(seconds)

    clock = SimpleNamespace(sleep=sleep, monotonic=lambda: sum(waited))
    monkeypatch.setattr("hubpub.targets.backoff.time", clock)
    monkeypatch.setattr("hubpub.targets.backoff.random", random.Random(0))
    monkeypatch.delenv("HUBPUB_RETRY_SECONDS")
    return waited


@pytest.mark.parametrize("fault", [429, 500, 503, DROP, LOSE_REPLY, CUT_REPLY, STALL])
def test_a_fault_on_every_route_is_survived(any_hub, scratch, monkeypatch, pauses, fault, request):
    if fault == STALL:
        monkeypatch.setenv("HUBPUB_TIMEOUT_SECONDS", "0.1")
    for route in ROUTES + (["xet_token"] if "xet_hub" in request.fixturenames else LFS_ROUTES):
        any_hub.fail(route, fault)
    target = hub_target(scratch)
    target.check_writable()
    changes = push(target, FILES)
    assert [commit.id for commit in any_hub.repo(REPO).pushes()] == [changes.commit]
    assert on_hub(any_hub) == FILES and changes.added == tuple(FILES) and "private" in changes.notes[0]
    assert not any(fault.times for fault in any_hub.faults)


@pytest.mark.parametrize("route", ["info", "upload", "commit"])
@pytest.mark.parametrize("fault", [503, DROP, 429])
def test_a_lasting_fault_ends_within_the_stated_time(hub, scratch, pauses, route, fault):
    hub.fail(route, fault, times=None)
    with pytest.raises(TargetError, match="Run the command again later"):
        push(hub_target(scratch), FILES)
    assert 82 < sum(pauses) <= 90 and max(pauses) <= 8 and not on_hub(hub)


@pytest.mark.parametrize(("route", "status"), [("preupload", 429), ("commit", 429), ("commit", 503)])
@pytest.mark.parametrize("form", ["seconds", "date", "rate limit"])
def test_the_hub_is_given_the_time_that_it_asks_for(hub, scratch, pauses, route, status, form):
    headers = {
        "seconds": {"Retry-After": "200"},
        "date": {"Retry-After": formatdate(time.time() + 200, usegmt=True)},
        "rate limit": {"RateLimit": '"api";r=0;t=200'},
    }
    hub.fail(route, status, headers=headers[form])
    push(hub_target(scratch), FILES)
    assert pauses == [pytest.approx(200, abs=20)] and on_hub(hub) == FILES


HOURLY = "You have exceeded the rate limit for repository commits (128 per hour). You can retry this action in 1 hour."


@pytest.mark.parametrize("headers", [{}, {"RateLimit": '"api";r=900;t=200'}, {"Retry-After": "3600"}])
def test_the_hourly_commit_limit_stops_the_push_with_the_hubs_words(hub, scratch, pauses, headers):
    hub.fail("commit", 429, message=HOURLY, headers=headers, times=None)
    with pytest.raises(TargetError, match=r"128 per hour.*retry this action in 1 hour"):
        push(hub_target(scratch), FILES)
    assert len(hub.seen("commit")) == 1 and hub.requests[-1].route == "commit" and not pauses


def test_any_other_lasting_429_keeps_the_hubs_words(hub, scratch, pauses):
    hub.fail("info", 429, message="Slow down, please", times=None)
    with pytest.raises(TargetError, match="Slow down, please"):
        push(hub_target(scratch), FILES)
    assert pauses


def test_a_very_long_wait_is_left_to_the_user(hub, scratch, pauses):
    hub.fail("commit", 429, headers={"Retry-After": "3600"})
    with pytest.raises(TargetError, match="again in 3600 s"):
        push(hub_target(scratch), FILES)
    assert not pauses


@pytest.mark.parametrize("route", ["create", "preupload", "batch", "upload", "xet_token", "commit"])
@pytest.mark.parametrize(
    ("status", "said", "step"),
    [
        (401, "Expired", "hf auth login"),
        (403, "Forbidden", "write access"),
        (403, "Private repository storage limit reached", "Free some storage"),
        (507, "Full", "Free some storage"),
    ],
)
def test_a_refusal_fails_at_once_with_the_next_step(hub, scratch, pauses, request, route, status, said, step):
    if route == "xet_token":
        request.getfixturevalue("xet_hub")
    hub.fail(route, status, message=f"{said} for {WRITE_TOKEN}", times=None)
    with pytest.raises(TargetError, match=step) as caught:
        push(hub_target(scratch), FILES)
    assert not pauses and not on_hub(hub) and WRITE_TOKEN not in str(caught.value)


def test_a_conflict_plans_again_and_sends_no_blob_twice(any_hub, scratch):
    repo = any_hub.create(REPO, contents={"count": b"1"})
    any_hub.fail("commit", lambda: repo.commit({"count": b"10"}))
    any_hub.fail("commit", 409)
    publish(hub_target(scratch), lambda head: plan_of(FILES | {"count": b"%d" % (int(head.read("count")) + 1)}))
    assert on_hub(any_hub) == FILES | {"count": b"11"}
    assert [request.status for request in any_hub.seen("commit")] == [412, 409, 200]
    assert any_hub.uploaded_bytes == 55_000
    routes = [request.route for request in any_hub.requests]
    assert not {"batch", "xet_token"} & set(routes[routes.index("commit") :])


@pytest.fixture
def even_pauses(pauses, monkeypatch):
    """Pauses of 10 s each, so that one too many shows in their sum."""
    monkeypatch.setattr("hubpub.targets.backoff.random", SimpleNamespace(uniform=lambda *_: 10))
    return pauses


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize(("status", "cause"), [(412, "another commit"), (503, "not confirmed")])
def test_commits_that_never_land_end_within_the_stated_time(hub, scratch, even_pauses, exists, status, cause):
    if exists:
        hub.create(REPO)
    hub.fail("commit", status, times=None)
    with pytest.raises(TargetError, match=cause):
        push(hub_target(scratch), FILES)
    assert sum(even_pauses) == 90


def test_losing_to_commits_that_land_does_not_use_up_the_time(hub, scratch, even_pauses):
    repo = hub.create(REPO)
    hub.fail("commit", lambda: repo.commit({f"other-{len(even_pauses)}": b"x"}), times=12)
    push(hub_target(scratch), FILES)
    assert sum(even_pauses) == 120 and FILES.items() <= on_hub(hub).items()


@pytest.mark.parametrize("create_pr", [False, True])
def test_a_writer_who_commits_the_same_files_during_the_upload_leaves_nothing_to_do(hub, scratch, create_pr):
    repo = hub.create(REPO)
    hub.fail("upload", lambda: repo.commit(FILES))
    assert not push(hub_target(scratch, create_pr=create_pr), FILES).changed
    assert not hub.seen("commit")


def test_a_lost_reply_is_found_under_a_later_commit(hub, scratch):
    repo = hub.create(REPO)
    hub.fail("commit", LOSE_REPLY)
    hub.fail("info", lambda: repo.commit({"README.md": b"Edited"}), skip=2)
    changes = push(hub_target(scratch), FILES)
    assert changes.changed and changes.commit == repo.pushes()[0].id
    assert len(hub.seen("commit")) == 1 and repo.read("README.md") == b"Edited"


def test_a_commit_that_lands_late_is_not_made_twice(hub, scratch):
    repo = hub.create(REPO)
    hub.fail("commit", 504)
    hub.fail("commit", lambda: repo.commit(FILES))
    changes = push(hub_target(scratch), FILES)
    assert changes.changed and [commit.id for commit in repo.pushes()] == [changes.commit]


@pytest.mark.parametrize("fault", [LOSE_REPLY, DROP])
def test_a_pull_request_is_opened_once(hub, scratch, fault):
    repo = hub.create(REPO)
    hub.fail("commit", fault)
    assert push(hub_target(scratch, create_pr=True), FILES).url.endswith("/discussions/1")
    assert list(repo.pull_requests) == ["refs/pr/1"]


def test_a_failed_part_is_sent_again_alone(hub, scratch):
    hub.fail("part", 503, skip=1)
    push(hub_target(scratch), FILES)
    assert on_hub(hub) == FILES and hub.uploaded_bytes == 55_000 + 20_000


@pytest.mark.parametrize("part_bytes", [2**21 + 7, 2**23], ids=["in parts", "whole"])
def test_an_upload_of_several_chunks_is_sent_again_whole(hub, scratch, pauses, part_bytes):
    hub.part_bytes, files = part_bytes, {"w.safetensors": noise(5 * 2**20 + 1)}
    hub.fail("upload", DROP)
    hub.fail("part", DROP, skip=1)
    push(hub_target(scratch), files)
    assert on_hub(hub) == files and len(pauses) == 1


@pytest.mark.parametrize("route", ["upload", "part"])
def test_a_redirected_upload_is_sent_again_whole(hub, scratch, pauses, route):
    hub.fail(route, 307, headers={"Location": "?moved"}, skip=route == "part")
    push(hub_target(scratch), FILES)
    assert on_hub(hub) == FILES and not pauses
    assert [request.status for request in hub.seen(route)].count(307) == 1


def test_a_failed_xet_batch_is_sent_again_alone(xet_hub, scratch, tmp_path, monkeypatch, pauses):
    monkeypatch.setattr("hubpub.targets.hub.upload.XET_BATCH_BYTES", 1)
    monkeypatch.setattr("hubpub.targets.hub.upload.XET_STREAMS", 1)
    (tmp_path / "file").touch()
    urls = chain([xet_hub.xet.new_url(), f"local://{tmp_path}/file/store"], iter(xet_hub.xet.new_url, None))
    monkeypatch.setattr(xet_hub.xet, "new_url", urls.__next__)
    push(hub_target(scratch), FILES)
    assert on_hub(xet_hub) == FILES
    assert len(pauses) == 1
    # One for each batch, one to learn why the second failed, and one to repeat it.
    assert len(xet_hub.seen("xet_token")) == 4


def test_xet_storage_that_stays_broken_ends_within_the_stated_time(xet_hub, scratch, tmp_path, monkeypatch, pauses):
    (tmp_path / "file").touch()
    monkeypatch.setattr(xet_hub.xet, "new_url", lambda: f"local://{tmp_path}/file/store")
    with pytest.raises(TargetError, match="HF_HUB_DISABLE_XET=1"):
        push(hub_target(scratch), FILES)
    assert 82 < sum(pauses) <= 90
    assert not xet_hub.seen("commit")


def test_a_broken_download_goes_on_where_it_stopped(hub, scratch):
    hub.create(REPO, contents=FILES)
    for fault in (503, CUT_REPLY, DROP, CUT_REPLY):
        hub.fail("resolve", fault)
    with hub_target(scratch).snapshot() as snapshot:
        assert snapshot.read("parts.parquet") == FILES["parts.parquet"]
    assert sum(request.sent for request in hub.seen("resolve") if request.status in (200, 206)) == 50_000


def test_a_corrupt_download_is_refused(hub, scratch):
    repo = hub.create(REPO, contents=FILES)
    hub.blobs.path(repo.at().files["one.parquet"].sha256).write_bytes(bytes(5000))
    with hub_target(scratch).snapshot() as snapshot, pytest.raises(TargetError, match="does not have the hash"):
        snapshot.fetch("one.parquet")


@pytest.mark.parametrize("path", ["README.md", "one.parquet"])
def test_a_commit_that_lacks_a_file_is_no_success(hub, scratch, path):
    hub.fail("paths_info", lambda: hub.repo(REPO).at().files.pop(path))
    with pytest.raises(TargetError, match=f"differs from what was sent in {path}"):
        push(hub_target(scratch), FILES)


def test_a_commit_stands_if_its_hashes_cannot_be_listed(hub, scratch, pauses):
    hub.fail("paths_info", 500, times=None)
    assert "hubpub verify" in push(hub_target(scratch), FILES).notes[-1]


@pytest.mark.parametrize(
    ("name", "skip"),
    [("config.json", 0), ("w.safetensors", 0), ("w.safetensors", 1)],
    ids=["small", "before the client has it", "after the client has it"],
)
@pytest.mark.parametrize("vanishes", [False, True])
def test_a_source_that_changes_during_the_push_never_arrives(any_hub, scratch, tmp_path, name, skip, vanishes):
    source = tmp_path / name
    source.write_bytes(noise(50_000))
    blob = Blob.of_file(source)
    any_hub.fail("preupload", source.unlink if vanishes else lambda: source.write_bytes(bytes(50_000)), skip=skip)
    with pytest.raises(SourceChanged):
        push(hub_target(scratch), {name: blob})
    assert not any_hub.seen("commit", "complete") and any_hub.xet.content(blob.sha256) is None


@pytest.mark.parametrize("size", [5000, 50_000], ids=["whole", "in parts"])
@pytest.mark.parametrize("share", [0, 0.5, 2])
def test_a_source_that_changes_size_just_before_its_upload_never_arrives(hub, scratch, tmp_path, pauses, size, share):
    source = tmp_path / "w.safetensors"
    source.write_bytes(noise(size))
    hub.fail("batch", lambda: os.truncate(source, int(size * share)))
    with pytest.raises(SourceChanged):
        push(hub_target(scratch), {source.name: Blob.of_file(source)})
    assert not hub.seen("commit", "complete", "verify") and not pauses


PUSH = """
    from hubpub.runtime.scratch import scratch_space
    with scratch_space() as scratch:
        push(hub_target(scratch), {"README.md": b"new", "a.bin": noise(5000)})
"""


@pytest.mark.parametrize(("route", "stop"), [("commit", signal.SIGKILL), ("verify", signal.SIGINT)])
def test_after_a_kill_the_rerun_sends_no_blob_again_and_leaves_no_files(hub, tmp_path, monkeypatch, route, stop):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    hub.create(REPO, contents={"README.md": b"old"})
    reached = threading.Event()
    hub.fail(route, lambda: (reached.set(), hub.stopped.wait()))
    with start_python(PUSH, stderr=subprocess.DEVNULL) as process:
        assert reached.wait(60)
        process.send_signal(stop)
    assert process.returncode == -stop and on_hub(hub) == {"README.md": b"old"}
    assert start_python(PUSH).wait() == 0
    assert on_hub(hub) == {"README.md": b"new", "a.bin": noise(5000)}
    assert hub.uploaded_bytes == 5000 and not list(tmp_path.iterdir())


def test_stalled_uploads_do_not_hold_up_ctrl_c(any_hub, monkeypatch):
    monkeypatch.setenv("HUBPUB_TIMEOUT_SECONDS", "600")
    monkeypatch.setenv("HF_XET_CLIENT_READ_TIMEOUT", "600s")
    reached = threading.Event()
    for route in ("upload", "xet_token"):
        any_hub.fail(route, lambda: (reached.set(), any_hub.stopped.wait()), times=None)
    code = """
        from hubpub.cli.program import run
        from hubpub.targets.hub import upload
        upload.XET_BATCH_BYTES = 1
        class TornDown:
            def __del__(self, write=os.write):
                write(1, b"The interpreter was closed under the upload's threads.")
        sys.witness = TornDown()
        run()
    """
    arguments = ("push-checkpoint", DATA / "trl/sharded-model", "--repo-id", REPO)
    process = start_python(code, *arguments, stdout=subprocess.PIPE)
    try:
        assert reached.wait(60)
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=60)[0], process.returncode) == (b"", 130)
    finally:
        process.kill()
