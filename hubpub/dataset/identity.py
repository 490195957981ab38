"""Whether a source is the training that a published or removed run holds. A shared name is no evidence.

docs/generations.md states the rule, under "Which run a source is".
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow.compute as pc
from msgspec.structs import replace

from hubpub import naming
from hubpub.dataset import measures
from hubpub.dataset.overlap import Agreement, Overlap, overlaps
from hubpub.dataset.records import TrainingTraits
from hubpub.dataset.state import RunState
from hubpub.dataset.update import is_behind, updated_tables
from hubpub.metrics import settings
from hubpub.metrics.settings import Settings
from hubpub.naming import TIMING_KEY, Opening
from hubpub.run import EVAL, GENERATIONS, METRICS, MODE, STEP, Row
from hubpub.runtime.scratch import Scratch
from hubpub.staging.runs import StagedRun
from hubpub.tables.batch import loaded_rows
from hubpub.tables.matching import row_hash
from hubpub.tables.parts import Part, Table
from hubpub.tables.sorting import NO_STEP, sort_steps
from hubpub.wording import count

SETTINGS = "settings"
# Until the weights have changed, one seed gives the same generations for this many steps.
_SAME_BY_SEED = 2
_MOST_MARKS = 8
_TEXTS = ("prompt", "completion")


@dataclass
class Facts:
    """What a staged source shows of its training."""

    staged: StagedRun
    launches: list[str]
    tracker_id: str | None
    # As they would be published.
    settings: Settings
    # The user, or the run's own files, gave its id.
    is_stated: bool

    @cached_property
    def first_row(self) -> Row:
        return measures.first_training_row(self.staged.tables.get(METRICS, Table()))

    @property
    def is_timed(self) -> bool:
        return any(TIMING_KEY.search(name) and value for name, value in self.first_row.items() if type(value) is float)

    @cached_property
    def openings(self) -> dict[str, Opening]:
        generations = Table() if self.staged.continues else self.staged.tables.get(GENERATIONS, Table())
        dropped = {name.partition("/")[0] for name in self.staged.screen.dropped_names}
        return _openings(self.first_row, generations, self.settings, sorted(dropped.intersection(_TEXTS)))

    @property
    def suffix(self) -> str:
        """For its id, if another training has its name."""
        first_rows = naming.digest(*(table.parts[0].digest for table in self.staged.tables.values()))
        return self.tracker_id or next(iter(self.openings.values()), Opening("", first_rows)).suffix

    @cached_property
    def step_before_first(self) -> int:
        """The step that its logs resumed from, going by how often it logs. 0 if they begin the training."""
        staged = self.staged
        if (history := staged.run.history) and history.last_unseen_step is not None:
            return history.last_unseen_step
        table = staged.tables.get(METRICS) or staged.tables.get(GENERATIONS, Table())
        pairs = zip(table.values(STEP), table.values(MODE), strict=True)
        steps = list(dict.fromkeys(step for step, mode in pairs if step is not None and mode != EVAL))
        interval = max(steps[1] - steps[0], 1) if len(steps) > 1 else 1
        return max(steps[0] - interval, 0) if steps else 0

    def added_to(self, published: TrainingTraits) -> TrainingTraits:
        openings = dict(published.openings)
        for kind, (measure, values) in self.openings.items():
            # A resume may start its metrics afresh. Generations start later only when old files are deleted.
            known = openings.get(kind, {})
            if kind != GENERATIONS or not known or measure in known:
                openings[kind] = known | {measure: values} if kind == METRICS else {measure: values}
        launches = sorted({*published.launches, *self.launches})
        return replace(published, launches=launches, openings=dict(sorted(openings.items())))

    def opens_as(self, training: TrainingTraits, kind: str) -> bool | None:
        """None if the two cannot be compared."""
        opening = self.openings.get(kind)
        known = opening and training.openings.get(kind, {}).get(opening.measure)
        return known == opening.values if opening and known else None

    def opens_like(self, training: TrainingTraits) -> bool:
        """Whether its first metrics are the training's, or its first generations where the metrics cannot tell."""
        by_metrics = self.opens_as(training, METRICS)
        return bool(self.opens_as(training, GENERATIONS) if by_metrics is None else by_metrics)

    def shares_launch(self, training: TrainingTraits) -> bool:
        return not set(self.launches).isdisjoint(training.launches)

    def has_tracker_id_of(self, training: TrainingTraits) -> bool:
        return bool(self.tracker_id) and self.shares_launch(training)

    def may_be(self, removed: TrainingTraits) -> bool:
        """Without a removed run's rows, the source is another training only if it is known to have begun otherwise."""
        by_metrics = self.opens_as(removed, METRICS)
        # Each resume from a checkpoint opens otherwise, and a console's rounded values differ from the exact ones.
        if by_metrics or (by_metrics is False and not self.step_before_first and not self._shares_console(removed)):
            return by_metrics
        others = (self.opens_as(removed, kind) for kind in (SETTINGS, GENERATIONS))
        return self.has_tracker_id_of(removed) or False not in others

    def is_renamed(self, removed: TrainingTraits) -> bool:
        """Whether it has the run's wall-clock timings, or its texts up to their last step, or else its ends."""
        if history := self.staged.run.history:
            # A resume has the timings too, and then goes its own way.
            is_part = removed.history and f"{removed.history.trail} ".startswith(f"{history.trail} ")
            if is_part and history.first_timed_row is not None:
                return True
        elif self.is_timed and self.opens_as(removed, METRICS):
            return True
        if not removed.marks:
            if history and removed.history:
                return history.trail == removed.history.trail
            ends = removed.ends.get(METRICS, {})
            return len(ends) > 1 and rows_digests(self.staged.tables.get(METRICS, Table()), ends) == ends
        if not self.opens_like(removed):
            return False
        found = texts_digests(self.staged.tables.get(GENERATIONS, Table()), removed.marks)
        return max(removed.marks) in found and found.items() <= removed.marks.items()

    def _shares_console(self, training: TrainingTraits) -> bool:
        return not self.tracker_id and self.shares_launch(training)

    def may_skip_to(self, published: RunState) -> bool:
        """Whether a source that was read only after the run's cursor is surely that run."""
        training, run = published.record.training, self.staged.run
        if not run.rewrites_steps:
            return True
        if self.first_row and not self.opens_as(training, METRICS):
            return False
        first_read = min(sort_steps(self.staged.tables.get(GENERATIONS, Table()).parts[:1]), default=NO_STEP)
        if first_read > (last_step := published.record.tables[GENERATIONS].last_step or 0):
            return True
        if first_read <= _first_trained_step(published) + _SAME_BY_SEED or _disagree(self, published):
            return False
        # Without metrics, only a comparison of the rows tells a resume from another training with the same seed.
        return (_first_save(self, published) or 0) <= first_read if self.first_row else first_read == last_step


@dataclass
class Match:
    """A source set against one published run."""

    facts: Facts
    published: RunState
    scratch: Scratch
    # False if a later training has the run's name. A log that a resume began afresh is then that one's.
    is_latest: bool = True

    @cached_property
    def overlaps(self) -> dict[str, Overlap]:
        return overlaps(self.published, self.facts.staged, self.scratch)

    @cached_property
    def objection(self) -> str | None:
        """Why the source may not update the run. None if it is the same training."""
        return self._trainers_objection() if self.facts.staged.run.rewrites_steps else self._logs_objection()

    @property
    def has_only_shrunk(self) -> bool:
        """Whether the source only lacks published rows, as a log does while it is being written again."""
        kept = (
            (both, both.published.record.tables[name].rows - both.lacking_rows) for name, both in self.overlaps.items()
        )
        return all(both.new.rows == rows or not both.lacking_rows for both, rows in kept)

    @property
    def is_behind(self) -> bool:
        return is_behind(self.overlaps)

    @cached_property
    def adds_rows(self) -> bool:
        return bool(updated_tables(self.facts.staged, self.overlaps, is_live=False))

    def _logs_objection(self) -> str | None:
        """A plain log or a table only grows, so it must still hold every published row."""
        staged, record = self.facts.staged, self.published.record
        for name, table in record.tables.items():
            if name == GENERATIONS and staged.continues:
                continue
            if name not in self.overlaps:
                if not (staged.run.partial or staged.metrics_only or record.adopted):
                    return f"it has {name}, and this one has none"
            elif (rows := self.overlaps[name].new.rows) < table.rows:
                return f"it has {count(table.rows, 'row')} of {name}, and this one only {rows:,}"
            elif lacking := self.overlaps[name].lacking_rows:
                return f"this one lacks {lacking:,} of its rows of {name}, or has other values in them"
        if self.overlaps or staged.continues or not staged.tables or self.facts.is_stated:
            return None
        return "they have no rows in common"

    def _trainers_objection(self) -> str | None:
        facts, published = self.facts, self.published
        if facts.staged.continues or not facts.staged.tables:
            return None
        if self._is_its_child:
            return "it resumed from that run's checkpoint, in another folder"
        first, both = _first_trained_step(published), Agreement()
        for name, overlap in self.overlaps.items():
            both |= overlap.agreement
            if (step := min(both.differing, default=None)) is not None and (step <= first or step == NO_STEP):
                return f"their {name} differ from the start"
        is_tracked = self.is_latest and facts.has_tracker_id_of(published.record.training)
        if not both.differing:
            return None if is_tracked or self._holds_its_rows(both) else self._unless_resumed(both)
        redone = min(both.differing)
        if is_tracked or self._shares_steps_before(redone, both):
            return None
        return self._unless_resumed(both) and f"they differ from step {redone:,} on"

    @property
    def _is_its_child(self) -> bool:
        recorded, known = self.facts.staged.run.recorded, self.published.record.training.launches
        if not recorded or self.facts.is_stated or not set(recorded.launches).isdisjoint(known):
            return False
        return any(resumed.launch in known and not resumed.is_copy for resumed in recorded.resumed)

    def _holds_its_rows(self, both: Agreement) -> bool:
        """Rows that the same model and seed would give again count only if nothing speaks against them."""
        facts, training = self.facts, self.published.record.training
        if max(both.shared, default=-1) > _first_trained_step(self.published) or self._shares_timings:
            return True
        has_other_tracker = facts.tracker_id and training.launches and not facts.shares_launch(training)
        return bool(both.shared or facts.is_stated) and not (has_other_tracker or _disagree(facts, self.published))

    def _shares_steps_before(self, redone: int, both: Agreement) -> bool:
        """Whether the source went back to a checkpoint of the run, and did not just start with its seed."""
        metrics, first_save = self.overlaps.get(METRICS), _first_save(self.facts, self.published)
        if not (metrics and metrics.agreement.differing) and (first_save or 0) > redone:
            return False
        if self._shares_timings:
            return True
        if _disagree(self.facts, self.published) or not (shared := [step for step in both.shared if step < redone]):
            return False
        first = _first_trained_step(self.published)
        if metrics and first <= self.facts.step_before_first:
            return max(shared) >= first
        # With one seed, two trainings begin alike and then drift apart.
        return max(shared) >= first + _SAME_BY_SEED and not both.drifting

    @property
    def _shares_timings(self) -> bool:
        """No two trainings log the same wall-clock times."""
        first, metrics = self.facts.first_row.get(STEP, 0), self.overlaps.get(METRICS)
        return self.facts.is_timed and bool(metrics and any(step >= first for step in metrics.agreement.shared))

    def _unless_resumed(self, both: Agreement) -> str | None:
        """A log that a resume began afresh has no rows in common with the run. Its settings and seed must show it."""
        facts, published = self.facts, self.published
        reached = published.record.steps[1] if published.record.steps else 0
        if not self.is_latest or not max(_first_trained_step(published), 1) <= facts.step_before_first <= reached:
            return "they only begin alike" if both.shared else "they have no rows in common"
        recorded = published.details.hyperparameters
        if not any(map(settings.is_seed, facts.settings.keys() & recorded.keys())):
            return "they have no rows in common, and did not both record their settings and seed"
        return f"they differ in {keys[0]}" if (keys := _differences(facts.settings, recorded)) else None


def training_of_removed(state: RunState) -> TrainingTraits:
    """All that is kept of a run. It must tell the run's source, and files that are left of it, from any other."""
    training, generations = state.record.training, state.table(GENERATIONS)
    first_row = measures.first_training_row(state.table(METRICS))
    # Formats 1 and 2 recorded no openings.
    found = _openings(first_row, generations, state.details.hyperparameters).items()
    openings = {kind: dict([opening]) for kind, opening in found} | training.openings
    spread = generations.parts[:: max(len(generations.parts) // _MOST_MARKS, 1)]
    steps = sorted({step for part in (*spread, *generations.parts[-1:]) for step in part.values(STEP) if step})
    marked = sorted({*steps[:: max(len(steps) // _MOST_MARKS, 1)], *steps[-1:]})
    ends = {
        name: rows_digests(state.table(name), {table.first_step, table.last_step})
        for name, table in state.record.tables.items()
    }
    return replace(
        training,
        openings=openings,
        marks=texts_digests(generations, marked),
        history=state.details.history,
        ends=ends,
        dropped=state.record.dropped,
    )


def rows_digests(table: Table, steps: Collection[int | None]) -> dict[int, str]:
    """For those of the steps that the table has. A mode does not count, as it may be worked out later."""
    hashes = defaultdict(list)
    for part in _parts_at(table, steps):
        for row in Table([part], table.kinds).logged_rows():
            if STEP in row and row[STEP] in steps:
                hashes[row[STEP]].append(row_hash(row | {MODE: None}))
    return {step: naming.digest(sorted(found)) for step, found in sorted(hashes.items())}


def texts_digests(generations: Table, steps: Collection[int]) -> dict[int, str]:
    """For those of the steps that the table has."""
    texts = defaultdict(list)
    for part in _parts_at(generations, steps):
        for row in loaded_rows(part.read([STEP, *_TEXTS]).filter(pc.field(STEP).isin(list(steps)))):
            texts[row[STEP]].append(naming.digest(*map(row.get, _TEXTS)))
    return {step: naming.digest(sorted(digests)) for step, digests in texts.items()}


def _parts_at(table: Table, steps: Collection[int | None]) -> list[Part]:
    return [part for part in table.parts if steps and not set(steps).isdisjoint(part.values(STEP))]


def _openings(
    first_row: Row, generations: Table, recorded: Settings, narrowed: Sequence[str] = ()
) -> dict[str, Opening]:
    openings = {METRICS: naming.opening_of(first_row)} if first_row else {}
    if texts := _first_texts(generations):
        # They cannot be compared once an evaluation has overwritten some, or a rule has `narrowed` their texts.
        measure = naming.digest(texts[0][0], len(texts), *narrowed)
        openings[GENERATIONS] = Opening(measure, naming.digest(sorted(texts, key=repr)))
    if main := {key: settings.spelt(recorded[key]) for key in sorted(_main_keys(recorded))}:
        openings[SETTINGS] = Opening(naming.digest(*main), naming.digest(main))
    return openings


def _first_texts(generations: Table) -> list[tuple[object, ...]]:
    """The step and the texts of each generation at the first step that is not only an evaluation."""
    for part in generations.parts if "completion" in generations.kinds else ():
        is_trained = pc.field(MODE) != EVAL
        if (step := pc.min(part.read([STEP, MODE]).filter(is_trained)[STEP]).as_py()) is not None:
            rows = part.read([STEP, MODE, *_TEXTS]).filter(is_trained & (pc.field(STEP) == step))
            return [tuple(map(row.get, (STEP, *_TEXTS))) for row in loaded_rows(rows)]
    return []


def _first_trained_step(published: RunState) -> int:
    tables = published.record.tables.values()
    known = [table.first_train_step for table in tables if table.first_train_step is not None]
    if generations := published.record.tables.get(GENERATIONS):
        # Their mode may not be known yet.
        known += [generations.first_step] if generations.first_step else []
    return min(known, default=published.record.steps[0] if published.record.steps else 0)


def _first_save(facts: Facts, published: RunState) -> int | None:
    """The earliest step that the trainer can have resumed from, if that is known."""
    histories = filter(None, (facts.staged.run.history, published.details.history))
    return min((step for log in histories for step in (*log.checkpoints, log.save_steps) if step), default=None)


def _main_keys(recorded: Settings) -> set[str]:
    keys = {*settings.main_settings(recorded), *filter(settings.is_seed, recorded)}
    return {key for key in keys if not settings.DURATION.fullmatch(key) and recorded[key] is not None}


def _differences(source: Settings, recorded: Settings) -> list[str]:
    return [key for key in settings.varied([source, recorded]) if not settings.DURATION.fullmatch(key)]


def _disagree(facts: Facts, published: RunState) -> bool:
    """Whether the seed or a main setting is known to differ."""
    return not _main_keys(facts.settings).isdisjoint(_differences(facts.settings, published.details.hyperparameters))
