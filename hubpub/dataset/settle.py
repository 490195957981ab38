"""Bring a run's record in line with its tables, once they are final."""

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from hubpub.dataset import measures, records
from hubpub.dataset.lineage.repeated_steps import current_rows
from hubpub.dataset.state import RunState
from hubpub.formats import strict_json
from hubpub.metrics.curves import find_curves
from hubpub.run import GENERATIONS, METRICS


def settle(entry: RunState) -> None:
    """Bring a run's record and details in line with its tables."""
    record, details = entry.record, entry.details
    described = {
        name: measures.describe(table, is_metrics=name == METRICS)
        for name, table in entry.changed.items()
        if table.parts
    }
    tables = {name: table for name, table in record.tables.items() if name not in entry.changed} | described
    if tables != record.tables:
        row_groups = details.row_groups | {
            name: [p.digest for p in table.parts] for name, table in entry.changed.items()
        }
        entry.loaded_details = replace(details, row_groups={name: row_groups[name] for name in sorted(tables)})
        entry.record = replace(record, tables=dict(sorted(tables.items())))
        _measure_rewards(entry)
    else:
        entry.changed.clear()
    # Through JSON, where NaN is null, so that details give one digest whether they are fresh or were read back.
    stored = msgspec.to_builtins(entry.details)
    entry.record = replace(entry.record, details_digest=records.digest(strict_json.dumps(stored).decode()))


def _measure_rewards(entry: RunState) -> None:
    chosen, metrics = entry.record.reward_column, entry.table(METRICS)
    current = measures.reward_columns(metrics, chosen).filter(pa.array(current_rows(metrics)))
    reward, means = measures.last_and_best(find_curves(current, chosen), METRICS), {}
    if not reward and GENERATIONS in entry.record.tables:
        all_means = measures.step_means(entry.table(GENERATIONS), chosen)
        reward = measures.last_and_best(find_curves(all_means, chosen), GENERATIONS)
        means = measures.thinned(all_means) if reward else {}
    entry.record = replace(entry.record, reward=reward)
    entry.loaded_details = replace(entry.details, step_means=means)
