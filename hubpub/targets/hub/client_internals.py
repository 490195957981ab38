"""Turn a plan's writes into commit operations. Every use of `huggingface_hub`'s private names is in this file."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import BinaryIO, cast
from urllib.parse import quote

from huggingface_hub import CommitOperationAdd
from huggingface_hub._commit_api import _fetch_upload_modes
from huggingface_hub.lfs import UploadInfo

from hubpub import wording
from hubpub.errors import InputError
from hubpub.targets.blob_reading import CheckedBlob
from hubpub.targets.hub.client import HubClient

SAMPLE_BYTES = 512
# Small files are sent inside the commit request, which `huggingface_hub` builds in memory. Past this total, files are
# uploaded as large files instead.
MAX_INLINE_BYTES = 32 * 2**20
ALWAYS_INLINE = ("README.md", ".gitattributes", ".gitignore")


class Addition(CommitOperationAdd):
    """A commit operation that reuses the known hash, reads through its `CheckedBlob`, and draws no progress bar."""

    def __init__(self, path: str, source: CheckedBlob) -> None:
        super().__init__(path, b"")
        self.source = source
        # While set, `huggingface_hub` reads from this file, so that `HubClient` can rewind it for a retry.
        self.reader: io.BufferedIOBase | None = None
        with source.open() as file:
            self.upload_info = UploadInfo(source.blob.size, file.read(SAMPLE_BYTES), bytes.fromhex(source.blob.sha256))

    @property
    def is_large(self) -> bool:
        return self._upload_mode == "lfs"

    @contextmanager
    def as_file(self, with_tqdm: bool = False) -> Iterator[BinaryIO]:
        with nullcontext(self.reader) if self.reader else self.source.open() as file:
            yield cast(BinaryIO, file)


def additions_for(
    client: HubClient, sources: Mapping[str, CheckedBlob], branch: str, *, create_pr: bool
) -> list[Addition]:
    """The commit's additions, marked large or inline.

    The caller uploads large files; `create_commit` sends the rest.
    """
    additions = [Addition(path, source) for path, source in sources.items()]
    with client.calling():
        revision = quote(branch, safe="")
        _fetch_upload_modes(
            additions, client.repo_type, client.repo_id, client.headers, revision, client.endpoint, create_pr
        )
    if ignored := sorted(addition.path_in_repo for addition in additions if addition._should_ignore):
        raise InputError(
            f"{client.repo_id}: its .gitignore would drop {wording.some(ignored)} from the commit. "
            "Nothing was written. Remove the matching lines from the repo's .gitignore."
        )
    inline_bytes = 0
    for addition in sorted(additions, key=lambda addition: addition.upload_info.size):
        inline_bytes += 0 if addition.is_large else addition.upload_info.size
        if inline_bytes > MAX_INLINE_BYTES and addition.path_in_repo not in ALWAYS_INLINE:
            addition._upload_mode = "lfs"
        addition._is_uploaded = True
        # `create_commit` drops files that the head already has. With none left, it would skip the check of the parent.
        addition._remote_oid = None
    return additions
