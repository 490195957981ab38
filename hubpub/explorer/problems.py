"""What finds a problem again at another step or in another run. `page/pairing.js` applies it.

Its key is of what the model saw, since runs differ in what else they log. Its marks are of that rest.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import pyarrow as pa

from hubpub.dataset.chains import Chain
from hubpub.dataset.dataset import Dataset
from hubpub.dataset.examples import sides, text_columns
from hubpub.explorer.encoding import NO_STEP
from hubpub.metrics import generation_rows as columns
from hubpub.metrics.generation_rows import GenerationRows, values_of, without_pixels
from hubpub.metrics.problems import is_the_models
from hubpub.naming import digest
from hubpub.privacy.prose import main_texts
from hubpub.run import GENERATIONS, STEP


class ProblemMarks(NamedTuple):
    """Digests by column. Two sides are compared in the columns that both have."""

    # Such as the ground truth. Problems that differ in one are different.
    facts: dict[str, str]
    # These count only where the rest leaves doubt, since an id may be a running number.
    ids: dict[str, str]


def key_columns(dataset: Dataset, run_id: str, problem: Sequence[str]) -> list[str]:
    names, record = dataset.columns(GENERATIONS, run_id), dataset.index.runs.get(run_id)
    if problem:
        return list(problem) if set(problem) <= set(names) else []
    # The recorder's id is a digest of the prompt with its images.
    if record and record.is_recorded and "prompt_id" in names:
        return ["prompt_id"]
    prompt = [name for name in text_columns(names) if name and name != main_texts(names)[1]][:1]
    if asked := prompt or list(filter(columns.STATEMENT.fullmatch, names)):
        return [*asked, *filter(columns.IMAGE.fullmatch, names)]
    return list(filter(columns.PROBLEM_ID.fullmatch, names))


def problem_keys(table: pa.Table, names: Sequence[str]) -> list[str | None]:
    """For each row. None if it has no value in these columns."""
    rows = GenerationRows(without_pixels(table.select([name for name in names if name in table.column_names])), names)
    chat = text_columns(rows.names)[1]

    def cells(name: str) -> list[str]:
        # Of a whole conversation, only the opening is the problem's.
        if name == chat:
            return [digest(sides({name: cell})[0]) for cell in values_of(rows.table[name])]
        return rows.cells(name)

    @cache
    def key(values: tuple[str, ...]) -> str | None:
        filled = [value for value in values if value not in ("None", "[]")]
        return digest(filled) if filled else None

    return list(map(key, zip(*map(cells, rows.names), strict=True))) or [None] * len(table)


def truth_columns(rows: GenerationRows, score: str | None, *, is_recorded: bool) -> list[str]:
    """An `answer` may be the model's own, unless the recorder has one for each prompt, as from the dataset."""
    prompt, answers = [*filter(None, [rows.prompt])], rows.named(columns.EITHER_ANSWER)

    def is_truth(name: str) -> bool:
        is_one_each = len(set(rows.keys([*prompt, name]))) == len(set(rows.keys(prompt)))
        return (is_recorded and is_one_each) or not is_the_models(rows, prompt, name, score)

    return [*rows.named(columns.GROUND_TRUTH), *filter(is_truth, answers)]


def problem_marks(rows: GenerationRows, problems: Sequence[Sequence[int]], truths: Sequence[str]) -> list[ProblemMarks]:
    """`problems` has the first row of each of their rollouts."""
    facts = [*rows.named(columns.SET, columns.STATEMENT), *truths]

    def marks(names: list[str]) -> list[dict[str, str]]:
        steady = [name for name in names if all(len({rows.cells(name)[at] for at in one}) == 1 for one in problems)]
        return [{name: digest(rows.cells(name)[one[0]])[:8] for name in steady} for one in problems]

    return list(map(ProblemMarks, marks(facts), marks(rows.named(columns.PROBLEM_ID))))


def steps_by_problem(chain: Chain, problem: Sequence[str]) -> dict[str | None, list[int]]:
    """The chain's steps at which each key may be found. Only the keys' columns are read."""
    found: dict[str | None, set[int]] = defaultdict(set)
    offsets = {state.record.run_id: state.record.placed.step_offset for state in chain.states}
    for run_id in chain.run_ids:
        names, offset = key_columns(chain.dataset, run_id, problem), offsets.get(run_id, 0)
        for rows in chain.dataset.scan(GENERATIONS, run_id, columns=names) if names else ():
            for key, step in set(zip(problem_keys(rows, names), rows[STEP].to_pylist(), strict=True)):
                found[key].add(NO_STEP if step is None else step + offset)
    return {key: sorted(steps) for key, steps in found.items()}
