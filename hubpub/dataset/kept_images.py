"""Give a source's rows the images that they were published with. A tracker deletes its files once it has sent them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from hubpub.dataset.state import RunState
from hubpub.run import GENERATIONS, MODE, STEP, UNKNOWN, Logged, Reading, Row
from hubpub.runtime.scratch import Scratch
from hubpub.staging.logs import stage_logs
from hubpub.staging.rules import Rules
from hubpub.tables import kinds as k
from hubpub.tables.matching import row_hash
from hubpub.tables.parts import Part, Table
from hubpub.tables.sorting import NO_STEP, sort_steps


class _Row(NamedTuple):
    """A row without its values, so that only a row group's images are ever in memory."""

    part: Part
    position: int
    mode: str
    # A hash for each of the cells that it has, of those that are kept.
    cells: frozenset[tuple[str, int]]


def with_published_images(
    new: Table, published: RunState, names: Collection[str], key_of: Callable[[Row], int], scratch: Scratch
) -> Table:
    """`names` are the published columns to keep, and `key_of` tells rows apart without them."""

    def has_gaps(part: Part) -> bool:
        return any(name not in part.types or part.read([name])[name].null_count for name in names)

    def alike(table: Table) -> dict[object, list[_Row]]:
        groups: dict[object, list[_Row]] = defaultdict(list)
        for part in table.parts:
            for position, row in enumerate(Table([part], table.kinds).logged_rows()):
                cells = frozenset((name, row_hash(row[name])) for name in names if name in row)
                groups[row.get(STEP), key_of(row)].append(_Row(part, position, row[MODE], cells))
        return groups

    def is_near(part: Part) -> bool:
        outline = published.outline(part)
        last = NO_STEP if outline.rows_without_step else outline.last_step or 0
        return steps[0] <= last and (outline.first_step or 0) <= steps[-1]

    digests, old = set(published.details.row_groups[GENERATIONS]), published.table(GENERATIONS)
    if not len(steps := sort_steps(part for part in new.parts if part.digest not in digests and has_gaps(part))):
        return new
    old = Table(list(filter(is_near, old.parts)), old.kinds).copied(scratch)
    known = alike(old)
    pairs = (pair for key, rows in (alike(new) if known else {}).items() for pair in _pairs(rows, known.get(key, [])))
    if not (twins := {(id(row.part), row.position): twin for row, twin in pairs}):
        return new
    parts = {id(part): part for part in old.parts}

    @lru_cache(2)
    def published_rows(part: int) -> list[Row]:
        return list(Table([parts[part]], old.kinds).logged_rows())

    def filled() -> Iterator[Logged]:
        for part in new.parts:
            for position, row in enumerate(Table([part], new.kinds).logged_rows()):
                if twin := twins.get((id(part), position)):
                    kept = published_rows(id(twin.part))[twin.position]
                    # A copy, or the row group's list of rows would hold all their images.
                    row = row | {name: kept[name] for name, _ in twin.cells}
                yield Logged(row, Path(GENERATIONS), position + 1)

    # Staged again, as the row groups must be cut anew.
    rules = Rules(is_metrics=False, as_text=frozenset(name for name in new.kinds if new.kinds[name] in k.CATCH_ALLS))
    table = stage_logs([filled], rules, Reading(), "allow", scratch).table
    return Table(table.parts, k.join_all([new.kinds, table.kinds]))


def _pairs(rows: list[_Row], published: list[_Row]) -> Iterator[tuple[_Row, _Row]]:
    """Of rows that differ only in their images, each with the published one that has more. None is used twice."""
    free = list(published)
    for row in sorted(rows, key=lambda row: -len(row.cells)):
        fitting = (old for old in free if row.cells <= old.cells)
        same_mode = (old for old in fitting if row.mode == old.mode or UNKNOWN in (row.mode, old.mode))
        if twin := next(same_mode, None):
            free.remove(twin)
            yield from [(row, twin)] if row.cells < twin.cells else []
