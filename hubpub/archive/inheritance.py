"""Apply what shared history shows: link Trainer runs to their parents, and leave out the rows that they inherited."""

from collections.abc import Collection, Mapping

import numpy as np
from msgspec.structs import replace

from hubpub.archive.ancestry import Ancestry, infer_ancestry
from hubpub.archive.lineage import stated_parent
from hubpub.archive.state import Entry
from hubpub.run import METRICS, History, Lineage
from hubpub.scratch import Scratch
from hubpub.tables.schema import STEP


def link_families(entries: Mapping[str, Entry], pushed: Collection[str], scratch: Scratch) -> list[str]:
    """Update the pushed runs and their relatives, and return the doubts about them."""
    doubts = []
    for family in sorted({entries[run_id].record.family or "" for run_id in pushed} - {""}):
        members = {run_id: entry for run_id, entry in entries.items() if entry.record.family == family}
        histories = {run_id: history for run_id, entry in members.items() if (history := entry.details.history)}
        for run_id, ancestry in infer_ancestry(histories).items():
            entry = members[run_id]
            entry.record = replace(entry.record, inferred=Lineage(None, ancestry.parent_run_id, ancestry.resume_step))
            if inherited := _inherited(entry, ancestry, histories):
                _leave_out(entry, inherited, scratch)
            if ancestry.doubt and run_id in pushed and not stated_parent(entry.record):
                doubts.append(ancestry.doubt)
    return doubts


def _inherited(entry: Entry, ancestry: Ancestry, histories: Mapping[str, History]) -> tuple[int, int] | None:
    record = entry.record
    found = (
        [] if ancestry.inherited_through is None else [(ancestry.inherited_through, ancestry.inherited_at_next_step)]
    )
    parent = stated_parent(record)
    if parent and parent in histories and parent != ancestry.parent_run_id:
        limit = record.given.resume_step if record.given.parent_run_id else record.declared.resume_step
        pairs = zip(histories[record.run_id].marks, histories[parent].marks, strict=False)
        shared = [own[0] for own, its in pairs if own == its and (limit is None or own[0] <= limit)]
        found += [(shared[-1] - 1, shared.count(shared[-1]))] if shared else []
    return max(found, default=None)


def _leave_out(entry: Entry, inherited: tuple[int, int], scratch: Scratch) -> None:
    already = entry.record.inherited
    if METRICS not in {*entry.changed, *entry.record.tables} or (already and already >= inherited):
        return
    through, extra = inherited
    if already and already[0] == through:
        extra -= already[1]
    table = entry.table(METRICS)
    steps = table.values(STEP)
    keep = np.array([step is None or step > through for step in steps], bool)
    keep[[index for index, step in enumerate(steps) if step == through + 1][:extra]] = False
    entry.changed[METRICS] = table.filtered(keep, scratch)
    entry.record = replace(entry.record, inherited=inherited)
