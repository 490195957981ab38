"""Find the runs under the paths that a user names. No log is read beyond its first bytes."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats.text import readable
from hubpub.run import Reading, Run, Source
from hubpub.runtime.ordering import natural_order
from hubpub.sources import config_files, own_logs, registry, side_files
from hubpub.sources.claims import OWN_GENERATIONS, OWN_METRICS, TABLE, Claim, RunFiles
from hubpub.sources.grouping import Grouping
from hubpub.sources.reader import Reader
from hubpub.sources.run_names import CHECKPOINT, LOGGED_STEP, run_folder
from hubpub.sources.unread import TRACKER_ADVICE, trackers_in, unread_note
from hubpub.sources.walk import MAX_DEPTH, walk


def find_sources(
    paths: Iterable[Path], format: str | None = None, *, allow_none: bool = False, splits: bool = True
) -> list[Source]:
    """The runs at or below each path, each once.

    With `allow_none`, a path that holds no run yet is no error. Without `splits`, files of one folder stay one run.
    """
    chosen = None if format is None else registry.reader_named(format)
    grouping = Grouping()
    for path in paths:
        with readable(path):
            if not path.exists():
                raise InputError(f"{path} does not exist. Check the path.")
            if path.is_dir():
                found = list(_logs_under(path, chosen))
            elif path.is_file():
                found = [(path, claim)] if (claim := registry.claim(path, chosen, named=True)) else []
            else:
                raise InputError(f"{path} is a pipe or a device, and can be read only once. Save it to a file.")
        if not found and not allow_none:
            raise _no_run(path, chosen)
        root = path.resolve()
        for file, file_claim in found:
            grouping.add(file, file_claim, root)
    runs = [(files, chosen or registry.reader_for(files)) for files in grouping.runs()]
    read: set[Path] = set()
    unread = partial(unread_note, read=read, run_folders={files.folder for files, _ in runs})
    sources = []
    for files, reader in runs:
        whole, parts = _source(files, reader, unread), reader.separate_runs(files) if splits and files.partial else []
        sources += [replace(_source(one, reader, unread), whole=whole) for one in parts] if len(parts) > 1 else [whole]
    read.update(path for source in sources for path in source.files)
    return sources


def claim_unnamed(path: Path, chosen: Reader | None) -> Claim | None:
    """The claim on a file that a search found, as opposed to a file that the user named."""
    try:
        return registry.claim(path, chosen, named=False)
    except InputError:
        # Only the check for a console log reads enough to fail. Most text files are not logs, so ignore the file.
        return None


def _logs_under(root: Path, chosen: Reader | None) -> Iterator[tuple[Path, Claim]]:
    in_checkpoints = {name for reader in registry.READERS for name in reader.logs_in_checkpoints}
    # For each folder inside a whole run, that run's folder.
    inside: dict[Path, Path] = {}
    for visit in walk(root):
        is_checkpoint = visit.depth and CHECKPOINT.fullmatch(visit.folder.name)
        files = [path for path in visit.files if not is_checkpoint or path.name in in_checkpoints]
        found = {path: claim for path in files if (claim := claim_unnamed(path, chosen))}
        if run := inside.get(visit.folder):
            found = {path: claim for path, claim in found.items() if _belongs_to(run, path.parent, claim)}
        elif any(claim.role.ends_search for claim in found.values()):
            run = visit.folder
        yield from found.items()
        if is_checkpoint:
            visit.subfolders.clear()
        elif run:
            visit.subfolders[:] = [folder for folder in visit.subfolders if _may_be_part_of(run, folder)]
            inside |= dict.fromkeys(visit.subfolders, run)


def _may_be_part_of(run: Path, folder: Path) -> bool:
    is_part = LOGGED_STEP.fullmatch(folder.name) or run_folder(folder, holds_dumps=True).resolve() == run.resolve()
    return bool(is_part) and os.access(folder, os.R_OK | os.X_OK)


def _belongs_to(run: Path, folder: Path, claim: Claim) -> bool:
    if claim.role.ends_search or claim.run_name:
        return False
    return registry.reader_named(claim.role.reader).run_folder(folder, claim).resolve() == run.resolve()


def _source(files: RunFiles, reader: Reader, unread: Callable[[Path], str | None]) -> Source:
    beside = side_files.find(files.folder)
    configs = [] if files.partial else config_files.find(files.folder)
    table_reader = registry.reader_named(TABLE.reader)
    tables = files.of(TABLE) if reader is not table_reader else []

    def read(reading: Reading) -> Run:
        run = own_logs.add_to(reader.read(files, reading), files, reading)
        if tables:
            more = table_reader.read(files, reading)
            run = replace(run, metrics=[*run.metrics, *more.metrics], generations=[*run.generations, *more.generations])
        if not files.partial and (note := unread(files.folder)):
            reading.note(note)
        settings = config_files.settings(configs, reading) | run.hyperparameters
        return side_files.add_to(replace(run, partial=files.partial, hyperparameters=settings), beside)

    first = next(iter(files.roles))
    is_one_file = len(files.roles) == 1 and (files.partial or files.name != files.folder.resolve().name)
    own = files.of(OWN_METRICS, OWN_GENERATIONS)
    inputs = list(dict.fromkeys([*reader.inputs(files), *tables, *own, *beside, *configs]))
    return Source(reader.name, first if is_one_file else files.folder, files.name, inputs, read, _former_names(files))


def _former_names(files: RunFiles) -> list[str]:
    """The names that hubpub 0.1 may have given the run. It put `myrun/weights/checkpoint-8` in the run `weights`."""
    folders = {path.parent for path in files.roles}
    inner = (folder.relative_to(files.folder) for folder in folders if folder.is_relative_to(files.folder))
    return sorted({name for folder in inner for name in folder.parts}, key=natural_order, reverse=True)


def _no_run(path: Path, chosen: Reader | None) -> InputError:
    if trackers := trackers_in(path):
        return InputError(
            f"{path} holds no run, but files of {' and '.join(trackers)}, which hubpub does not read. {TRACKER_ADVICE}"
        )
    readers = [chosen] if chosen else registry.READERS
    looked_for = "".join(f"\n  {reader.name}: {reader.looks_for}" for reader in readers)
    return InputError(
        f"{path} holds no run. Looked there, and up to {MAX_DEPTH} folders below, for:{looked_for}\n"
        "Give the trainer's output folder, or one log file, as the PATH."
    )
