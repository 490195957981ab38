"""What the card shows of all runs. The index keeps it, so that a push need not fetch the other runs' files."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hubpub.dataset.benchmarks.comparison import BenchmarkComparison
from hubpub.dataset.benchmarks.state import ResultState
from hubpub.dataset.chain_settings import chain_settings, with_fingerprints
from hubpub.dataset.examples import best_and_worst, example_columns, image_columns
from hubpub.dataset.lineage import placement
from hubpub.dataset.records import Example, Index, RunRecord
from hubpub.dataset.state import RunState
from hubpub.formats import strict_json
from hubpub.metrics.generation_rows import GenerationRows, Unclear
from hubpub.metrics.groups import Group, group_chains
from hubpub.metrics.rollouts import RECORDERS_COLUMNS, last_attempt
from hubpub.metrics.settings import FINGERPRINT
from hubpub.render.plots import Plot, SketchedLine, sketched_plots
from hubpub.run import EVAL, EVAL_SET, GENERATIONS, SORT_INDEXES, Sketch
from hubpub.runtime.parallel import ordered_map
from hubpub.tables import kinds as k

SHOWN_GROUPS = 12
# The key of `Index.settings` under which lie the values that all runs share. No run has an empty id.
_SHARED = ""
_EXAMPLE_TURNS, _EXAMPLE_CHARACTERS = 6, 300


def stored_settings(states: Mapping[str, RunState], before: Index) -> dict[str, dict[str, Any]]:
    """The value for `Index.settings`. A summary is fetched only if the index lacks its run's settings."""

    def of_run(run_id: str) -> dict[str, Any]:
        if run_id in before.settings and states[run_id].edited_details is None:
            return recorded_settings(before, run_id)
        details = states[run_id].details
        logged = with_fingerprints(strict_json.finite(details.hyperparameters), details.fingerprints)
        return {key: value for key, value in logged.items() if value is not None}

    runs = dict(zip(states, ordered_map(of_run, states), strict=True))
    first, *others = runs.values() or [{}]
    # By `repr`, since 0, 0.0 and false are equal, and the result must not depend on which run comes first.
    shared = {key: value for key, value in first.items() if all(repr(one.get(key)) == repr(value) for one in others)}
    own = {run_id: {key: value for key, value in one.items() if key not in shared} for run_id, one in runs.items()}
    return {key: dict(sorted(settings.items())) for key, settings in {_SHARED: shared, **own}.items()}


def recorded_settings(index: Index, run_id: str) -> dict[str, Any]:
    """With the fingerprints of those that are withheld."""
    return index.settings.get(_SHARED, {}) | index.settings.get(run_id, {})


def settings_of(index: Index, run_id: str) -> dict[str, Any]:
    return {key: value for key, value in recorded_settings(index, run_id).items() if not key.startswith(FINGERPRINT)}


def stored_examples(states: Mapping[str, RunState], before: Index) -> dict[str, list[Example]]:
    """The value for `Index.examples`: from the furthest run's last evaluation, by the row group that ends it."""

    def has_text(state: RunState) -> bool:
        table = state.record.tables.get(GENERATIONS)
        return bool(table and example_columns(_valued(table.kinds))[1])

    candidates = [state for _, state in sorted(states.items()) if has_text(state)]
    if not candidates:
        return {}
    state = max(candidates, key=lambda one: one.record.tables[GENERATIONS].last_step or 0)
    record = state.record
    stored = ((key, one) for key, one in before.examples.items() if one[0].asked or one[0].answered)
    known = {key: one for key, one in stored if one[0].run_id == record.run_id}
    old = before.runs.get(record.run_id)
    if known and old and old.tables.get(GENERATIONS) == record.tables[GENERATIONS] and not state.has_new_restarts:
        return known
    parts = state.table(GENERATIONS).parts
    has_eval = EVAL in record.tables[GENERATIONS].rows_by_mode
    part = next(part for part in reversed(parts) if not has_eval or EVAL in state.outline(part).rows_by_mode)
    if old and part.digest in known and not state.has_new_restarts:
        return known
    kinds = record.tables[GENERATIONS].kinds
    *texts, reward = example_columns(_valued(kinds))
    table = state.last_step_rows(
        filter(None, (*texts, reward, *image_columns(kinds), *SORT_INDEXES, *RECORDERS_COLUMNS, EVAL_SET)),
        only_eval=has_eval,
    )
    rows = GenerationRows(table)
    with suppress(Unclear):
        rows = last_attempt(rows, state.abandoned_among(table)) or rows
    return {part.digest: best_and_worst(record.run_id, rows.table, reward, _EXAMPLE_TURNS, _EXAMPLE_CHARACTERS)}


def _valued(kinds: Mapping[str, str]) -> list[str]:
    return [name for name, kind in kinds.items() if kind != k.NULL]


@dataclass
class ChainComparison:
    """The comparison of an index's chains."""

    index: Index

    @cached_property
    def groups(self) -> list[Group]:
        """The groups that have a curve."""
        chains = {chain_id: self._settings(chain_id) for chain_id in self._lines if self._sketches(chain_id)}
        return group_chains(chains) if len(chains) > 1 else []

    def benchmarks(self, results: Iterable[ResultState]) -> BenchmarkComparison:
        groups = group_chains({chain_id: self._settings(chain_id) for chain_id in self._lines})
        return BenchmarkComparison(results, groups, self._lines, self.index.runs)

    @cached_property
    def shown(self) -> list[Group]:
        """If there are too many to draw, the largest."""
        largest = sorted(self.groups, key=lambda group: -len(group.chains))[:SHOWN_GROUPS]
        return [group for group in self.groups if group in largest]

    @cached_property
    def plots(self) -> list[Plot]:
        lines = [
            SketchedLine(group.name, {chain_id: self._sketches(chain_id) for chain_id in group.chains})
            for group in self.shown
        ]
        return sketched_plots(lines)

    @cached_property
    def _has_rewards(self) -> bool:
        return not all(one.lacks_reward for sketches in self.index.curves.values() for one in sketches.values())

    @cached_property
    def _lines(self) -> dict[str, list[RunRecord]]:
        lines = placement.compared_lines(self.index.runs)
        return {chain_id: [self.index.runs[run_id] for run_id in line] for chain_id, line in lines.items()}

    def _settings(self, chain_id: str) -> dict[str, Any]:
        line = self._lines[chain_id]
        return chain_settings(line, [recorded_settings(self.index, run.run_id) for run in line])

    def _sketches(self, chain_id: str) -> dict[str, Sketch]:
        sketches = self.index.curves.get(chain_id, {})
        return {mode: one for mode, one in sketches.items() if one.lacks_reward != self._has_rewards}
