"""The two places to publish to: the Hub and a folder."""

from pathlib import Path
from typing import TYPE_CHECKING

from hubpub.errors import InputError
from hubpub.runtime.options import PathArg
from hubpub.runtime.scratch import Scratch
from hubpub.targets.base import RepoType, Target

if TYPE_CHECKING:
    from hubpub.targets.hub.branches import HubBranches


def open_target(
    repo_type: RepoType,
    scratch: Scratch,
    *,
    repo_id: str | None,
    folder: PathArg | None,
    revision: str | None = None,
    public: bool = False,
    create_pr: bool = False,
) -> Target:
    if repo_id is not None and folder is None:
        from hubpub.targets.hub.target import HubTarget

        return HubTarget(repo_id, repo_type, scratch, revision=revision, public=public, create_pr=create_pr)
    if folder is None or repo_id is not None:
        raise InputError("Give exactly one target: --repo-id NS/NAME for the Hub, or a folder (--to-dir DIR to push).")
    if revision or create_pr:
        flag = "--revision" if revision else "--create-pr"
        raise InputError(f"{flag} needs --repo-id: a folder has no history.")
    from hubpub.targets.folder.target import FolderTarget

    return FolderTarget(Path(folder))


def open_branches(target: Target, scratch: Scratch) -> "HubBranches":
    """The branches of a target on the Hub."""
    from hubpub.targets.hub.branches import HubBranches
    from hubpub.targets.hub.target import HubTarget

    assert isinstance(target, HubTarget)
    return HubBranches(target, scratch)
