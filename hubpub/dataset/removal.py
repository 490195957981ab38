"""Plan the commit that takes runs out of a dataset repo."""

from collections.abc import Collection

from msgspec.structs import replace

from hubpub.dataset import layout
from hubpub.dataset.renamed import Renamed
from hubpub.dataset.settle import settle_and_place
from hubpub.dataset.state import changed_by_others, foreign_files, load_index, published_runs, read_index
from hubpub.dataset.writes import Writes
from hubpub.runtime.scratch import Scratch
from hubpub.targets.base import Snapshot, Target
from hubpub.targets.plan import Offload, Plan
from hubpub.wording import some


def known_runs(snapshot: Snapshot) -> set[str]:
    """The runs that the repo has, or had until they were removed or their files were deleted by hand."""
    renamed = Renamed(snapshot)
    index = read_index(renamed) or load_index(renamed)
    return {*index.runs, *index.rules.removed}


def plan_removal(
    snapshot: Snapshot, run_ids: Collection[str], target: Target, scratch: Scratch, offload: Offload
) -> Plan[list[str]]:
    """The outcome is the notes."""
    snapshot = Renamed(snapshot)
    index = load_index(snapshot)
    own = {path for path in snapshot.files if any(layout.is_of_run(path, run_id) for run_id in run_ids)}
    if foreign := [path for path in foreign_files(snapshot, index) if path not in own]:
        raise changed_by_others(map(snapshot.stored, foreign))
    runs = {run_id: state for run_id, state in published_runs(index, snapshot).items() if run_id not in run_ids}
    settle_and_place(runs)
    rules = replace(index.rules, removed=tuple(sorted({*index.rules.removed, *run_ids})))
    writes = Writes(runs, index, snapshot, scratch, offload, rules=rules)
    deletes = writes.plan(target) | set(map(snapshot.stored, own))
    notes = [
        f"{run_id} resumed from {parent}, and keeps only its own rows."
        for run_id in runs
        if (parent := index.runs[run_id].placed.parent_run_id) in run_ids and parent in index.runs
    ]
    return Plan(f"Remove {some(run_ids)}", notes, writes.writes, deletes)
