"""Plan one commit that publishes any number of checkpoints, each with its own options."""

from collections import defaultdict
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from hubpub.errors import InputError
from hubpub.models import licence, model_card, reward_figure
from hubpub.models.incoming import IncomingCheckpoint, Item, Refused, Skipped
from hubpub.models.manifests.checksums import SUMS, parse_sums
from hubpub.models.manifests.collection import ROOT, Member, collection_files, in_order, place_of
from hubpub.models.options import CheckpointOptions
from hubpub.models.placement import Placed, place_in_collection
from hubpub.models.reward_figure import COLLECTION_FIGURE
from hubpub.models.state import ModelRepo, read_repo, read_small
from hubpub.render import card
from hubpub.results import Changes
from hubpub.runtime.blob import Blob
from hubpub.runtime.scratch import Scratch
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.findings import refusal
from hubpub.targets.base import Snapshot, Target
from hubpub.targets.plan import Plan, discard
from hubpub.targets.removal import REMOVED, Removed
from hubpub.wording import some

# `auto` means `collection` if the target is already a collection, and otherwise `root`. `auto` and `root` take a single
# checkpoint.
Layout = Literal["auto", "root", "collection"]
# Converted weights beyond this size go to the target before the next checkpoint is converted.
MOST_HELD_BYTES = 100 * 10**6


@dataclass(frozen=True, kw_only=True)
class CheckpointOutcome:
    source: str
    run: str
    step: int | None
    # "published" or "unchanged". `sync` can also give "skipped" or "failed".
    status: str
    # The folder in the repo, which is "" for the root. None if the checkpoint was skipped or failed.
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
class CheckpointsDecision:
    """What becomes of each checkpoint, given one state of the repo."""

    repo: ModelRepo
    placed: dict[IncomingCheckpoint, Placed] = field(default_factory=dict)
    held_back: dict[IncomingCheckpoint, Skipped | Refused] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class CheckpointsPlanner:
    """The `Planner` for checkpoints. With `live`, it skips unfinished saves and avoids rereading published ones."""

    def __init__(
        self, items: Sequence[Item], target: Target, scratch: Scratch, *, layout: Layout, live: bool = False
    ) -> None:
        self._target, self._layout, self._live = target, layout, live
        self._incoming = [IncomingCheckpoint(item, target.url, scratch, live=live) for item in items]

    def inspect_ahead(self, *, dry_run: bool) -> None:
        """Check the card's options, and then read the weights.

        This is done in advance because planning must be quick: it holds a folder's lock, or races other writers.
        """
        with self._target.preview() as snapshot:
            repo = read_repo(snapshot)
            renamed = self._renamed_runs(repo)
            unknown = [incoming for incoming in self._incoming if self._needs_reading(incoming, repo, renamed)]
            old_card = card.Card.read(snapshot)
        options = [incoming.item.options for incoming in self._incoming]
        for one in {id(one): one for one in options}.values():
            licence.check(one, old_card.metadata, self._target)
        if unknown:
            model_card.check_ahead(options, old_card, self._target)
        for number, incoming in enumerate(unknown):
            if sum(one.scratch_bytes for one in unknown[:number]) > MOST_HELD_BYTES:
                is_doomed = not self._live and any(one.is_refused for one in unknown)
                for earlier in unknown[:number]:
                    earlier.offload(discard if dry_run or is_doomed else self._target.send_early)
            incoming.inspect()

    def decide(self, snapshot: Snapshot) -> CheckpointsDecision:
        decision = CheckpointsDecision(read_repo(snapshot))
        taken: dict[str, str] = {}
        renamed = self._renamed_runs(decision.repo)
        for incoming in self._incoming:
            source = incoming.item.checkpoint.source
            try:
                place = self._place_of(incoming, decision.repo, renamed, taken)
                if place in taken:
                    raise InputError(
                        f"{source} and {taken[place]} would both go to {place}. Push them apart, each with a --run-id."
                    )
                if _is_left_out(incoming, place, decision.repo):
                    decision.notes += [] if self._live else [str(Removed(place))]
                    raise Removed(place) if len(self._incoming) == 1 and not self._live else Skipped(REMOVED)
                decision.placed[incoming] = incoming.place_at(place, decision.repo)
                taken[place] = source
                if (former := _former_place(incoming.item.checkpoint, decision.repo)) and place not in (
                    former,
                    *decision.repo.members,
                ):
                    decision.notes.append(
                        f"{source} goes to {place}. {former} holds other weights, and stays as it is."
                    )
            except (Skipped, Refused) as why:
                decision.held_back[incoming] = why
            except InputError as error:
                decision.held_back[incoming] = Refused([str(error)])
        return decision

    def refusal(self, decision: CheckpointsDecision) -> InputError | None:
        faults = [fault for why in decision.held_back.values() if isinstance(why, Refused) for fault in why.faults]
        return refusal(faults) if faults else None

    def plan(self, decision: CheckpointsDecision) -> Plan[CheckpointsDecision]:
        if not decision.placed:
            return Plan("", decision)
        repo, placed = decision.repo, decision.placed.values()
        members = in_order({**repo.members, **{one.member.place: one.member for one in placed}}.values())
        writes: dict[str, Blob] = {path: blob for one in placed for path, blob in one.writes.items()}
        if any(one.member.place != ROOT for one in placed):
            repo.check_collection({one.member.place for one in placed if one.writes})
            back = (one.member for one in placed if one.member.place not in repo.members)
            removed = {*repo.removed} - {name for member in back for name in (member.place, member.entry.run)}
            plan_collection(members, removed, repo, writes)
        options = [incoming.item.options for incoming in decision.placed]
        writes[card.PATH] = model_card.build(members, options, writes, repo, self._target, decision.notes)
        new = [one.member for one in placed if one.member != repo.members.get(one.member.place)]
        decision.notes += _repeated_weights(members, new)
        message = f"Release {some((member.place or 'the model' for member in new), 3)}" if new else "Update the release"
        return Plan(message, decision, writes, frozenset().union(*(one.deletes for one in placed)))

    def skip_changed(self, changed_file: Path) -> bool:
        """Leave out the checkpoints whose files changed during an upload, and return whether there were any."""
        skipped = [incoming.skip_if_changed(changed_file) for incoming in self._incoming]
        return any(skipped)

    def result(self, decision: CheckpointsDecision, changes: Changes) -> CheckpointResult:
        """Build the result from the `changes` that `publish` returned, and cache which weights were published."""
        touched = {*changes.added, *changes.updated, *changes.deleted}
        outcomes = tuple(_outcome(incoming, decision, touched) for incoming in self._incoming)
        for incoming, placed in () if changes.dry_run else decision.placed.items():
            incoming.remember_published(placed.member)
        notes = [*(note for incoming in decision.placed for note in incoming.notes), *decision.notes]
        return CheckpointResult(**vars(changes.with_notes(notes)), checkpoints=outcomes)

    def _renamed_runs(self, repo: ModelRepo) -> set[tuple[str, str | None]]:
        """The name and the former name of each run that has a checkpoint published under the former one."""
        return {
            (incoming.item.checkpoint.run, incoming.item.checkpoint.former_run)
            for incoming in self._incoming
            if (former := _former_place(incoming.item.checkpoint, repo)) and incoming.is_source_of(repo.members[former])
        }

    def _needs_reading(self, incoming: IncomingCheckpoint, repo: ModelRepo, renamed: Container[object]) -> bool:
        try:
            place = self._place_of(incoming, repo, renamed, ())
            return not _is_left_out(incoming, place, repo) and not incoming.known_at(place, repo)
        except InputError:
            return False

    def _place_of(
        self, incoming: IncomingCheckpoint, repo: ModelRepo, renamed: Container[object], taken: Container[str]
    ) -> str:
        if self._layout == "root" or (self._layout == "auto" and not repo.is_collection):
            return ROOT
        checkpoint = incoming.item.checkpoint
        former = _former_place(checkpoint, repo)
        # Papers cite a checkpoint's folder, so a step that is published under its run's former name stays there.
        if former and former not in taken and (checkpoint.run, checkpoint.former_run) in renamed:
            return former
        return place_in_collection(checkpoint)


def plan_card(snapshot: Snapshot, target: Target, datasets: tuple[str, ...]) -> Plan[list[str]]:
    """Write the card again, with links to these datasets. The outcome is the notes."""
    repo, notes = read_repo(snapshot), list[str]()
    if not repo.members:
        return Plan(
            "", notes, {card.PATH: Blob.of_bytes(snapshot.read(card.PATH) if card.PATH in snapshot.files else b"")}
        )
    content = model_card.build(
        in_order(repo.members.values()),
        [CheckpointOptions(dataset=datasets)],
        {},
        repo,
        target,
        notes,
        keep_if_idle=False,
    )
    return Plan("", notes, {card.PATH: content})


def _is_left_out(incoming: IncomingCheckpoint, place: str, repo: ModelRepo) -> bool:
    checkpoint, item = incoming.item.checkpoint, incoming.item
    former = checkpoint.former_run and checkpoint.step is not None and place_of(checkpoint.former_run, checkpoint.step)
    was_removed = place != ROOT and not {place, former, checkpoint.run}.isdisjoint(repo.removed)
    return was_removed and place not in repo.members and not (item.is_named and item.options.replace)


def plan_collection(members: Sequence[Member], removed: set[str], repo: ModelRepo, writes: dict[str, Blob]) -> set[str]:
    """Add the collection's own files to `writes`, and return those to delete."""
    figures = _plan_figure(members, repo, writes)
    writes |= collection_files([member for member in members if member.place != ROOT], removed, figures)
    return {COLLECTION_FIGURE} - figures.keys()


def _plan_figure(members: Sequence[Member], repo: ModelRepo, writes: dict[str, Blob]) -> dict[str, str]:
    """Add the collection's figure to `writes` if it changes, and return its hash by its path."""
    if not (runs := reward_figure.runs_of(members)):
        return {}
    sums = {}
    with suppress(InputError, KeyError):
        sums = parse_sums(read_small(repo.snapshot, SUMS), SUMS)
    is_current = (
        runs == reward_figure.runs_of(in_order(repo.members.values())) and COLLECTION_FIGURE in repo.snapshot.files
    )
    if is_current and COLLECTION_FIGURE in sums:
        return {COLLECTION_FIGURE: sums[COLLECTION_FIGURE]}
    writes[COLLECTION_FIGURE] = reward_figure.draw(runs)
    return {COLLECTION_FIGURE: writes[COLLECTION_FIGURE].sha256}


def _repeated_weights(members: Sequence[Member], new: Sequence[Member]) -> list[str]:
    places = defaultdict(list)
    for member in members:
        if member.place != ROOT:
            places[member.entry.run, frozenset(member.manifest.weight_hashes.values())].append(member.place)
    return [
        f"{some(same)} have the same weights. Either the model did not train between these steps, or a save is stale."
        for same in places.values()
        if len(same) > 1 and any(member.place in same for member in new)
    ]


def _former_place(checkpoint: Checkpoint, repo: ModelRepo) -> str | None:
    """Where hubpub 0.1 would have put the checkpoint, if only that place holds one."""
    if (
        checkpoint.former_run is None
        or checkpoint.step is None
        or place_of(checkpoint.run, checkpoint.step) in repo.members
    ):
        return None
    former = place_of(checkpoint.former_run, checkpoint.step)
    return former if former in repo.members else None


def _outcome(incoming: IncomingCheckpoint, decision: CheckpointsDecision, touched: set[str]) -> CheckpointOutcome:
    checkpoint = incoming.item.checkpoint
    outcome = CheckpointOutcome(source=checkpoint.source, run=checkpoint.run, step=checkpoint.step, status="unchanged")
    if why := decision.held_back.get(incoming):
        return replace(outcome, status="skipped" if isinstance(why, Skipped) else "failed", reason=str(why))
    placed = decision.placed[incoming]
    return replace(
        outcome,
        run=placed.member.entry.run or checkpoint.run,
        status="unchanged" if touched.isdisjoint({*placed.writes, *placed.deletes}) else "published",
        path=placed.member.place,
        tree_sha256=placed.member.manifest.tree_sha256,
        left_out=incoming.release.left_out if incoming.release else (),
    )
