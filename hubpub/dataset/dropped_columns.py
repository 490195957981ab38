"""Apply a repo's rule on columns to its published runs, and tell the user what the rule did."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import filterfalse

from msgspec.structs import replace

from hubpub.dataset import shards
from hubpub.dataset.records import Index, RunRecord
from hubpub.dataset.settle import settle
from hubpub.dataset.state import RunState
from hubpub.privacy.column_rule import ColumnRule, matches
from hubpub.run import GENERATIONS
from hubpub.runtime import progress
from hubpub.runtime.scratch import Scratch
from hubpub.tables.dropping import table_without
from hubpub.wording import nearest, some


def drop_from_published(state: RunState, rule: ColumnRule, scratch: Scratch) -> bool:
    """Take the rule's columns out of a published run, and return whether it had any."""
    found: set[str] = set()
    with progress.task(f"Looking for dropped columns in {state.record.run_id}"):
        for name in state.record.tables:
            table, names = table_without(state.table(name), rule.drops, scratch)
            found |= names
            state.changed |= {name: table} if names else {}
    if GENERATIONS in state.changed:
        shards.finish(state, scratch)
    details = state.details
    summary, derived = rule.without(details.logged_summary), rule.without(details.derived_columns)
    if not found and summary == details.logged_summary:
        return False
    state.record = replace(state.record, dropped=sorted({*state.record.dropped, *found}))
    state.edit_details(logged_summary=summary, derived_columns=derived)
    state.has_lost_columns = True
    settle(state)
    return True


def rule_notes(before: Index, rule: ColumnRule, runs: Mapping[str, RunRecord]) -> Iterator[str]:
    def dropped(records: Iterable[RunRecord]) -> set[str]:
        return {name for record in records for name in record.dropped}

    changed = (record for run_id, record in runs.items() if record != before.runs.get(run_id))
    if names := sorted(filter(rule.drops, dropped(changed))):
        yield f"The repo's rule leaves out {some(names, 20)}. --keep-column NAME lifts it."
    was_dropped = filter(before.rules.columns.drops, dropped(before.runs.values()))
    if lifted := sorted(filterfalse(rule.drops, was_dropped)):
        yield f"--keep-column lifts the repo's rule for {some(lifted, 20)}, which will be public."
    columns = {name for record in runs.values() for table in record.tables.values() for name in table.kinds}
    for pattern in sorted({*rule.dropped} - {*before.rules.columns.dropped}):
        if not any(matches(name, pattern) for name in dropped(runs.values()) | columns):
            advice = nearest(pattern, columns)
            yield f"--drop-column {pattern} matches no column yet, and holds for later pushes. {advice}".rstrip()
    lacking = [run_id for run_id, record in runs.items() if not all(map(rule.drops, record.dropped))]
    if lacking and rule != before.rules.columns:
        yield f"The kept columns come back when these runs are pushed again: {some(lacking)}."
