"""Cut logs into chunks of work. Chunks end between steps, so the chunks of an ordered log do not overlap."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from hubpub.formats import jsonl
from hubpub.formats.jsonl import Block
from hubpub.formats.limits import Keys
from hubpub.run import JsonLines, Log, Logged, Reading
from hubpub.staging.rules import Rules

CHUNK_BYTES = 12 * 2**20
_STEP = re.compile(rb'"(?:global_)?step": ?(\d+)')


@dataclass(frozen=True)
class Piece:
    """About one block of a log: either unparsed lines, or rows from a reader."""

    content: Block | Sequence[Logged]
    size: int
    rules: Rules


def chunks(
    logs: Iterable[Log], rules: Rules, reading: Reading, on_read: Callable[[int], None]
) -> Iterator[list[Piece]]:
    chunk: list[Piece] = []
    size = 0
    for piece in _pieces(logs, rules, reading, on_read):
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


def _pieces(logs: Iterable[Log], rules: Rules, reading: Reading, on_read: Callable[[int], None]) -> Iterator[Piece]:
    for log in logs:
        if isinstance(log, JsonLines):
            own_rules = replace(rules, rename=log.rename, defaults=log.defaults)
            yield from (Piece(block, len(block.data), own_rules) for block in jsonl.blocks(log.path, reading, on_read))
            continue
        rows: list[Logged] = []
        size, keys = 0, Keys()
        for logged in log():
            if jsonl.is_too_deep(logged.row):
                reading.bad_line(logged.file, logged.line, jsonl.TOO_DEEP)
                continue
            # The workers count keys too, but only after a whole chunk has been read, which is slow for tiny rows.
            keys.add([logged.row], logged.file)
            rows.append(logged)
            size += sum(8 if type(value) is float else 8 + len(str(value)) for value in logged.row.values())
            if size >= jsonl.BLOCK_BYTES:
                yield Piece(rows, size, rules)
                rows, size = [], 0
        if rows:
            yield Piece(rows, size, rules)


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
        row = piece.content[position].row
        return row.get("global_step", row.get("step"))
    data = piece.content.data
    match = _STEP.search(data, data.rfind(b"\n", 0, position) + 1, data.find(b"\n", position))
    return match and match[1]
