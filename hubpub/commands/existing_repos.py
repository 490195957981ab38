"""Open what a folder or a repo id holds. On the Hub, a dataset and a model may have the same id."""

from collections.abc import Iterator

from hubpub.dataset import layout
from hubpub.errors import InputError
from hubpub.runtime.options import PathArg
from hubpub.runtime.scratch import Scratch
from hubpub.targets import open_target
from hubpub.targets.base import RepoType, Snapshot, Target

_TYPES: tuple[RepoType, ...] = ("model", "dataset")


def is_dataset(snapshot: Snapshot) -> bool:
    return layout.INDEX in snapshot.files or any(
        layout.is_summary(path) or layout.is_results(path) for path in snapshot.files
    )


def existing_repos(
    scratch: Scratch, folder: PathArg | None, repo_id: str | None, repo_type: str | None, revision: str | None
) -> Iterator[tuple[RepoType, Target, Snapshot]]:
    """Each snapshot is readable until the next is asked for. Raises `InputError` if there is none."""
    if not (kinds := [kind for kind in _TYPES if repo_type in (None, kind)]):
        raise InputError(f"--repo-type {repo_type}: unknown. Give model or dataset.")
    is_found = False
    for kind in kinds if repo_id else kinds[:1]:
        target = open_target(kind, scratch, repo_id=repo_id, folder=folder, revision=revision)
        with target.snapshot() as snapshot:
            if snapshot.exists:
                is_found = True
                yield "dataset" if not (repo_id or repo_type) and is_dataset(snapshot) else kind, target, snapshot
    if not is_found:
        raise no_such(target, " or ".join(kinds))


def check_one_given(folder: PathArg | None, repo_id: str | None, verb: str) -> None:
    if (folder is None) == (repo_id is None):
        raise InputError(f"Give exactly one thing to {verb}: a folder, or --repo-id NS/NAME.")


def no_such(target: Target, repo_type: str) -> InputError:
    revision = f" with the revision {target.revision}" if target.revision else ""
    what = f"{repo_type} repo{revision} that you may read" if target.repo_id else "folder"
    return InputError(f"{target.name}: no such {what}. Check the name.")
