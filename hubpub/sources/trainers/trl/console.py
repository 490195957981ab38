"""The dicts that the Trainer prints. They are rounded and have no step, so the progress bar has to give it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from hubpub.formats import console
from hubpub.metrics.matching import is_rounded_copy
from hubpub.run import MODE, STEP, Logged, Reading, Row
from hubpub.sources.console_logs import dict_at, report_broken
from hubpub.sources.trainers.trl.trainer_log import is_training_row
from hubpub.sources.trainers.trl.trainer_state import mode_of

ROW = re.compile(rb"\{'(?:loss|eval_\w+|eps)': ['\d.n-][^\n]{0,20000}?'epoch': ")
_MARKS = re.compile(rb"%\||\{'")
# The Trainer's bars have no label, unlike `Loading weights:  33%|###| 1/3`. A bar is wiped before a dict is printed.
_TOKEN = re.compile(
    r"(?P<label>: +)?\b\d{1,3}%\|[^|\r]{0,400}\| *(?P<step>\d{1,12})/(?P<total>\d{1,12})|(?P<wipe>\r {10,1000}\r)"
    r"|(?P<dict>\{'(?:loss|eps|(?:eval|test|train)_[^']{1,200})': )"
)
_NUMBER = re.compile(r"-?(\d{1,30}(\.\d+)?(e[-+]?\d+)?|nan|inf)")
_EPOCH_ROUNDING = 0.0101


class _Printed(NamedTuple):
    logged: Logged
    # For each bar's total, the count that it last showed. The bar that moved last comes last.
    bars: dict[int, int]
    follows_bar: bool


def rows(path: Path, reading: Reading) -> Iterator[Logged]:
    printed, wiped_at = _scan(path, reading)
    training = [entry for entry in printed if is_training_row(entry.logged.row)]
    if all(entry.follows_bar for entry in training):
        steps = _steps_by_last_bar(printed)
    else:
        steps = _steps_by_wipes(printed, wiped_at)
    for (logged, _, _), step in zip(printed, steps, strict=True):
        # ms-swift prints its step.
        printed_step = re.match(r"\d{1,18}(?=/|$)", str(logged.row.get("global_step/max_steps", logged.row.get(STEP))))
        yield logged._replace(row=logged.row | {STEP: int(printed_step[0]) if printed_step else step})


def after(exact: Sequence[Logged], printed: list[Logged]) -> list[Logged]:
    """The printed rows that come after those of a better log, such as the steps since the last checkpoint."""
    last = next((logged.row for logged in reversed(exact) if is_training_row(logged.row)), None)
    if last is None:
        return [] if exact else printed
    copy = next((at for at in reversed(range(len(printed))) if is_rounded_copy(printed[at].row, last)), len(printed))
    known = [logged.row for logged in exact if logged.row[STEP] >= last[STEP]]
    return [logged for logged in printed[copy + 1 :] if not any(is_rounded_copy(logged.row, row) for row in known)]


def _scan(path: Path, reading: Reading) -> tuple[list[_Printed], list[int]]:
    """The dicts, and the steps at which the first bar made way for something to be printed."""
    printed: list[_Printed] = []
    bars: dict[int, int] = {}
    wiped: dict[tuple[int, int], None] = {}
    last_bar, is_wiped, has_moved = None, False, False
    for number, line, is_ended in console.lines(path, _MARKS, reading):
        position = 0
        while token := _TOKEN.search(line, position):
            position = token.end()
            if token["dict"]:
                row, position = dict_at(line, token.start())
                if row is None:
                    report_broken(path, number, is_ended, reading)
                elif "epoch" in row or mode_of(row) == "eval":
                    row = {MODE: mode_of(row)} | {key: _unquoted(value) for key, value in row.items()}
                    printed.append(_Printed(Logged(row, path, number), dict(bars), has_moved))
                    has_moved = has_moved and not is_training_row(row)
            elif token["wipe"]:
                is_wiped = True
            elif not token["label"]:
                bar = total, step = int(token["total"]), int(token["step"])
                if is_wiped and bar == last_bar:
                    wiped[bar] = None
                has_moved = has_moved or bars.get(total) != step
                bars.pop(total, None)
                bars[total], last_bar, is_wiped = step, bar, False
    first_total = next(iter(wiped), (None,))[0]
    return printed, [step for total, step in wiped if total == first_total and step]


def _unquoted(value: Any) -> Any:
    """transformers 5 prints each number as text."""
    return float(value) if type(value) is str and _NUMBER.fullmatch(value) else value


def _steps_by_last_bar(printed: list[_Printed]) -> list[int | None]:
    """An evaluation has a bar of its own, so its row takes the count of the bar that training rows follow."""
    totals = [next(reversed(entry.bars)) if is_training_row(entry.logged.row) else None for entry in printed]
    total, steps = next(filter(None, totals), 0), []
    for entry, entry_total in zip(printed, totals, strict=True):
        total = entry_total or total
        steps.append(entry.bars.get(total))
    return steps


def _steps_by_wipes(printed: list[_Printed], wiped_at: list[int]) -> list[int | None]:
    """Redirected output is buffered, so the dicts come long after their bars. Each still left a wipe behind.

    The epochs must bear the result out, or no row gets a step.
    """
    training: list[Row] = [entry.logged.row for entry in printed if is_training_row(entry.logged.row)]
    with suppress(LookupError, TypeError):
        per_step = training[-1]["epoch"] / wiped_at[len(training) - 1]
        pairs = list(zip(training, wiped_at, strict=False))
        are_even = len({b - a for (_, a), (_, b) in pairwise(pairs[1:-1])}) < 2
        if are_even and all(
            abs(row["epoch"] - step * per_step) < _EPOCH_ROUNDING * max(1, row["epoch"]) for row, step in pairs
        ):
            steps: list[int | None] = []
            waiting, (row, step) = iter(pairs), pairs[0]
            for entry in printed:
                if is_training_row(entry.logged.row):
                    row, step = next(waiting)
                steps.append(step if entry.logged.row.get("epoch") == row["epoch"] else None)
            return steps
    return [None] * len(printed)
