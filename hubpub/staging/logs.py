"""Stage one table's logs: parse, scan, sort and compress chunk by chunk, on every core."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from hubpub.formats import jsonl
from hubpub.formats.jsonl import Block
from hubpub.formats.limits import Keys
from hubpub.metrics.step_guard import check_file_name
from hubpub.run import STEP, Columns, Log, Logged, Reading, Row, until_exact
from hubpub.runtime.parallel import ordered_map
from hubpub.runtime.scratch import Scratch
from hubpub.staging import bulk
from hubpub.staging.attempts import Stint, stints_in
from hubpub.staging.bulk import Shape, shape_of
from hubpub.staging.chunks import Piece, chunks
from hubpub.staging.rules import Rules
from hubpub.staging.secrets import Policy, Redactor, may_hold_secret
from hubpub.staging.segments import Segments
from hubpub.tables import kinds as k
from hubpub.tables.batch import Batch, encode
from hubpub.tables.conform import concat
from hubpub.tables.parts import Part, Table, save_part
from hubpub.tables.schema import choose_columns
from hubpub.tables.screening import screened_batch, screened_row
from hubpub.tables.sorting import merge_sorted, sorted_rows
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
    # The columns of which this is true in some batch.
    stored_as_floats: set[str] = field(default_factory=set)
    may_hold_integers: set[str] = field(default_factory=set)
    # The files that are named for one step and have rows of another, with both steps.
    strays: dict[Path, tuple[int, object]] = field(default_factory=dict)
    # The files that have rows of the step that they are named for.
    well_named: set[Path] = field(default_factory=set)
    # The order in which generations were logged.
    stints: list[Stint] = field(default_factory=list)

    @property
    def table(self) -> Table:
        return Table(self.parts, choose_columns(self.kinds))

    @property
    def text_with_widened_integers(self) -> frozenset[str]:
        """Text columns in which a logged 12 may have been stored as 12.0 before the first text value was seen."""
        widened = self.stored_as_floats & self.may_hold_integers
        return frozenset(name for name in widened if self.kinds[name] in k.CATCH_ALLS)

    def add(self, other: "Staged") -> None:
        self.parts += other.parts
        self.kinds = k.join_all([self.kinds, other.kinds])
        self.lineages |= other.lineages
        self.saw_lineage(other.last_lineage)
        self.masked += other.masked
        self.inherited_rows += other.inherited_rows
        self.stored_as_floats |= other.stored_as_floats
        self.may_hold_integers |= other.may_hold_integers
        self.strays |= other.strays
        self.well_named |= other.well_named
        self.stints += other.stints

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
    segments: Segments | None = None,
) -> Staged:
    keys = Keys()

    def stage_chunk(pieces: list[Piece]) -> Staged:
        return ChunkStager(reading, Redactor(secrets), keys).stage(pieces, scratch)

    def stage_all() -> Staged:
        staged, all_chunks = Staged(), chunks(logs, rules, reading, segments or Segments(), on_read)
        for done in ordered_map(stage_chunk, all_chunks, MOST_WORKERS):
            staged.add(done)
        return staged

    staged = until_exact(stage_all)
    for path, (named, logged) in staged.strays.items():
        # An iteration may have many steps.
        if path not in staged.well_named and not path.parent.name.startswith("iter"):
            check_file_name(path, named, [logged], reading)
    if not rules.is_metrics:
        staged.parts = list(merge_sorted(staged.table, scratch).parts)
    return staged


class ChunkStager:
    """Stages one chunk: in bulk where that gives the exact result, and otherwise row by row.

    Types come from its own rows only, so its bytes do not depend on threads or on later rows.
    """

    def __init__(self, reading: Reading, redactor: Redactor, keys: Keys) -> None:
        self._reading = reading
        self._redactor = redactor
        self._keys = keys
        self._staged = Staged(masked=redactor.masked)
        self._sample: list[Row] = []
        self._shape: Shape | None = None

    def stage(self, pieces: list[Piece], scratch: Scratch) -> Staged:
        rules = pieces[0].rules
        blocks = [piece.content for piece in pieces if isinstance(piece.content, Block)]
        gaps = _SAMPLE_GAPS if len(blocks) <= _SAMPLE_GAPS else 1
        self._sample = [row for block in blocks for row in self._sampled(block, _spaced_lines(block, gaps), rules)]
        del blocks
        self._shape = shape_of(self._sample, rules) if self._sample else None
        for group in _packed(self._all_batches(pieces)):
            batch = concat(group)
            table = batch.table if rules.is_metrics else sorted_rows(batch.table)
            stints = [] if rules.is_metrics else stints_in(batch.table)
            self._staged.add(Staged([save_part(table, scratch, batch.stashed)], dict(batch.kinds), stints=stints))
        return self._staged

    def _all_batches(self, pieces: list[Piece]) -> Iterator[Batch]:
        while pieces:
            # Take the pieces out of the list, so that their raw lines are freed once they are parsed.
            alike = [pieces.pop(0) for _ in range(_count_alike(pieces))]
            together = self._together(alike) if len(alike) > 1 else None
            for batch in [together] if together else (batch for piece in alike for batch in self._watched(piece)):
                self._watch_numbers(batch)
                yield batch

    def _watched(self, piece: Piece) -> Iterator[Batch]:
        step = piece.rules.defaults.get(STEP)
        for batch in self._batches(piece):
            if step is not None and isinstance(piece.content, Block):
                for logged in batch.table[STEP].unique().to_pylist():
                    if logged == step:
                        self._staged.well_named.add(piece.content.file)
                    else:
                        self._staged.strays[piece.content.file] = step, logged
            yield batch

    def _together(self, pieces: list[Piece]) -> Batch | None:
        """Parse several steps' files in one call, which costs Arrow about as much as 300 kB of lines.

        None unless every row logs the step that its file is named for, and nothing else needs a closer look.
        """
        blocks = [piece.content for piece in pieces if isinstance(piece.content, Block)]
        counts, rules = [block.line_count for block in blocks], _for_any_step(pieces[0].rules)
        if not self._shape or "step" not in self._shape.typed.names:
            return None
        lines = b"".join(block.data for block in blocks)
        parsed = bulk.parse(Block(blocks[0].file, 0, sum(counts), lines), self._shape, rules)
        steps = np.repeat([piece.rules.defaults[STEP] for piece in pieces], counts)
        if not parsed or not np.array_equal(parsed[0].table[STEP].to_numpy(), steps):
            return None
        self._staged.well_named.update(block.file for block in blocks)
        return self._unless_suspect(*parsed, rules)

    def _unless_suspect(self, batch: Batch, lineage: str | None, rules: Rules) -> Batch | None:
        if self._is_suspect(batch := _screened(batch, rules)):
            return None
        self._staged.saw_lineage(lineage)
        return batch

    def _batches(self, piece: Piece) -> Iterator[Batch]:
        content, rules = piece.content, piece.rules
        if isinstance(content, Block | Columns):
            parsed = self._in_bulk(content, rules)
            if parsed and (batch := self._unless_suspect(*parsed, rules)):
                yield batch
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
        rows = list(jsonl.good_rows(lines))
        self._flattened(rows, rules, block.file)
        return rows

    def _flattened(self, rows: Iterable[Row], rules: Rules, file: Path) -> list[_Flat]:
        flat = list(filter(None, map(rules.flatten, rows)))
        self._keys.add((row for row, _ in flat), file)
        return flat

    def _exact(self, rows: Sequence[Logged], flat: list[_Flat], rules: Rules) -> Batch | None:
        batch = _screened(encode([row for row, _ in flat], as_text=rules.as_text), rules)
        if self._is_suspect(batch):
            screened = [
                logged._replace(row=screened_row(pair[0], rules.screen, is_metrics=rules.is_metrics))
                for logged in rows
                if (pair := rules.flatten(logged.row))
            ]
            batch = encode([logged.row for logged in self._redactor.rows(screened)], as_text=rules.as_text)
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
                self._staged.stored_as_floats.add(name)
            is_number = kind.endswith((k.INT, k.FLOAT))
            if is_number and name not in self._staged.may_hold_integers and not _are_all_fractions(columns.get(name)):
                self._staged.may_hold_integers.add(name)


def _screened(batch: Batch, rules: Rules) -> Batch:
    """This comes before the search for secrets, so that one which would not be published does not stop the push."""
    return screened_batch(batch, rules.screen, is_metrics=rules.is_metrics)


def _are_all_fractions(column: pa.ChunkedArray | None) -> bool:
    if column is None or not pa.types.is_floating(column.type):
        return False
    values = column.to_numpy()
    return not (values == np.floor(values)).any()


def _count_alike(pieces: list[Piece]) -> int:
    """How many of the first pieces are files of one step each, with the same rules, and fit in a block. At least 1."""
    rules, count, size = _for_any_step(pieces[0].rules), 0, 0
    for piece in pieces:
        size += piece.size
        if STEP not in piece.rules.defaults or _for_any_step(piece.rules) != rules or size > jsonl.BLOCK_BYTES:
            break
        count += 1
    return max(count, 1)


def _for_any_step(rules: Rules) -> Rules:
    return replace(rules, defaults={key: value for key, value in rules.defaults.items() if key != STEP})


def _spaced_lines(block: Block, gaps: int) -> Iterator[bytes]:
    """The first line, the last, and some evenly between."""
    data = block.data
    positions = (number * (len(data) - 1) // gaps for number in range(gaps + 1))
    for start in sorted({data.rfind(b"\n", 0, position) + 1 for position in positions}):
        yield data[start : data.find(b"\n", start)]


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
