"""Large files go up ahead of the commit, over Xet or LFS as the client would choose."""

import re
import threading
from collections.abc import Callable, Iterable
from contextvars import copy_context
from datetime import timedelta
from importlib.util import find_spec
from queue import Empty, SimpleQueue
from typing import Any
from urllib.parse import quote

from huggingface_hub import constants, lfs

from hubpub import parallel, progress, wording
from hubpub.targets import hub_errors
from hubpub.targets.backoff import Backoff
from hubpub.targets.hub_client import SLOW_REQUEST_FACTOR, HubClient
from hubpub.targets.hub_operations import Addition

LFS_BATCH_FILES = 256
LFS_STREAMS = 5
MAX_XET_STREAMS = 4
XET_WRITE_BYTES = 4 * 2**20
_XET_REFUSAL = re.compile(r"\b(401|402|403|507) (Unauthorized|Payment|Forbidden|Insufficient)")


class _Cancelled(Exception):
    """Ends a thread's upload once another has failed or the user has interrupted."""


class Uploads:
    def __init__(self, client: HubClient, branch: str, *, create_pr: bool) -> None:
        self._client, self._branch, self._create_pr = client, branch, create_pr
        self._arrived: set[str] = set()

    def send(self, additions: Iterable[Addition]) -> None:
        large = {addition.source.blob.sha256: addition for addition in additions if addition.is_large}
        if not (waiting := {sha256: large[sha256] for sha256 in large if sha256 not in self._arrived}):
            return
        total = sum(addition.source.blob.size for addition in waiting.values())
        with progress.task(f"Uploading {wording.count(len(waiting), 'large file')}", total) as advance:
            over_xet = not constants.HF_HUB_DISABLE_XET and find_spec("hf_xet")
            (self._over_xet if over_xet else self._over_lfs)(waiting, advance)
        self._arrived.update(waiting)

    def _over_lfs(self, waiting: dict[str, Addition], advance: progress.Advance) -> None:
        client = self._client

        def upload(action: dict[str, Any], advance: progress.Advance) -> None:
            addition = waiting[action["oid"]]
            if not action.get("actions"):
                advance(addition.source.blob.size)
                return
            addition.reader = addition.source.open(advance)
            try:
                with addition.reader, client.calling(addition.reader):
                    lfs.lfs_upload(addition, action, client.token, client.headers, client.endpoint)
            finally:
                addition.reader = None

        infos = [addition.upload_info for addition in waiting.values()]
        for start in range(0, len(infos), LFS_BATCH_FILES):
            _in_threads(upload, self._lfs_actions(infos[start : start + LFS_BATCH_FILES]), LFS_STREAMS, advance)

    def _lfs_actions(self, infos: list[lfs.UploadInfo]) -> list[dict[str, Any]]:
        client = self._client
        with client.calling():
            # Without a branch, the Hub asks for no right to write to one.
            branch = None if self._create_pr else quote(self._branch, safe="")
            actions, errors, _ = lfs.post_lfs_batch_info(
                infos, client.token, client.repo_type, client.repo_id, branch, client.endpoint, client.headers
            )
        if errors:
            raise client.failure(hub_errors.refusal(errors[0]["error"]["code"], errors[0]["error"]["message"]))
        return actions

    def _over_xet(self, waiting: dict[str, Addition], advance: progress.Advance) -> None:
        backoff = Backoff()
        while True:
            try:
                return self._xet_attempt(waiting.values(), advance)
            except (OSError, RuntimeError) as error:
                if refused := _XET_REFUSAL.search(str(error)):
                    raise self._client.failure(hub_errors.refusal(int(refused[1]), str(error))) from error
                cause = f"the Xet upload failed: {hub_errors.quoted(error)}; HF_HUB_DISABLE_XET=1 avoids Xet"
            self._client.pause(backoff, cause)

    def _xet_attempt(self, additions: Iterable[Addition], advance: progress.Advance) -> None:
        import hf_xet

        def upload(addition: Addition, advance: progress.Advance) -> None:
            stream = commit.start_upload_stream(name=addition.path_in_repo, sha256=addition.source.blob.sha256)
            with addition.source.open(advance) as file:
                while chunk := file.read(XET_WRITE_BYTES):
                    stream.write(chunk)
            stream.finish()

        config = hf_xet.XetConfig().with_config("client.retry_max_attempts", 2)
        config = config.with_config(
            "client.read_timeout", timedelta(seconds=self._client.timeout * SLOW_REQUEST_FACTOR)
        )
        if constants.HF_HUB_DISABLE_TELEMETRY:
            config = config.with_config("telemetry.enabled", False)
        with hf_xet.XetSession(config=config).new_upload_commit(**self._xet_access()) as commit:
            _in_threads(upload, additions, min(parallel.allowed_cores(), MAX_XET_STREAMS), advance)

    def _xet_access(self) -> dict[str, Any]:
        """The first token is fetched here rather than by Xet, so that a refusal or a rate limit reads as any other."""
        client = self._client
        url = f"{client.api_url}/xet-write-token/{quote(self._branch, safe='')}{'?create_pr=1' * self._create_pr}"
        with client.calling():
            granted = client.request("GET", url).json()
        return {
            "endpoint": granted["casUrl"],
            "token": granted["accessToken"],
            "token_expiry_unix_secs": int(granted["exp"]),
            "token_refresh_url": url,
            "token_refresh_headers": client.headers,
        }


def _in_threads(
    work: Callable[[Any, progress.Advance], None], items: Iterable[Any], count: int, advance: progress.Advance
) -> None:
    """Unlike an executor's threads, these are not waited for: a stalled socket must not hold up Ctrl-C."""
    todo: SimpleQueue[Any] = SimpleQueue()
    outcomes: SimpleQueue[BaseException | None] = SimpleQueue()
    over = threading.Event()

    def advance_unless_over(amount: int) -> None:
        if over.is_set():
            raise _Cancelled
        advance(amount)

    def drain() -> None:
        try:
            while True:
                work(todo.get_nowait(), advance_unless_over)
        except Empty:
            outcomes.put(None)
        except BaseException as error:  # Raised again in the caller's thread.
            outcomes.put(error)

    for item in items:
        todo.put(item)
    count = min(count, todo.qsize())
    try:
        for _ in range(count):
            threading.Thread(target=copy_context().run, args=[drain], daemon=True).start()
        for _ in range(count):
            if error := outcomes.get():
                raise error
    finally:
        over.set()
