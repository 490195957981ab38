"""The rollouts in one step's generations. A row may also be one turn of a rollout, or abandoned by a restart."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import groupby

from hubpub.metrics import generation_rows as columns
from hubpub.metrics.generation_rows import GenerationRows, Unclear
from hubpub.metrics.row_modes import mode_of_label
from hubpub.run import EVAL, MODE

# The positions of a rollout's rows, in the order of its turns.
Rollout = list[int]
_UNCLEAR_TURNS = "its rows are turns, and no `rollout_id` shows which rollout each belongs to"


def last_attempt(rows: GenerationRows, abandoned: int) -> GenerationRows:
    """The rows without the first `abandoned` that were logged, unless those are of another set, rank or problem."""
    if not 0 < abandoned < len(rows):
        return rows.taken([]) if abandoned else rows
    # Sorting by these has mixed the attempts, but kept the logged order among equals.
    sorted_by = rows.keys(name for name in ("prompt_index", "candidate_index") if name in rows.names)
    ties = [list(positions) for _, positions in groupby(range(len(rows)), sorted_by.__getitem__)]
    share, rest = divmod(len(rows) - abandoned, len(ties))
    # Each problem must have had as many rows in each attempt, but for one at which an attempt broke off.
    is_even = not rest and min(map(len, ties)) >= share and sum(len(one) % share > 0 for one in ties) < 2
    if not is_even or (len(ties) > 1 and may_have_turns(rows)):
        raise Unclear("a restart did the step again, and its rows cannot be told from the abandoned ones")
    kept = [position for positions in ties for position in positions[-share:]]
    # A restart evaluates the same problems, but may train on others.
    problem = lasting_problem(rows) if mode_of_label(rows.cells(MODE)[0]) == EVAL else []
    keys = rows.keys([*rows.named(columns.SET, columns.RANK), *problem])
    earlier = {keys[position] for position in set(range(len(rows))).difference(kept)}
    return rows if earlier.isdisjoint(keys[position] for position in kept) else rows.taken(kept)


def problem_ids(rows: GenerationRows) -> list[str]:
    """The columns that name a problem. A group's id stands in where there is none."""
    return rows.named(columns.PROBLEM_ID) or rows.named(columns.GROUP_ID)


def lasting_problem(rows: GenerationRows) -> list[str]:
    """The columns that are the same for a problem in each attempt, which a group's id is not."""
    return rows.named(columns.PROBLEM_ID) or list(filter(None, [rows.prompt]))


def may_have_turns(rows: GenerationRows) -> bool:
    """A quick test, which needs only the id columns."""
    ids = rows.named(columns.ROLLOUT_ID)
    has_repeats = ids and len(set(rows.keys([*problem_ids(rows), *ids]))) < len(rows)
    return bool(has_repeats) or any(map(rows.varies, rows.named(columns.TURN)))


def rollouts_in(rows: GenerationRows) -> list[Rollout]:
    turns = _turn_numbers(rows)
    found: dict[Hashable, dict[int, int]] = defaultdict(dict)
    for position, key in enumerate(_rollout_keys(rows, turns)):
        # A turn that is logged again replaces the earlier one.
        found[key][turns[position] if turns else position] = position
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


def _turn_numbers(rows: GenerationRows) -> list[int]:
    """Empty if the rows have none, or all have the same."""
    if not (name := next(filter(rows.varies, rows.named(columns.TURN)), None)):
        return []
    numbers = [re.fullmatch(r"\D*(\d{1,18})(\.0)?", cell) for cell in rows.cells(name)]
    if not all(numbers):
        raise Unclear(f"not every row has a whole number in `{name}`")
    return [int(number[1]) for number in numbers if number]


def _rollout_keys(rows: GenerationRows, turns: list[int]) -> Sequence[Hashable]:
    scope = rows.named(columns.SET, columns.RANK, columns.PROBLEM_ID, columns.GROUP_ID, columns.PROBLEM_INDEX)
    if turns:
        ids = rows.named(columns.ROLLOUT_ID, columns.ROLLOUT_INDEX)
        return _by_ids(rows, [*scope, *ids], turns) if ids else _by_order(rows.keys(scope), turns)
    # slime's `rollout_id` is the step.
    if not (ids := list(filter(rows.varies, rows.named(columns.ROLLOUT_ID)))):
        return range(len(rows))
    per_prompt = Counter(prompt for prompt, _ in set(zip(rows.keys([rows.prompt]), rows.keys(ids), strict=True)))
    start_afresh = not problem_ids(rows) and max(per_prompt.values()) == len(set(rows.keys(ids)))
    return rows.keys([*scope, *ids, rows.prompt if start_afresh else None])


def _by_ids(rows: GenerationRows, ids: list[str], turns: list[int]) -> Sequence[Hashable]:
    """A prompt may change with each turn, so it counts only where the ids start afresh for each prompt."""
    keys, with_prompts = rows.keys(ids), rows.keys([*ids, rows.prompt])
    if len(set(zip(keys, turns, strict=True))) == len(set(zip(with_prompts, turns, strict=True))):
        return keys
    first = min(turns)
    if set(with_prompts) != {key for key, turn in zip(with_prompts, turns, strict=True) if turn == first}:
        return _by_order(keys, turns)
    return with_prompts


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
