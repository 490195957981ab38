"""Turn a plan's files into the operations of a commit, and upload the large ones ahead of it."""

import base64
import copy
import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from contextvars import copy_context
from importlib.util import find_spec
from itertools import accumulate
from multiprocessing.pool import ThreadPool
from typing import BinaryIO, cast
from urllib.parse import quote

import huggingface_hub
from huggingface_hub import CommitOperationAdd, CommitOperationCopy
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import disable_progress_bars

from hubpub import wording
from hubpub.errors import HubpubError, InputError
from hubpub.runtime import parallel, progress
from hubpub.targets.backoff import Backoff
from hubpub.targets.base import Snapshot
from hubpub.targets.blob_reading import BlobReader, CheckedBlob
from hubpub.targets.hub import failures
from hubpub.targets.hub.client import HubClient

Addition = CommitOperationAdd | CommitOperationCopy

SAMPLE_BYTES = 512
FILES_A_REQUEST = 256
LFS_STREAMS = 5
# Each takes a core, and about 150 MB of memory.
XET_STREAMS = 2
# Xet registers files with the Hub a batch at a time, so a failure costs one batch.
XET_BATCH_BYTES = 128 * 2**20
# A batch may outlast this many tokens, which is a day of hourly ones.
MAX_RENEWALS = 24
# Small files go inside the commit request, which the client builds in memory. Past this total they go as large files.
MAX_INLINE_BYTES = 32 * 2**20
ALWAYS_INLINE = ("README.md", ".gitattributes", ".gitignore")
# Given an open file, an older client may leave Xet for LFS.
XET_TAKES_OPEN_FILES = tuple(map(int, huggingface_hub.__version__.split(".")[:2])) >= (2, 8)
# Xet's errors have no field for the status.
_XET_REFUSAL = re.compile(r"\b(401|402|403|507) (Unauthorized|Payment|Forbidden|Insufficient)")


class Uploads:
    def __init__(self, client: HubClient, branch: str, *, create_pr: bool) -> None:
        self._client, self._branch, self._create_pr = client, branch, create_pr
        self._over_xet = bool(find_spec("hf_xet")) and not _is_switched_on("HF_HUB_DISABLE_XET")
        # By SHA-256. Only such an operation can commit content whose file is gone.
        self._uploaded: dict[str, CommitOperationAdd] = {}

    def additions(self, sources: Mapping[str, CheckedBlob], parent: Snapshot) -> list[Addition]:
        """Upload what the repo lacks, and return new operations for one commit on top of `parent`."""
        published = {info.sha256: path for path, info in parent.files.items() if info.sha256}
        large = self._large_paths(sources)
        lacking = {path: source for path, source in sources.items() if source.blob.sha256 not in published}
        large |= _past_inline_limit({path: lacking[path].blob.size for path in lacking.keys() - large})
        self._send([source for path, source in lacking.items() if path in large and not source.blob.is_uploaded])
        named_by_hash: list[Addition] = []
        inline = []
        for path, source in sources.items():
            if uploaded := self._uploaded.get(source.blob.sha256):
                named_by_hash.append(addition := copy.copy(uploaded))
                addition.path_in_repo = path
            elif path not in lacking:
                named_by_hash.append(CommitOperationCopy(published[source.blob.sha256], path, parent.commit))
            elif source.blob.is_uploaded:
                raise self._client.failure(f"the content of {path} is no longer in the repo. Run the command again.")
            else:
                with source.open() as file:
                    inline.append(CommitOperationAdd(path, file.read()))
        with disable_progress_bars():
            self._preupload(inline, [])
        return [*named_by_hash, *inline]

    def send_ahead(self, sources: Mapping[str, CheckedBlob]) -> set[str]:
        """Upload the large files for a later `additions`, and return their paths."""
        self._send([sources[path] for path in sorted(self._large_paths(sources))])
        return {path for path, source in sources.items() if source.blob.sha256 in self._uploaded}

    def _large_paths(self, sources: Mapping[str, CheckedBlob]) -> set[str]:
        """Raises `InputError` if the repo ignores a file. The client would leave it out, and not say so."""
        client, answers = self._client, []
        files = [_described(path, source) for path, source in sources.items()]
        with client.calling():
            for start in range(0, len(files), FILES_A_REQUEST):
                asked = {"files": files[start : start + FILES_A_REQUEST]}
                answers += client.request("POST", self._url("preupload"), json=asked).json()["files"]
        if ignored := sorted(answer["path"] for answer in answers if answer.get("shouldIgnore")):
            raise InputError(
                f"{client.repo_id}: its .gitignore would drop {wording.some(ignored)} from the commit. "
                "Nothing was written. Remove the matching lines from the repo's .gitignore."
            )
        large = {answer["path"] for answer in answers if answer["uploadMode"] == "lfs"}
        # Storage refuses an empty file.
        return {path for path in large if sources[path].blob.size}

    def _send(self, sources: Iterable[CheckedBlob]) -> None:
        waiting = {source.blob.sha256: source for source in sources if source.blob.sha256 not in self._uploaded}
        if not waiting:
            return
        label = f"Uploading {wording.count(len(waiting), 'large file')}"
        total = sum(source.blob.size for source in waiting.values())
        with disable_progress_bars(), progress.task(label, total) as advance, ExitStack() as open_files:
            # If one upload fails, closing the files stops the others.
            files = [open_files.enter_context(source.open()) for source in waiting.values()]
            if self._over_xet:
                streams = parallel.allowed_cores() if _is_switched_on("HF_XET_HIGH_PERFORMANCE") else XET_STREAMS
                batches = list(_xet_batches(files))
            else:
                # Given one file, the client stays in the calling thread, where our timeouts and retries apply.
                streams, batches = LFS_STREAMS, [[file] for file in files]
            _in_threads(lambda batch: self._send_batch(batch, advance), batches, streams)

    def _send_batch(self, files: list[BlobReader], advance: progress.Advance) -> None:
        operations = []
        for file in files:
            operations.append(self._operation(file))
            file.report_to(advance)
        self._preupload(operations, files)
        for file, operation in zip(files, operations, strict=True):
            file.source.check_unchanged()
            file.report_rest()
            # The client empties the operations that it has uploaded.
            if operation.path_or_fileobj == b"":
                self._uploaded[file.blob.sha256] = operation

    def _operation(self, file: BlobReader) -> CommitOperationAdd:
        # An operation remembers what its path held, and drops out of any commit if that was the same content.
        # So the path is one that holds nothing, with an ending that makes the Hub take a large file.
        unused_path = f"{uuid.uuid4().hex}.bin"
        if self._over_xet and not XET_TAKES_OPEN_FILES:
            file.source.check_unchanged()
            return CommitOperationAdd(unused_path, file.blob.content)
        with progress.only_if_slow(), progress.task("Hashing the next file", file.blob.size) as advance:
            file.report_to(advance)
            return CommitOperationAdd(unused_path, cast(BinaryIO, file))

    def _preupload(self, operations: list[CommitOperationAdd], files: list[BlobReader]) -> None:
        """`files` are what the operations read. A failed Xet transfer is repeated; LFS repeats its own requests."""
        client, backoff, renewals, furthest = self._client, Backoff(), 0, 0
        while True:
            token = client.token.value
            with client.calling(files[0] if len(files) == 1 else None) as api:
                try:
                    api.preupload_lfs_files(
                        client.repo_id,
                        operations,
                        repo_type=client.repo_type,
                        revision=self._branch,
                        create_pr=self._create_pr,
                        token=token or False,
                        # The real paths have passed the repo's .gitignore.
                        gitignore_content="#",
                    )
                    return
                except HfHubHTTPError:
                    raise
                except (OSError, RuntimeError, ValueError) as error:
                    failure = error
                # A long upload may meet several short faults, and a try that got further shows that the last one ended.
                if (reached := sum(file.tell() for file in files)) > furthest:
                    furthest = reached
                    backoff.restart_clock()
                for file in files:
                    file.source.check_unchanged()
                    file.seek(0)
                # The client wraps whatever stops an LFS upload.
                if isinstance(failure.__cause__, HubpubError | HfHubHTTPError):
                    raise failure.__cause__ from None
                cause = failures.quoted(failure.__cause__ or failure)
                if not self._over_xet:
                    raise client.failure(f"the upload failed ({cause}). Run the command again.") from failure
                # Xet hides the Hub's answer to its request for access. Asking again shows it, or renews our token.
                client.request("GET", self._url("xet-write-token"))
            if renewals < MAX_RENEWALS and client.renew_token(token):
                renewals += 1
                backoff.restart_clock()
            elif refused := _XET_REFUSAL.search(str(failure)):
                raise client.failure(failures.refusal(int(refused[1]), str(failure))) from failure
            client.pause(backoff, f"the Xet upload failed: {cause}; HF_HUB_DISABLE_XET=1 avoids Xet")

    def _url(self, route: str) -> str:
        query = "?create_pr=1" if self._create_pr else ""
        return f"{self._client.api_url}/{route}/{quote(self._branch, safe='')}{query}"


def _is_switched_on(variable: str) -> bool:
    return os.environ.get(variable, "").upper() in ("1", "ON", "YES", "TRUE")


def _described(path: str, source: CheckedBlob) -> dict[str, object]:
    with source.open() as file:
        return {"path": path, "size": source.blob.size, "sample": base64.b64encode(file.read(SAMPLE_BYTES)).decode()}


def _past_inline_limit(sizes: Mapping[str, int]) -> set[str]:
    paths = sorted(sizes, key=lambda path: (sizes[path], path))
    totals = accumulate(sizes[path] for path in paths)
    return {path for path, total in zip(paths, totals, strict=True) if total > MAX_INLINE_BYTES} - {*ALWAYS_INLINE}


def _xet_batches(files: list[BlobReader]) -> Iterator[list[BlobReader]]:
    batch, size = [], 0
    for file in files:
        batch.append(file)
        size += file.blob.size
        if size >= XET_BATCH_BYTES or file is files[-1]:
            yield batch
            batch, size = [], 0


def _in_threads(send: Callable[[list[BlobReader]], None], batches: list[list[BlobReader]], streams: int) -> None:
    if min(streams, len(batches)) == 1:
        for batch in batches:
            send(batch)
        return
    context = copy_context()
    # Unlike an executor, this pool does not wait for its threads, so a stalled socket cannot hold up Ctrl-C.
    with ThreadPool(streams) as pool:
        list(pool.imap_unordered(lambda batch: context.copy().run(send, batch), batches))
