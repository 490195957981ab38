"""A branch for each checkpoint, with that model at its root.

The manifests on main say which branches there are. After each commit to main, every branch is made to agree with
them, so any later command finishes the work of one that was killed. A branch starts blank, and gets all its files in
one commit.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from msgspec import UNSET, structs

from hubpub.errors import InputError, TargetError
from hubpub.models.branch_content import branch_name, card_of, copy_of, differences, made_as
from hubpub.models.manifests.collection import PLACE, ROOT, Member, in_order
from hubpub.models.options import CheckpointOptions
from hubpub.models.placement import Placed, with_manifest
from hubpub.models.state import ModelRepo, read_repo
from hubpub.render import card
from hubpub.results import Changes
from hubpub.runtime import cache, progress
from hubpub.runtime.blob import Blob
from hubpub.runtime.scratch import Scratch
from hubpub.targets import open_branches
from hubpub.targets.base import DEFAULT_BRANCH, Snapshot, Target
from hubpub.targets.plan import Plan
from hubpub.targets.publish import publish
from hubpub.wording import some

if TYPE_CHECKING:
    from hubpub.targets.hub.branches import HubBranches, Refs

# How often to start again because another writer changed main. That writer sees to the branches too.
_MOST_ROUNDS = 5


@dataclass(frozen=True)
class BranchChange:
    name: str
    # The checkpoint's folder on main.
    path: str
    # created, updated or deleted
    status: str


def members_with_branch(repo: ModelRepo) -> list[Member]:
    return in_order(member for member in repo.members.values() if member.place != ROOT and member.manifest.branch)


class Branches:
    def __init__(self, target: Target, scratch: Scratch) -> None:
        self._target, self._scratch = target, scratch
        self._is_main = bool(target.repo_id) and target.revision in (None, DEFAULT_BRANCH)
        self._listed: Refs | None = None
        self._notes: list[str] = []
        # By place, why a branch could not be made to follow.
        self._faults: dict[str, InputError] = {}

    @cached_property
    def _hub(self) -> "HubBranches":
        return open_branches(self._target, self._scratch)

    @property
    def _refs(self) -> "Refs":
        self._listed = self._listed or self._hub.refs()
        return self._listed

    def begin(self, repo: ModelRepo) -> None:
        """Start to plan a push against this state. A checkpoint's branch takes no push."""
        self._listed = None
        if (name := self._target.revision) and any(one.manifest.branch == name for one in repo.members.values()):
            raise InputError(
                f"--revision {name}: that is a checkpoint's branch, which follows {DEFAULT_BRANCH}. "
                "Leave --revision out, or give another name."
            )

    def recorded(self, placed: Placed, options: CheckpointOptions, repo: ModelRepo) -> Placed:
        """The checkpoint with its branch in its manifest. Raises `InputError` if the name is someone else's."""
        place, manifest = placed.member.place, placed.member.manifest
        earlier = repo.members.get(place)
        name = earlier.manifest.branch if earlier and place != ROOT else UNSET
        if not self._is_main:
            # The branch follows main, so it will not get other weights that are pushed elsewhere.
            name = name if earlier and earlier.manifest.weight_hashes == manifest.weight_hashes else UNSET
        elif name or options.branches or (place in repo.removed and self._is_left_over(place)):
            is_known = bool(name) or place in repo.removed
            name = name or branch_name(place)
            if name == getattr(options, "tag", None):
                raise InputError(f"--tag {name}: that is the name of the checkpoint's branch. Choose another name.")
            self._check_ours(name, is_known=is_known)
        if name == manifest.branch:
            return placed
        named = with_manifest(place, structs.replace(manifest, branch=name), earlier, {}, ())
        return Placed(named.member, {**placed.writes, **named.writes}, placed.deletes)

    def follow(
        self, changes: Changes, before: ModelRepo, after: Snapshot, pushed: Sequence[Member] = ()
    ) -> tuple[Changes, tuple[BranchChange, ...]]:
        """Make the branches agree with main, which `changes` took from `before` to `after`.

        A branch that cannot follow is an error if its checkpoint was `pushed`, and otherwise a note.
        """
        is_used = before.removed or any(one.manifest.branch for one in (*before.members.values(), *pushed))
        if not (self._is_main and is_used):
            return changes, ()
        try:
            made = tuple(self._round(read_repo(after), dry_run=True) if changes.dry_run else self._rounds())
        except TargetError as error:
            if changes.dry_run:
                raise
            raise TargetError(
                f"{error} Commit {changes.commit} is on {DEFAULT_BRANCH}, but some branches do not follow it yet. "
                "The same command completes them."
            ) from error
        if faults := [str(self._faults[member.place]) for member in pushed if member.place in self._faults]:
            raise InputError("\n".join([f"Not every branch follows {DEFAULT_BRANCH}.", *faults]))
        notes = (*changes.notes, *self._notes, *map(str, self._faults.values()))
        return replace(changes, changed=changes.changed or bool(made), notes=notes), made

    def _rounds(self) -> list[BranchChange]:
        """If main moves during a round, what the round wrote may be stale already."""
        made: dict[str, BranchChange] = {}
        for _ in range(_MOST_ROUNDS):
            with self._target.snapshot() as main:
                self._listed, self._faults = None, {}
                changed = {change.name: change for change in self._round(read_repo(main), dry_run=False)}
            made |= changed
            self._listed = None if changed else self._listed
            self._hub.tidy(self._refs)
            if not changed or self._refs.branches.get(DEFAULT_BRANCH) == main.commit:
                break
        return list(made.values())

    def _round(self, repo: ModelRepo, *, dry_run: bool) -> Iterator[BranchChange]:
        """Branches that show what they should not go first, in case the Hub's limit on commits cuts the round short."""
        for place in filter(PLACE.fullmatch, sorted(repo.removed.keys() - repo.members.keys())):
            if self._is_left_over(place):
                if not dry_run:
                    self._hub.delete(branch_name(place))
                yield BranchChange(branch_name(place), place, "deleted")
        heads, metadata = self._refs.branches, card.Card.read(repo.snapshot).metadata
        # A new branch starts in the history of a sound one, which is short, or else in that of main.
        near = repo.snapshot.commit
        for member in sorted(members_with_branch(repo), key=lambda member: member.manifest.branch not in heads):
            name, own_card = str(member.manifest.branch), card_of(member, repo.snapshot, metadata, self._target)
            try:
                self._check_ours(name, is_known=True)
                if name in heads and self._is_current(member, own_card, repo.snapshot):
                    near = heads[name]
                    continue
                if not dry_run:
                    self._copy(member, own_card, repo.snapshot, str(near))
                yield BranchChange(name, member.place, "updated" if name in heads else "created")
            except InputError as error:
                self._faults[member.place] = error

    def _is_current(self, member: Member, own_card: Blob, main: Snapshot) -> bool:
        name = str(member.manifest.branch)
        if self._remembered(name) == (member.manifest_sha256, own_card.sha256):
            return True
        head = self._hub.at(self._refs.branches[name])
        if differences(member, main, head) or not head.holds(card.PATH, own_card):
            return False
        self._remember(member, own_card, head.commit)
        return True

    def _copy(self, member: Member, own_card: Blob, main: Snapshot, near: str) -> None:
        branch = self._hub.open(str(member.manifest.branch), main, near)
        with progress.task(f"Copying {member.place} to the branch {branch.revision}"):
            notes, changes = publish(branch, partial(self._plan, member, own_card, main))
        self._notes += notes
        self._remember(member, own_card, changes.commit)

    def _plan(self, member: Member, own_card: Blob, main: Snapshot, head: Snapshot) -> Plan[list[str]]:
        """The commit that makes the branch a copy of the checkpoint. The outcome is the notes."""
        name = str(member.manifest.branch)
        if not _is_ours(head, name, is_known=True):
            raise self._taken("branch", name)
        found = differences(member, main, head)
        extra = [path for path, kind in found.items() if kind == "extra"]
        writes = {path: copy_of(member, path, main) for path in found if path not in extra}
        notes = [f"The branch {name} lost {some(extra)}, which its checkpoint does not have."] if extra else []
        return Plan(f"Copy {member.place} to the root", notes, {card.PATH: own_card, **writes}, frozenset(extra))

    def _check_ours(self, name: str, *, is_known: bool) -> None:
        if name in self._refs.tags:
            raise self._taken("tag", name)
        head = self._refs.branches.get(name)
        if head and not self._remembered(name) and not _is_ours(self._hub.at(head), name, is_known=is_known):
            raise self._taken("branch", name)

    def _is_left_over(self, place: str) -> bool:
        """Whether a removed checkpoint still has its branch."""
        name = branch_name(place)
        head = self._refs.branches.get(name)
        return head is not None and _is_ours(self._hub.at(head), name, is_known=True)

    def _taken(self, kind: str, name: str) -> InputError:
        return InputError(
            f"{self._target.name} has a {kind} {name} that hubpub did not make, and it is left as it is. "
            f"The checkpoint's branch needs that name, so delete or rename the {kind}."
        )

    def _remember(self, member: Member, own_card: Blob, commit: str | None) -> None:
        """Note what the commit holds, so that an idle pass makes no request for each branch."""
        cache.remember(self._key(str(member.manifest.branch)), str(commit), (member.manifest_sha256, own_card.sha256))

    def _remembered(self, name: str) -> tuple[str, str] | None:
        return cache.recall(self._key(name), self._refs.branches[name], tuple[str, str])

    def _key(self, name: str) -> str:
        return f"branch {name} of {self._target.url}"


def _is_ours(head: Snapshot, name: str, *, is_known: bool) -> bool:
    """A branch that main `is_known` to have named may still be blank, or have been set to another step's by hand."""
    made = made_as(head)
    return made == name or (is_known and (head.is_blank or made is not None))
