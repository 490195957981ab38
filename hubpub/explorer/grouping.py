"""Sort the rows of one step and mode into groups of rollouts, by the rules that `report` counts them by."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from hubpub.dataset.chains import GenerationsAt
from hubpub.dataset.evaluation import PartialEvaluation
from hubpub.dataset.examples import text_columns
from hubpub.explorer.problems import ProblemMarks, key_columns, problem_keys, problem_marks, truth_columns
from hubpub.metrics.generation_rows import GROUP_ID, PROBLEM_INDEX, SET, GenerationRows, Unclear
from hubpub.metrics.names import better_direction, sounds_bad
from hubpub.metrics.problems import UnclearProblems
from hubpub.metrics.rollouts import Rollout
from hubpub.metrics.row_modes import is_evaluation
from hubpub.privacy.prose import main_texts
from hubpub.run import UNKNOWN
from hubpub.runtime.ordering import split_by

_NO_MARKS = ProblemMarks({}, {})


@dataclass(frozen=True)
class PromptGroup:
    # None if nothing finds its problem again.
    key: str | None
    rollouts: list[Rollout]
    # Its problem's number in the step. None for rows that a restart abandoned, or that are copies.
    problem: int | None
    marks: ProblemMarks = _NO_MARKS
    # Its evaluation set or task, if the step has several.
    set_name: str | None = None


@dataclass
class GroupedRows:
    """The rows of one step and mode, or of one benchmark result."""

    mode: str
    table: pa.Table
    # The columns of scores, with the main one first. 1 if higher is better, -1 if lower is, and 0 if that is unknown.
    scores: dict[str, int]
    groups: list[PromptGroup]
    # The columns that are known to hold the right answer.
    truths: Sequence[str] = ()
    # False if the main score is only one term of the reward.
    has_total: bool = True
    # Why its problems cannot be compared with others.
    doubt: str | None = None
    notes: list[str] = field(default_factory=list)


def score_direction(name: str) -> int:
    """A penalty may be logged as a cost, or as a negative reward."""
    return better_direction(name) or (0 if sounds_bad(name) else 1)


def too_large(table: pa.Table) -> str:
    return f"it is too large, and only its first {len(table):,} rows are shown"


def grouped_rows(place: GenerationsAt, table: pa.Table, problem: Sequence[str], *, is_whole: bool) -> GroupedRows:
    keys = problem_keys(table, key_columns(place.dataset, place.run_id, problem))
    evaluation, reward = place.evaluation_of(_with_main_texts(table, keys), problem), place.reward_column
    scores = sorted(evaluation.scores, key=lambda name: (name != reward, "correct" not in name and "acc" not in name))
    directions = {name: score_direction(name) for name in scores}
    found = GroupedRows(place.mode or UNKNOWN, table, directions, [], has_total=reward is not None)
    rows, rollouts = GenerationRows(evaluation.table), [[at] for at in range(len(table))]
    group_ids, other_ids = rows.keys(rows.named(GROUP_ID)), rows.keys(rows.named(GROUP_ID, PROBLEM_INDEX))

    def by_key(some: list[Rollout]) -> list[list[Rollout]]:
        return split_by(some, [keys[one[0]] or other_ids[one[0]] or one[0] for one in some])

    try:
        if not is_whole:
            raise Unclear(too_large(table))
        rollouts = [[evaluation.rows.origins[at] for at in one] for one in evaluation.rollouts]
        positions = evaluation.logged_problems(reward)
        problems = [[rollouts[at] for at in one] for one in positions]
        if is_evaluation(place.mode):
            evaluation.check_whole(positions, reward)
    except PartialEvaluation as reason:
        found.notes.append(f"The evaluation is not whole: {reason}.")
    except Unclear as reason:
        advice = ". `--problem COLUMN` names what tells problems apart" if isinstance(reason, UnclearProblems) else ""
        found.doubt, problems = f"{reason}{advice}", by_key(rollouts)
    found.truths = truth_columns(rows, reward, is_recorded=evaluation.record.is_recorded)
    firsts = [[one[0] for one in members] for members in problems]
    marks = [_NO_MARKS] * len(problems) if problem else problem_marks(rows, firsts, found.truths)
    sets = next((rows.cells(name) for name in rows.named(SET) if rows.varies(name)), None)
    for number, (members, starts) in enumerate(zip(problems, firsts, strict=True)):
        key = keys[starts[0]] if len({keys[at] for at in starts}) == 1 else None
        # A problem that was drawn twice in a step has two groups, each with its own advantages.
        ids = [group_ids[at] for at in starts]
        for part in split_by(members, ids) if len(set(ids)) < len(ids) else [members]:
            found.groups.append(PromptGroup(key, part, number, marks[number], sets[starts[0]] if sets else None))
    counted = {at for one in rollouts for at in one}
    found.groups += (
        PromptGroup(None, one, None) for one in by_key([[at] for at in range(len(table)) if at not in counted])
    )
    return found


def _with_main_texts(table: pa.Table, keys: list[str | None]) -> pa.Table:
    """Problems and copies are told by the prompt and the completion, which a log may have as one conversation."""
    chat = text_columns(table.column_names)[1]
    if not chat or main_texts(table.column_names) != (None, None):
        return table
    return table.append_column("prompt", pa.array(keys, pa.string())).append_column("completion", table[chat])
