"""Turn a tracker's log calls into rows at their training steps, and tables."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from hubpub.formats import jsonl
from hubpub.privacy import local_paths
from hubpub.privacy.prose import is_prose
from hubpub.run import STEP, TIMESTAMP, Logged, Reading, Row
from hubpub.sources.launches import LoggedTable
from hubpub.wording import some

# How many log calls the search for runs looks at.
FIRST_CALLS = 50
_ADDRESS = re.compile(r"\w://|\w@[\w-]{1,63}\.[a-z]{2}")
_STEP_KEY = re.compile(r"(\w+/)?global_step|step")


class Call(NamedTuple):
    """One call of the tracker's `log`."""

    values: Row
    # The tracker's own step. It counts the calls, unless the trainer passes its step.
    counter: int
    timestamp: str | None
    record: int


class TableSource(NamedTuple):
    """Stands in a call's values for a table."""

    digest: str
    read: Callable[[], list[Logged]]


def rows_and_tables(
    calls: list[Call], axes: Mapping[str, str], path: Path, reading: Reading
) -> tuple[list[Logged], list[LoggedTable]]:
    rows: list[Logged] = []
    tables: list[LoggedTable] = []
    media: dict[str, None] = {}
    addresses: dict[str, None] = {}
    paths: dict[str, None] = {}
    for call, (step, axis) in zip(calls, _steps(calls, axes), strict=True):
        plain = {key: value for key, value in call.values.items() if not isinstance(value, TableSource)}
        if not jsonl.check_depth(Logged(plain, path, call.record), reading):
            continue
        row: Row = {}
        for key, value in call.values.items():
            if isinstance(value, TableSource):
                tables.append(LoggedTable(key, step, len(rows), *value))
            elif type(value) is dict and "_type" in value:
                media[key] = None
            elif type(value) in (int, float) or is_prose(key):
                row[key] = value
            elif _ADDRESS.search(ascii(value)):
                addresses[key] = None
            else:
                row[key] = local_paths.shortened(value)
                paths |= {} if repr(row[key]) == repr(value) else {key: None}
        if axis == "step" and reading.step_column != axis:
            row.pop(axis)
        if row.keys() - {axis}:
            # The client writes the keys in a random order.
            row = {STEP: step, TIMESTAMP: call.timestamp} | dict(sorted(row.items()))
            if STEP in call.values and call.values[STEP] != step:
                row |= {STEP: step, f"logged_{STEP}": call.values[STEP]}
            rows.append(
                Logged(row | ({"_step": call.counter} if reading.step_column == "_step" else {}), path, call.record)
            )
    if media:
        reading.note(f"{path}: images, histograms and other media are not published: {some(media, 3)}.")
    if addresses:
        reading.note(f"{path}: values that hold a URL or an e-mail address are not published: {some(addresses, 3)}.")
    if paths:
        reading.note(f"{path}: local paths are cut to their last part in {some(paths, 3)}.")
    return rows, tables


def first_rows(calls: list[Call], axes: Mapping[str, str]) -> list[Row]:
    steps = _steps(calls, axes)
    return [call.values | {STEP: step, TIMESTAMP: call.timestamp} for call, (step, _) in zip(calls, steps, strict=True)]


def _steps(calls: list[Call], axes: Mapping[str, str]) -> list[tuple[int, str | None]]:
    """Each call's training step, and the key that gave it.

    The step is the declared axis of the call's metrics, or else a key such as `eval/global_step`. A call with neither
    takes the tracker's counter if the trainer passes its step to the tracker, and otherwise the previous call's step.
    """
    is_passed = not _counts_calls(calls)
    fractional = {
        key for call in calls for key in set(axes.values()) & call.values.keys() if not _is_whole(call.values[key])
    }

    def is_axis(key: str) -> bool:
        # A step that the trainer passed wins over an epoch, or a step within one.
        return key not in fractional and (
            not is_passed or (key.endswith("step") and (key != "step" or key in axes.values()))
        )

    @cache
    def candidates(keys: frozenset[str]) -> list[str]:
        declared = (_axis_of(key, axes) for key in sorted(keys))
        named = sorted(filter(_STEP_KEY.fullmatch, keys), key=lambda key: (key != STEP, key == "step", key))
        logged_axes = [key for key in sorted(keys) if key in axes.values()]
        return [key for key in dict.fromkeys([*declared, *logged_axes, *named]) if key and key in keys and is_axis(key)]

    keys = [
        next((key for key in candidates(frozenset(values)) if _is_whole(values[key])), None) for values, *_ in calls
    ]
    keyed = [
        (call, key) for call, key in zip(calls, keys, strict=True) if key and (not is_passed or key.endswith(STEP))
    ]
    counter_is_step = all(call.values[key] == call.counter for call, key in keyed)
    steps, step = [], 0
    for call, key in zip(calls, keys, strict=True):
        step = int(call.values[key]) if key else call.counter if counter_is_step else step
        steps.append((step, key))
    return steps


def _counts_calls(calls: list[Call]) -> bool:
    """Whether the tracker's counter only goes up by one. If it skips, the trainer passes its own step."""
    return all(later.counter - call.counter <= 1 for call, later in pairwise(calls))


def has_no_steps(calls: list[Call], axes: Mapping[str, str]) -> bool:
    """Whether the steps are just the numbers of the calls, from 0."""
    return [(index, None) for index in range(len(calls))] == _steps(calls, axes)


def _axis_of(key: str, axes: Mapping[str, str]) -> str | None:
    globs = sorted((glob for glob in axes if glob.endswith("*")), key=len, reverse=True)
    return axes.get(key) or next((axes[glob] for glob in globs if key.startswith(glob[:-1])), None)


def _is_whole(value: Any) -> bool:
    return (type(value) is int or (type(value) is float and value.is_integer())) and abs(value) < 2**62
