"""Find runs in what trainers leave on disk."""

from collections.abc import Iterable
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats.text import readable
from hubpub.run import Source
from hubpub.sources import registry, walk
from hubpub.sources.grouping import Grouping
from hubpub.sources.registry import FORMATS, Reader

__all__ = ["FORMATS", "find_sources"]


def find_sources(paths: Iterable[Path], format: str | None = None, *, allow_none: bool = False) -> list[Source]:
    """The runs at or below each path, each once. With `allow_none`, a path that holds no run yet is no error."""
    chosen = None if format is None else registry.reader_named(format)
    grouping = Grouping()
    for path in paths:
        with readable(path):
            if not path.exists():
                raise InputError(f"{path} does not exist. Check the path.")
            if path.is_dir():
                found = list(walk.run_files(path, chosen))
            elif path.is_file():
                found = [(path, kind)] if (kind := registry.kind_of(path, chosen, is_named=True)) else []
            else:
                raise InputError(f"{path} is a pipe or a device, and can be read only once. Save it to a file.")
        if not found and not allow_none:
            raise _no_run(path, chosen)
        root = path.resolve()
        for file, file_kind in found:
            grouping.add(file, file_kind, root)
    return [registry.source(files, chosen) for files in grouping.runs()]


def _no_run(path: Path, chosen: Reader | None) -> InputError:
    looked_for = "".join(
        f"\n  {reader.FORMAT}: {reader.LOOKS_FOR}" for reader in ([chosen] if chosen else registry.READERS)
    )
    return InputError(
        f"{path} holds no run. Looked there, and up to {walk.MAX_DEPTH} folders below, for:{looked_for}\n"
        "Give the trainer's output folder, or one log file, as the PATH."
    )
