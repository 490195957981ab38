"""Reading a Hub repo's heads, trees and history."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any
from urllib.parse import quote

from huggingface_hub.errors import HfHubHTTPError, RevisionNotFoundError

from hubpub.runtime.scratch import Scratch
from hubpub.targets.base import FileInfo, RepoType
from hubpub.targets.hub import failures
from hubpub.targets.hub.client import HubClient
from hubpub.targets.hub.snapshot import Downloads, HubSnapshot, files_of

PATHS_A_REQUEST = 500
SEARCHED_PULL_REQUESTS = 10
# The Hub refuses to expand a property that the type of repo lacks.
_ACCESS: dict[RepoType, list[str]] = {"dataset": ["gated"], "model": [], "space": ["visibility"]}


class HubRepo:
    def __init__(self, client: HubClient, scratch: Scratch) -> None:
        self._client = client
        self._id, self._type = client.repo_id, client.repo_type
        self._downloads = Downloads(client, scratch)
        self._last_tree: tuple[str | None, dict[str, FileInfo]] = None, {}

    def nothing(self) -> HubSnapshot:
        return HubSnapshot(self._downloads, None, {}, exists=False, private=False)

    def head(self, revision: str | None) -> HubSnapshot | None:
        """A snapshot of the revision's head, or None if the repo exists but the revision does not."""
        with self._client.calling() as api:
            try:
                expand: Any = ["sha", "private", *_ACCESS[self._type]]
                info = api.repo_info(self._id, repo_type=self._type, revision=revision, expand=expand)
            except RevisionNotFoundError:
                return None if revision else HubSnapshot(self._downloads, None, {}, exists=True, private=False)
            except HfHubHTTPError as error:
                if failures.is_missing_repo(error):
                    return self.nothing()
                raise
        files = self.at(info.sha).files if info.sha else {}
        # A protected Space hides its repo, but serves its site to anyone.
        private = bool(info.private) and getattr(info, "visibility", None) != "protected"
        head = HubSnapshot(self._downloads, info.sha or None, files, exists=True, private=private)
        head.gated = bool(getattr(info, "gated", False))
        return head

    def at(self, commit: str) -> HubSnapshot:
        if commit != self._last_tree[0]:
            with self._client.calling() as api:
                entries = api.list_repo_tree(self._id, repo_type=self._type, revision=commit, recursive=True)
                self._last_tree = commit, files_of(entries)
        return HubSnapshot(self._downloads, commit, self._last_tree[1], exists=True, private=False)

    def part_of(self, commit: str, paths: list[str]) -> HubSnapshot:
        """A snapshot of the commit that lists only these paths."""
        files = {}
        with self._client.calling() as api:
            for start in range(0, len(paths), PATHS_A_REQUEST):
                batch = paths[start : start + PATHS_A_REQUEST]
                files.update(files_of(api.get_paths_info(self._id, batch, repo_type=self._type, revision=commit)))
        return HubSnapshot(self._downloads, commit, files, exists=True, private=False)

    def child_of(self, parent: str | None, head: str) -> str | None:
        """The commit that follows `parent` on the way to `head`."""
        return next((child for child, older in pairwise([*self.history(head, parent), None]) if older == parent), None)

    def newest_pull_requests(self) -> dict[int, str] | None:
        """The head commit of each of the newest pull requests, by number. None if this Hub does not list them."""
        with self._client.calling():
            refs = self._client.request("GET", f"{self._client.api_url}/refs", params={"include_prs": 1}).json()
        if "pullRequests" not in refs:
            return None
        numbered = [(int(ref["ref"].rpartition("/")[2]), ref["targetCommit"]) for ref in refs["pullRequests"]]
        return dict(sorted(numbered, reverse=True)[:SEARCHED_PULL_REQUESTS])

    def history(self, head: str, oldest: str | None) -> Iterator[str]:
        """Commit ids, newest first, until the page that has `oldest`.

        `HfApi.list_repo_commits` would read every page.
        """
        url: str | None = f"{self._client.api_url}/commits/{quote(head, safe='')}"
        while url:
            with self._client.calling():
                page = self._client.request("GET", url)
                ids = [commit["id"] for commit in page.json()]
            yield from ids
            url = None if oldest in ids else page.links.get("next", {}).get("url")
