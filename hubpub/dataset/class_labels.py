"""The integer columns that the card declares as class labels, so that the viewer's statistics do not fail on them.

The viewer cannot draw a histogram of one value, or of two neighbouring ones. It counts a label's values instead, and
`datasets` still returns integers.
"""

from collections import Counter, defaultdict

from hubpub.benchmark import BENCHMARK_CONFIGS, EVALUATIONS, REPEAT
from hubpub.dataset import layout
from hubpub.dataset.benchmarks.tables import SCORES_SCHEMA, score_rows
from hubpub.dataset.lineage import placement
from hubpub.dataset.records import Index, TableRecord
from hubpub.run import METRICS, STEP
from hubpub.tables import kinds as k
from hubpub.tables.schema import SEQUENCE_INDEX
from hubpub.tables.viewer_limits import MAX_CLASS_NAMES


def class_labels(index: Index, config: str) -> dict[str, int]:
    """The columns, with how many names each needs."""
    ends = _ends_in_results(index, config) if config in BENCHMARK_CONFIGS else _ends_in_runs(index, config)
    return {name: high + 1 for name, (low, high) in ends.items() if low >= 0 and high < MAX_CLASS_NAMES}


def _ends_in_results(index: Index, config: str) -> dict[str, tuple[int, int]]:
    """The range of each integer column that would fail as a number."""
    rows: defaultdict[str, Counter[int]] = defaultdict(Counter)
    for record in index.evaluations.values():
        if config == EVALUATIONS:
            for name, value in (cell for row in score_rows(record) for cell in row.items()):
                if value is not None and SCORES_SCHEMA.kinds[name] == k.INT:
                    rows[name][value] += 1
        elif samples := record.samples:
            for name, value in ((STEP, record.step), *((REPEAT, end) for end in set(samples.repeat))):
                if value is not None:
                    rows[name][value] += samples.rows
    return {name: (min(one), max(one)) for name, one in rows.items() if max(one) - min(one) == 1 or one.total() == 1}


def _ends_in_runs(index: Index, config: str) -> dict[str, tuple[int, int]]:
    indexes = [run.placed.run_sequence_index for run in index.runs.values()]
    ends = {SEQUENCE_INDEX: (min(indexes, default=0), max(indexes, default=0))}
    tables = [one for one in _tables(index, config) if one[0].first_step is not None]
    low = min(((table.first_step or 0) + offset for table, _, offset in tables), default=0)
    high = max((_last_step(table, until) + offset for table, until, offset in tables), default=0)
    # A step is a number, so it becomes a label only while it would fail as one.
    if high - low == 1 or sum(table.rows for table, *_ in tables) == 1:
        ends[STEP] = low, high
    return ends


def _tables(index: Index, config: str) -> list[tuple[TableRecord, int | None, int]]:
    """The tables whose rows the config holds, each with the last step that it takes, and what it adds to the steps."""
    if config != layout.CHAIN_METRICS:
        return [(run.tables[config], None, 0) for run in index.runs.values() if config in run.tables]
    tables = []
    for line in placement.main_lines(index.runs).values():
        runs = [index.runs[run_id] for run_id in line]
        cuts = zip(runs, placement.cut_steps(runs), strict=True)
        tables += [(run.tables[METRICS], until, run.placed.step_offset) for run, until in cuts if METRICS in run.tables]
    return tables


def _last_step(table: TableRecord, until: int | None) -> int:
    return table.last_step or 0 if until is None else min(table.last_step or 0, until)
