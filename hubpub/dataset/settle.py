"""Update a run's record to match its tables, once they are final."""

from itertools import accumulate, pairwise, takewhile

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from hubpub.dataset import measures, records
from hubpub.dataset.lineage import placement
from hubpub.dataset.lineage.repeated_steps import current_rows
from hubpub.dataset.records import Shard, TableRecord
from hubpub.dataset.state import RunState
from hubpub.formats import strict_json
from hubpub.metrics.curves import find_curves
from hubpub.run import GENERATIONS, METRICS, STEP
from hubpub.tables.parts import Table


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
        _measure_rewards(state)
        row_groups = details.row_groups | {
            name: [p.digest for p in table.parts] for name, table in state.changed.items()
        }
        if GENERATIONS in described:
            parts = state.table(GENERATIONS).parts if details.cursor or state.record.has_shards else ()
            state.edit_details(outlines=state.outlines(parts))
        state.edit_details(row_groups={name: row_groups[name] for name in sorted(tables)})
    elif not state.has_lost_columns:
        state.changed.clear()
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


def _measure_rewards(state: RunState) -> None:
    chosen, metrics = state.record.reward_column, state.table(METRICS)
    current = measures.reward_columns(metrics, chosen).filter(pa.array(current_rows(metrics)))
    reward, means = measures.last_and_best(find_curves(current, chosen), METRICS), {}
    if not reward and GENERATIONS in state.record.tables:
        all_means = _step_means(state)
        if reward := measures.last_and_best(find_curves(all_means, chosen), GENERATIONS):
            # A live run keeps them all, so that the next pass need not read the rewards of the earlier steps.
            means = strict_json.finite((all_means if state.record.live else measures.thinned(all_means)).to_pydict())
    state.record = replace(state.record, reward=reward)
    state.edit_details(step_means=means)


def _step_means(state: RunState) -> pa.Table:
    """The generations' mean rewards. Those of a live run are taken from its summary, up to the first changed step."""
    table, chosen, details = state.table(GENERATIONS), state.record.reward_column, state.details
    pairs = zip(table.parts, details.row_groups.get(GENERATIONS, ()), strict=False)
    unchanged = list(takewhile(lambda pair: pair[0].digest == pair[1], pairs)) if state.has_all_means else []
    if not unchanged or (since := state.outline(unchanged[-1][0]).last_step) is None:
        return measures.step_means(table, chosen)
    parts = [part for part in table.parts if (last := state.outline(part).last_step) is not None and last >= since]
    old, new = measures.means_table(details.step_means), measures.step_means(Table(parts, table.kinds), chosen)
    return measures.stacked([old.filter(old[STEP].to_numpy() < since), new.filter(new[STEP].to_numpy() >= since)])
