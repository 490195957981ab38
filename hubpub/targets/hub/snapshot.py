"""A snapshot of a Hub repo at one commit. Files are downloaded into scratch space, identical files only once."""

import hashlib
import io
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO

from huggingface_hub import RepoFile, get_session, hf_hub_url
from huggingface_hub.utils import hf_raise_for_status, httpx

from hubpub.runtime import progress
from hubpub.runtime.blob import Blob, git_blob_id
from hubpub.runtime.scratch import Scratch
from hubpub.targets.backoff import Backoff
from hubpub.targets.base import FileInfo, Snapshot
from hubpub.targets.blob_reading import chunks_of
from hubpub.targets.hub import failures
from hubpub.targets.hub.client import HubClient

ANNOUNCED_BYTES = 5_000_000
READ_AHEAD_BYTES = 2**16
# The Hub's CDN refuses to send a huge file in one response.
RANGE_BYTES = 2**30


class Downloads:
    def __init__(self, client: HubClient, scratch: Scratch) -> None:
        self.done: dict[FileInfo, Path] = {}
        self._client, self._scratch = client, scratch

    def fetch(self, commit: str | None, path: str, info: FileInfo) -> Path:
        if info not in self.done:
            local = self._scratch.path()
            task = progress.task(f"Downloading {path}", info.size) if info.size > ANNOUNCED_BYTES else None
            with task or nullcontext(lambda _: None) as advance, local.open("wb") as file:
                self.copy(commit, path, range(info.size), lambda chunk: advance(file.write(chunk)))
            if not _matches(info, chunks_of(local)):
                raise self._client.failure(
                    f"the download of {path} does not have the hash that the Hub lists. Run the command again."
                )
            self.done[info] = local
        return self.done[info]

    def copy(self, commit: str | None, path: str, span: range, write: Callable[[bytes], object]) -> None:
        """Download the bytes in `span` and pass them to `write`. A broken transfer resumes where it stopped."""
        client, backoff = self._client, Backoff()
        url = hf_hub_url(client.repo_id, path, repo_type=client.repo_type, revision=commit, endpoint=client.endpoint)
        while span:
            asked = span[:RANGE_BYTES]
            headers = client.headers | {"Accept-Encoding": "identity", "Range": f"bytes={asked[0]}-{asked[-1]}"}
            cause = f"the download of {path} ended early"
            try:
                with client.calling(), get_session().stream("GET", url, headers=headers) as response:
                    hf_raise_for_status(response)
                    position = span.start if response.status_code == 206 else 0
                    for chunk in response.iter_bytes():
                        if wanted := chunk[max(0, span.start - position) : max(0, span.stop - position)]:
                            write(wanted)
                            span = span[len(wanted) :]
                            backoff.restart_clock()
                        position += len(chunk)
            except httpx.RequestError as error:
                cause = failures.no_answer(error)
            if span and span.start < asked.stop:
                client.pause(backoff, cause)


class HubSnapshot(Snapshot):
    def __init__(
        self, downloads: Downloads, commit: str | None, files: Mapping[str, FileInfo], *, exists: bool, private: bool
    ) -> None:
        self.commit, self.files, self.exists, self.private = commit, files, exists, private
        # True if the requested branch does not exist yet. The snapshot then shows the default branch, where it starts.
        self.branch_is_missing = False
        self._downloads = downloads

    def read(self, path: str) -> bytes:
        return self.fetch(path).read_bytes()

    def fetch(self, path: str) -> Path:
        return self._downloads.fetch(self.commit, path, self.files[path])

    def open(self, path: str) -> BinaryIO:
        info = self.files[path]
        if info in self._downloads.done:
            return self.fetch(path).open("rb")
        ranges = _Ranges(info.size, lambda span, write: self._downloads.copy(self.commit, path, span, write))
        return io.BufferedReader(ranges, READ_AHEAD_BYTES)

    def release(self, path: str) -> None:
        if local := self._downloads.done.pop(self.files[path], None):
            local.unlink()

    def as_blob(self, path: str, sha256: str) -> Blob:
        info = self.files[path]
        if info.sha256 == sha256:
            return Blob.uploaded(info.size, sha256)
        return Blob.of_file(self.fetch(path))

    def holds(self, path: str, blob: Blob) -> bool:
        info = self.files.get(path)
        if info is None or info.size != blob.size:
            return False
        if info.sha256:
            return info.sha256 == blob.sha256
        return _matches(info, [blob.content] if isinstance(blob.content, bytes) else chunks_of(blob.content))


class _Ranges(io.RawIOBase):
    def __init__(self, size: int, copy: Callable[[range, Callable[[bytes], object]], None]) -> None:
        self._size, self._copy, self._position = size, copy, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if position < 0:
            raise OSError("cannot seek before the start of a file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._take(self._size)

    def _take(self, count: int) -> bytes:
        data = io.BytesIO()
        self._copy(range(self._size)[self._position : self._position + count], data.write)
        self._position += data.tell()
        return data.getvalue()


def files_of(entries: Iterable[object]) -> dict[str, FileInfo]:
    return {
        entry.path: FileInfo(entry.lfs.size, entry.lfs.sha256, entry.blob_id)
        if entry.lfs
        else FileInfo(entry.size, None, entry.blob_id)
        for entry in entries
        if isinstance(entry, RepoFile)
    }


def _matches(info: FileInfo, chunks: Iterable[bytes]) -> bool:
    """Whether the content has the hash that the Hub lists: SHA-256 for a large file, and otherwise the git blob id."""
    if not info.sha256:
        expected = info.git_blob_id or ""
        return git_blob_id(info.size, chunks, "sha256" if len(expected) == 64 else "sha1") == expected
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest() == info.sha256
