"""Cut logs into chunks of work. Chunks end between steps, so the chunks of an ordered log do not overlap."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby
from typing import Any

from hubpub.formats import jsonl
from hubpub.formats.jsonl import Block
from hubpub.formats.limits import Keys
from hubpub.formats.text import utf8_pieces
from hubpub.run import Columns, JsonLines, Log, Logged, Reading, StepLog, in_columns
from hubpub.staging.images import with_images
from hubpub.staging.rules import Rules
from hubpub.staging.segments import Segments

CHUNK_BYTES = 12 * 2**20
_STEP = re.compile(rb'"(?:global_)?step": ?(\d+)')
# About how many bytes some values take in Arrow, and the images among them.
_Size = tuple[int, list[bytes]]


@dataclass(frozen=True)
class Piece:
    """About one block of a log: unparsed lines, or rows or columns from a reader."""

    content: Block | Columns | Sequence[Logged]
    size: int
    rules: Rules


def chunks(
    logs: Sequence[Log], rules: Rules, reading: Reading, segments: Segments, on_read: Callable[[int], None]
) -> Iterator[list[Piece]]:
    chunk: list[Piece] = []
    size = 0
    for piece in _pieces(logs, rules, reading, segments, on_read):
        if size >= CHUNK_BYTES or size + piece.size > 2 * CHUNK_BYTES:
            head, tail = _split_at_new_step(chunk[-1], piece) if chunk and size < 2 * CHUNK_BYTES else (None, piece)
            if tail:
                if done := [*chunk, *filter(None, [head])]:
                    yield done
                chunk, size, piece = [], 0, tail
        chunk.append(piece)
        size += piece.size
    if chunk:
        yield chunk


def _pieces(
    logs: Sequence[Log], rules: Rules, reading: Reading, segments: Segments, on_read: Callable[[int], None]
) -> Iterator[Piece]:
    for log in segments.logs(logs):
        if isinstance(log, JsonLines):
            reward_column = rules.reward_column or log.reward_key
            log_rules = replace(rules, rename=log.rename, defaults=log.defaults, reward_column=reward_column)
            blocks = segments.blocks(log, utf8_pieces(log.path, jsonl.BLOCK_BYTES, on_read), reading)
            yield from (Piece(block, len(block.data), log_rules) for block in blocks)
        else:
            rows = segments.steps(log) if isinstance(log, StepLog) else log()
            rows = rows if rules.is_metrics else with_images(rows, rules.screen, reading)
            for content, size in _gathered(rows, reading):
                on_read(size)
                yield Piece(content, size, rules)


def _gathered(rows: Iterable[Logged | Columns], reading: Reading) -> Iterator[tuple[Columns | list[Logged], int]]:
    """Gather a reader's rows or small batches into blocks, each with its size."""
    measured = _measured(rows, reading, Keys())
    for layout, items in groupby(measured, lambda pair: pair[0].layout if isinstance(pair[0], Columns) else None):
        join = _in_columns if layout is None else Columns.concatenated
        block: list[Any] = []
        size, last_images = 0, None
        for item, (item_size, images) in items:
            # A row group stores an image once, so the rows that share it stay together.
            if size >= (2 * CHUNK_BYTES if images and images == last_images else jsonl.BLOCK_BYTES):
                yield join(block), size
                block, size = [], 0
            block.append(item)
            size, last_images = size + item_size, images
        if block:
            yield join(block), size


def _measured(rows: Iterable[Logged | Columns], reading: Reading, keys: Keys) -> Iterator[tuple[Any, _Size]]:
    """A batch with images is given row by row, as it may be far larger than a row group."""
    for item in rows:
        if isinstance(item, Columns):
            sizes = list(map(_size, item.cells.values()))
            if any(images for _, images in sizes):
                yield from _measured(item.rows(), reading, keys)
            else:
                yield item, (sum(size for size, _ in sizes), [])
        elif jsonl.check_depth(item, reading):
            # The workers count keys too, but only after a whole chunk has been read, which is slow for tiny rows.
            keys.add([item.row], item.file)
            yield item, _size(list(item.row.values()))


def _in_columns(rows: list[Logged]) -> Columns | list[Logged]:
    """The rows as columns, if they all have the same keys."""
    names = list(rows[0].row)
    if any(list(logged.row) != names for logged in rows):
        return rows
    return next(in_columns(rows))


def _size(values: Any) -> _Size:
    """Of a list of JSON values, or an Arrow array."""
    if type(values) is not list:
        return values.get_total_buffer_size(), []
    size, images = 0, []
    while values:
        types = set(map(type, values))
        size += 8 * len(values)
        if str in types:
            size += sum(map(len, values if len(types) == 1 else (value for value in values if type(value) is str)))
        if bytes in types:
            images += [value for value in values if type(value) is bytes]
        nested = () if types.isdisjoint((list, dict)) else (value for value in values if type(value) in (list, dict))
        values = list(chain.from_iterable(value if type(value) is list else value.values() for value in nested))
    return size + sum(map(len, images)), images


def _split_at_new_step(previous: Piece, piece: Piece) -> tuple[Piece | None, Piece | None]:
    """Split `piece` into the rows that continue the last step of `previous`, and the rest.

    The split point is a guess. A wrong guess only makes the later sort slower.
    """
    step, content, length = _step_at(previous, _length(previous) - 1), piece.content, _length(piece)
    if step is None or piece.size > CHUNK_BYTES or _step_at(piece, 0) != step:
        return None, piece
    at = bisect_left(range(length), True, key=lambda position: _step_at(piece, position) != step)
    if at == length:
        return piece, None
    if not isinstance(content, Block):
        size = piece.size * at // length
        return Piece(content[:at], size, piece.rules), Piece(content[at:], piece.size - size, piece.rules)
    lines = jsonl.count_lines(content.data[:at])
    head = Block(content.file, content.first_line, lines, content.data[:at])
    tail = Block(content.file, content.first_line + lines, content.line_count - lines, content.data[at:])
    return Piece(head, at, piece.rules), Piece(tail, length - at, piece.rules)


def _length(piece: Piece) -> int:
    return len(piece.content.data if isinstance(piece.content, Block) else piece.content)


def _step_at(piece: Piece, position: int) -> object:
    """The step at `position`, which is a row index for parsed rows and a byte offset for unparsed lines."""
    if not isinstance(piece.content, Block):
        single = piece.content[position : position + 1]
        return (single if isinstance(single, Columns) else next(in_columns(single))).logged_steps()[0]
    data = piece.content.data
    match = _STEP.search(data, data.rfind(b"\n", 0, position) + 1, data.find(b"\n", position))
    return match and match[1]
