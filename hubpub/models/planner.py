"""Publish any number of checkpoints, each with its own options, in one commit."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from hubpub.errors import InputError
from hubpub.models import model_card
from hubpub.models.incoming import IncomingCheckpoint, Item, Refused, Skipped
from hubpub.models.manifests.collection import ROOT, collection_files, in_order
from hubpub.models.placement import Placed, place_in_collection
from hubpub.models.state import ModelRepo, read_repo
from hubpub.render import card
from hubpub.results import Changes
from hubpub.runtime.blob import Blob
from hubpub.runtime.scratch import Scratch
from hubpub.sources.checkpoints.findings import refusal
from hubpub.targets.base import Snapshot, SourceChanged, Target
from hubpub.targets.plan import Plan
from hubpub.targets.publish import publish
from hubpub.wording import some

# `auto` is the root, unless the target is a collection already. It and `root` take a single item.
Layout = Literal["auto", "root", "collection"]


@dataclass(frozen=True, kw_only=True)
class CheckpointOutcome:
    source: str
    run: str
    step: int | None
    # published or unchanged; in a scheduled pass also skipped or failed
    status: str
    # The folder in the repo, which is "" for the root. None if the checkpoint did not get there.
    path: str | None = None
    tree_sha256: str | None = None
    left_out: tuple[str, ...] = ()
    # Why it was skipped or failed.
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class CheckpointResult(Changes):
    checkpoints: tuple[CheckpointOutcome, ...]
    tag: str | None = None


@dataclass
class _Round:
    """What one planning decided."""

    placed: dict[IncomingCheckpoint, Placed] = field(default_factory=dict)
    held_back: dict[IncomingCheckpoint, Skipped | Refused] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class CheckpointsPlanner:
    """With `tolerant`, unfinished and faulty checkpoints get an outcome and do not hold back the others,
    and one that the target already has is not read. Without it, any fault is raised and nothing is published.
    """

    def __init__(
        self, target: Target, scratch: Scratch, items: Sequence[Item], *, layout: Layout, tolerant: bool = False
    ) -> None:
        self._target, self._layout, self._tolerant = target, layout, tolerant
        self._candidates = [IncomingCheckpoint(item, target.url, scratch, tolerant=tolerant) for item in items]

    def publish(self, *, dry_run: bool = False) -> CheckpointResult:
        """May be called again, as after a dry run, and then reads no source a second time."""
        self._inspect_ahead()
        while True:
            try:
                decided, changes = publish(self._target, self._plan, dry_run=dry_run)
                return self._result(decided, changes)
            except SourceChanged as error:
                dropped = [candidate.drop_if_changed(error.path) for candidate in self._candidates]
                if not (self._tolerant and any(dropped)):
                    raise

    def _inspect_ahead(self) -> None:
        """The long work comes before the planner, which holds a folder's lock and races other writers."""
        with self._target.preview() as snapshot:
            repo = read_repo(snapshot)
            unknown = [candidate for candidate in self._candidates if self._needs_reading(candidate, repo)]
        for candidate in unknown:
            candidate.inspect()

    def _needs_reading(self, candidate: IncomingCheckpoint, repo: ModelRepo) -> bool:
        try:
            return not candidate.known_at(self._place_of(candidate, repo), repo)
        except InputError:
            return False

    def _place_of(self, candidate: IncomingCheckpoint, repo: ModelRepo) -> str:
        if self._layout == "root" or (self._layout == "auto" and not repo.is_collection):
            return ROOT
        return place_in_collection(candidate.item.checkpoint)

    def _plan(self, snapshot: Snapshot) -> Plan[_Round]:
        repo = read_repo(snapshot)
        decided = self._decide(repo)
        if decided.held_back and not self._tolerant:
            raise refusal(fault for why in decided.held_back.values() for fault in getattr(why, "faults", [str(why)]))
        if not decided.placed:
            return Plan("", decided)
        placed = decided.placed.values()
        members = in_order({**repo.members, **{one.member.place: one.member for one in placed}}.values())
        writes: dict[str, Blob] = {path: blob for one in placed for path, blob in one.writes.items()}
        if any(one.member.place != ROOT for one in placed):
            repo.check_collection({one.member.place for one in placed if one.writes})
            writes |= collection_files([member for member in members if member.place != ROOT])
        options = [candidate.item.options for candidate in decided.placed]
        writes[card.PATH] = model_card.build(members, options, writes, snapshot, self._target, decided.notes)
        new = [one.member for one in placed if one.member != repo.members.get(one.member.place)]
        message = f"Release {some((member.place or 'the model' for member in new), 3)}" if new else "Update the release"
        return Plan(message, decided, writes, frozenset().union(*(one.deletes for one in placed)))

    def _decide(self, repo: ModelRepo) -> _Round:
        decided = _Round()
        taken: dict[str, str] = {}
        for candidate in self._candidates:
            source = candidate.item.checkpoint.source
            try:
                place = self._place_of(candidate, repo)
                if place in taken:
                    raise InputError(
                        f"{source} and {taken[place]} would both go to {place}. Push them apart, each with a --run-id."
                    )
                decided.placed[candidate] = candidate.place_at(place, repo)
                taken[place] = source
            except (Skipped, Refused) as why:
                decided.held_back[candidate] = why
            except InputError as error:
                decided.held_back[candidate] = Refused([str(error)])
        return decided

    def _result(self, decided: _Round, changes: Changes) -> CheckpointResult:
        touched = {*changes.added, *changes.updated, *changes.deleted}
        outcomes = tuple(_outcome(candidate, decided, touched) for candidate in self._candidates)
        for candidate, placed in () if changes.dry_run else decided.placed.items():
            candidate.remember_published(placed.member.place)
        notes = [*(note for candidate in decided.placed for note in candidate.notes), *decided.notes]
        return CheckpointResult(**vars(changes.with_notes(notes)), checkpoints=outcomes)


def _outcome(candidate: IncomingCheckpoint, decided: _Round, touched: set[str]) -> CheckpointOutcome:
    checkpoint = candidate.item.checkpoint
    outcome = CheckpointOutcome(source=checkpoint.source, run=checkpoint.run, step=checkpoint.step, status="unchanged")
    if why := decided.held_back.get(candidate):
        return replace(outcome, status="skipped" if isinstance(why, Skipped) else "failed", reason=str(why))
    placed = decided.placed[candidate]
    return replace(
        outcome,
        status="unchanged" if touched.isdisjoint({*placed.writes, *placed.deletes}) else "published",
        path=placed.member.place,
        tree_sha256=placed.member.manifest.tree_sha256,
        left_out=candidate.release.left_out if candidate.release else (),
    )
