"""Work out each run's place in its chain. The result does not depend on the order in which runs were pushed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from hubpub.dataset.records import Place, RunRecord
from hubpub.errors import InputError
from hubpub.run import GENERATIONS, METRICS

Runs = Mapping[str, RunRecord]


def stated_parent(record: RunRecord) -> str | None:
    return record.given.parent_run_id or record.declared.parent_run_id


def check_no_cycle(record: RunRecord, runs: Runs) -> None:
    line = [record.run_id]
    parent = stated_parent(record)
    while parent and parent not in line:
        line.append(parent)
        parent = stated_parent(runs[parent]) if parent in runs else None
    if parent:
        raise InputError(
            f"Run {record.run_id} would be its own ancestor ({' <- '.join([*line, parent])}). "
            "Name the right parent with --parent, or give the run an id of its own with --run-id."
        )


def places(runs: Runs) -> dict[str, Place]:
    parents = _parents(runs)
    lines = {run_id: _line(run_id, parents) for run_id in runs}
    roots = {run_id: _root(runs[line[0]], parents[line[0]]) for run_id, line in lines.items()}
    members = defaultdict(list)
    for run_id in sorted(runs, key=lambda run_id: (roots[run_id][1] + len(lines[run_id]), run_id)):
        members[roots[run_id][0]].append(runs[run_id])
    chain_ids = {root: _chain_id(root, records) for root, records in members.items()}
    return {
        run_id: Place(
            chain_id=chain_ids[root],
            root_run_id=root,
            parent_run_id=parents[run_id],
            run_sequence_index=top_index + len(lines[run_id]) - 1,
            resume_step=_resume_step(runs[run_id], parents[run_id]),
        )
        for run_id, (root, top_index) in roots.items()
    }


def main_lines(runs: Runs) -> dict[str, list[str]]:
    """For each chain, the runs from its root to the childless run that got furthest."""
    parents = {run_id: record.placed.parent_run_id for run_id, record in runs.items()}
    childless = runs.keys() - set(parents.values())
    ranked = sorted(childless, key=lambda run_id: _reach(runs[run_id]))
    furthest = {runs[run_id].placed.chain_id: run_id for run_id in ranked}
    return {chain_id: _line(run_id, parents) for chain_id, run_id in sorted(furthest.items())}


def cut_steps(line: Sequence[RunRecord]) -> list[int | None]:
    """For each run of a main line, the earliest step that a later run resumed from. Its rows after that are cut."""
    resumes = [record.placed.resume_step for record in line[1:]]
    return [min((step for step in resumes[at:] if step is not None), default=None) for at in range(len(line))]


def reward_column(line: Sequence[RunRecord]) -> str | None:
    """The --reward-column that was given last in a main line."""
    return next(filter(None, (record.reward_column for record in reversed(line))), None)


def _reach(record: RunRecord) -> tuple[int, int, str]:
    return record.steps[1] if record.steps else -1, record.placed.run_sequence_index, record.run_id


def _parents(runs: Runs) -> dict[str, str | None]:
    parents = {run_id: stated_parent(record) for run_id, record in runs.items()}
    for run_id, record in sorted(runs.items()):
        if (whole := _parent_with_at_sign(record, runs)) and run_id not in _line(whole, parents):
            parents[run_id] = whole
        guess = record.inferred.parent_run_id or _previous_in_sequence(record, runs)
        # A stated parent wins over a guess. A guess that would make a cycle is dropped.
        if guess in runs and guess and not parents[run_id] and run_id not in _line(guess, parents):
            parents[run_id] = guess
    return parents


def _parent_with_at_sign(record: RunRecord, runs: Runs) -> str | None:
    """The run `pass@8`, if `--parent pass@8` was read as step 8 of a run `pass` that the repo does not have."""
    parent, step = record.given.parent_run_id, record.given.resume_step
    whole = f"{parent}@{step}"
    # A run named after the point that it resumed from is a sibling.
    is_meant = step is not None and parent not in runs and whole in runs and stated_parent(runs[whole]) != parent
    return whole if is_meant else None


def _previous_in_sequence(record: RunRecord, runs: Runs) -> str | None:
    """The run just before this one in its chain, for logs that have `run_sequence_index` but name no parent."""
    index, chain = record.declared.run_sequence_index, record.declared.root_run_id or record.declared.chain_id
    if not index or not chain or stated_parent(record):
        return None
    previous = [
        run_id
        for run_id, other in runs.items()
        if chain in (other.declared.root_run_id, other.declared.chain_id, run_id)
        and (other.declared.run_sequence_index or 0) == index - 1
    ]
    return previous[0] if len(previous) == 1 else None


def _line(run_id: str, parents: Mapping[str, str | None]) -> list[str]:
    """The run and its ancestors in the repo, oldest first."""
    line = [run_id]
    while (parent := parents[line[-1]]) and parent in parents:
        line.append(parent)
    return line[::-1]


def _root(top: RunRecord, parent: str | None) -> tuple[str, int]:
    """The chain's root id, and the sequence index of `top`.

    `top` is the chain's oldest run in the repo. It may have a parent that has not been pushed yet.
    """
    declared = top.declared
    if parent != declared.parent_run_id:
        return parent or top.run_id, 1
    if declared.root_run_id in (None, top.run_id, declared.run_id):
        return parent or top.run_id, declared.run_sequence_index or int(bool(parent))
    return str(declared.root_run_id), declared.run_sequence_index or 1


def _chain_id(root: str, oldest_first: Sequence[RunRecord]) -> str:
    given = (record.given.chain_id for record in oldest_first)
    # Ignore a logged chain id that only repeats the logged root or run id, so that the chain's id follows the root when
    # the root is renamed or given a parent.
    declared = (
        record.declared.chain_id
        for record in oldest_first
        if record.declared.chain_id not in (record.declared.root_run_id, record.declared.run_id)
    )
    return next(filter(None, given), None) or next(filter(None, declared), root)


def _resume_step(record: RunRecord, parent: str | None) -> int | None:
    if parent is None:
        return None
    for lineage in (record.given, record.declared, record.inferred):
        if lineage.resume_step is not None and lineage.parent_run_id in (parent, None):
            return lineage.resume_step
    tables = [record.tables[name] for name in (METRICS, GENERATIONS) if name in record.tables]
    for table in tables:
        if table.first_train_step is not None:
            return table.first_train_step - 1
    return record.steps[0] - 1 if record.steps else None
