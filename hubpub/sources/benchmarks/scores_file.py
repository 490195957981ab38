"""What lm-eval and lighteval share: one JSON file of scores, whose name has the time that its samples' files have."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from hubpub.errors import InputError
from hubpub.formats.shapes import shaped
from hubpub.formats.text import head, is_cut_json, read_document, read_json, tail
from hubpub.run import Reading, Row
from hubpub.sources.benchmarks.files import time_in
from hubpub.wording import some

Shape = TypeVar("Shape")


def holds(path: Path, mark: bytes, is_own: Callable[[Row], bool]) -> bool:
    """Only a file with the `mark` near one end is parsed. A broken one is judged by its first key."""
    try:
        if not (start := head(path)).startswith(b"{") or not re.search(mark, start + tail(path, 2**16)):
            return False
    except InputError:
        return False
    try:
        return is_own(read_json(path))
    except InputError:
        return bool(re.match(rb'\{\s*"(results|config_general)":\s*\{', start))


def finished(path: Path, shape: type[Shape], harness: str, reading: Reading) -> Shape | None:
    """The file's content. None, with a note, if it is empty or cut."""
    try:
        return shaped(read_json(path), shape, path, harness)
    except InputError:
        if not is_cut_json(read_document(path)):
            raise
    reading.note(f"{path} is empty or cut short, so its evaluation gives no score.")
    return None


def note_unfinished(samples: Path, reading: Reading) -> None:
    reading.note(f"{samples.parent}: the samples of {time_in(samples)} have no results file, so they give no score.")


def note_averages(names: list[str], reading: Reading) -> None:
    if names:
        reading.note(f"Averages over tasks are left out: {some(names)}.")


def scored(
    task: str, values: Mapping[str, Any], stderr_key: Callable[[str], str], reading: Reading
) -> Iterator[tuple[str, float, float | None]]:
    """Each metric's key, value and standard error."""
    errors = set(map(stderr_key, values))
    for key, value in values.items():
        if key not in errors and (number := _number(value)) is not None:
            yield key, number, _number(values.get(stderr_key(key)))
        elif key not in errors:
            reading.note(f"{some([key])} of {some([task])} is not a number, and is left out.")


def _number(value: Any) -> float | None:
    try:
        # lm-eval writes some of NumPy's numbers as text.
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None
