"""What only the Hub has: accounts, visibility, branches, pull requests and tags."""

import logging
import resource
import socket
from pathlib import Path

import pytest
from huggingface_hub import HfApi, constants
from huggingface_hub.errors import HfHubHTTPError

from hubpub.errors import InputError, TargetError
from hubpub.runtime import progress
from hubpub.runtime.blob import Blob
from hubpub.targets import open_target
from hubpub.targets.publish import publish
from tests.loopback import READ_TOKEN
from tests.targets.pushing import REPO, Recorder, hub_target, noise, on_hub, plan_of, push

FILES = {"README.md": b"# Runs\n", "a.parquet": noise(200_000)}


def test_a_new_repo_is_private_and_says_so(hub, scratch):
    assert "would be created as a private repo" in push(hub_target(scratch), FILES, dry_run=True).notes[0]
    changes, repo = push(hub_target(scratch), FILES), hub.repo(REPO)
    assert repo.private and [commit.id for commit in repo.pushes()] == [changes.commit]
    assert "private" in changes.notes[0] and "paid plan" in changes.notes[0]
    assert changes.url == f"{hub.url}/datasets/{REPO}"
    assert push(hub_target(scratch), {"b": b"1"}).notes == ()


def test_public_applies_only_to_a_new_repo(hub, scratch):
    push(hub_target(scratch, "model", public=True), FILES)
    assert not hub.repo(REPO, "model").private
    hub.create(REPO, private=True)
    for _ in ("with a commit", "without one"):
        assert "stays private" in push(hub_target(scratch, public=True), FILES).notes[0]


@pytest.mark.parametrize("initial", [{}, None], ids=["empty commit", "no commit"])
def test_a_new_repo_may_start_bare_and_the_first_commit_is_still_guarded(hub, scratch, initial):
    hub.initial_files = initial
    hub.fail("upload", lambda: hub.repo(REPO).commit({"README.md": FILES["README.md"]}))
    assert push(hub_target(scratch), FILES).added == ("a.parquet",)
    assert on_hub(hub) == FILES


@pytest.mark.parametrize(
    ("token", "cause"),
    [("", "no Hub token"), ("wrong-secret", "did not accept"), (READ_TOKEN, "lacks the right"), ("hf_é", "characters")],
    ids=["none", "bad", "read-only", "garbled"],
)
def test_a_token_that_cannot_write_fails_at_once(hub, scratch, monkeypatch, token, cause):
    hub.create(REPO)
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(TargetError, match=f"{cause}.*hf auth login") as caught:
        hub_target(scratch).check_writable()
    assert not token or token not in str(caught.value)
    assert len(hub.requests) <= 1


def test_a_read_only_token_uploads_nothing_to_a_new_repo(hub, scratch, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", READ_TOKEN)
    with pytest.raises(TargetError, match="lacks the right"):
        push(hub_target(scratch), FILES)
    assert not hub.repos and not hub.uploaded_bytes


def test_the_saved_login_is_used(hub, scratch, monkeypatch, tmp_path):
    (tmp_path / "token").write_text(READ_TOKEN)
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.delenv("HF_TOKEN")
    hub.create(REPO, private=True)
    with hub_target(scratch).snapshot() as snapshot:
        assert snapshot.exists and snapshot.private


def test_a_stranger_reads_public_repos_only(hub, scratch, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    for private in (False, True):
        hub.create(REPO, private=private)
        with hub_target(scratch).snapshot() as snapshot:
            assert snapshot.exists != private


def test_an_endpoint_that_never_answered_gets_little_patience(scratch, monkeypatch):
    monkeypatch.setattr("hubpub.targets.hub.client.FIRST_CONTACT_SECONDS", 0.2)
    monkeypatch.setenv("HF_TOKEN", READ_TOKEN)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://user:secret@127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(TargetError, match=r"cannot reach http://127.*HF_ENDPOINT"):
            hub_target(scratch).check_writable()
        assert "secret" not in hub_target(scratch).file_url("a")


def test_wrong_settings_name_their_variable(hub, scratch, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(TargetError, match="HF_HUB_OFFLINE"):
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        hub_target(scratch).check_writable()
    with monkeypatch.context() as patch, pytest.raises(TargetError, match="HF_ENDPOINT"):
        patch.setenv("HF_ENDPOINT", "127.0.0.1")
        hub_target(scratch)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="HUBPUB_RETRY_SECONDS"):
        patch.setenv("HUBPUB_RETRY_SECONDS", "long")
        hub_target(scratch).check_writable()


@pytest.mark.parametrize("repo_id", ["", "runs", "a/b/c", "a/b c", "a/é", "a/b--c", "a/b.git", "a/b\n", "/b"])
def test_a_bad_repo_id_is_bad_input(scratch, repo_id):
    with pytest.raises(InputError, match="NS/NAME"):
        open_target("dataset", scratch, repo_id=repo_id, folder=None)


def test_a_missing_branch_starts_from_main(any_hub, scratch):
    repo, target = any_hub.create(REPO, contents={"old": b"1"}), hub_target(scratch, revision="try/1")
    with target.snapshot() as snapshot:
        assert not snapshot.exists
    assert push(target, FILES | {"old": b"2"}, dry_run=True).updated == ("old",)
    assert list(repo.branches) == ["main"]
    assert "try/1 was created" in push(target, FILES).notes[0]
    assert (on_hub(any_hub), on_hub(any_hub, "try/1")) == ({"old": b"1"}, FILES | {"old": b"1"})
    assert target.file_url("a b.png") == f"{any_hub.url}/datasets/{REPO}/resolve/try%2F1/a%20b.png"


def test_a_branch_is_made_in_a_new_repo_and_when_nothing_changes(hub, scratch):
    push(hub_target(scratch, revision="one"), FILES)
    assert not push(hub_target(scratch, revision="two"), {}).changed
    assert (on_hub(hub), on_hub(hub, "one"), on_hub(hub, "two")) == ({}, FILES, {})


@pytest.mark.parametrize("revision", ["refs/pr/7", "a" * 40, "..", "a b"])
def test_a_revision_that_cannot_be_a_new_branch_is_bad_input(hub, scratch, revision):
    hub.create(REPO)
    with pytest.raises(InputError, match="revision"):
        push(hub_target(scratch, revision=revision), FILES)


def test_a_pull_request_needs_no_right_to_write(any_hub, scratch, monkeypatch):
    any_hub.create(REPO)
    monkeypatch.setenv("HF_TOKEN", READ_TOKEN)
    target = hub_target(scratch, create_pr=True)
    target.check_writable()
    assert push(target, FILES).url == f"{any_hub.url}/datasets/{REPO}/discussions/1"
    assert (on_hub(any_hub), on_hub(any_hub, "refs/pr/1")) == ({}, FILES)


def test_a_tag_is_never_moved(hub, scratch):
    target = hub_target(scratch)
    first, second = push(target, {"a": b"1"}).commit, push(target, {"a": b"2"}).commit
    target.tag("v1", first)
    target.tag("v1", first)
    with pytest.raises(InputError, match="never moves"):
        target.tag("v1", second)
    assert hub.repo(REPO).tags["v1"].id == first


def test_an_ignored_file_stops_the_push_before_any_upload(hub, scratch):
    repo = hub.create(REPO, contents={".gitignore": b"*.json\n"})
    with pytest.raises(InputError, match=r"\.gitignore would drop runs/s\.json"):
        push(hub_target(scratch), FILES | {"runs/s.json": b"{}"})
    assert len(repo.pushes()) == 1 and not hub.uploaded_bytes


@pytest.mark.parametrize("exists", [False, True])
def test_a_refused_card_is_bad_input(hub, scratch, exists):
    if exists:
        hub.create(REPO)
    with pytest.raises(InputError, match="refuses the metadata"):
        push(hub_target(scratch), {"README.md": b"---\na: [\n---\n"})
    assert bool(hub.repos) == exists and not hub.seen("commit")


def test_only_what_is_read_is_downloaded_and_only_once(hub, scratch):
    hub.page_size = 2
    files = FILES | {"copy.parquet": FILES["a.parquet"], "deep/er/file": b"1"}
    hub.create(REPO, contents=files)
    target = hub_target(scratch)
    assert not push(target, files).changed and not hub.downloads()
    with target.snapshot() as snapshot, snapshot.open("a.parquet") as file:
        file.seek(199_000)
        assert file.read(8) == FILES["a.parquet"][199_000:199_008]
    assert [request.sent for request in hub.seen("resolve")] == [1000]
    for path in ("a.parquet", "copy.parquet"):
        with target.snapshot() as snapshot:
            assert snapshot.fetch(path).parent == scratch.root
    assert len(hub.downloads()) == 2


def test_the_commit_itself_stays_small(any_hub, scratch, monkeypatch):
    monkeypatch.setattr("hubpub.targets.hub.upload.MAX_INLINE_BYTES", 150_000)
    files = {f"{seed}/tokenizer.json": noise(100_000, seed) for seed in range(4)}
    push(hub_target(scratch), files)
    assert on_hub(any_hub) == files and any_hub.seen("commit")[0].received < 200_000


@pytest.mark.filterwarnings("error::UserWarning")
def test_progress_goes_to_the_listener_and_the_client_stays_silent(any_hub, scratch, capfd, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("huggingface_hub"), "propagate", True)
    any_hub.part_bytes = 60_000
    for route in ("preupload", "commit"):
        any_hub.fail(route, 503)
    with progress.listening(recorder := Recorder()):
        push(hub_target(scratch, "model"), FILES | {"b.bin": noise(1000)})
    assert recorder.done == {"Uploading 2 large files": 201_000} and len(recorder.statuses) == 2
    assert capfd.readouterr() == ("", "") and not caplog.records


def test_other_users_of_the_client_see_no_change(hub, scratch):
    push(hub_target(scratch), FILES)
    hub.fail("info", 503)
    with pytest.raises(HfHubHTTPError):
        HfApi().dataset_info(REPO)


def test_batches_may_share_one_xet_store(xet_hub, scratch, monkeypatch):
    monkeypatch.setattr("hubpub.targets.hub.upload.XET_BATCH_BYTES", 1)
    monkeypatch.setattr("hubpub.targets.hub.upload.XET_STREAMS", 1)
    shared = xet_hub.xet.new_url()
    monkeypatch.setattr(xet_hub.xet, "new_url", lambda: shared)
    files = {f"{seed}.bin": noise(1000, seed) for seed in range(4)}
    push(hub_target(scratch), files)
    assert on_hub(xet_hub) == files and len(xet_hub.seen("xet_token")) == 4


def test_the_transport_is_the_one_that_the_client_is_set_to(any_hub, scratch, request):
    push(hub_target(scratch), FILES)
    used = {request.route for request in any_hub.seen("batch", "xet_token")}
    assert used == ({"xet_token"} if "xet_hub" in request.fixturenames else {"batch"})


def test_a_file_sent_ahead_lands_under_any_paths_after_a_conflict(any_hub, scratch):
    weights, staged = noise(5000), scratch.path()
    staged.write_bytes(weights)
    # The client would drop an operation whose first path held the same content.
    repo, target = any_hub.create(REPO, contents={"model.safetensors": weights}), hub_target(scratch)
    (blob,) = target.send_early({"model.safetensors": Blob.of_file(staged, ours=True)}).values()
    assert not staged.exists()
    any_hub.fail("commit", lambda: repo.commit({"model.safetensors": None}))
    push(target, {"a/model.safetensors": blob, "b/model.safetensors": blob})
    assert on_hub(any_hub) == {"a/model.safetensors": weights, "b/model.safetensors": weights}


def test_large_files_are_renamed_with_no_transfer(any_hub, scratch):
    first, second = noise(5000), noise(5000, seed=1)
    any_hub.create(REPO, contents={"1.parquet": first, "2.parquet": second})

    def shift(head):
        blobs = {path: head.as_blob(path, head.sha256(path)) for path in ("1.parquet", "2.parquet")}
        return plan_of({"1.parquet": None, "2.parquet": blobs["1.parquet"], "3.parquet": blobs["2.parquet"]})

    publish(hub_target(scratch), shift)
    assert on_hub(any_hub) == {"2.parquet": first, "3.parquet": second}
    assert not any_hub.seen("batch", "xet_token", "resolve")


def test_content_that_was_never_sent_is_not_committed_empty(hub, scratch):
    with pytest.raises(TargetError, match="no longer in the repo"):
        push(hub_target(scratch), {"a.bin": Blob.uploaded(5, "0" * 64)})
    assert not hub.seen("commit")


def test_an_ignored_ending_does_not_stop_other_large_files(any_hub, scratch):
    any_hub.create(REPO, contents={".gitignore": b"*.bin\n"})
    push(hub_target(scratch), FILES)
    assert FILES.items() <= on_hub(any_hub).items()


@pytest.mark.slow
def test_more_files_than_may_be_open_at_once(any_hub, scratch, tmp_path):
    files = {f"{seed}.bin": noise(1000, seed) for seed in range(300)}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(list(Path("/dev/fd").iterdir())) + 150, limits[1]))
    try:
        push(hub_target(scratch), {name: Blob.of_file(tmp_path / name) for name in files})
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert on_hub(any_hub) == files
