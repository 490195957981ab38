"""A Hub repo's other branches: list them, delete them, and make them without the files of the default branch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from huggingface_hub.errors import HfHubHTTPError, RevisionNotFoundError

from hubpub.errors import TargetError
from hubpub.runtime.scratch import Scratch
from hubpub.targets.base import Commit, Conflict, Snapshot, Target
from hubpub.targets.hub import failures
from hubpub.targets.hub.repo import HubRepo
from hubpub.targets.hub.snapshot import HubSnapshot
from hubpub.targets.hub.target import HubTarget
from hubpub.targets.plan import Plan
from hubpub.targets.publish import publish

# A commit needs a branch, so an empty commit is made on this one if the history has none.
_STAGING = "hubpub-staging"


@dataclass(frozen=True)
class Refs:
    # The head of each branch.
    branches: Mapping[str, str]
    tags: frozenset[str]


class HubBranches:
    def __init__(self, target: HubTarget, scratch: Scratch) -> None:
        self._client, self._scratch = target.client, scratch
        self._repo = HubRepo(self._client, scratch)
        self._blank: str | None = None

    def refs(self) -> Refs:
        with self._client.calling() as api:
            try:
                listed = api.list_repo_refs(self._client.repo_id, repo_type=self._client.repo_type)
            except HfHubHTTPError as error:
                if failures.is_missing_repo(error):
                    return Refs({}, frozenset())
                raise
        heads = {branch.name: branch.target_commit for branch in listed.branches}
        return Refs(heads, frozenset(tag.name for tag in listed.tags))

    def at(self, commit: str) -> Snapshot:
        return self._repo.at(commit)

    def open(self, name: str, origin: Snapshot, near: str) -> Target:
        """The branch as a target, which starts blank if it is new. It copies large files from `origin`.

        The blank commit is looked for in the history of the commit `near`.
        """
        return self._branch(name, partial(self._blank_commit, near), origin)

    def delete(self, name: str) -> None:
        with self._client.calling() as api:
            try:
                api.delete_branch(self._client.repo_id, repo_type=self._client.repo_type, branch=name)
            except HfHubHTTPError:
                # A repeated request finds the branch gone.
                if name in self.refs().branches:
                    raise

    def tidy(self, refs: Refs) -> None:
        """Delete the staging branch. This comes last, since until then it may be all that holds the blank commit."""
        if _STAGING in refs.branches:
            self.delete(_STAGING)

    def _branch(self, name: str, start: Callable[[], str], origin: Snapshot | None = None) -> Target:
        client = self._client
        branch = _Branch(client.repo_id, client.repo_type, self._scratch, revision=name, client=client)
        branch.start, branch.origin = start, origin
        return branch

    def _blank_commit(self, near: str) -> str:
        if self._blank is None:
            # After a squash the first commit has files. In a branch that we made since, the second is blank.
            oldest = list(self._repo.history(near, None))[::-1][:2]
            self._blank = next((one for one in oldest if self.at(one).is_blank), None) or self._emptied(oldest[0])
        return self._blank

    def _emptied(self, commit: str) -> str:
        staging = self._branch(_STAGING, lambda: commit)
        _, changes = publish(staging, lambda head: Plan("Start without files", None, deletes=head.own_files))
        return str(changes.commit)


class _Branch(HubTarget):
    start: Callable[[], str]

    def commit(self, plan: Plan[Any], parent: Snapshot) -> Commit:
        try:
            return super().commit(plan, parent)
        except TargetError as error:
            # Another writer deleted the branch.
            if isinstance(error.__cause__, RevisionNotFoundError):
                raise Conflict from error
            raise

    def _base(self) -> HubSnapshot:
        """Never the default branch's head, even if someone deletes this branch in the meantime."""
        if head := self._repo.head(self.revision):
            return head
        start = self._repo.at(self.start())
        start.branch_is_missing = True
        return start
