"""The rollouts in one step's generations. A row may also be one turn of a rollout, or abandoned by a restart."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import groupby

from hubpub.metrics import generation_rows as columns
from hubpub.metrics.generation_rows import GenerationRows, Unclear
from hubpub.metrics.row_modes import is_evaluation
from hubpub.run import EVAL_SET, MODE, OUTSIDE_TRAINING, SORT_INDEXES, SUPERSEDED

# The positions of a rollout's rows, in the order of its turns.
Rollout = list[int]
RECORDERS_COLUMNS = (SUPERSEDED, "group_id", "rollout_id")
_UNCLEAR_TURNS = "its rows are turns, and no `rollout_id` shows which rollout each belongs to"


def last_attempt(rows: GenerationRows, abandoned: int) -> GenerationRows:
    """The rows without the first `abandoned` that were logged, unless those are of another set, rank or problem."""
    # Another log may mean something else by a column of that name.
    if set(RECORDERS_COLUMNS) <= set(rows.names) and (flags := rows.cells(SUPERSEDED)).count("True") >= abandoned:
        names = rows.cells(EVAL_SET) if EVAL_SET in rows.names else [""] * len(rows)
        current = [position for position, flag in enumerate(flags) if flag != "True"]
        return rows.taken([at for at in current if not names[at].startswith(OUTSIDE_TRAINING)] or current)
    is_eval = bool(rows) and is_evaluation(rows.cells(MODE)[0])
    if not abandoned:
        return _after_false_start(rows) if is_eval else rows
    if abandoned >= len(rows):
        return rows.taken([])
    # Sorting by these has mixed the attempts, but kept the logged order among equals.
    sorted_by = rows.keys(name for name in SORT_INDEXES if name in rows.names)
    ties = [list(positions) for _, positions in groupby(range(len(rows)), sorted_by.__getitem__)]
    share, rest = divmod(len(rows) - abandoned, len(ties))
    kept = [position for positions in ties for position in positions[-share:]]
    if rest or min(map(len, ties)) < share or (len(ties) > 1 and not _are_even(rows, ties, kept)):
        raise Unclear("a restart did the step again, and its rows cannot be told from the abandoned ones")
    earlier = set(range(len(rows))).difference(kept)

    def recur(names: list[str]) -> bool:
        keys = rows.keys(names)
        return not {keys[position] for position in earlier}.isdisjoint(keys[position] for position in kept)

    # Files of several workers, sets or passes may have been joined.
    origin = rows.named(columns.SET, columns.RANK, columns.WORKER, columns.ROLLOUT_INDEX)
    if recur([*origin, *lasting_problem(rows)]):
        return rows.taken(kept)
    if is_eval or not recur(origin):
        return rows
    raise Unclear("the step was logged twice with other problems, by a restart or by another worker")


def _are_even(rows: GenerationRows, ties: list[list[int]], kept: list[int]) -> bool:
    """Whether the last attempt had as many rows in each of the ties, so that `kept` are its rows."""
    if _turn_column(rows):
        return False
    if "candidate_index" in rows.names:
        keys = rows.keys([*rows.named(columns.PROBLEM_INDEX), *lasting_problem(rows), "candidate_index"])
        return len({keys[position] for position in kept}) == len(kept)
    # An attempt may have broken off within one problem.
    return sum(len(one) % (len(kept) // len(ties)) > 0 for one in ties) < 2


def _after_false_start(rows: GenerationRows) -> GenerationRows:
    """An evaluation that broke off and began again has its first problems twice, and then all the others."""
    scope = rows.named(columns.SET, columns.RANK, columns.WORKER, columns.PROBLEM_INDEX, columns.IMAGE)
    keys = rows.keys([*scope, *rows.named(columns.GROUND_TRUTH), *lasting_problem(rows)])
    blocks = [(key, len(list(same))) for key, same in groupby(keys)]
    order = [key for key, _ in blocks]
    again = order.index(order[0], 1) if order[0] in order[1:] else 0
    whole = order[again:]
    first_pass = sum(size for _, size in blocks[:again])
    if again > 1 and whole == order[:again] and min(size for _, size in blocks) > 1:
        cells, prompts = rows.keys(rows.names), rows.keys([rows.prompt] if rows.prompt else [])
        is_redone = cells[:first_pass] != cells[first_pass:] and set(prompts[:first_pass]) == set(prompts[first_pass:])
        if is_redone and not rows.named(columns.ROLLOUT_ID, columns.ROLLOUT_INDEX):
            raise Unclear("it goes through its problems twice, and nothing shows whether a restart did it again")
    if not 1 < again < len(whole) == len(set(whole)) or whole[:again] != order[:again]:
        return rows
    return rows.taken(range(first_pass, len(rows)))


def problem_ids(rows: GenerationRows) -> list[str]:
    """The columns that name a problem. A group's id stands in where there is none."""
    return rows.named(columns.PROBLEM_ID) or rows.named(columns.GROUP_ID)


def lasting_problem(rows: GenerationRows) -> list[str]:
    """The columns that are the same for a problem in each attempt, which a group's id is not."""
    return rows.named(columns.PROBLEM_ID) or list(filter(None, [rows.prompt]))


def may_have_turns(rows: GenerationRows) -> bool:
    """A quick test, which needs only the id columns."""
    ids = rows.named(columns.ROLLOUT_ID) or _sample_numbers(rows)
    return bool(_turn_column(rows) or (ids and len(set(rows.keys([*_scope(rows), *ids]))) < len(rows)))


def _scope(rows: GenerationRows) -> list[str]:
    """Within these a rollout's id is its own."""
    return rows.named(columns.SET, columns.RANK, columns.PROBLEM_ID, columns.GROUP_ID, columns.PROBLEM_INDEX)


def _sample_numbers(rows: GenerationRows) -> list[str]:
    """The columns that count the rollouts of a problem which has an id. In some logs such a name counts problems."""
    if not (problem := problem_ids(rows) or rows.named(columns.PROBLEM_INDEX)):
        return []
    problems = len(set(rows.keys(problem)))
    return [name for name in rows.named(columns.ROLLOUT_INDEX) if len(set(rows.keys([*problem, name]))) > problems]


def rollouts_in(rows: GenerationRows) -> list[Rollout]:
    turns = _turn_numbers(rows)
    found: dict[Hashable, dict[int, int]] = defaultdict(dict)
    for position, key in enumerate(_rollout_keys(rows, turns)):
        turn = turns[position] if turns else position
        # A rollout that begins again replaces the earlier one.
        if turn in found[key] and turn == min(found[key]):
            found[key].clear()
        found[key][turn] = position
    return [[positions[turn] for turn in sorted(positions)] for positions in found.values()]


def scores_of(rollouts: Sequence[Rollout], values: Sequence[float | None]) -> list[float | None]:
    """Each rollout's score, from a value for each row. It is on all of its turns, or only on the last."""
    scores: list[float | None] = []
    for rollout in rollouts:
        scored = [value for position in rollout if (value := values[position]) is not None]
        if len(set(scored)) > 1 and any(scored[:-1]):
            raise Unclear("the turns of a rollout have different scores, and nothing says which is the rollout's")
        scores.append(scored[-1] if scored else None)
    return scores


def _turn_column(rows: GenerationRows) -> str | None:
    maybe = rows.named(columns.MAYBE_TURN) if rows.named(columns.ROLLOUT_ID, columns.ROLLOUT_INDEX) else []
    counts = (name for name in maybe if all(map(str.isdigit, rows.cells(name))) and min(map(int, rows.cells(name))) < 2)
    return next(filter(rows.varies, [*rows.named(columns.TURN), *counts]), None)


def _turn_numbers(rows: GenerationRows) -> list[int]:
    """Empty if the rows have none, or all have the same."""
    if not (name := _turn_column(rows)):
        return []
    numbers = [re.fullmatch(r"\D*(\d{1,18})(\.0)?", cell) for cell in rows.cells(name)]
    if not all(numbers):
        raise Unclear(f"not every row has a whole number in `{name}`")
    return [int(number[1]) for number in numbers if number]


def _rollout_keys(rows: GenerationRows, turns: list[int]) -> Sequence[Hashable]:
    scope = _scope(rows)
    if turns:
        ids = rows.named(columns.ROLLOUT_ID, columns.ROLLOUT_INDEX)
        return _by_ids(rows, [*scope, *ids], turns) if ids else _by_order(rows.keys(scope), turns)
    # slime's `rollout_id` is the step.
    if not (ids := list(filter(rows.varies, rows.named(columns.ROLLOUT_ID)))):
        numbers = _sample_numbers(rows)
        context = [] if problem_ids(rows) else _context(rows)
        return rows.keys([*scope, *rows.named(columns.WORKER), *numbers, *context]) if numbers else range(len(rows))
    if problem_ids(rows):
        return rows.keys([*scope, *ids])
    context = _context(rows)
    per_context = Counter(one for one, _ in set(zip(rows.keys(context), rows.keys(ids), strict=True)))
    start_afresh = max(per_context.values()) == len(set(rows.keys(ids)))
    keys = rows.keys([*scope, *ids, *(context if start_afresh else ())])
    # Such a number may be that of another problem's rollout.
    if len(list(groupby(keys))) > len(set(keys)) and rows.cells(ids[0])[0].isdigit():
        raise Unclear(f"a `{ids[0]}` recurs, and nothing shows whether in another problem or in a later turn")
    return keys


def _context(rows: GenerationRows) -> list[str]:
    """The columns that may show a row's problem, though they may also change with each turn."""
    texts = rows.named(columns.STATEMENT, columns.IMAGE, columns.GROUND_TRUTH, columns.EITHER_ID)
    repeating = [name for name in texts if len(set(rows.cells(name))) < len(rows)]
    return [*filter(None, [rows.prompt]), *(name for name in rows.problem if name in rows.names), *repeating]


def _by_ids(rows: GenerationRows, ids: list[str], turns: list[int]) -> Sequence[Hashable]:
    """The context counts only where the ids start afresh for each problem."""

    def distinct(names: list[str | None]) -> int:
        return len(set(zip(rows.keys(names), turns, strict=True)))

    keys, context = rows.keys(ids), _context(rows)
    # Where a problem has an id, a turn that recurs was done again. Otherwise only a rank's copy is the same turn.
    same = [*ids, *context] if problem_ids(rows) else [*ids, *context, rows.completion]
    if distinct([*ids]) == distinct([*same]):
        return keys
    in_context, first = rows.keys([*ids, *context]), min(turns)
    begun = {key for key, turn in zip(in_context, turns, strict=True) if turn == first}
    is_told = begun == set(in_context) and distinct([*ids, *context]) == distinct([*same])
    return in_context if is_told else _by_order(keys, turns)


def _by_order(scopes: Sequence[Hashable], turns: list[int]) -> list[Hashable]:
    """Without an id of its own, a rollout's turns must follow each other."""
    keys: list[Hashable] = []
    first = min(turns)
    for position, turn in enumerate(turns):
        goes_on = position and (scopes[position - 1], turns[position - 1] + 1) == (scopes[position], turn)
        if turn != first and not goes_on:
            raise Unclear(_UNCLEAR_TURNS)
        keys.append(position if turn == first else keys[-1])
    return keys
