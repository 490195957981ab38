"""`remove`: take runs or evaluations out of a dataset, or checkpoints out of a collection."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

from hubpub.commands.existing_repos import existing_repos
from hubpub.dataset import removal as runs
from hubpub.errors import InputError
from hubpub.models import removal as checkpoints
from hubpub.models.branches import BranchChange
from hubpub.models.state import read_repo
from hubpub.results import Changes
from hubpub.runtime.options import PathArg, checked
from hubpub.runtime.scratch import scratch_space
from hubpub.targets.base import RepoType, Target
from hubpub.targets.publish import offload_to, publish
from hubpub.targets.removal import history_note
from hubpub.wording import nearest


@dataclass(frozen=True, kw_only=True)
class RemoveResult(Changes):
    # model or dataset
    repo_type: str
    removed: tuple[str, ...]
    branches: tuple[BranchChange, ...] = ()


@checked
def remove(
    names: str | Iterable[str],
    *,
    repo_id: str | None = None,
    to_dir: PathArg | None = None,
    repo_type: str | None = None,
    revision: str | None = None,
    dry_run: bool = False,
) -> RemoveResult:
    """Remove each RUN, RUN@STEP, evaluated model or evaluation id, in one commit. `sync` then leaves them out.

    Raises `InputError` if the target has nothing of such a name, and `TargetError` if it fails.
    """
    wanted = tuple(dict.fromkeys(names))
    if not wanted:
        raise InputError("Name at least one RUN, RUN@STEP or evaluated model.")
    with scratch_space() as scratch:
        repos: list[tuple[RepoType, Target, set[str]]] = []
        for kind, target, snapshot in existing_repos(scratch, to_dir, repo_id, repo_type, revision):
            if kind == "dataset":
                repos.append((kind, target, runs.known_names(snapshot)))
            else:
                repos.append((kind, target, set(checkpoints.known_checkpoints(read_repo(snapshot)))))
        holders = [(kind, target) for kind, target, known in repos if known.issuperset(wanted)]
        if len(holders) > 1:
            raise InputError(f"{repo_id} is a dataset and a model, and both have that run. Say which with --repo-type.")
        if not holders:
            _, target, known = max(repos, key=lambda repo: len(repo[2].intersection(wanted)))
            name = next(name for name in wanted if name not in known)
            raise InputError(
                f"{target.name} has no {name}. Give a RUN, a RUN@STEP or an evaluated model, "
                f"as `hubpub show` lists them. {nearest(name, known)}"
            )
        ((kind, target),) = holders
        if not dry_run:
            target.check_writable()
        if kind == "dataset":
            offload = offload_to(target, dry_run=dry_run)
            planner = partial(runs.plan_removal, names=wanted, target=target, scratch=scratch, offload=offload)
            notes, changes = publish(target, planner, dry_run=dry_run)
            changes, branches = changes.with_notes(notes), tuple[BranchChange, ...]()
        else:
            changes, branches = checkpoints.remove(wanted, target, scratch, dry_run=dry_run)
            changes = replace(changes, notes=(*changes.notes, history_note(target, kind)))
    return RemoveResult(**vars(changes), repo_type=kind, removed=wanted, branches=branches)
