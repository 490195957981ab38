"""Whether a source is the training that a published or removed run holds. A shared name is no evidence.

docs/generations.md states the rule, under "Which run a source is".
"""

import re
from dataclasses import dataclass
from functools import cached_property

import pyarrow.compute as pc

from hubpub import naming
from hubpub.dataset import measures
from hubpub.dataset.overlap import Agreement, Overlap, overlaps
from hubpub.dataset.records import Training
from hubpub.dataset.state import RunState
from hubpub.metrics import settings
from hubpub.metrics.settings import Settings
from hubpub.naming import TIMING_KEY, Opening
from hubpub.run import EVAL, GENERATIONS, METRICS, MODE, STEP, Row
from hubpub.runtime.scratch import Scratch
from hubpub.staging.runs import StagedRun
from hubpub.tables.parts import Table
from hubpub.tables.sorting import NO_STEP, sort_steps
from hubpub.wording import count

SETTINGS = "settings"
# A resume may train for longer.
_DURATION = re.compile(r"(.*[._])?(max|total|num)_(\w+_)?(steps|epochs|rollouts?)")
# Until the weights have changed, one seed gives the same generations for this many steps.
_SAME_BY_SEED = 2
_TEXTS = ("prompt", "completion")


@dataclass
class Facts:
    """What a staged source shows of its training."""

    staged: StagedRun
    name: str
    launches: list[str]
    tracker_id: str | None
    # As they would be published.
    settings: Settings
    # The user, or the run's own files, gave `name` as its id.
    is_stated: bool

    @cached_property
    def first_row(self) -> Row:
        return measures.first_training_row(self.staged.tables.get(METRICS, Table()))

    @cached_property
    def openings(self) -> dict[str, Opening]:
        generations = Table() if self.staged.continues else self.staged.tables.get(GENERATIONS, Table())
        return _openings(self.first_row, generations, self.settings)

    @property
    def suffix(self) -> str:
        """For its id, if another training has its name."""
        return self.tracker_id or next((opening.suffix for opening in self.openings.values()), "2")

    def added_to(self, published: Training) -> Training:
        openings = dict(published.openings)
        for kind, (measure, values) in self.openings.items():
            # A resume may start its metrics afresh. Generations start later only when old files are deleted.
            known = openings.get(kind, {})
            if kind != GENERATIONS or not known or measure in known:
                openings[kind] = known | {measure: values} if kind == METRICS else {measure: values}
        return Training(
            published.name or self.name, sorted({*published.launches, *self.launches}), dict(sorted(openings.items()))
        )

    def opens_as(self, training: Training, kind: str) -> bool | None:
        """None if the two cannot be compared."""
        opening = self.openings.get(kind)
        known = opening and training.openings.get(kind, {}).get(opening.measure)
        return known == opening.values if opening and known else None

    def opens_like(self, training: Training) -> bool:
        """Whether its first metrics are the training's, or its first generations where the metrics cannot tell."""
        by_metrics = self.opens_as(training, METRICS)
        return bool(self.opens_as(training, GENERATIONS) if by_metrics is None else by_metrics)

    def shares_launch(self, training: Training) -> bool:
        return not set(self.launches).isdisjoint(training.launches)

    def has_tracker_id_of(self, training: Training) -> bool:
        return bool(self.tracker_id) and self.shares_launch(training)

    def may_be(self, removed: Training) -> bool:
        """Without a removed run's rows, the source is another training only if it is known to have begun otherwise."""
        if self.has_tracker_id_of(removed) or self.opens_as(removed, METRICS):
            return True
        # A console's rounded values differ from the exact ones, and each resume from a checkpoint differs too.
        are_metrics_telling = not self.shares_launch(removed) and (_step_before_first(self.staged) or 0) <= 0
        kinds = (SETTINGS, GENERATIONS, METRICS) if are_metrics_telling else (SETTINGS, GENERATIONS)
        return all(self.opens_as(removed, kind) is not False for kind in kinds)

    def may_skip_to(self, published: RunState) -> bool:
        """Whether a source that was read only after the run's cursor is surely that run."""
        training, run = published.record.training, self.staged.run
        if not run.rewrites_steps:
            return True
        if self.first_row and not self.opens_as(training, METRICS):
            return False
        first_read = min(sort_steps(self.staged.tables.get(GENERATIONS, Table()).parts[:1]), default=NO_STEP)
        if first_read > (published.record.tables[GENERATIONS].last_step or 0):
            return True
        is_early = first_read < _first_trained_step(published) + _SAME_BY_SEED
        return not is_early and _could_resume(self, published, first_read) and not _disagree(self, published)


@dataclass
class Match:
    """A source set against one published run."""

    facts: Facts
    published: RunState
    scratch: Scratch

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

    @cached_property
    def resume_step(self) -> int | None:
        """The step before the source's first, if it starts late and the published run reached that step."""
        step, reached = _step_before_first(self.facts.staged), self.published.record.steps
        return (
            step if step is not None and reached and _first_trained_step(self.published) <= step <= reached[1] else None
        )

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
        first, both = _first_trained_step(published), Agreement()
        for name, overlap in self.overlaps.items():
            both |= overlap.agreement
            if (step := min(both.differing, default=None)) is not None and (step <= first or step == NO_STEP):
                return f"their {name} differ from the start"
        is_tracked = facts.has_tracker_id_of(published.record.training)
        if not both.differing:
            return None if is_tracked or self._holds_its_rows(both) else self._unless_resumed(both)
        redone = min(both.differing)
        if is_tracked or self._shares_steps_before(redone, both):
            return None
        return self._unless_resumed(both) and f"they differ from step {redone:,} on"

    def _holds_its_rows(self, both: Agreement) -> bool:
        """Rows that the same model and seed would give again count only if nothing speaks against them."""
        facts, training = self.facts, self.published.record.training
        if max(both.shared, default=-1) > _first_trained_step(self.published) or self._shares_timings:
            return True
        has_other_tracker = facts.tracker_id and training.launches and not facts.shares_launch(training)
        return bool(both.shared or facts.is_stated) and not (has_other_tracker or _disagree(facts, self.published))

    def _shares_steps_before(self, redone: int, both: Agreement) -> bool:
        """Whether the source went back to a checkpoint of the run, and did not just start with its seed."""
        metrics = self.overlaps.get(METRICS)
        if not (metrics and metrics.agreement.differing) and not _could_resume(self.facts, self.published, redone):
            return False
        if self._shares_timings:
            return True
        first = _first_trained_step(self.published)
        return any(first < step < redone for step in both.shared) and not _disagree(self.facts, self.published)

    @property
    def _shares_timings(self) -> bool:
        """No two trainings log the same wall-clock times."""
        row, metrics = self.facts.first_row, self.overlaps.get(METRICS)
        is_timed = any(TIMING_KEY.search(name) and value for name, value in row.items() if type(value) is float)
        return is_timed and bool(metrics and any(step >= row.get(STEP, 0) for step in metrics.agreement.shared))

    def _unless_resumed(self, both: Agreement) -> str | None:
        """A log that a resume began afresh has no rows in common with the run. Its settings and seed must show it."""
        facts, published = self.facts, self.published
        if self.resume_step is None:
            return "their settings differ" if both.shared else "they have no rows in common"
        recorded = published.details.hyperparameters
        if not any(map(settings.is_seed, facts.settings.keys() & recorded.keys())):
            return "they have no rows in common, and did not both record their settings and seed"
        return f"they differ in {keys[0]}" if (keys := _differences(facts.settings, recorded)) else None


def training_of_removed(state: RunState) -> Training:
    """All that is kept of a run. It must tell the run's source, and files that are left of it, from any other."""
    training, generations = state.record.training, state.table(GENERATIONS)
    first_row = measures.first_training_row(state.table(METRICS))
    # Formats 1 and 2 recorded no openings.
    found = _openings(first_row, generations, state.details.hyperparameters).items()
    openings = {kind: dict([opening]) for kind, opening in found} | training.openings
    ends = Table([*generations.parts[:_SAME_BY_SEED], *generations.parts[_SAME_BY_SEED:][-1:]], generations.kinds)
    steps = sorted(set(filter(None, ends.values(STEP))))
    marked = [*steps[: _SAME_BY_SEED + 1][-1:], *steps[-1:]]
    return Training(training.name, training.launches, openings, [(step, texts_digest(ends, step)) for step in marked])


def texts_digest(generations: Table, step: int) -> str:
    """Of the step's last generation."""
    parts = [part for part in generations.parts if step in part.values(STEP)]
    rows = parts[-1].read([STEP, *_TEXTS]).filter(pc.field(STEP) == step).to_pylist() if parts else [{}]
    return naming.digest(*map(rows[-1].get, _TEXTS))


def _openings(first_row: Row, generations: Table, recorded: Settings) -> dict[str, Opening]:
    openings = {METRICS: naming.opening_of(first_row)} if first_row else {}
    if texts := _first_texts(generations):
        # An evaluation may overwrite some of a step's rows, which then cannot be compared.
        openings[GENERATIONS] = Opening(naming.digest(texts[0][0], len(texts)), naming.digest(sorted(texts, key=repr)))
    if main := {key: settings.spelt(recorded[key]) for key in sorted(_main_keys(recorded))}:
        openings[SETTINGS] = Opening(naming.digest(*main), naming.digest(main))
    return openings


def _first_texts(generations: Table) -> list[tuple[object, ...]]:
    """The step and the texts of each generation at the first step that is not only an evaluation."""
    for part in generations.parts if "completion" in generations.kinds else ():
        is_trained = pc.field(MODE) != EVAL
        if (step := pc.min(part.read([STEP, MODE]).filter(is_trained)[STEP]).as_py()) is not None:
            rows = part.read([STEP, MODE, *_TEXTS]).filter(is_trained & (pc.field(STEP) == step))
            return [tuple(map(row.get, (STEP, *_TEXTS))) for row in rows.to_pylist()]
    return []


def _first_trained_step(published: RunState) -> int:
    tables = published.record.tables.values()
    known = [table.first_train_step for table in tables if table.first_train_step is not None]
    if generations := published.record.tables.get(GENERATIONS):
        # Their mode may not be known yet.
        known += [generations.first_step] if generations.first_step else []
    return min(known, default=published.record.steps[0] if published.record.steps else 0)


def _step_before_first(staged: StagedRun) -> int | None:
    """Going by how often the source logs."""
    if (history := staged.run.history) and history.last_unseen_step is not None:
        return history.last_unseen_step
    table = staged.tables.get(METRICS) or staged.tables.get(GENERATIONS, Table())
    pairs = zip(table.values(STEP), table.values(MODE), strict=True)
    steps = list(dict.fromkeys(step for step, mode in pairs if step is not None and mode != EVAL))
    return steps[0] - (max(steps[1] - steps[0], 1) if len(steps) > 1 else 1) if steps else None


def _could_resume(facts: Facts, published: RunState, redone: int) -> bool:
    """Whether the trainer had saved a checkpoint by this step, as far as is known."""
    histories = list(filter(None, (facts.staged.run.history, published.details.history)))
    saved = [step for history in histories for step in (*history.checkpoints, history.save_steps) if step]
    return not saved or min(saved) <= redone


def _main_keys(recorded: Settings) -> set[str]:
    keys = {*settings.main_settings(recorded), *filter(settings.is_seed, recorded)}
    return {key for key in keys if not _DURATION.fullmatch(key) and recorded[key] is not None}


def _differences(source: Settings, recorded: Settings) -> list[str]:
    return [key for key in settings.varied([source, recorded]) if not _DURATION.fullmatch(key)]


def _disagree(facts: Facts, published: RunState) -> bool:
    """Whether the seed or a main setting is known to differ."""
    return not _main_keys(facts.settings).isdisjoint(_differences(facts.settings, published.details.hyperparameters))
