"""Tokens that expire, gated repos, redirects and huge downloads."""

from itertools import chain, groupby

import pytest
from huggingface_hub import constants

import hubpub
from hubpub.errors import TargetError
from hubpub.runtime import progress
from tests import DATA
from tests.loopback import CUT_REPLY, READ_TOKEN, WRITE_TOKEN
from tests.targets.pushing import REPO, Recorder, hub_target, noise, on_hub, push

FILES = {"README.md": b"# Runs\n", "one.parquet": noise(5000), "parts.parquet": noise(50_000, seed=1)}


@pytest.fixture(params=["saved", "trusted publisher"])
def expire(request, hub, monkeypatch, tmp_path):
    """A function that expires the token. A new one is then to be had where the first came from."""
    hub.part_bytes = 20_000
    monkeypatch.delenv("HF_TOKEN")
    if request.param == "trusted publisher":
        monkeypatch.setenv("HF_OIDC_RESOURCE", f"datasets/{REPO}")
        monkeypatch.setenv("HF_OIDC_ID_TOKEN", "from-the-ci-job")
        return hub.expire_tokens
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))

    def replace():
        # The new one comes first, as another upload's thread may be refused at any moment.
        (tmp_path / "token").write_text(token := hub.issue_token())
        hub.expire_tokens(token)

    replace()
    return replace


@pytest.mark.parametrize("route", ["info", "validate", "preupload", "batch", "part", "commit", "paths_info"])
def test_a_token_that_expires_is_renewed(hub, scratch, expire, route):
    hub.fail(route, expire)
    changes = push(hub_target(scratch), FILES)
    assert on_hub(hub) == FILES and [commit.id for commit in hub.repo(REPO).pushes()] == [changes.commit]
    assert 1 <= sum(request.status == 401 for request in hub.requests) <= 2 and hub.uploaded_bytes == 55_000


def test_a_token_is_renewed_between_xet_batches(xet_hub, scratch, expire, monkeypatch):
    monkeypatch.setattr("hubpub.targets.hub.upload.XET_BATCH_BYTES", 1)
    monkeypatch.setattr("hubpub.targets.hub.upload.XET_STREAMS", 1)
    monkeypatch.delenv("HF_TOKEN", raising=False)
    xet_hub.fail("xet_token", expire, skip=1)
    push(hub_target(scratch), FILES)
    assert on_hub(xet_hub) == FILES
    assert [status for status, _ in groupby(request.status for request in xet_hub.seen("xet_token"))] == [200, 401, 200]


def test_a_token_that_expires_inside_xet_is_renewed(xet_hub, scratch, expire, monkeypatch):
    # Xet's first access is stale and is for an HTTP store, so Xet itself asks the Hub for more, with the old token.
    xet_hub.xet_token_seconds = 0
    urls = chain([xet_hub.url], iter(xet_hub.xet.new_url, None))
    monkeypatch.setattr(xet_hub.xet, "new_url", urls.__next__)
    xet_hub.fail("xet_token", expire, skip=1)
    push(hub_target(scratch), FILES)
    asked = xet_hub.seen("xet_token")
    assert on_hub(xet_hub) == FILES and asked[1].status == 401 and asked[-1].token != asked[0].token


def test_no_token_is_shown_whole_or_in_part(hub, scratch, expire):
    def refuse_with_both():
        tokens = dict.fromkeys(request.token for request in hub.requests if request.token)
        assert len(tokens) == 2
        hub.fail("commit", 429, message=" ".join(tokens))
        hub.fail("commit", 403, message=" ".join(reversed(tokens)))

    hub.fail("preupload", expire)
    hub.fail("batch", refuse_with_both)
    with progress.listening(recorder := Recorder()), pytest.raises(TargetError) as caught:
        push(hub_target(scratch), FILES)
    assert all("*** ***" in text and "hf_jwt" not in text for text in (str(caught.value), *recorder.statuses))


def test_a_token_with_no_successor_fails_at_once(hub, scratch, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", hub.issue_token())
    hub.fail("commit", hub.expire_tokens)
    with pytest.raises(TargetError, match="did not accept the token"):
        push(hub_target(scratch), FILES)
    assert len(hub.seen("commit")) == 1


def test_a_failed_exchange_is_a_failure_of_the_target(hub, scratch, monkeypatch):
    monkeypatch.setenv("HF_OIDC_RESOURCE", REPO)
    monkeypatch.setenv("HF_OIDC_ID_TOKEN", "from-the-ci-job")
    hub.fail("exchange", 503)
    hub.fail("exchange", 400, message="No such publisher")
    with pytest.raises(TargetError, match=r"cannot get a token.*No such publisher"):
        hub_target(scratch)


@pytest.mark.parametrize("token", ["", READ_TOKEN], ids=["stranger", "logged in"])
@pytest.mark.parametrize("kind", ["model", "dataset"])
def test_the_reader_of_a_gated_repo_is_sent_to_its_terms(cli, hub, monkeypatch, token, kind):
    folder = DATA / "format-1" / kind
    files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    repo = hub.create(REPO, kind, files)
    repo.gated = True
    monkeypatch.setenv("HF_TOKEN", token)
    done = cli("verify", "--repo-id", REPO)
    said = " ".join(done.err.split())
    assert done.code == 3 and f"Accept its terms at {hub.url}/{repo.prefix}," in said and "write" not in said
    repo.accepted.add(READ_TOKEN)
    monkeypatch.setenv("HF_TOKEN", READ_TOKEN)
    assert hubpub.verify(repo_id=REPO).ok


def test_a_refused_download_asks_for_read_access(hub, scratch):
    hub.create(REPO, contents=FILES)
    hub.fail("resolve", 403)
    with hub_target(scratch).snapshot() as snapshot, pytest.raises(TargetError, match="read access"):
        snapshot.read("README.md")


def test_a_huge_file_comes_in_ranges_from_a_cdn_that_never_sees_the_token(hub, scratch, monkeypatch):
    monkeypatch.setattr("hubpub.targets.hub.snapshot.RANGE_BYTES", 20_000)
    hub.response_bytes = 20_000
    hub.create(REPO, contents=FILES, private=True)
    hub.start_cdn()
    hub.fail("cdn", CUT_REPLY, skip=1)
    with progress.listening(recorder := Recorder()), hub_target(scratch).snapshot() as snapshot:
        assert snapshot.read("parts.parquet") == FILES["parts.parquet"]
    assert [request.sent for request in hub.seen("cdn")] == [20_000, 10_000, 20_000] and len(recorder.statuses) == 1
    assert {request.token for request in hub.seen("resolve")} == {WRITE_TOKEN}
    assert {request.token for request in hub.seen("cdn")} == {None}


def test_a_renewed_token_does_not_follow_a_redirect_either(hub, scratch, expire):
    hub.create(REPO, contents=FILES, private=True)
    hub.start_cdn()
    hub.fail("resolve", expire)
    with hub_target(scratch).snapshot() as snapshot:
        assert snapshot.read("one.parquet") == FILES["one.parquet"]
    assert [(request.status, bool(request.token)) for request in hub.seen("resolve", "cdn")] == [
        (401, True),
        (302, True),
        (206, False),
    ]


def test_a_renamed_repo_takes_a_push_under_its_old_name(any_hub, scratch):
    repo = any_hub.create("lab/renamed", private=True)
    any_hub.moved[REPO] = repo.id
    push(hub_target(scratch), FILES)
    assert {path: repo.read(path) for path in FILES} == FILES and len(any_hub.repos) == 1
