"""Pass rows through a `Screen`: one by one, or as stored columns, where only cells that may change are decoded."""

import json
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hubpub.privacy.prose import is_generations_prose, is_prose
from hubpub.privacy.screen import Screen
from hubpub.run import Row
from hubpub.runtime.parallel import ordered_map
from hubpub.runtime.scratch import Scratch
from hubpub.tables import kinds as k
from hubpub.tables.batch import Batch, json_fields_text, json_text, loaded
from hubpub.tables.conform import conform, map_texts
from hubpub.tables.json_cells import json_cell
from hubpub.tables.kinds import Kinds
from hubpub.tables.parts import Part, Table, save_part
from hubpub.tables.schema import FIXED, JSON_FIELDS, LINEAGE, OTHER_FIELDS

ALWAYS_KEPT = frozenset({*FIXED, *LINEAGE})


def screened_row(row: Row, screen: Screen, *, is_metrics: bool) -> Row:
    """For a flat row. The functions below must give the same values."""
    names, prose = screen.names(row.keys() - ALWAYS_KEPT), _prose_among(row, is_metrics)
    return {
        names.get(name, name): screen.value(value, names[name], in_prose=name in prose) if name in names else value
        for name, value in row.items()
        if name in names or name in ALWAYS_KEPT
    }


def screened_batch(batch: Batch, screen: Screen, *, is_metrics: bool) -> Batch:
    """The very same batch if nothing changes."""
    kinds = _screened_kinds(batch.kinds, screen)
    rows = _screened_rows(batch.table, batch.kinds, screen, is_metrics)
    return batch if rows is batch.table and kinds == batch.kinds else Batch(rows, kinds)


def screened_table(table: Table, screen: Screen, scratch: Scratch, *, is_metrics: bool) -> Table:
    """The very same table if nothing changes. To tell that, only the columns that may change are read."""
    prose = () if screen.drops else _prose_among(table.kinds, is_metrics)
    texts = [name for name, kind in table.kinds.items() if kind.endswith(k.CATCH_ALLS) and name not in prose]
    texts = [name for name in texts if screen.drops or not table.kinds[name].endswith(k.IMAGE)]

    def changes(part: Part) -> bool:
        rows = part.read([JSON_FIELDS, OTHER_FIELDS, *texts])
        return _screened_rows(rows, table.kinds, screen, is_metrics) is not rows

    def screened(part: Part) -> Part:
        return save_part(_screened_rows(table.read(part), table.kinds, screen, is_metrics).combine_chunks(), scratch)

    kinds = _screened_kinds(table.kinds, screen)
    if kinds == table.kinds and not any(ordered_map(changes, table.parts)):
        return table
    return Table(list(ordered_map(screened, table.parts)), kinds)


def _prose_among(names: Collection[str], is_metrics: bool) -> set[str]:
    return set(filter(is_prose if is_metrics else is_generations_prose, names))


def _screened_kinds(kinds: Kinds, screen: Screen) -> Kinds:
    names = screen.names(kinds.keys() - ALWAYS_KEPT)
    kinds = {**kinds, **dict.fromkeys(_broken_messages(kinds, screen), k.JSON)}
    return {names.get(name, name): kind for name, kind in kinds.items() if name in names or name in ALWAYS_KEPT}


def _broken_messages(kinds: Kinds, screen: Screen) -> Iterator[str]:
    """The columns of messages that lose a key, and so no longer fit their type."""
    for name in (name for name, kind in kinds.items() if kind == k.MESSAGES):
        if any(drop.covers(f"{name}/{key}") for drop in screen.drops for key in ("role", "content")):
            yield name


def _screened_rows(rows: pa.Table, kinds: Kinds, screen: Screen, is_metrics: bool) -> pa.Table:
    if broken := set(_broken_messages(kinds, screen)).intersection(rows.column_names):
        placed = {name: k.JSON if name in broken else kinds[name] for name in rows.column_names if name not in FIXED}
        rows = conform(rows, (), kinds, placed)
    logged = [name for name in rows.column_names if name not in ALWAYS_KEPT]
    names, prose = screen.names(logged), _prose_among(kinds, is_metrics)
    columns = dict(zip(rows.column_names, rows.columns, strict=True))
    changed = {
        name: cells
        for name, new in names.items()
        if (cells := _screened_cells(columns[name], new, columns[JSON_FIELDS], screen, name in prose)) is not None
    }
    others = columns[OTHER_FIELDS]
    if _holds_any(others, screen.clues("", in_prose=False)):

        def screened_others(text: str | None) -> str | None:
            kept = text and screened_row(json.loads(text), screen, is_metrics=True)
            return json_text(kept) if kept else None

        if not (cells := pa.chunked_array(map_texts(others, screened_others))).equals(others):
            changed[OTHER_FIELDS] = cells
    if list(names.values()) == logged and not changed:
        return rows

    def marks(text: str | None) -> str | None:
        kept = tuple(names[name] for name in json.loads(text or "[]") if name in names)
        return json_fields_text(kept) if kept else None

    columns |= changed | {JSON_FIELDS: map_texts(columns[JSON_FIELDS], marks)}
    return pa.table({names.get(name, name): columns[name] for name in columns if name in names or name in ALWAYS_KEPT})


def _screened_cells(
    column: pa.ChunkedArray, name: str, marks: pa.ChunkedArray, screen: Screen, in_prose: bool
) -> pa.ChunkedArray | None:
    """None if no cell changes."""
    if isinstance(column.type, pa.JsonType):
        return _screened_json(column, name, marks, screen, in_prose)
    if screen.drops and column.type in (k.arrow_type(k.IMAGE), k.arrow_type(k.IMAGES)):
        images = pa.chunked_array([[screen.value(cell, name, in_prose=True) for cell in loaded(column)]], column.type)
        return None if images.equals(column) else images
    is_list = column.type == k.arrow_type(k.LIST + k.TEXT)
    if not (is_list or pa.types.is_string(column.type)):
        return None
    if not _holds_any(pc.list_flatten(column) if is_list else column, screen.clues(name, in_prose=in_prose)):
        return None
    as_logged = partial(screen.value, name=name, in_prose=in_prose)
    if is_list:
        cells = pa.chunked_array([list(map(as_logged, column.to_pylist()))], column.type)
    else:
        is_json = pc.match_substring(marks, json.dumps(name, ensure_ascii=False)).fill_null(False)
        texts, encoded = (pc.if_else(is_json, *choice) for choice in ((None, column), (column, None)))
        decoded = map_texts(encoded, lambda text: text and screen.encoded(text, name, in_prose=in_prose))
        cells = pc.coalesce(decoded, map_texts(texts, as_logged))
    return None if cells.equals(column) else cells


def _screened_json(
    column: pa.ChunkedArray, name: str, marks: pa.ChunkedArray, screen: Screen, in_prose: bool
) -> pa.ChunkedArray | None:
    texts = column.cast(pa.string())
    if not _holds_any(texts, screen.clues(name, in_prose=in_prose)):
        return None
    is_text = pc.match_substring(marks, json.dumps(name, ensure_ascii=False)).to_pylist()
    cells = [
        screen.encoded(cell, name, in_prose=in_prose) if is_marked else screen.value(cell, name, in_prose=in_prose)
        for cell, is_marked in zip(loaded(column), is_text, strict=True)
    ]
    screened = pa.chunked_array([[None if cell is None else json_cell(cell) for cell in cells]], pa.string())
    return None if screened.equals(texts) else screened.cast(column.type)


def _holds_any(column: pa.ChunkedArray, clues: Sequence[str]) -> bool:
    """It may say yes in error, since it searches the bytes of all cells at once."""
    if not clues or column.null_count == len(column):
        return False
    texts = (memoryview(text).cast("B") for chunk in column.chunks if (text := chunk.buffers()[2]))
    return "" in clues or any(map(_search(clues).find_matches_as_indexes, texts))


@lru_cache(maxsize=64)
def _search(clues: tuple[str, ...]) -> Any:
    from ahocorasick_rs import BytesAhoCorasick, MatchKind

    return BytesAhoCorasick([clue.encode() for clue in clues], MatchKind.LeftmostFirst)
