"""Read the images that generations name, a row at a time, and leave out those that are gone."""

from collections.abc import Iterable, Iterator

from hubpub.formats.media import CAPTION, ImageFile, NamedImages, read_image
from hubpub.privacy.screen import Screen
from hubpub.run import Columns, Logged, Reading, Row, each_row
from hubpub.runtime.scratch import Scratch
from hubpub.tables import kinds as k
from hubpub.tables.parts import Table, save_part
from hubpub.wording import count, some


def with_images(rows: Iterable[Logged | Columns], screen: Screen, reading: Reading) -> Iterator[Logged | Columns]:
    for item in rows:
        columns = item.cells.values() if isinstance(item, Columns) else [list(item.row.values())]
        if any(type(column) is list and NamedImages in map(type, column) for column in columns):
            yield from (logged._replace(row=_loaded(logged.row, screen, reading)) for logged in each_row([item]))
        else:
            yield item


def _loaded(row: Row, screen: Screen, reading: Reading) -> Row:
    row = dict(row)
    for name, cell in list(row.items()):
        if type(cell) is not NamedImages:
            continue
        row[name] = None
        if screen.leaves_out(name):
            continue
        images = [read_image(item, reading) if type(item) is ImageFile else item for item in cell.items]
        captions = [item.caption if type(item) is ImageFile else None for item in cell.items]
        is_whole = images.count(None) == cell.items.count(None)
        reading.lost_images[name] += not is_whole
        if is_whole:
            row[name] = images if cell.is_list else images[0]
        if any(captions):
            row.setdefault(name + CAPTION, captions if cell.is_list else captions[0])
    return row


def without_lost_columns(table: Table, run_name: str, reading: Reading, scratch: Scratch) -> Table:
    """A column that has no image left would still have its nulls and empty lists."""
    if not (lost := +reading.lost_images):
        return table
    gone = {name for name in lost if table.kinds.get(name) not in (*k.IMAGE_KINDS, k.TEXT)}
    effects = (
        f"`{name}` is " + ("left out" if name in gone else f"null in {count(lost[name], 'row')}") for name in lost
    )
    reading.note(
        f"{run_name}: {some(effects, 3)}, as the images are gone, damaged or outside the given paths. Any that are "
        "published already stay. To add them, also give their folder as a PATH, such as trackio's `media`, or the "
        "WANDB_DATA_DIR (by default ~/.local/share/wandb) of an offline W&B run, before `wandb sync`."
    )
    parts = [
        save_part(part.read(part.types.keys() - gone), scratch, part.stashed) if gone & part.types.keys() else part
        for part in table.parts
    ]
    return Table(parts, {name: kind for name, kind in table.kinds.items() if name not in gone})
