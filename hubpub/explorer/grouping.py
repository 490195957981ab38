"""Sort the rows of one step and mode into groups of rollouts, by the rules that `report` counts them by."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from hubpub.dataset.chains import GenerationsAt
from hubpub.dataset.evaluation import Evaluation, PartialEvaluation
from hubpub.explorer.problems import key_columns, problem_keys
from hubpub.metrics.generation_rows import GROUP_ID, PROBLEM_INDEX, GenerationRows, Unclear
from hubpub.metrics.problems import UnclearProblems
from hubpub.metrics.rollouts import Rollout
from hubpub.metrics.row_modes import mode_of_label
from hubpub.run import EVAL


@dataclass(frozen=True)
class PromptGroup:
    # None if nothing finds its problem again.
    key: str | None
    rollouts: list[Rollout]
    # Another problem of the step has the same key.
    is_twin: bool = False
    # False for the rows that a restart abandoned, or that are copies.
    counts: bool = True


@dataclass
class GroupedRows:
    """The rows of one step and mode, or of one benchmark result."""

    mode: str
    table: pa.Table
    # The columns of scores, with the main one first.
    scores: list[str]
    groups: list[PromptGroup]
    # Why its problems cannot be compared with others.
    doubt: str | None = None
    notes: list[str] = field(default_factory=list)
    # For the scores of which the lower is the better.
    lower_is_better: Sequence[str] = ()


def grouped_rows(place: GenerationsAt, table: pa.Table, problem: Sequence[str], *, is_whole: bool) -> GroupedRows:
    evaluation, reward = place.evaluation_of(table, problem), place.reward_column
    scores = sorted(evaluation.scores, key=lambda name: name != reward)
    found = GroupedRows(place.mode or "unknown", table, scores, [])
    keys = problem_keys(table, key_columns(place.dataset, place.run_id, problem))
    rows = GenerationRows(evaluation.table)
    group_ids = rows.keys(rows.named(GROUP_ID))
    keyless = rows.keys(rows.named(GROUP_ID, PROBLEM_INDEX))
    rollouts = [[at] for at in range(len(table))]

    def by_key(some: list[Rollout]) -> list[list[Rollout]]:
        return _split(some, [keys[one[0]] or keyless[one[0]] or one[0] for one in some])

    try:
        if not is_whole:
            raise Unclear(f"it is too large, and only its first {len(table):,} rows are shown")
        rollouts = [[evaluation.rows.origins[at] for at in one] for one in evaluation.rollouts]
        problems = [[rollouts[at] for at in one] for one in evaluation.logged_problems(reward)]
        found.notes += _on_sample(evaluation, reward) if mode_of_label(place.mode) == EVAL else ()
    except Unclear as reason:
        advice = " `--problem COLUMN` names what tells problems apart." if isinstance(reason, UnclearProblems) else ""
        found.doubt, problems = f"{reason}.{advice}", by_key(rollouts)
    own_keys = [{keys[one[0]] for one in rollouts} for rollouts in problems]
    holders = Counter(key for own in own_keys for key in own if key)
    for own, members in zip(own_keys, problems, strict=True):
        key = own.pop() if len(own) == 1 else None
        # A problem that was drawn twice in a step has two groups, each with its own advantages.
        ids = [group_ids[one[0]] for one in members]
        parts = _split(members, ids) if len(set(ids)) < len(ids) else [members]
        found.groups += (PromptGroup(key, part, is_twin=holders[key or ""] > 1) for part in parts)
    counted = {at for one in rollouts for at in one}
    for members in by_key([[at] for at in range(len(table)) if at not in counted]):
        found.groups.append(PromptGroup(keys[members[0][0]], members, counts=False))
    return found


def _on_sample(evaluation: Evaluation, reward: str | None) -> Iterator[str]:
    try:
        evaluation.problems(reward)
    except PartialEvaluation as reason:
        yield f"The evaluation is not whole: {reason}."


def _split(rollouts: list[Rollout], keys: Sequence[Hashable]) -> list[list[Rollout]]:
    parts = defaultdict(list)
    for rollout, key in zip(rollouts, keys, strict=True):
        parts[key].append(rollout)
    return list(parts.values())
