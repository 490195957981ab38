"""The key by which a problem is found again at another step or in another run."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import pyarrow as pa

from hubpub.dataset.chains import STEPLESS, Chain
from hubpub.dataset.dataset import Dataset
from hubpub.dataset.examples import sides, text_columns
from hubpub.metrics import generation_rows as columns
from hubpub.metrics.generation_rows import GenerationRows, values_of, without_pixels
from hubpub.naming import digest
from hubpub.privacy.prose import main_texts
from hubpub.run import GENERATIONS, STEP

_IDS = (columns.SET, columns.PROBLEM_ID)
_CONTENT = (columns.STATEMENT, columns.GROUND_TRUTH, columns.IMAGE)


def key_columns(dataset: Dataset, run_id: str, problem: Sequence[str]) -> list[str]:
    """An id may start afresh in each batch or file, so the content counts too. Only the recorder's id is its digest."""
    names, record = dataset.columns(GENERATIONS, run_id), dataset.index.runs.get(run_id)
    if problem:
        return list(problem) if set(problem) <= set(names) else []
    ids = [name for name in names if any(pattern.fullmatch(name) for pattern in _IDS)]
    if record and record.is_recorded and "prompt_id" in names:
        return ids
    content = [name for name in names if any(pattern.fullmatch(name) for pattern in _CONTENT)]
    prompt = [name for name in text_columns(names) if name and name != main_texts(names)[1]][:1]
    is_told = prompt or any(columns.PROBLEM_ID.fullmatch(name) or columns.STATEMENT.fullmatch(name) for name in names)
    return [*ids, *content, *prompt] if is_told else []


def problem_keys(table: pa.Table, names: Sequence[str]) -> list[str | None]:
    """For each row. None if it has no value in these columns."""
    rows = GenerationRows(without_pixels(table.select(sorted(set(names) & set(table.column_names)))), names)
    chat = text_columns(rows.names)[1]

    def cells(name: str) -> list[str]:
        # Of a whole conversation, only the opening is the problem's.
        if name == chat:
            return [digest(sides({name: cell})[0]) for cell in values_of(rows.table[name])]
        return rows.cells(name)

    @cache
    def key(values: tuple[str, ...]) -> str | None:
        filled = [pair for pair in zip(rows.names, values, strict=True) if pair[1] not in ("None", "[]")]
        return digest(filled) if filled else None

    return list(map(key, zip(*map(cells, rows.names), strict=True))) or [None] * len(table)


def steps_by_problem(chain: Chain, problem: Sequence[str]) -> dict[str | None, list[int]]:
    """The chain's steps at which each key may be found. Only the keys' columns are read."""
    found: dict[str | None, set[int]] = defaultdict(set)
    offsets = {state.record.run_id: state.record.placed.step_offset for state in chain.states}
    for run_id in chain.run_ids:
        names, offset = key_columns(chain.dataset, run_id, problem), offsets.get(run_id, 0)
        for rows in chain.dataset.scan(GENERATIONS, run_id, columns=names) if names else ():
            for key, step in set(zip(problem_keys(rows, names), rows[STEP].to_pylist(), strict=True)):
                found[key].add(STEPLESS if step is None else step + offset)
    return {key: sorted(steps) for key, steps in found.items()}
