"""The recorder's rollouts, step by step. Only the batches that a journal lists count."""

import io
import re
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from hubpub.formats import jsonl, recording
from hubpub.formats.media import ImageFile, named_row, read_image
from hubpub.run import EVAL_SET, MODE, STEP, SUPERSEDED, Logged, Reading, Row, StepRows, step_rows
from hubpub.sources.trainers.trl.recording import RecordedBatch, RecordedTraining, note_gaps
from hubpub.wording import some

_BATCH = re.compile(rb'\{"batch": ?([0-9]{1,18}),')
_HAS_IMAGE = f'"{recording.IMAGE_KEY}"'.encode()


class _RolloutLine(NamedTuple):
    batch: RecordedBatch
    number: int
    text: bytes


def steps(training: RecordedTraining, reading: Reading) -> Iterator[StepRows]:
    note_gaps(training, reading)
    for journal, batches in training.batches.items():
        path = recording.rollouts_path(journal.path)
        lines = _whole_batches(path, {batch.scored.batch: batch for batch in batches if batch.scored.rollouts}, reading)
        for step, at_step in groupby(lines, lambda line: line.batch.scored.step):
            # In the published order, so that the row groups of one step need no merging.
            ordered = sorted(at_step, key=lambda line: line.batch.scored.mode)
            facts = ascii(list(dict.fromkeys(line.batch for line in ordered))).encode()
            yield step_rows(step, [facts, *(line.text for line in ordered)], partial(_rows, path, ordered, reading))


def _whole_batches(path: Path, batches: dict[int, RecordedBatch], reading: Reading) -> Iterator[_RolloutLine]:
    """A kill leaves a batch that the journal lacks. A copy of a live folder may lack the journal's last batches."""
    short: list[_RolloutLine] = []
    unseen = set(batches.values())
    for batch, group in groupby(_lines(path, batches, reading), lambda line: line.batch):
        if short:
            reading.bad_line(path, short[0].number, "the batch that begins here has lost or gained a line")
        lines = list(group)
        short, sound = ([], short + lines) if len(lines) == batch.scored.rollouts else (lines, short)
        unseen -= {line.batch for line in sound}
        yield from sound
    if lacking := sorted({batch.scored.step for batch in unseen}):
        reading.note(f"{path} lacks rollouts of step {some(lacking)} that were recorded. Copy it again if it was cut.")


def _lines(path: Path, batches: dict[int, RecordedBatch], reading: Reading) -> Iterator[_RolloutLine]:
    for block in jsonl.blocks(path, reading) if path.exists() else ():
        for number, text in enumerate(io.BytesIO(block.data), block.first_line):
            if (batch := _BATCH.match(text)) and int(batch[1]) in batches:
                yield _RolloutLine(batches[int(batch[1])], number, text)


def _rows(path: Path, lines: list[_RolloutLine], reading: Reading) -> Iterator[Logged]:
    image = lru_cache(maxsize=8)(partial(_image, path.parent / recording.IMAGES, reading))
    for batch, number, text in lines:
        try:
            row = jsonl.parse_line(text).get("row")
        except jsonl.BadLine as error:
            reading.bad_line(path, number, str(error))
            continue
        if type(row) is not dict:
            reading.bad_line(path, number, "it has no `row`")
            continue
        if _HAS_IMAGE in text:
            row = named_row(_with_images(row, image), lambda _: None)
        labels = {STEP: batch.scored.step, MODE: batch.scored.mode, SUPERSEDED: batch.is_superseded}
        yield Logged(row | labels | ({EVAL_SET: batch.eval_set} if batch.eval_set else {}), path, number)


def _with_images(cell: Any, image: Any) -> Any:
    if type(cell) is list:
        return [_with_images(item, image) for item in cell]
    if type(cell) is dict and recording.IMAGE_KEY in cell:
        return image(str(cell[recording.IMAGE_KEY]))
    return {key: _with_images(item, image) for key, item in cell.items()} if type(cell) is dict else cell


def _image(folder: Path, reading: Reading, name: str) -> Row | None:
    """Whatever a line says, only a file of that folder is read, and no link."""
    path = folder / name
    is_own = recording.IMAGE_NAME.fullmatch(name) and not (path.is_symlink() or folder.is_symlink())
    if cell := read_image(ImageFile("", path if is_own else None, None, None), reading):
        return cell
    reading.note(f"{folder} lacks recorded images, which are left out. Restore them, and push again.")
    return None
