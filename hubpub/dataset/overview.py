"""What the card shows of all runs. The index keeps it, so that a push need not fetch the other runs' files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hubpub.dataset.examples import as_text, example_columns, extremes, numbers_in
from hubpub.dataset.lineage import placement
from hubpub.dataset.records import Example, Index
from hubpub.dataset.state import RunState
from hubpub.formats import strict_json
from hubpub.metrics.groups import Group, group_chains
from hubpub.metrics.settings import Settings
from hubpub.metrics.sketches import points_of
from hubpub.render.comparison import Line, Plot
from hubpub.run import EVAL, GENERATIONS, MODE, STEP, TRAIN, Sketch
from hubpub.runtime.parallel import ordered_map
from hubpub.tables import kinds as k

SHOWN_GROUPS = 12
# The key of `Index.settings` under which lie the values that all runs share. No run has an empty id.
_SHARED = ""
_EXAMPLE_CHARACTERS = 300


def stored_settings(states: Mapping[str, RunState], before: Index) -> dict[str, dict[str, Any]]:
    """The value for `Index.settings`. A summary is fetched only if the index lacks its run's settings."""

    def of_run(run_id: str) -> dict[str, Any]:
        if run_id in before.settings and states[run_id].edited_details is None:
            return settings_of(before, run_id)
        logged = strict_json.finite(states[run_id].details.hyperparameters)
        return {key: value for key, value in logged.items() if value is not None}

    runs = dict(zip(states, ordered_map(of_run, states), strict=True))
    first, *others = runs.values() or [{}]
    # By `repr`, since 0, 0.0 and false are equal, and the result must not depend on which run comes first.
    shared = {key: value for key, value in first.items() if all(repr(one.get(key)) == repr(value) for one in others)}
    own = {run_id: {key: value for key, value in one.items() if key not in shared} for run_id, one in runs.items()}
    return {key: dict(sorted(settings.items())) for key, settings in {_SHARED: shared, **own}.items()}


def settings_of(index: Index, run_id: str) -> dict[str, Any]:
    return index.settings.get(_SHARED, {}) | index.settings.get(run_id, {})


def chain_settings(source_models: Sequence[str | None], runs: Sequence[Settings]) -> dict[str, Any]:
    """The settings of a main line's runs, the later over the earlier. A resume may name a checkpoint as its model."""
    model = next(filter(None, source_models), None)
    merged = {key: value for settings in runs for key, value in settings.items()}
    names = {key: value for key, value in runs[0].items() if type(value) is str and key.endswith("_or_path")}
    return merged | names | ({"source_model": model} if model else {})


def stored_examples(states: Mapping[str, RunState], before: Index) -> dict[str, list[Example]]:
    """The value for `Index.examples`: from the last evaluation of the run that got furthest, by row group."""

    def has_text(state: RunState) -> bool:
        table = state.record.tables.get(GENERATIONS)
        return bool(table and example_columns(_valued(table.kinds))[1])

    candidates = [state for _, state in sorted(states.items()) if has_text(state)]
    if not candidates:
        return {}
    state = max(candidates, key=lambda one: one.record.tables[GENERATIONS].last_step or 0)
    record = state.record
    known = {key: one for key, one in before.examples.items() if one[0].run_id == record.run_id}
    if known and (old := before.runs.get(record.run_id)) and old.tables.get(GENERATIONS) == record.tables[GENERATIONS]:
        return known
    parts = state.table(GENERATIONS).parts
    has_eval = EVAL in record.tables[GENERATIONS].rows_by_mode
    part = next(part for part in reversed(parts) if not has_eval or EVAL in state.outline(part).rows_by_mode)
    if part.digest in known:
        return known
    prompt, completion, reward = example_columns(_valued(record.tables[GENERATIONS].kinds))
    rows = part.read([STEP, MODE, *filter(None, (prompt, completion, reward))])
    places = list(zip(rows[STEP].to_pylist(), rows[MODE].to_pylist(), strict=True))
    last = next(place for place in reversed(places) if not has_eval or place[1] == EVAL)
    rows = rows.slice(places.index(last), places.count(last))
    rewards = numbers_in(rows, reward)
    examples = []
    for at in extremes(rewards, 2):
        (row,) = rows.slice(at, 1).to_pylist()
        texts = (as_text(row.get(name), _EXAMPLE_CHARACTERS) for name in (prompt, completion))
        examples.append(Example(record.run_id, last[0], last[1], rewards[at], *texts))
    return {part.digest: examples}


def _valued(kinds: Mapping[str, str]) -> list[str]:
    return [name for name, kind in kinds.items() if kind != k.NULL]


@dataclass
class ChainComparison:
    """The comparison of an index's chains."""

    index: Index

    @cached_property
    def groups(self) -> list[Group]:
        """The groups that have a curve. If there are too many to draw, the largest."""
        chains = {
            chain_id: chain_settings(
                [self.index.runs[run_id].source_model for run_id in line],
                [settings_of(self.index, run_id) for run_id in line],
            )
            for chain_id, line in placement.main_lines(self.index.runs).items()
            if self._sketches(chain_id)
        }
        return group_chains(chains) if len(chains) > 1 else []

    @cached_property
    def shown(self) -> list[Group]:
        largest = sorted(self.groups, key=lambda group: -len(group.chains))[:SHOWN_GROUPS]
        return [group for group in self.groups if group in largest]

    @cached_property
    def is_of_loss(self) -> bool:
        return all(sketch.is_loss for sketches in self.index.curves.values() for sketch in sketches.values())

    def plots(self) -> list[Plot]:
        plots = []
        for mode in (TRAIN, EVAL):
            curves = [[one[mode] for one in map(self._sketches, group.chains) if mode in one] for group in self.shown]
            lines = [Line(group.name, list(map(points_of, own))) for group, own in zip(self.shown, curves, strict=True)]
            if any(curves):
                plots.append(Plot(f"{mode.capitalize()} {'loss' if self.is_of_loss else 'reward'}", lines))
        return plots

    def _sketches(self, chain_id: str) -> dict[str, Sketch]:
        return {
            mode: one for mode, one in self.index.curves.get(chain_id, {}).items() if one.is_loss == self.is_of_loss
        }
