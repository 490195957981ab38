"""Upload large files ahead of the commit, over Xet or LFS as `huggingface_hub` would choose."""

from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import Any
from urllib.parse import quote

from huggingface_hub import CommitOperationAdd

from hubpub import wording
from hubpub.runtime import progress
from hubpub.targets.blob_reading import CheckedBlob
from hubpub.targets.hub import client_internals, failures, plain_upload, xet
from hubpub.targets.hub.client import HubClient
from hubpub.targets.hub.client_internals import Addition
from hubpub.targets.hub.upload_modes import large_paths
from hubpub.targets.hub.upload_threads import in_threads

LFS_BATCH_FILES = 256
LFS_STREAMS = 5
# Small files are sent inside the commit request, which `huggingface_hub` builds in memory. Past this total, files are
# uploaded as large files instead.
MAX_INLINE_BYTES = 32 * 2**20
ALWAYS_INLINE = ("README.md", ".gitattributes", ".gitignore")


class Uploads:
    def __init__(self, client: HubClient, branch: str, *, create_pr: bool) -> None:
        self._client, self._branch, self._create_pr = client, branch, create_pr
        self._arrived: set[str] = set()

    def send(self, sources: Mapping[str, CheckedBlob]) -> list[CommitOperationAdd]:
        """Upload the large files, and return the commit's operations. `create_commit` sends the other files."""
        large = large_paths(self._client, sources, self._branch, create_pr=self._create_pr)
        if not client_internals.can_upload_directly():
            return plain_upload.send(self._client, sources, large, self._branch, create_pr=self._create_pr)
        large |= {path for path, source in sources.items() if source.blob.is_uploaded}
        large |= _past_inline_limit({path: source.blob.size for path, source in sources.items() if path not in large})
        additions = [Addition(path, source, is_large=path in large) for path, source in sources.items()]
        self._send_large(additions)
        return [*additions]

    def send_ahead(self, sources: Mapping[str, CheckedBlob]) -> set[str]:
        """Upload the large files for a later `send`, and return their paths."""
        if not client_internals.can_upload_directly():
            return set()
        large = large_paths(self._client, sources, self._branch, create_pr=self._create_pr)
        self._send_large(Addition(path, sources[path], is_large=True) for path in sorted(large))
        return large

    def _send_large(self, additions: Iterable[Addition]) -> None:
        large = {one.source.blob.sha256: one for one in additions if one.is_large and not one.source.blob.is_uploaded}
        if not (waiting := {sha256: large[sha256] for sha256 in large if sha256 not in self._arrived}):
            return
        total = sum(addition.source.blob.size for addition in waiting.values())
        with progress.task(f"Uploading {wording.count(len(waiting), 'large file')}", total) as advance:
            if xet.is_in_use():
                xet.XetUpload(self._client, self._branch, create_pr=self._create_pr).send(waiting.values(), advance)
            else:
                self._over_lfs(waiting, advance)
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
                    client_internals.lfs_upload(addition, action, client.endpoint, client.headers)
            finally:
                addition.reader = None

        additions = list(waiting.values())
        for start in range(0, len(additions), LFS_BATCH_FILES):
            in_threads(upload, self._lfs_actions(additions[start : start + LFS_BATCH_FILES]), LFS_STREAMS, advance)

    def _lfs_actions(self, additions: list[Addition]) -> list[dict[str, Any]]:
        client = self._client
        with client.calling():
            # A pull request names no branch, so that the Hub does not require write access to the branch.
            branch = None if self._create_pr else quote(self._branch, safe="")
            actions, errors = client_internals.lfs_batch(
                additions, client.repo_type, client.repo_id, branch, client.endpoint, client.headers
            )
        if errors:
            raise client.failure(failures.refusal(errors[0]["error"]["code"], errors[0]["error"]["message"]))
        return actions


def _past_inline_limit(sizes: Mapping[str, int]) -> set[str]:
    paths = sorted(sizes, key=sizes.__getitem__)
    totals = accumulate(sizes[path] for path in paths)
    return {path for path, total in zip(paths, totals, strict=True) if total > MAX_INLINE_BYTES} - {*ALWAYS_INLINE}
