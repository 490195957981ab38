"""Update a run's record to match its tables, once they are final."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise, takewhile

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from hubpub.dataset import evaluation, measures, records
from hubpub.dataset.lineage import placement
from hubpub.dataset.lineage.repeated_steps import current_rows
from hubpub.dataset.records import RunRecord, Shard, TableRecord
from hubpub.dataset.state import RunState
from hubpub.dataset.step_means import step_means
from hubpub.formats import strict_json
from hubpub.metrics.curves import find_curves, wanted_columns
from hubpub.metrics.generation_rows import Unclear
from hubpub.metrics.row_modes import is_evaluation
from hubpub.naming import digest, opening_of
from hubpub.privacy.prose import main_texts
from hubpub.run import GENERATIONS, METRICS, MODE, STEP
from hubpub.tables.parts import Part, Table


def settle_and_place(runs: dict[str, RunState]) -> None:
    for run in runs.values():
        if run.changed or run.edited_details:
            settle(run)
    for run_id, place in placement.places({run_id: run.record for run_id, run in runs.items()}).items():
        runs[run_id].record = replace(runs[run_id].record, place=place)


def settle(state: RunState) -> None:
    """Recompute the run's table records, rewards and digests from its changed tables."""
    record, details = state.record, state.details
    described = {
        name: measures.describe_table(table, is_metrics=True) if name == METRICS else _describe_generations(state)
        for name, table in state.changed.items()
        if table.parts
    }
    tables = {name: table for name, table in record.tables.items() if name not in state.changed} | described
    if tables != record.tables:
        state.record = replace(record, tables=dict(sorted(tables.items())))
        measure(state, _evaluation_rows(record))
        row_groups = details.row_groups | {
            name: [p.digest for p in table.parts] for name, table in state.changed.items()
        }
        if GENERATIONS in described:
            parts = state.table(GENERATIONS).parts if details.cursor or state.record.has_shards else ()
            state.edit_details(outlines=state.outlines(parts))
        state.edit_details(row_groups={name: row_groups[name] for name in sorted(tables)})
    elif not state.is_rewritten:
        state.changed.clear()
    if tables == record.tables and state.has_new_restarts:
        measure(state)
    # Hash the JSON form, in which NaN is null, so that fresh details and details read back get the same digest.
    stored = msgspec.to_builtins(state.details.facts)
    state.record = replace(state.record, details_digest=records.digest(strict_json.dumps(stored).decode()))


def _describe_generations(state: RunState) -> TableRecord:
    table = state.changed[GENERATIONS]
    outlines, digests = state.outlines(table.parts), [part.digest for part in table.parts]
    shards = []
    for number, (start, stop) in enumerate(pairwise(accumulate(state.groups_per_file, initial=0))):
        file = measures.describe(outlines[start:stop], digests[start:stop], {})
        shards.append(Shard(number, stop - start, file.rows, file.first_step, file.last_step, file.digest))
    return replace(measures.describe(outlines, digests, table.kinds), shards=shards if len(shards) > 1 else [])


def measure(state: RunState, evaluated_before: int | None = None) -> None:
    """Record what the run's rows say of it. `evaluated_before` is how many evaluation rows it had last time."""
    chosen, metrics = state.record.reward_column, state.table(METRICS)
    current = current_rows(metrics)
    logged = measures.numbers(metrics, wanted_columns(metrics.kinds, chosen)).filter(pa.array(current))
    reward, means = measures.last_and_best(find_curves(logged, chosen), METRICS), {}
    if not reward and GENERATIONS in state.record.tables:
        all_means = _step_means(state)
        if reward := measures.last_and_best(find_curves(all_means, chosen), GENERATIONS):
            # A live run keeps them all, so that the next pass need not read the rewards of the earlier steps.
            means = strict_json.finite((all_means if state.record.live else measures.thinned(all_means)).to_pydict())
    is_partial = state.record.has_partial_evaluation
    # A pass over a live run does not fetch the same evaluation again.
    if not state.record.live or _evaluation_rows(state.record) != evaluated_before:
        is_partial = _has_partial_evaluation(state, current)
    state.record = replace(state.record, reward=reward, first_row=first_row(state), has_partial_evaluation=is_partial)
    state.edit_details(step_means=means)


def first_row(state: RunState) -> str:
    """The value for `RunRecord.first_row`."""
    metrics = state.table(METRICS)
    if row := measures.first_training_row(metrics):
        return digest(opening_of(row)) if _counts_from_start(metrics, row.get(STEP) or 0) else ""
    if state.record.live and state.record.first_row:
        return state.record.first_row
    generations = state.table(GENERATIONS)
    row = next(generations.logged_rows(at_once=1), {})
    texts = [row.get(name) for name in (STEP, *filter(None, main_texts(row)))]
    return digest(texts) if row and _counts_from_start(generations, row.get(STEP) or 0) else ""


def _counts_from_start(table: Table, first: int) -> bool:
    """A run that logs every tenth step begins at 10."""
    later = (step for part in table.parts for step in part.values(STEP) if step is not None and step > first)
    return first <= 1 or next(later, 0) >= 2 * first


def _evaluation_rows(record: RunRecord) -> int:
    by_mode = record.tables[GENERATIONS].rows_by_mode if GENERATIONS in record.tables else {}
    return sum(rows for mode, rows in by_mode.items() if is_evaluation(mode))


def _has_partial_evaluation(state: RunState, current: np.ndarray) -> bool:
    if not _evaluation_rows(state.record):
        return False
    table = state.table(GENERATIONS)
    scores = evaluation.score_columns(table.kinds, state.record.reward_column)
    rows = state.last_step_rows(evaluation.needed_columns(table.kinds, scores), only_eval=True)
    logged = evaluation.logged_at(state.table(METRICS), current, rows[STEP][0].as_py(), scores)
    settings = state.details.hyperparameters
    last = evaluation.Evaluation(rows, scores, state.record, settings, state.abandoned_among(rows), logged)
    try:
        last.problems()
    except Unclear as doubt:
        return isinstance(doubt, evaluation.PartialEvaluation)
    return False


def _step_means(state: RunState) -> pa.Table:
    """The generations' mean rewards. Those of a live run are taken from its summary, up to the first changed step."""
    table, details = state.table(GENERATIONS), state.details

    def means_of(parts: Sequence[Part]) -> pa.Table:
        def scan(names: Sequence[str]) -> Iterator[pa.Table]:
            return (part.read([STEP, MODE, *names]) for part in parts)

        return step_means(scan, table.kinds, state.record.reward_column, details.abandoned)

    pairs = zip(table.parts, details.row_groups.get(GENERATIONS, ()), strict=False)
    unchanged = list(takewhile(lambda pair: pair[0].digest == pair[1], pairs)) if state.has_all_means else []
    if not unchanged or (since := state.outline(unchanged[-1][0]).last_step) is None:
        return means_of(table.parts)
    parts = [part for part in table.parts if (last := state.outline(part).last_step) is not None and last >= since]
    old, new = measures.means_table(details.step_means), means_of(parts)
    return measures.stacked([old.filter(old[STEP].to_numpy() < since), new.filter(new[STEP].to_numpy() >= since)])
