"""A chain's main line: the metrics of its runs with each step taken once, and their curves."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hubpub.dataset import measures, records
from hubpub.dataset.lineage import placement
from hubpub.dataset.lineage.repeated_steps import current_rows, steps_by_mode
from hubpub.dataset.records import RunRecord
from hubpub.dataset.state import RunState
from hubpub.metrics.curves import Curves, find_curves, wanted_columns
from hubpub.run import METRICS, STEP
from hubpub.runtime.scratch import Scratch
from hubpub.tables.parts import Table, save_part
from hubpub.wording import count


@dataclass(frozen=True)
class Stretch:
    """One run's contribution to the main line."""

    state: RunState
    metrics: Table
    # A mask of the rows of `metrics` that are in the main line.
    kept: np.ndarray
    # A mask of the rows that no restart in the same folder superseded.
    current: np.ndarray
    # The earliest step that a later run resumed from; rows after it are left out. None for the last run.
    until: int | None

    def remarks(self) -> Iterator[str]:
        run_id, chain_id = self.state.record.run_id, self.state.record.placed.chain_id
        if superseded := int((~self.current).sum()):
            yield (
                f"{run_id} did steps again, so {count(superseded, 'earlier metrics row')} "
                "went into runs/ but not into the chain."
            )
        if self.metrics.rows and not self.kept.any():
            yield (
                f"{run_id} gives no row to chain {chain_id}, as the runs beside it cover its steps. "
                "If that is wrong, push the resumed run with --parent RUN_ID@STEP."
            )

    def rows(self, scratch: Scratch) -> Table:
        kept = self.metrics.filtered(self.kept, scratch)
        if not self.state.record.placed.step_offset:
            return kept
        return Table([save_part(self._in_chain(kept.read(part)), scratch) for part in kept.parts], kept.kinds)

    def numbers(self, names: Sequence[str]) -> pa.Table:
        """These columns of its rows in the main line."""
        return self._in_chain(measures.numbers(self.metrics, names).filter(pa.array(self.kept)))

    def means(self, means: pa.Table) -> pa.Table:
        """Those of the run's means by step that are in the main line."""
        return self._in_chain(means if self.until is None else means.filter(pc.field(STEP) <= self.until))

    def _in_chain(self, rows: pa.Table) -> pa.Table:
        steps = pc.add(rows[STEP], self.state.record.placed.step_offset)
        return rows.set_column(rows.column_names.index(STEP), STEP, steps)


def signature(line: Sequence[RunRecord]) -> str:
    return records.digest([(record.content_id, record.place) for record in line])


def stretches(line: Sequence[RunState]) -> list[Stretch]:
    covered: dict[str, np.ndarray] = defaultdict(lambda: np.empty(0, np.int64))
    found = []
    for state, until in zip(line, placement.cut_steps([state.record for state in line]), strict=True):
        metrics = state.table(METRICS)
        current = current_rows(metrics)
        kept, offset = current.copy(), state.record.placed.step_offset
        for mode, rows, steps in steps_by_mode(metrics):
            kept[rows] &= ~np.isin(steps + offset, covered[mode]) & (until is None or steps <= until)
            covered[mode] = np.concatenate([covered[mode], steps[kept[rows]] + offset])
        found.append(Stretch(state, metrics, kept, current, until))
    return found


def curves_of(line: Sequence[Stretch]) -> tuple[Curves, bool]:
    """The chain's curves, and whether they are the means of its generations because its metrics have no reward."""
    chosen = placement.reward_column([stretch.state.record for stretch in line])
    logged = measures.stacked(stretch.numbers(wanted_columns(stretch.metrics.kinds, chosen)) for stretch in line)
    curves = find_curves(logged, chosen)
    stored = (stretch.means(measures.means_table(stretch.state.details.step_means)) for stretch in line)
    if not curves.total and (means := find_curves(measures.stacked(stored), chosen)).total:
        return means, True
    return curves, False


def drawing(chain_id: str, line: Sequence[Stretch], curves: Curves, are_means: bool) -> Callable[[], bytes]:
    """Return a function that draws the chain's curves. The function reads no files, so a worker can run it."""
    from hubpub.render.curves import draw_curves

    runs = [stretch.state.record for stretch in line]
    offsets = [0, *(record.placed.step_offset for record in runs)]
    resumes = [
        (step + offset, record.run_id)
        for record, offset in zip(runs, offsets, strict=False)
        if (step := record.placed.resume_step) is not None
    ]
    return partial(
        draw_curves, curves, f"{chain_id} (means of the logged generations)" if are_means else chain_id, resumes
    )
