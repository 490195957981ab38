"""Upload large files ahead of the commit, over Xet or LFS as `huggingface_hub` would choose."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from huggingface_hub import lfs

from hubpub import wording
from hubpub.runtime import progress
from hubpub.targets.hub import failures, xet
from hubpub.targets.hub.client import HubClient
from hubpub.targets.hub.client_internals import Addition
from hubpub.targets.hub.upload_threads import in_threads

LFS_BATCH_FILES = 256
LFS_STREAMS = 5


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
                    lfs.lfs_upload(addition, action, client.token, client.headers, client.endpoint)
            finally:
                addition.reader = None

        infos = [addition.upload_info for addition in waiting.values()]
        for start in range(0, len(infos), LFS_BATCH_FILES):
            in_threads(upload, self._lfs_actions(infos[start : start + LFS_BATCH_FILES]), LFS_STREAMS, advance)

    def _lfs_actions(self, infos: list[lfs.UploadInfo]) -> list[dict[str, Any]]:
        client = self._client
        with client.calling():
            # A pull request names no branch, so that the Hub does not require write access to the branch.
            branch = None if self._create_pr else quote(self._branch, safe="")
            actions, errors, _ = lfs.post_lfs_batch_info(
                infos, client.token, client.repo_type, client.repo_id, branch, client.endpoint, client.headers
            )
        if errors:
            raise client.failure(failures.refusal(errors[0]["error"]["code"], errors[0]["error"]["message"]))
        return actions
