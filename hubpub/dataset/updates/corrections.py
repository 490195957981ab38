"""Recognise a published row in a new reading of the same log, which corrects some of its cells.

An upgrade may mask a secret that an earlier version missed, keep as text a cell that it misread as a number, or
find a step or a mode that it did not. Such a run is still the same run, and a scheduled job must go on updating it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from hubpub.formats.csv.cells import Spelling, spelling
from hubpub.metrics.row_modes import labelled_mode, metrics_mode
from hubpub.metrics.step_columns import may_name_step
from hubpub.privacy.secret_scan import MASK_START
from hubpub.run import EVAL, MODE, STEP, TRAIN, Row
from hubpub.tables.equality import row_hash, same

# Whether a published cell, and the same cell as it is now read, differ only by a correction.
CellTest = Callable[[Any, Any], bool]
_OLD_EVAL_KEY = re.compile(r"(eval|val|validation|test)[_/-]")
_MASK = re.compile(rf"{re.escape(MASK_START)}[^\]]*\]")


def are_corrected(old: Iterable[Row], new: Iterable[Row], shared: Counter[int], tests: Sequence[CellTest]) -> bool:
    """Whether each old row that `shared` does not account for has a corrected copy among the new rows."""
    candidates: defaultdict[int, list[Row]] = defaultdict(list)
    for row in _without(new, shared):
        candidates[row_hash(row.get(STEP))].append(row)

    def takes_a_copy(row: Row) -> bool:
        at_step = candidates[row_hash(row.get(STEP))]
        match = next((index for index, other in enumerate(at_step) if _is_copy(row, other, tests)), None)
        return match is not None and at_step.pop(match) is not None

    return all(any(map(takes_a_copy, _with_steps(row))) for row in _without(old, shared))


def _with_steps(row: Row) -> Iterator[Row]:
    """hubpub 0.1 left the step null in a plain log that calls it `iteration`, for example."""
    for column in () if STEP in row else filter(may_name_step, row):
        yield {STEP if name == column else name: value for name, value in row.items()}
    yield row


def _is_copy(old: Row, new: Row, tests: Sequence[CellTest]) -> bool:
    # hubpub 0.1 did not reach into an object for --reward-column.
    found = {name: new[name] for name in new.keys() - old.keys() if type(old.get(name.partition("/")[0])) is dict}
    if found and "reward" not in old and any(same(new.get("reward"), value) for value in found.values()):
        found["reward"] = new["reward"]
    if _was_misjudged(old, new[MODE]):
        found[MODE] = new[MODE]
    return _is_corrected(old | found, new, tests)


def _was_misjudged(old: Row, mode: str) -> bool:
    """Whether a label, or training keys beside evaluation keys, give the row a mode that hubpub 0.1 did not see."""
    row = {name: value for name, value in old.items() if name != MODE}
    if labelled := labelled_mode(row):
        return mode == labelled
    return old[MODE] == EVAL and mode == TRAIN == metrics_mode(row) and any(map(_OLD_EVAL_KEY.match, row))


def _without(rows: Iterable[Row], hashes: Counter[int]) -> Iterable[Row]:
    left = hashes.copy()
    for row in rows:
        left[key := row_hash(row)] -= 1
        if left[key] < 0:
            yield row


def _is_corrected(old: Any, new: Any, tests: Sequence[CellTest]) -> bool:
    if type(old) is dict and type(new) is dict:
        return old.keys() <= new.keys() and all(_is_corrected(old.get(key), new[key], tests) for key in new)
    if type(old) is list and type(new) is list:
        return len(old) == len(new) and all(_is_corrected(*pair, tests) for pair in zip(old, new, strict=True))
    return same(old, new) or any(test(old, new) for test in tests)


def was_misread(old: Any, new: Any) -> bool:
    """Whether hubpub 0.1 could have made `old` of the CSV or Parquet cell that is now read as `new`."""
    if type(old) is str:
        # Parquet's nanoseconds: a time of day lost three digits, and a duration was ISO text.
        is_cut_time = re.fullmatch(r"[\d:]{8}(\.\d{6})?", old) and str(new).startswith(old)
        return bool(is_cut_time or (re.fullmatch(r"P-?\d+DT.*S", old) and type(new) is not str))
    if type(new) is not str or type(old) in (dict, list):
        return False
    # A CSV cell: `(1,2)` was -1.2, `1e5` was 100000.0, `TRUE` was true, and `-` or `None` was null.
    if old is None:
        return spelling(new) in (Spelling.ERROR, Spelling.NO_VALUE)
    with suppress(ValueError):
        if same(old, float(new)):
            return True
    if spelling(new) in (Spelling.PLAIN, Spelling.POINT):
        return False
    return str(old).lower() == new.strip().lower() or (
        any(map(str.isdecimal, new)) and _digits(str(old)) == _digits(new)
    )


def _digits(text: str) -> str:
    return "".join(str(int(digit)) for digit in re.findall(r"\d", text)).strip("0")


def differ_only_in_masks(old: Any, new: Any) -> bool:
    """Either may be the more masked: hubpub 0.1 missed some secrets, and masked prose after a bare BEGIN line."""
    return type(old) is str and type(new) is str and (_is_masked_copy(new, old) or _is_masked_copy(old, new))


def _is_masked_copy(masked: str, text: str) -> bool:
    first, *others = _MASK.split(masked)
    if not others or not text.startswith(first):
        return False
    position = len(first)
    for part in others[:-1]:
        if (found := text.find(part, position)) < 0:
            return False
        position = found + len(part)
    return text.endswith(others[-1], position)
