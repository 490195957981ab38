"""Stage one table's logs: parse, scan, sort and compress chunk by chunk, on every core."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from hubpub.formats import jsonl
from hubpub.formats.jsonl import Block
from hubpub.formats.limits import Keys
from hubpub.run import STEP, Columns, Log, Logged, Reading, Row
from hubpub.runtime.parallel import ordered_map
from hubpub.runtime.scratch import Scratch
from hubpub.staging import bulk
from hubpub.staging.chunks import Piece, chunks
from hubpub.staging.cursor import Follower
from hubpub.staging.rules import Rules
from hubpub.staging.secrets import Policy, Redactor, may_hold_secret
from hubpub.staging.shapes import Shape, shape_of
from hubpub.tables import kinds as k
from hubpub.tables.batch import Batch, encode
from hubpub.tables.conform import concat
from hubpub.tables.parts import Part, Table, save_part
from hubpub.tables.schema import choose_columns
from hubpub.tables.sorting import merged, sorted_rows
from hubpub.tables.viewer_limits import MAX_COLUMNS

# Each worker holds about 60 MB, and the single thread that reads the file cannot keep many more workers busy.
MOST_WORKERS = 8
MAX_PART_BYTES = 48 * 2**20
_SAMPLE_GAPS = 8
_MOST_UNFIT_LINES = 1000
_ROWS_PER_BATCH = bulk.MAX_CELLS // MAX_COLUMNS
# A flat row, and the JSON text of its lineage fields.
_Flat = tuple[Row, str | None]


@dataclass
class Staged:
    """The result of staging a chunk or a whole table."""

    parts: list[Part] = field(default_factory=list)
    kinds: dict[str, k.Kind] = field(default_factory=dict)
    # Each distinct set of lineage fields in the rows, as JSON text, in order of first appearance.
    lineages: dict[str, None] = field(default_factory=dict)
    last_lineage: str | None = None
    masked: Counter[str] = field(default_factory=Counter)
    inherited_rows: int = 0
    # `floats` were stored as floats in some batch. `wholes` may have been logged as integers in some batch.
    floats: set[str] = field(default_factory=set)
    wholes: set[str] = field(default_factory=set)
    # A file that is named for one step has rows of another.
    has_strays: bool = False

    @property
    def table(self) -> Table:
        return Table(self.parts, choose_columns(self.kinds))

    @property
    def blurred(self) -> frozenset[str]:
        """Text columns in which a logged 12 may have been stored as 12.0 before the first text value was seen."""
        return frozenset(name for name in self.floats & self.wholes if self.kinds[name] == k.TEXT)

    def add(self, other: "Staged") -> None:
        self.parts += other.parts
        for name, kind in other.kinds.items():
            self.kinds[name] = k.join(self.kinds.get(name, kind), kind)
        self.lineages |= other.lineages
        self.saw_lineage(other.last_lineage)
        self.masked += other.masked
        self.inherited_rows += other.inherited_rows
        self.floats |= other.floats
        self.wholes |= other.wholes
        self.has_strays |= other.has_strays

    def saw_lineage(self, lineage: str | None) -> None:
        if lineage:
            self.lineages[lineage], self.last_lineage = None, lineage


def stage_logs(
    logs: Sequence[Log],
    rules: Rules,
    reading: Reading,
    secrets: Policy,
    scratch: Scratch,
    on_read: Callable[[int], None] = lambda _: None,
    follower: Follower | None = None,
) -> Staged:
    keys = Keys()

    def stage_chunk(pieces: list[Piece]) -> Staged:
        return _Chunk(reading, Redactor(secrets), keys).stage(pieces, scratch)

    staged = Staged()
    for done in ordered_map(stage_chunk, chunks(logs, rules, reading, follower or Follower(), on_read), MOST_WORKERS):
        staged.add(done)
    if not rules.is_metrics:
        staged.parts = list(merged(staged.table, scratch).parts)
    return staged


class _Chunk:
    """Stages one chunk. Types come from its own rows only, so its bytes do not depend on threads or on later rows."""

    def __init__(self, reading: Reading, redactor: Redactor, keys: Keys) -> None:
        self._reading = reading
        self._redactor = redactor
        self._keys = keys
        self._staged = Staged(masked=redactor.masked)
        self._sample: list[Row] = []
        self._shape: Shape | None = None

    def stage(self, pieces: list[Piece], scratch: Scratch) -> Staged:
        rules = pieces[0].rules
        blocks = (piece.content for piece in pieces if isinstance(piece.content, Block))
        self._sample = [row for block in blocks for row in self._sampled(block, _sampled_lines(block.data), rules)]
        self._shape = shape_of(self._sample, rules) if self._sample else None
        for group in _packed(self._all_batches(pieces)):
            batch = concat(group)
            table = batch.table if rules.is_metrics else sorted_rows(batch.table)
            self._staged.add(Staged([save_part(table, scratch, batch.stashed)], dict(batch.kinds)))
        return self._staged

    def _all_batches(self, pieces: list[Piece]) -> Iterator[Batch]:
        while pieces:
            step = pieces[0].rules.defaults.get(STEP)
            # Pop each piece, so that its raw lines are freed once they are parsed.
            for batch in self._batches(pieces.pop(0)):
                self._watch_numbers(batch)
                self._staged.has_strays |= step is not None and batch.table[STEP].unique().to_pylist() != [step]
                yield batch

    def _batches(self, piece: Piece) -> Iterator[Batch]:
        content, rules = piece.content, piece.rules
        if isinstance(content, Block | Columns):
            parsed = self._in_bulk(content, rules)
            if parsed and not self._is_suspect(parsed[0]):
                self._staged.saw_lineage(parsed[1])
                yield parsed[0]
                return
            content = list(self._rows(content))
        groups = [content[start : start + _ROWS_PER_BATCH] for start in range(0, len(content), _ROWS_PER_BATCH)]
        # Flatten every group first: encoding rows with too many keys would take far longer than refusing them.
        flats = [self._flattened((logged.row for logged in rows), rules, rows[-1].file) for rows in groups]
        for rows, flat in zip(groups, flats, strict=True):
            if batch := self._exact(rows, flat, rules):
                yield batch

    def _rows(self, block: Block | Columns) -> Iterator[Logged]:
        if isinstance(block, Block):
            return jsonl.block_rows(block, self._reading.bad_line)
        return (logged for logged in block.rows() if jsonl.check_depth(logged, self._reading))

    def _in_bulk(self, block: Block | Columns, rules: Rules) -> tuple[Batch, str | None] | None:
        """Stage the block with Arrow. If lines do not fit the shape, extend it with them, and retry once."""
        if isinstance(block, Columns):
            self._keys.add([block.cells], block.places[0][0])
            return bulk.convert(block, rules)
        if not self._shape:
            return None
        if parsed := bulk.parse(block, self._shape, rules):
            return parsed
        unfit = islice(self._shape.unfit_lines(block.data), _MOST_UNFIT_LINES)
        sample = self._sample + self._sampled(block, unfit, rules)
        shape = shape_of(sample, rules)
        if not shape or shape == self._shape:
            return None
        self._sample, self._shape = sample, shape
        return bulk.parse(block, shape, rules)

    def _sampled(self, block: Block, lines: Iterable[bytes], rules: Rules) -> list[Row]:
        """Parse lines to learn a shape from. Arrow reads no key that a shape lacks, so this counts its keys too."""
        rows = list(_parsed(lines))
        self._flattened(rows, rules, block.file)
        return rows

    def _flattened(self, rows: Iterable[Row], rules: Rules, file: Path) -> list[_Flat]:
        flat = list(filter(None, map(rules.flatten, rows)))
        self._keys.add((row for row, _ in flat), file)
        return flat

    def _exact(self, rows: Sequence[Logged], flat: list[_Flat], rules: Rules) -> Batch | None:
        batch = encode([row for row, _ in flat], as_text=rules.as_text)
        if self._is_suspect(batch):
            flat = list(filter(None, (rules.flatten(logged.row) for logged in self._redactor.rows(rows))))
            batch = encode([row for row, _ in flat], as_text=rules.as_text)
        self._staged.inherited_rows += len(rows) - len(flat)
        for _, lineage in flat:
            self._staged.saw_lineage(lineage)
        return batch if flat else None

    def _is_suspect(self, batch: Batch) -> bool:
        return self._redactor.policy != "allow" and may_hold_secret(batch)

    def _watch_numbers(self, batch: Batch) -> None:
        columns = dict(zip(batch.table.column_names, batch.table.columns, strict=True))
        for name, kind in batch.kinds.items():
            if kind.endswith(k.FLOAT):
                self._staged.floats.add(name)
            is_number = kind.endswith((k.INT, k.FLOAT))
            if is_number and name not in self._staged.wholes and not _are_all_fractions(columns.get(name)):
                self._staged.wholes.add(name)


def _are_all_fractions(column: pa.ChunkedArray | None) -> bool:
    if column is None or not pa.types.is_floating(column.type):
        return False
    values = column.to_numpy()
    return not (values == np.floor(values)).any()


def _sampled_lines(data: bytes) -> Iterator[bytes]:
    """The first line, the last, and some evenly between."""
    positions = (number * (len(data) - 1) // _SAMPLE_GAPS for number in range(_SAMPLE_GAPS + 1))
    for start in sorted({data.rfind(b"\n", 0, position) + 1 for position in positions}):
        yield data[start : data.find(b"\n", start)]


def _parsed(lines: Iterable[bytes]) -> Iterator[Row]:
    for line in lines:
        with suppress(jsonl.BadLine):
            yield jsonl.parse_line(line)


def _packed(batches: Iterator[Batch]) -> Iterator[list[Batch]]:
    """Group batches into row groups: usually one per chunk, but several if the rows are sparse or very large."""
    group: list[Batch] = []
    names: set[str] = set()
    rows = size = 0
    for batch in batches:
        names.update(batch.table.column_names)
        rows, size = rows + len(batch.table), size + batch.table.get_total_buffer_size()
        if group and (rows * min(len(names), MAX_COLUMNS) > bulk.MAX_CELLS or size > MAX_PART_BYTES):
            yield group
            group, names = [], set(batch.table.column_names)
            rows, size = len(batch.table), batch.table.get_total_buffer_size()
        group.append(batch)
    if group:
        yield group
