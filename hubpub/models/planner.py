"""Plan the commits to a model repo. One publishes any number of checkpoints, each with its own options."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from msgspec import structs

from hubpub.errors import InputError
from hubpub.models import licence, model_card, reward_figure
from hubpub.models.branches import BranchChange, Branches
from hubpub.models.incoming import IncomingCheckpoint, Item, Refused, Skipped
from hubpub.models.manifests.checksums import SUMS, parse_sums
from hubpub.models.manifests.collection import (
    ROOT,
    Member,
    collection_files,
    in_order,
    place_of,
    run_and_step,
)
from hubpub.models.manifests.release import Identity
from hubpub.models.options import CheckpointOptions
from hubpub.models.placement import Placed, place_in_collection, without_settings
from hubpub.models.reward_figure import COLLECTION_FIGURE
from hubpub.models.run_ids import run_ids
from hubpub.models.state import ModelRepo, ModelRules, read_repo, read_small
from hubpub.privacy.withheld import decisions_in
from hubpub.render import card
from hubpub.results import Changes
from hubpub.runtime.blob import Blob
from hubpub.runtime.scratch import Scratch
from hubpub.sources.run_names import owners_name
from hubpub.targets.base import Snapshot, Target
from hubpub.targets.overlay import Overlay
from hubpub.targets.plan import Plan, discard
from hubpub.targets.publish import publish
from hubpub.targets.removal import REMOVED, Removed, history_note
from hubpub.targets.rules import RULES
from hubpub.wording import count, some

# `auto` means `collection` if the target is already a collection or branches are asked for, and otherwise `root`.
# `auto` and `root` take a single checkpoint.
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
    branch: str | None = None
    tree_sha256: str | None = None
    left_out: tuple[str, ...] = ()
    # Why it was skipped or failed.
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class CheckpointResult(Changes):
    checkpoints: tuple[CheckpointOutcome, ...]
    # The branches that changed, whether or not their checkpoints were in this push.
    branches: tuple[BranchChange, ...] = ()
    tag: str | None = None


@dataclass
class CheckpointsDecision:
    """What becomes of each checkpoint, given one state of the repo."""

    repo: ModelRepo
    # The repo once the plan is committed.
    after: Snapshot
    placed: dict[IncomingCheckpoint, Placed] = field(default_factory=dict)
    held_back: dict[IncomingCheckpoint, Skipped | Refused] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class CheckpointsPlanner:
    """The `Planner` for checkpoints. For a config, it skips unfinished saves and avoids rereading published ones."""

    def __init__(
        self, items: Sequence[Item], target: Target, scratch: Scratch, *, layout: Layout, config_id: str | None = None
    ) -> None:
        self._target, self._layout, self._config_id, self._live = target, layout, config_id, bool(config_id)
        if layout == "auto" and any(item.options.branches for item in items):
            self._layout = "collection"
        self._scratch, self._branches = scratch, Branches(target, scratch)
        self._incoming = [IncomingCheckpoint(item, target.url, scratch, live=self._live) for item in items]

    def inspect_ahead(self, *, dry_run: bool) -> None:
        """Check the card's options, and then read the weights.

        This is done in advance because planning must be quick: it holds a folder's lock, or races other writers.
        """
        with self._target.preview() as snapshot:
            repo = read_repo(snapshot)
            self._branches.begin(repo)
            old_card = card.Card.read(snapshot)
            runs = self._runs(repo)
            if runs and any(incoming.item.options.hub_benchmark for incoming in self._incoming):
                raise InputError(
                    "--hub-benchmark is for the checkpoint at a repo's root, as the Hub's results name no step. "
                    "Leave it out, or push one checkpoint with --layout root."
                )
            unknown = [incoming for incoming in self._incoming if _needs_reading(incoming, runs, repo)]
        options = [incoming.item.options for incoming in self._incoming]
        for asked in {id(asked): asked for asked in options}.values():
            licence.check(asked, old_card.metadata, self._target)
        if unknown:
            model_card.check_ahead(options, old_card, self._target)
        for number, incoming in enumerate(unknown):
            if sum(earlier.scratch_bytes for earlier in unknown[:number]) > MOST_HELD_BYTES:
                is_doomed = not self._live and any(other.is_refused for other in unknown)
                for earlier in unknown[:number]:
                    earlier.offload(discard if dry_run or is_doomed else self._target.send_early)
            incoming.inspect()

    def decide(self, snapshot: Snapshot) -> CheckpointsDecision:
        decision = CheckpointsDecision(read_repo(snapshot), snapshot)
        self._branches.begin(decision.repo)
        taken: dict[str, str] = {}
        runs = self._runs(decision.repo)
        for incoming in self._incoming:
            source = incoming.checkpoint.source
            try:
                place = _place_of(incoming, runs)
                if place in taken:
                    raise InputError(
                        f"{source} and {taken[place]} would both go to {place}. Push them apart, each with a --run-id."
                    )
                if _is_left_out(incoming, place, decision.repo):
                    decision.notes += [] if self._live else [str(Removed(place))]
                    raise Removed(place) if len(self._incoming) == 1 and not self._live else Skipped(REMOVED)
                placed = incoming.place_at(place, decision.repo)
                placed = incoming.with_scores(
                    placed, decision.repo, decision.notes, is_on_hub=bool(self._target.repo_id)
                )
                decision.placed[incoming] = self._branches.recorded(placed, incoming.item.options, decision.repo)
                taken[place] = source
                name, run = incoming.checkpoint.run, run_and_step(place)[0]
                if place not in decision.repo.members and run.startswith(f"{name}-"):
                    note = f"The run {name} is another training, and is kept. This one's checkpoints go to {run}."
                    decision.notes.append(note)
            except (Skipped, Refused) as why:
                decision.held_back[incoming] = why
            except InputError as error:
                decision.held_back[incoming] = Refused([str(error)])
        return decision

    def refusal(self, decision: CheckpointsDecision) -> InputError | None:
        faults = [fault for why in decision.held_back.values() if isinstance(why, Refused) for fault in why.faults]
        listed = dict.fromkeys(f"\n- {fault}" for fault in faults)
        if not listed:
            return self._unmatched_evaluations(decision)
        return InputError(f"Nothing was published, because of {count(len(listed), 'fault')}:{''.join(listed)}")

    def _unmatched_evaluations(self, decision: CheckpointsDecision) -> InputError | None:
        """Only the weights' hashes show for certain which published scores are theirs."""
        evaluations = next((incoming.item.evaluations for incoming in decision.placed), None)
        if self._live or not evaluations or any(incoming.has_new_scores for incoming in decision.placed):
            return None
        return evaluations.no_match([incoming.checkpoint for incoming in decision.placed])

    def plan(self, decision: CheckpointsDecision) -> Plan[CheckpointsDecision]:
        if not decision.placed:
            return Plan("", decision)
        repo, placements = decision.repo, decision.placed.values()
        pushed = {placed.member.place: placed.member for placed in placements}
        rules = self._rules_after(decision, pushed.keys() - repo.members.keys())
        writes = {**repo.upgrades, **{path: blob for placed in placements for path, blob in placed.writes.items()}}
        writes |= rules.files()
        narrowed = without_settings({**repo.members, **pushed}.values()) if rules.withheld.no_hyperparameters else []
        for placed in narrowed:
            pushed[placed.member.place] = placed.member
            writes |= placed.writes
        if narrowed and without_settings(repo.members.values()):
            decision.notes.append(history_note(self._target, "model"))
        members = in_order({**repo.members, **pushed}.values())
        if pushed.keys() - {ROOT}:
            repo.check_collection({placed.member.place for placed in placements if placed.writes})
            plan_collection(members, rules.removed, repo, writes)
        options = [incoming.item.options for incoming in decision.placed]
        writes[card.PATH] = model_card.build(members, options, writes, repo, self._target, decision.notes)
        before = {(member.place, member.manifest_sha256) for member in repo.members.values()}
        new = [member for member in pushed.values() if (member.place, member.manifest_sha256) not in before]
        decision.notes += _repeated_weights(members, new)
        message = f"Release {some((member.place or 'the model' for member in new), 3)}" if new else "Update the release"
        deletes = frozenset([RULES]).union(*(placed.deletes for placed in placements))
        decision.after = Overlay(repo.snapshot, self._scratch, writes, deletes)
        return Plan(message, decision, writes, deletes)

    def _rules_after(self, decision: CheckpointsDecision, new_places: Collection[str]) -> ModelRules:
        asked = {one for incoming in self._incoming for one in decisions_in(incoming.item.options)}
        rules = decision.repo.rules.after(asked, self._config_id)
        decision.notes += rules.notes(asked)
        back = {name for place in new_places for name in (place, run_and_step(place)[0])}
        return structs.replace(rules, removed={name: one for name, one in rules.removed.items() if name not in back})

    def skip_changed(self, changed_file: Path) -> bool:
        """Leave out the checkpoints whose files changed during an upload, and return whether there were any."""
        skipped = [incoming.skip_if_changed(changed_file) for incoming in self._incoming]
        return any(skipped)

    def publish(self, plan: Callable[[Snapshot], Plan[CheckpointsDecision]], *, dry_run: bool) -> CheckpointResult:
        """Commit what `plan` asks for, cache which weights were published, and make the branches follow."""
        decision, changes = publish(self._target, plan, dry_run=dry_run)
        for incoming, placed in () if changes.dry_run else decision.placed.items():
            incoming.remember_published(placed.member)
        pushed = [placed.member for placed in decision.placed.values()]
        changes, branches = self._branches.follow(changes, decision.repo, decision.after, pushed)
        touched = {*changes.added, *changes.updated, *changes.deleted, *(branch.path for branch in branches)}
        outcomes = tuple(_outcome(incoming, decision, touched) for incoming in self._incoming)
        notes = [*(note for incoming in decision.placed for note in incoming.notes), *dict.fromkeys(decision.notes)]
        return CheckpointResult(**vars(changes.with_notes(notes)), checkpoints=outcomes, branches=branches)

    def _runs(self, repo: ModelRepo) -> Mapping[IncomingCheckpoint, str]:
        """The run of each checkpoint that goes to the collection."""
        if self._layout == "root" or (self._layout == "auto" and not repo.is_collection):
            return {}
        return run_ids(self._incoming, repo)


def plan_card(snapshot: Snapshot, target: Target, datasets: tuple[str, ...]) -> Plan[list[str]]:
    """Write the card again, with links to these datasets. The outcome is the notes."""
    repo, notes = read_repo(snapshot), list[str]()
    if members := in_order(repo.members.values()):
        content = model_card.build(members, [CheckpointOptions(dataset=datasets)], {}, repo, target, notes)
    else:
        content = Blob.of_bytes(snapshot.read(card.PATH) if card.PATH in snapshot.files else b"")
    return Plan("", notes, {**repo.upgrades, card.PATH: content})


def _place_of(incoming: IncomingCheckpoint, runs: Mapping[IncomingCheckpoint, str]) -> str:
    return place_in_collection(incoming.checkpoint, runs[incoming]) if runs else ROOT


def _needs_reading(incoming: IncomingCheckpoint, runs: Mapping[IncomingCheckpoint, str], repo: ModelRepo) -> bool:
    try:
        place = _place_of(incoming, runs)
        return not _is_left_out(incoming, place, repo) and not incoming.known_at(place, repo)
    except InputError:
        return False


def _is_left_out(incoming: IncomingCheckpoint, place: str, repo: ModelRepo) -> bool:
    checkpoint = incoming.checkpoint
    former_names = owners_name(checkpoint.run_folder) if checkpoint.names else []
    places = [place, *(place_of(name, checkpoint.step or 0) for name in former_names)]
    was_removed = any(one in repo.removed or run_and_step(one)[0] in repo.removed for one in places)
    return was_removed and place not in repo.members and not (incoming.item.is_named and incoming.item.options.replace)


def plan_collection(
    members: Sequence[Member], removed: Mapping[str, Identity | None], repo: ModelRepo, writes: dict[str, Blob]
) -> set[str]:
    """Add the collection's own files to `writes`, and return those to delete."""
    figures: dict[str, str] = {}
    runs, drawn = reward_figure.runs_of(members), reward_figure.runs_of(in_order(repo.members.values()))
    if runs and runs == drawn and COLLECTION_FIGURE in repo.snapshot.files:
        with suppress(InputError, KeyError):
            figures[COLLECTION_FIGURE] = parse_sums(read_small(repo.snapshot, SUMS), SUMS)[COLLECTION_FIGURE]
    if runs and not figures:
        writes[COLLECTION_FIGURE] = reward_figure.draw(runs)
        figures[COLLECTION_FIGURE] = writes[COLLECTION_FIGURE].sha256
    writes |= collection_files([member for member in members if member.place != ROOT], removed, figures)
    return {COLLECTION_FIGURE} - figures.keys()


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


def _outcome(incoming: IncomingCheckpoint, decision: CheckpointsDecision, touched: set[str]) -> CheckpointOutcome:
    checkpoint = incoming.checkpoint
    outcome = CheckpointOutcome(source=checkpoint.source, run=checkpoint.run, step=checkpoint.step, status="unchanged")
    if why := decision.held_back.get(incoming):
        return replace(outcome, status="skipped" if isinstance(why, Skipped) else "failed", reason=str(why))
    placed = decision.placed[incoming]
    return replace(
        outcome,
        run=placed.member.entry.run or checkpoint.run,
        status="unchanged"
        if touched.isdisjoint({placed.member.place, *placed.writes, *placed.deletes})
        else "published",
        path=placed.member.place,
        branch=placed.member.manifest.branch or None,
        tree_sha256=placed.member.manifest.tree_sha256,
        left_out=incoming.release.left_out if incoming.release else (),
    )
