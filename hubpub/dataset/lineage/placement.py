"""Work out each run's place in its chain. The result does not depend on the order in which runs were pushed."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise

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
    placed: dict[str, Place] = {}
    for run_id, (root, top_index) in sorted(roots.items(), key=lambda item: len(lines[item[0]])):
        record, parent, ancestors = runs[run_id], parents[run_id], [runs[one] for one in lines[run_id][:-1]]
        step, offset = _resume_step(record, parent), placed[str(parent)].step_offset if ancestors else 0
        if ancestors and (start := _start_of_stage(record, ancestors)):
            # A stage that counts from 0 has trained one step by then.
            step, offset = start, offset + start + (_first_trained_step(record) == 0)
        placed[run_id] = Place(chain_ids[root], root, parent, top_index + len(ancestors), step, offset)
    return placed


def main_lines(runs: Runs) -> dict[str, list[str]]:
    """For each chain, the runs from its root to the childless run that got furthest."""
    parents = {run_id: record.placed.parent_run_id for run_id, record in runs.items()}
    childless = runs.keys() - set(parents.values())
    ranked = sorted(childless, key=lambda run_id: _reach(runs[run_id]))
    furthest = {runs[run_id].placed.chain_id: run_id for run_id in ranked}
    return {chain_id: _line(run_id, parents) for chain_id, run_id in sorted(furthest.items())}


def compared_lines(runs: Runs) -> dict[str, list[str]]:
    """The main lines. Where stages branch from one parent, each has a line of its own, under its own id."""
    parents = {run_id: record.placed.parent_run_id for run_id, record in runs.items()}

    def last_stage(line: list[str]) -> str | None:
        stages = [child for parent, child in pairwise(line) if starts_stage(runs[child], runs[parent])]
        return stages[-1] if stages else None

    main = main_lines(runs)
    in_main_line = {run_id for line in main.values() for run_id in line}
    branches = {}
    for leaf in sorted(runs.keys() - set(parents.values()), key=lambda run_id: _reach(runs[run_id])):
        if (stage := last_stage(line := _line(leaf, parents))) and stage not in in_main_line:
            branches[stage] = line
    branched = {runs[stage].placed.chain_id for stage in branches}
    named = {(last_stage(line) if chain_id in branched else None) or chain_id: line for chain_id, line in main.items()}
    return dict(sorted((branches | named).items()))


def without_lines(runs: Runs, left_out: Collection[str]) -> dict[str, RunRecord]:
    """The runs without these, and without all that resumed from them."""
    parents = {run_id: record.placed.parent_run_id for run_id, record in runs.items()}
    return {
        run_id: record for run_id, record in runs.items() if not any(one in left_out for one in _line(run_id, parents))
    }


def starts_stage(record: RunRecord, parent: RunRecord) -> bool:
    return record.placed.step_offset != parent.placed.step_offset


def notes_on_stages(runs: Runs, before: Runs) -> Iterator[str]:
    for run_id, record in runs.items():
        place = record.placed
        parent = runs.get(place.parent_run_id or "")
        if parent and starts_stage(record, parent) and (run_id not in before or before[run_id].place != place):
            yield (
                f"{run_id} counts its steps afresh, so it is taken for a stage after step {place.resume_step:,} of "
                f"{parent.run_id}, and its chain adds {place.step_offset:,} to its steps. If it began elsewhere, give "
                f"--parent {parent.run_id}@STEP, with 0 for a new start."
            )


def cut_steps(line: Sequence[RunRecord]) -> list[int | None]:
    """For each run of a main line, the earliest step that a later run resumed from. Its rows after that are cut."""
    resumes = [
        None if child.placed.resume_step is None else child.placed.resume_step + parent.placed.step_offset
        for parent, child in pairwise(line)
    ]
    return [
        min((step - record.placed.step_offset for step in resumes[at:] if step is not None), default=None)
        for at, record in enumerate(line)
    ]


def reward_column(line: Sequence[RunRecord]) -> str | None:
    """The --reward-column that was given last in a main line."""
    return next(filter(None, (record.reward_column for record in reversed(line))), None)


def _reach(record: RunRecord) -> tuple[int, int, str]:
    return (
        record.steps[1] + record.placed.step_offset if record.steps else -1,
        record.placed.run_sequence_index,
        record.run_id,
    )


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
    if (stated := _stated_step(record, parent)) is not None:
        return stated
    return None if (first := _first_trained_step(record)) is None else first - 1


def _stated_step(record: RunRecord, parent: str) -> int | None:
    lineages = (one for one in (record.given, record.declared, record.inferred) if one.parent_run_id in (parent, None))
    return next((lineage.resume_step for lineage in lineages if lineage.resume_step is not None), None)


def _first_trained_step(record: RunRecord) -> int | None:
    steps = (record.tables[name].first_train_step for name in (METRICS, GENERATIONS) if name in record.tables)
    return next((step for step in steps if step is not None), record.steps[0] if record.steps else None)


def _start_of_stage(record: RunRecord, ancestors: Sequence[RunRecord]) -> int | None:
    """The parent's step whose weights the run began from, if it then counts its own steps from the start."""
    parent = ancestors[-1]
    is_copy = record.inherited or any(record.first_row == ancestor.first_row for ancestor in ancestors)
    if not record.first_row or is_copy or not parent.steps or not stated_parent(record):
        return None
    start = parent.steps[1] if (stated := _stated_step(record, parent.run_id)) is None else stated
    return start if (_first_trained_step(record) or 0) <= start else None
