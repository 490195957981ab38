"""The rules that flatten a logged row: find its step and mode, spread nested objects, and remove lineage fields."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field

from hubpub.metrics.row_modes import is_label_column, labelled_mode, metrics_mode
from hubpub.privacy.local_paths import last_part
from hubpub.privacy.screen import Screen
from hubpub.run import MODE, STEP, TIMESTAMP, UNKNOWN, Row, is_image, leaves
from hubpub.tables.batch import json_text
from hubpub.tables.schema import LINEAGE

RUN_DIR = "run_dir"
KEPT_PREFIX = "logged_"
_NEVER_SPREAD = {STEP, MODE, *LINEAGE}


@dataclass(frozen=True)
class Rules:
    is_metrics: bool
    step_column: str | None = None
    reward_column: str | None = None
    screen: Screen = field(default_factory=Screen)
    rename: Mapping[str, str] = field(default_factory=dict)
    defaults: Row = field(default_factory=dict)
    # The fields below are set only for a second reading, from what the first reading found.
    as_text: frozenset[str] = frozenset()
    inherited_runs: frozenset[str] = frozenset()
    kept_lineage: frozenset[str] = frozenset()
    # If the rows have several run ids, `logged_run_id` omits this first one, so that published rows do not change.
    first_run_id: str | None = None

    @property
    def picks_rows(self) -> bool:
        return bool(self.inherited_runs or self.first_run_id)

    def moves(self, keys: Container[str]) -> Iterator[tuple[str, str]]:
        """The (old, new) key renames, in order. Each applies if a row has the old key and no value for the new key."""
        yield from self.rename.items()
        if self.step_column and self.step_column != STEP and self.step_column in keys:
            yield from ((STEP, KEPT_PREFIX + STEP), (self.step_column, STEP))
        yield "step", STEP
        for name in self.kept_lineage:
            yield name, KEPT_PREFIX + name

    def spreads(self, key: str) -> bool:
        return (self.is_metrics or key.startswith("reward")) and key not in _NEVER_SPREAD

    def touches(self, key: str) -> bool:
        """Whether any rule reads or changes this field, instead of just copying it."""
        moved = (name for move in self.moves([str(self.step_column)]) for name in move)
        reward = (self.reward_column, self.reward_column.partition("/")[0], "reward") if self.reward_column else ()
        return key in {*_NEVER_SPREAD, TIMESTAMP, RUN_DIR, *self.defaults, *moved, *reward} or is_label_column(key)

    def flatten(self, logged: Row) -> tuple[Row, str | None] | None:
        """The flat row and the JSON text of its lineage fields, or None for a row that the run inherited."""
        if self.inherited_runs and str(logged.get("run_id")) in self.inherited_runs:
            return None
        row = self._spread(logged) if dict in map(type, logged.values()) else dict(logged)
        if self.first_run_id and str(row.get("run_id")) == self.first_run_id:
            del row["run_id"]
        for old, new in self.moves(row):
            if old in row and row.get(new) is None:
                row[new] = row.pop(old)
        for key, value in self.defaults.items():
            if row.get(key) is None:
                row[key] = value
        if self.reward_column and self.reward_column not in row:
            row |= _nested(row, self.reward_column)
        if self.reward_column in row and row.get("reward") is None:
            row["reward"] = row[self.reward_column]
        if row.get(MODE) is None:
            row[MODE] = metrics_mode(row) if self.is_metrics else labelled_mode(row) or UNKNOWN
        if type(row.get(RUN_DIR)) is str:
            row[RUN_DIR] = last_part(row[RUN_DIR])
        lineage = {name: value for name in LINEAGE if (value := row.pop(name, None)) is not None}
        return row, json_text(lineage) if lineage else None

    def _spread(self, logged: Row) -> Row:
        row = dict(logged)
        for key, value in logged.items():
            if type(value) is dict and value and self.spreads(key) and not is_image(value):
                pairs = list(leaves({key: value}))
                flat = dict(pairs)
                # `a/b` beside `{"a": {"b": ...}}` would lose one of the two, so that object stays whole.
                if len(flat) == len(pairs) and row.keys().isdisjoint(flat):
                    del row[key]
                    row.update(flat)
        return row


def _nested(row: Row, path: str) -> Row:
    """The value at a path such as `metrics/reward`, under that path. Empty if there is none."""
    key = path.partition("/")[0]
    return {name: value for name, value in leaves({key: row.get(key)}) if name == path != key}
