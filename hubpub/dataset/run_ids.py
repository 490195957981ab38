"""Give each source of a push its run id: that of the published run which it is, or else one of its own."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from hubpub import naming
from hubpub.dataset.identity import Match
from hubpub.dataset.incoming import IncomingRun
from hubpub.dataset.records import Training
from hubpub.dataset.state import RunState
from hubpub.errors import InputError
from hubpub.run import METRICS
from hubpub.runtime.scratch import Scratch
from hubpub.targets.planner import Replace
from hubpub.targets.removal import Removed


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
        removed: Mapping[str, Training],
        scratch: Scratch,
    ) -> None:
        self._published, self._altered, self._removed, self._scratch = published, altered, removed, scratch
        self._wanted = dict(zip(sources, naming.told_apart([source.names for source in sources]), strict=True))
        self._all_wanted = set(self._wanted.values())
        self._holders = {source.memory.run_id: source for source in ready[::-1] if source.memory}
        self._matches: dict[tuple[IncomingRun, str], Match] = {}
        # Every published run goes to the source that it is, before any source takes a new id.
        self._found: dict[IncomingRun, str] = {}
        for source in (source for source in ready if not source.memory):
            if run_id := next((run_id for run_id in self._namesakes(source) if self._is_run(source, run_id)), None):
                self._found[source], self._holders[run_id] = run_id, source

    def earlier_trainings(self, source: IncomingRun, run_id: str) -> dict[str, RunState | Training]:
        """The runs that may have left files in the source's folder."""
        removed = {
            other: training
            for other, training in self._removed.items()
            if other != run_id and source.answers_to(other, training) and not self._is_anothers(other, source)
        }
        return {other: self._published[other] for other in self._namesakes(source)} | removed

    def _namesakes(self, source: IncomingRun) -> list[str]:
        """The published runs that the source may be, or may have overwritten. The likeliest comes first."""
        facts, wanted = source.facts, self._wanted[source]
        ranks = {}
        for run_id, state in self._published.items():
            training = state.record.training
            if run_id in self._holders or run_id in self._altered:
                continue
            is_tracked = not facts.is_stated and facts.has_tracker_id_of(training)
            if is_tracked or (source.answers_to(run_id, training) and not self._is_anothers(run_id, source)):
                ranks[run_id] = (not is_tracked, not facts.opens_as(training, METRICS), run_id != wanted, run_id)
        return sorted(ranks, key=ranks.__getitem__)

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
            names = (run_id for run_id, training in self._removed.items() if source.answers_to(run_id, training))
            is_published = any(
                source.answers_to(run_id, run.record.training) for run_id, run in self._published.items()
            )
            raise Removed(name) if not (revives or is_published) and (name := next(names, None)) else source.error
        if source.memory:
            if source.memory.run_id in self._removed:
                raise Removed(source.memory.run_id)
            return Assignment(source.memory.run_id)
        if run_id := self._found.get(source):
            replaces = when is Replace.ALWAYS
            return Assignment(run_id, None if replaces else self._match(source, run_id), replaces)
        if run_id := self._removed_as(source):
            if not revives:
                raise Removed(run_id)
            return Assignment(run_id, replaces=True)
        facts, run_id = source.facts, self._rival(source) or self._wanted[source]
        is_held = run_id in self._holders
        if not is_held and run_id not in self._published and (run_id not in self._removed or revives):
            return Assignment(run_id, replaces=when is Replace.ALWAYS)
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
            if when is Replace.ON_CONFLICT and not DifferentRun(source, match).excuse:
                return Assignment(run_id, replaces=True)
            if not source.may_take_own_id(match.published.record.training):
                raise DifferentRun(source, match)
            reason = f"it is not the run {run_id}: {match.objection}"
            if match.resume_step is not None:
                reason += f". If it resumed that run, give --parent {run_id}@{match.resume_step}"
        own_id = next(self._free_ids(f"{self._wanted[source]}-{facts.suffix}"))
        return Assignment(own_id, note=f"{source.source.path} is published as {own_id}, since {reason}.")

    def _is_anothers(self, run_id: str, source: IncomingRun) -> bool:
        return run_id != self._wanted[source] and run_id in self._all_wanted

    def _is_run(self, source: IncomingRun, run_id: str) -> bool:
        if continues := source.staged.continues:
            return run_id == continues.run_id
        return not self._match(source, run_id).objection

    def _rival(self, source: IncomingRun) -> str | None:
        """The run that a changed log was published as, before a namesake or a sibling made its id another."""
        if source.staged.run.rewrites_steps or self._wanted[source] in self._published:
            return None
        trainings = ((run_id, self._published[run_id].record.training) for run_id in self._namesakes(source))
        return next((run_id for run_id, training in trainings if source.facts.opens_like(training)), None)

    def _removed_as(self, source: IncomingRun) -> str | None:
        facts = source.facts
        for run_id, training in self._removed.items():
            if not facts.is_stated and facts.has_tracker_id_of(training):
                return run_id
            has_its_name = run_id in (*source.names, *source.source.other_names) or facts.opens_like(training)
            if (
                source.answers_to(run_id, training)
                and has_its_name
                and not self._is_anothers(run_id, source)
                and facts.may_be(training)
            ):
                return run_id
        return None

    def _match(self, source: IncomingRun, run_id: str) -> Match:
        if (source, run_id) not in self._matches:
            self._matches[source, run_id] = Match(source.facts, self._published[run_id], self._scratch)
        return self._matches[source, run_id]

    def _free_ids(self, run_id: str) -> Iterator[str]:
        taken = {*self._published, *self._removed, *self._holders, *self._all_wanted}
        numbered = (run_id if number == 1 else f"{run_id}-{number}" for number in count(1))
        return (free for free in numbered if free not in taken)
