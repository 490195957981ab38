"""LLaMA-Factory's `trainer_log.jsonl`, which goes on past the last checkpoint, and is the only log of its PPO."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from hubpub.formats import jsonl
from hubpub.formats.text import first_line, unzipped_name
from hubpub.metrics.matching import is_close
from hubpub.run import MODE, STEP, Logged, Reading, Row
from hubpub.sources.trainers.trl.trainer_state import mode_of

_STEP_KEY = "current_steps"


def is_progress_log(path: Path) -> bool:
    return unzipped_name(path) == "trainer_log.jsonl" and _STEP_KEY.encode() in first_line(path)


def added_to(rows: list[Logged], progress_rows: list[Logged]) -> Iterator[Logged]:
    """The Trainer's rows with the progress log's keys added, and the progress log's other rows in their places."""
    progress: defaultdict[int, list[Logged]] = defaultdict(list)
    for logged in progress_rows:
        progress[logged.row[STEP]].append(logged)
    last_at = {logged.row[STEP]: index for index, logged in enumerate(rows)}
    waiting = sorted(progress.keys() - last_at.keys(), reverse=True)
    for index, logged in enumerate(rows):
        step = logged.row[STEP]
        while waiting and waiting[-1] < step:
            yield from progress[waiting.pop()]
        copy = next((other for other in progress[step] if _is_copy(other.row, logged.row)), None)
        progress[step] = [other for other in progress[step] if other is not copy]
        yield logged._replace(row=copy.row | logged.row) if copy else logged
        if last_at[step] == index:
            yield from progress[step]
    yield from (logged for step in reversed(waiting) for logged in progress[step])


def read(paths: list[Path], reading: Reading) -> Iterator[Logged]:
    for row, path, line in (logged for log in paths for logged in jsonl.rows(log, reading)):
        if type(step := row.pop(_STEP_KEY, None)) is int:
            # Old versions log every key in every row, with null where it does not apply.
            values = {key: value for key, value in row.items() if value is not None}
            yield Logged({MODE: mode_of(values), **values, STEP: step}, path, line)
        else:
            reading.bad_line(path, line, f"it has no whole `{_STEP_KEY}`")


def _is_copy(progress: Row, row: Row) -> bool:
    has_same_kind = progress[MODE] == row[MODE] and ("loss" in progress) == ("loss" in row)
    return has_same_kind and all(is_close(progress[key], row[key]) for key in progress.keys() & row.keys())
