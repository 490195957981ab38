"""Judge the viewer's statistics for each config from the index alone, and mend what the card can mend."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hubpub.dataset import layout
from hubpub.dataset.lineage import placement
from hubpub.dataset.records import Index, RunRecord
from hubpub.run import METRICS, STEP
from hubpub.tables import kinds as k
from hubpub.tables.schema import FIXED, LINEAGE, SEQUENCE_INDEX, Schema
from hubpub.tables.viewer_limits import MAX_CLASS_NAMES, WIDE, Extent, joined, statistics_fault
from hubpub.wording import some


@dataclass(frozen=True)
class Statistics:
    """What the viewer makes of one config."""

    index: Index
    config: str
    schema: Schema

    @cached_property
    def class_labels(self) -> dict[str, int]:
        """The columns to declare as class labels, with how many names each needs.

        The viewer counts a label's values instead of drawing a histogram. `datasets` still returns integers.
        """
        indexes = [run.placed.run_sequence_index for run in self.index.runs.values()]
        ends = {SEQUENCE_INDEX: (min(indexes, default=0), max(indexes, default=0))}
        # A step is a number, so it becomes a label only while it would fail as one.
        if STEP in self._failing:
            ends[STEP] = int(self._failing[STEP].low), int(self._failing[STEP].high)
        return {name: high + 1 for name, (low, high) in ends.items() if low >= 0 and high < MAX_CLASS_NAMES}

    @property
    def features(self) -> list[dict[str, Any]]:
        return self.schema.features(self.class_labels)

    @property
    def needs_labels(self) -> bool:
        return not self._failing.keys().isdisjoint(self.class_labels)

    @property
    def causes(self) -> list[str]:
        """The columns that fail even with the labels declared."""
        return [name for name in self._failing if name not in self.class_labels]

    @cached_property
    def _failing(self) -> dict[str, Extent]:
        table = METRICS if self.config == layout.CHAIN_METRICS else self.config
        extents, rows = defaultdict(list), 0
        for path, runs in self._files():
            narrow = self.index.files[path].narrow or _from_records(runs, table)
            # Every row has a chain id.
            rows += narrow.get("chain_id", WIDE).count
            for name in valued_columns(runs, table):
                extents[name].append(narrow.get(name, WIDE))
        whole = ((column, joined(extents[column.name])) for column in self.schema.arrow)
        return {column.name: one for column, one in whole if statistics_fault(column.name, column.type, one, rows)}

    def _files(self) -> Iterator[tuple[str, list[RunRecord]]]:
        runs = self.index.runs
        if self.config == layout.CHAIN_METRICS:
            lines = {layout.chain_metrics_path(chain_id): line for chain_id, line in placement.main_lines(runs).items()}
        else:
            lines = {path: [run_id] for run_id, run in runs.items() for path in run.files(self.config)}
        return ((path, [runs[run_id] for run_id in line]) for path, line in lines.items() if path in self.index.files)


def valued_columns(runs: Iterable[RunRecord], table: str) -> set[str]:
    """The columns that may have values in a file of these runs. The others are null, and need no measuring."""
    logged = (run.tables[table].kinds for run in runs if table in run.tables)
    return {*FIXED, *LINEAGE, *(name for kinds in logged for name, kind in kinds.items() if kind != k.NULL)}


def failure_notes(configs: Mapping[str, Statistics]) -> list[str]:
    alike = defaultdict(list)
    for name, one in configs.items():
        alike[some(one.causes)].append(name)
    places = [f"{' or '.join(names)} ({causes})" for causes, names in alike.items() if causes]
    if not places:
        return []
    return [
        f"The Hub's viewer will show no statistics for {', '.join(places)}. It fails on a column with an infinity, "
        "one value, or values or lengths that differ by just 1. The data is sound, and still loads and shows."
    ]


def _from_records(runs: list[RunRecord], table: str) -> dict[str, Extent]:
    """What is known of a file that hubpub 0.1 wrote without measuring it."""
    tables = [(run.placed.run_sequence_index, run.tables[table]) for run in runs if table in run.tables]
    steps = [Extent(one.rows, one.first_step, one.last_step or 0) for _, one in tables if one.first_step is not None]
    return {
        "chain_id": Extent(sum(one.rows for _, one in tables)),
        STEP: joined(steps),
        SEQUENCE_INDEX: joined([Extent(one.rows, index, index) for index, one in tables]),
    }
