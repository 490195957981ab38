"""Give each source of a push its run id: that of the published run which it is, or else one of its own."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from hubpub import naming
from hubpub.dataset.identity import Facts, Match
from hubpub.dataset.incoming import IncomingRun
from hubpub.dataset.leftovers import last_logged_step
from hubpub.dataset.records import TrainingTraits
from hubpub.dataset.state import RunState
from hubpub.errors import InputError
from hubpub.run import GENERATIONS, METRICS, STEP
from hubpub.runtime.scratch import Scratch
from hubpub.targets.planner import Replace
from hubpub.targets.removal import Removed
from hubpub.wording import some


class DifferentRun(InputError):
    """A source that cannot have an id of its own is not the run that is published under its id."""

    def __init__(self, incoming: IncomingRun, match: Match) -> None:
        flags = incoming.changed_flags(match.published)
        super().__init__(
            f"{incoming.source.path}: a different run is already published as {match.published.record.run_id}: "
            f"{match.objection}. Give this one another id with --run-id, or overwrite the published one with --replace."
            + (f" The two pushes also differ in {', '.join(flags)}, which changes the rows." if flags else "")
        )
        # A reason to think that it will pass.
        self.excuse = None
        if not incoming.staged.run.rewrites_steps and incoming.watch.is_being_written() and match.has_only_shrunk:
            self.excuse = "its log has fewer rows than are published, as if it is being written again; those rows stay"


class Superseded(Exception):
    """The source is an older copy of a run that another source of the push is."""


@dataclass(frozen=True)
class Assignment:
    run_id: str
    # Set if the source updates a published run.
    match: Match | None = None
    replaces: bool = False
    note: str | None = None


class RunIds:
    """`ready` are the sources that were staged or recalled. The others still tell their namesakes apart."""

    def __init__(
        self,
        sources: Sequence[IncomingRun],
        ready: Sequence[IncomingRun],
        published: Mapping[str, RunState],
        altered: Sequence[str],
        removed: Mapping[str, TrainingTraits],
        scratch: Scratch,
    ) -> None:
        self._published, self._altered, self._removed, self._scratch = published, altered, removed, scratch
        self._by_alias = defaultdict(set)
        trainings = {run_id: state.record.training for run_id, state in published.items()} | dict(removed)
        for run_id, training in trainings.items():
            for alias in training.aliases(run_id):
                self._by_alias[alias].add(run_id)
        self._trainings = trainings
        self._recordings = {source: other for source in ready if (other := self._recording_of(source, ready))}
        named = [source for source in sources if source not in self._recordings]
        self._wanted = dict(zip(named, naming.told_apart([source.names for source in named]), strict=True))
        self._all_wanted = set(self._wanted.values())
        self._holders = {source.memory.run_id: source for source in ready[::-1] if source.memory}
        # Every published run goes to the source that it is, before any source takes a new id.
        self._found: dict[IncomingRun, Match] = {}
        claims: dict[str, list[IncomingRun]] = defaultdict(list)
        for source in (source for source in ready if not source.memory and source not in self._recordings):
            matches = (self._match(source, run_id) for run_id in self._namesakes(source))
            if match := next(filter(_is_same_training, matches), None):
                self._found[source] = match
                claims[match.published.record.run_id].append(source)
        for run_id, rivals in claims.items():
            # Of several copies, the run is the one that it was published from, or else one that has gone further.
            if len(rivals) > 1:
                rivals.sort(key=lambda source: (self._found[source].is_behind, self._found[source].adds_rows))
            self._holders.setdefault(run_id, rivals[0])

    def _recording_of(self, source: IncomingRun, ready: Sequence[IncomingRun]) -> IncomingRun | None:
        """If the source is only a tracker's copy of a training, the source that has that training's recording."""
        if source.memory or source.error or source.stated_id or not (source.facts.tracker_id and source.facts.is_timed):
            return None
        if (run := source.staged.run).recorded or (run.history and run.history.checkpoints):
            return None
        return next((other for other in ready if not other.error and self._records(other, source.facts)), None)

    def _records(self, source: IncomingRun, tracked: Facts) -> bool:
        """No two trainings log the same wall-clock timings."""
        if not source.memory:
            return bool(source.staged.run.recorded) and source.facts.openings.get(METRICS) == tracked.openings[METRICS]
        state = self._published.get(source.memory.run_id)
        return bool(state and state.record.is_recorded and tracked.opens_as(state.record.training, METRICS))

    def new_training(self, source: IncomingRun, run_id: str) -> TrainingTraits:
        """For a source that updates no run."""
        if replaced := self._trainings.get(run_id):
            return TrainingTraits(
                source.names[0], replaced.number, marks=replaced.marks if source in self._found else {}
            )
        earlier = (
            other for other in self._alike(source, self._trainings) if self._holders.get(other, source) is source
        )
        return TrainingTraits(source.names[0], max((self._trainings[other].number + 1 for other in earlier), default=0))

    def earlier_trainings(self, source: IncomingRun, run_id: str) -> dict[str, RunState | TrainingTraits]:
        """The runs that may have left files in the source's folder."""
        earlier: dict[str, RunState | TrainingTraits] = {
            other: self._published[other]
            for other in self._free_namesakes(source)
            if (other != run_id or source not in self._found)
        }
        if source in self._found and (own := self._trainings.get(run_id)) and own.marks:
            earlier["the run that it replaced"] = own
        return earlier | {
            other: self._removed[other] for other in self._alike(source, self._removed) if other != run_id
        }

    def strangers(self, source: IncomingRun, run_id: str) -> dict[str, RunState]:
        """--run-id hides which runs had its folder. They are among those that end where its unlogged steps do."""
        table = source.staged.tables.get(GENERATIONS)
        end = table and source.options.run_id and max(filter(None, table.parts[-1].values(STEP)), default=0)
        if not end or end <= last_logged_step(source.staged) + 1:
            return {}
        others = {other: run for other, run in self._published.items() if other not in (run_id, *self._altered)}
        return {other: run for other, run in others.items() if run.record.steps and run.record.steps[1] == end}

    def _alike(self, source: IncomingRun, among: Container[str]) -> list[str]:
        """The runs that have one of the source's names or launches, unless their id is another source's by its path."""
        found = {run_id for alias in source.aliases for run_id in self._by_alias[alias] if run_id in among}
        return sorted(run_id for run_id in found if self._is_tracked(source, run_id) or self._may_have(source, run_id))

    def _may_have(self, source: IncomingRun, run_id: str) -> bool:
        if run_id in self._all_wanted:
            return run_id == self._wanted[source]
        # A run whose id has other folders in it is compared only if it began alike.
        is_named = any(f"{run_id}-".startswith(f"{alias}-") for alias in source.aliases)
        training = self._trainings[run_id]
        return is_named or (
            not source.error and (source.facts.shares_launch(training) or source.facts.opens_like(training))
        )

    def _is_tracked(self, source: IncomingRun, run_id: str) -> bool:
        return not (source.error or source.stated_id) and source.facts.has_tracker_id_of(self._trainings[run_id])

    def _namesakes(self, source: IncomingRun) -> list[str]:
        """The published runs that the source may be, or may have overwritten. The likeliest comes first."""

        def likelihood(run_id: str) -> tuple[bool, bool, int, bool]:
            training = self._trainings[run_id]
            opens_alike = bool(source.facts.opens_as(training, METRICS))
            return self._is_tracked(source, run_id), opens_alike, training.number, run_id == self._wanted[source]

        intact = (run_id for run_id in self._alike(source, self._published) if run_id not in self._altered)
        return sorted(intact, key=likelihood, reverse=True)

    def assign(self, source: IncomingRun, when: Replace, *, revives: bool) -> Assignment:
        """`revives` brings the run back if it was removed."""
        assignment = self._choose(source, when, revives)
        if (holder := self._holders.setdefault(assignment.run_id, source)) is not source:
            raise InputError(
                f"{holder.source.path} and {source.source.path} both have the run id {assignment.run_id}. "
                "Push one of them by itself, with --run-id."
            )
        return assignment

    def _choose(self, source: IncomingRun, when: Replace, revives: bool) -> Assignment:
        if source.error:
            # A run may have been removed for the very fault that it has.
            removed = [] if revives or self._alike(source, self._published) else self._alike(source, self._removed)
            raise Removed(removed[0]) if removed else source.error
        if source.memory:
            if source.memory.run_id in self._removed:
                raise Removed(source.memory.run_id)
            return Assignment(source.memory.run_id)
        if recording := self._recordings.get(source):
            raise Superseded(
                f"{source.source.path} is left out, as {recording.source.path} has the recording of that training. "
                "To merge the two, give both paths in one table."
            )
        if match := self._found.get(source):
            found, replaces = match.published.record.run_id, when is Replace.ALWAYS
            if self._holders[found] is source:
                return Assignment(found, None if replaces else match, replaces)
            if not (match.adds_rows or source.stated_id):
                raise Superseded(f"{source.source.path} is left out, as the run {found} has all of its rows.")
        if run_id := self._removed_as(source):
            if not revives:
                raise Removed(run_id)
            return Assignment(run_id, replaces=True)
        facts, run_id = source.facts, self._rival(source) or self._wanted[source]
        is_held = run_id in self._holders
        if not is_held and run_id not in self._published and (run_id not in self._removed or revives):
            others = self._free_namesakes(source) if facts.staged.run.rewrites_steps else []
            note = f"{source.source.path} is published as {run_id}, since it is not the run {some(others)}."
            return Assignment(run_id, replaces=when is Replace.ALWAYS, note=note if others else None)
        if is_held and facts.is_stated:
            return Assignment(run_id)
        if is_held:
            reason = f"{run_id} is another run"
        elif run_id in self._removed:
            if not source.may_take_own_id(self._removed[run_id]):
                raise Removed(run_id)
            reason = f"the run {run_id}, which was removed, was another training"
        elif when is Replace.ALWAYS or run_id in self._altered:
            return Assignment(run_id, replaces=when is not Replace.NEVER)
        else:
            match = self._match(source, run_id)
            # Rows that were misread look like another training's, and the run would be published twice.
            if match.published.record.may_have_misread_generations or not source.may_take_own_id(
                match.published.record.training
            ):
                refusal = DifferentRun(source, match)
                if when is Replace.ON_CONFLICT and not refusal.excuse:
                    return Assignment(run_id, replaces=True)
                raise refusal
            reason = f"it is not the run {run_id}: {match.objection}"
            if not facts.staged.run.recorded and (step := facts.step_before_first):
                parent = max(
                    self._free_namesakes(source), key=lambda other: self._trainings[other].number, default=run_id
                )
                reason += f". If it resumed {parent}, give --parent {parent}@{step}"
        own_id = next(self._free_ids(f"{self._wanted[source]}-{facts.suffix}"))
        return Assignment(own_id, note=f"{source.source.path} is published as {own_id}, since {reason}.")

    def _free_namesakes(self, source: IncomingRun) -> list[str]:
        return [run_id for run_id in self._namesakes(source) if self._holders.get(run_id, source) is source]

    def _rival(self, source: IncomingRun) -> str | None:
        """The run that a changed log was published as, before a namesake or a sibling made its id another."""
        if source.staged.run.rewrites_steps or self._wanted[source] in self._published:
            return None
        opens_like = source.facts.opens_like
        return next((run_id for run_id in self._free_namesakes(source) if opens_like(self._trainings[run_id])), None)

    def _removed_as(self, source: IncomingRun) -> str | None:
        names = (*source.names, *source.source.other_names)
        for run_id in self._alike(source, self._removed):
            facts = source.facts_like(training := self._removed[run_id])
            is_likely = run_id in names or self._is_tracked(source, run_id) or facts.opens_like(training)
            if is_likely and facts.may_be(training):
                return run_id
        renamed = (run_id for run_id, one in self._removed.items() if source.facts_like(one).is_renamed(one))
        is_child = source.options.parent or source.staged.run.lineage.parent_run_id
        return None if source.stated_id or is_child else next(renamed, None)

    def _match(self, source: IncomingRun, run_id: str) -> Match:
        numbers = (self._trainings[other].number for other in self._alike(source, self._trainings))
        is_latest = self._trainings[run_id].number >= max(numbers, default=0)
        return Match(source.facts, self._published[run_id], self._scratch, is_latest)

    def _free_ids(self, run_id: str) -> Iterator[str]:
        taken = {*self._published, *self._removed, *self._holders, *self._all_wanted}
        numbered = (run_id if number == 1 else f"{run_id}-{number}" for number in count(1))
        return (free for free in numbered if free not in taken)


def _is_same_training(match: Match) -> bool:
    if continues := match.facts.staged.continues:
        return match.published.record.run_id == continues.run_id
    return not match.objection
