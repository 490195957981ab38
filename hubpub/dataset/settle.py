"""Update a run's record to match its tables, once they are final."""

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from hubpub.dataset import measures, records
from hubpub.dataset.lineage.repeated_steps import current_rows
from hubpub.dataset.state import RunState
from hubpub.formats import strict_json
from hubpub.metrics.curves import find_curves
from hubpub.run import GENERATIONS, METRICS


def settle(state: RunState) -> None:
    """Recompute the run's table records, rewards and digests from its changed tables."""
    record, details = state.record, state.details
    described = {
        name: measures.describe(table, is_metrics=name == METRICS)
        for name, table in state.changed.items()
        if table.parts
    }
    tables = {name: table for name, table in record.tables.items() if name not in state.changed} | described
    if tables != record.tables:
        row_groups = details.row_groups | {
            name: [p.digest for p in table.parts] for name, table in state.changed.items()
        }
        state.loaded_details = replace(details, row_groups={name: row_groups[name] for name in sorted(tables)})
        state.record = replace(record, tables=dict(sorted(tables.items())))
        _measure_rewards(state)
    else:
        state.changed.clear()
    # Hash the JSON form, in which NaN is null, so that fresh details and details read back get the same digest.
    stored = msgspec.to_builtins(state.details)
    state.record = replace(state.record, details_digest=records.digest(strict_json.dumps(stored).decode()))


def _measure_rewards(state: RunState) -> None:
    chosen, metrics = state.record.reward_column, state.table(METRICS)
    current = measures.reward_columns(metrics, chosen).filter(pa.array(current_rows(metrics)))
    reward, means = measures.last_and_best(find_curves(current, chosen), METRICS), {}
    if not reward and GENERATIONS in state.record.tables:
        all_means = measures.step_means(state.table(GENERATIONS), chosen)
        reward = measures.last_and_best(find_curves(all_means, chosen), GENERATIONS)
        means = measures.thinned(all_means) if reward else {}
    state.record = replace(state.record, reward=reward)
    state.loaded_details = replace(state.details, step_means=means)
