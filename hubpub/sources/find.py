"""Find the runs under the paths that a user names. No log is read beyond its first bytes."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats.text import readable
from hubpub.run import Reading, Run, Source
from hubpub.sources import config_files, launch_logs, own_logs, registry, side_files
from hubpub.sources.claims import MORE_GENERATIONS, OWN_GENERATIONS, OWN_METRICS, TABLE, Claim, RunFiles
from hubpub.sources.folders import newest_change
from hubpub.sources.grouping import Grouping
from hubpub.sources.launch_grouping import short_id
from hubpub.sources.reader import Reader
from hubpub.sources.run_names import CHECKPOINT, LOGGED_STEP, run_folder
from hubpub.sources.unknown_logs import why_no_run
from hubpub.sources.unread import unread_note
from hubpub.sources.walk import MAX_DEPTH, WANDB, walk, wandb_logs_in
from hubpub.wording import some

_Unread = Callable[[Path], str | None]


def find_sources(
    paths: Iterable[Path],
    format: str | None = None,
    *,
    allow_none: bool = False,
    splits: bool = True,
    max_depth: int = MAX_DEPTH,
) -> list[Source]:
    """The runs at or below each path, each once.

    With `allow_none`, a path that holds no run yet is no error. Without `splits`, files of one folder stay one run.
    """
    chosen = None if format is None else registry.reader_named(format)
    grouping, searched, started = Grouping(), list(paths), time.time()
    for path in searched:
        if not (found := _logs_at(path, chosen, max_depth)) and not allow_none:
            raise _no_run(path, chosen)
        root = path.resolve()
        for file, file_claim in found:
            grouping.add(file, file_claim, root)
    runs = grouping.runs()
    if not runs and searched and not allow_none:
        raise _no_run(searched[0], chosen)
    notes = []
    if grouping.left_out:
        notes.append(
            f"Not published, as probably the console output of the runs below it: {some(grouping.left_out, 3)}. "
            "If it is another run's, push it by itself."
        )
    read: set[Path] = set()

    def is_taken(path: Path) -> bool:
        # A live trainer may have added a log since the search. The next push reads it.
        return path in read or (newest_change([path]) > started and claim_unnamed(path, chosen) is not None)

    unread = partial(unread_note, is_taken=is_taken, run_folders={files.folder for files in runs})
    sources = []
    for files in runs:
        reader = chosen or registry.reader_for(files)
        whole = _source(files, reader, unread, notes if files is runs[0] else [])
        parts = reader.separate_runs(files) if splits and files.partial and not files.launches else []
        sources += [_source(one, reader, unread) for one in parts] if len(parts) > 1 else [whole]
    read.update(path for source in sources for path in source.files)
    return sources


def _logs_at(path: Path, chosen: Reader | None, max_depth: int) -> list[tuple[Path, Claim]]:
    with readable(path):
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
        if path.is_dir():
            return list(_logs_under(path, chosen, max_depth))
        if not path.is_file():
            raise InputError(f"{path} is a pipe or a device, and can be read only once. Save it to a file.")
        return [(path, claim)] if (claim := registry.claim(path, chosen, named=True)) else []


def claim_unnamed(path: Path, chosen: Reader | None) -> Claim | None:
    """The claim on a file that a search found, as opposed to a file that the user named."""
    try:
        return registry.claim(path, chosen, named=False)
    except InputError:
        # Only the check for a console log reads enough to fail. Most text files are not logs, so ignore the file.
        return None


def _logs_under(root: Path, chosen: Reader | None, max_depth: int) -> Iterator[tuple[Path, Claim]]:
    in_checkpoints = {name for reader in registry.READERS for name in reader.logs_in_checkpoints}
    # For each folder inside a whole run, that run's folder.
    inside: dict[Path, Path] = {}
    for visit in walk(root, max_depth):
        is_checkpoint = visit.depth and CHECKPOINT.fullmatch(visit.folder.name)
        files = [path for path in visit.files if not is_checkpoint or path.name in in_checkpoints]
        files += wandb_logs_in(visit.folder / WANDB) if WANDB in visit.passed_over else []
        found = {path: claim for path in files if (claim := claim_unnamed(path, chosen))}
        if run := inside.get(visit.folder):
            found = {path: claim for path, claim in found.items() if _belongs_to(run, path.parent, claim)}
        elif any(claim.role.ends_search for claim in found.values()):
            run = visit.folder
        yield from found.items()
        if is_checkpoint or any(path.suffix == ".wandb" for path in visit.files):
            visit.subfolders.clear()
        elif run:
            visit.subfolders[:] = [folder for folder in visit.subfolders if _may_be_part_of(run, folder)]
            inside |= dict.fromkeys(visit.subfolders, run)


def _may_be_part_of(run: Path, folder: Path) -> bool:
    is_part = LOGGED_STEP.fullmatch(folder.name) or run_folder(folder, holds_dumps=True).resolve() == run.resolve()
    return bool(is_part) and os.access(folder, os.R_OK | os.X_OK)


def _belongs_to(run: Path, folder: Path, claim: Claim) -> bool:
    if claim.role.ends_search or claim.run_name or claim.role.holds_launches:
        return claim.role.holds_launches
    return registry.reader_named(claim.role.reader).run_folder(folder, claim).resolve() == run.resolve()


def _source(files: RunFiles, reader: Reader, unread: _Unread, notes: Sequence[str] = ()) -> Source:
    beside = side_files.find(files.folder)
    configs = [] if files.partial else config_files.find(files.folder)
    table_reader = registry.reader_named(TABLE.reader)
    tables = files.of(TABLE) if reader is not table_reader else []

    def read(reading: Reading) -> Run:
        run = own_logs.add_to(reader.read(files, reading), files, reading)
        if tables:
            more = table_reader.read(files, reading)
            run = replace(run, metrics=[*run.metrics, *more.metrics], generations=[*run.generations, *more.generations])
        run = launch_logs.add_to(run, files, reader, reading)
        for note in filter(None, [*notes, None if files.partial else unread(files.folder)]):
            reading.note(note)
        if not files.partial or files.launches:
            run = replace(run, generations_setting=reader.generations_setting)
        settings = config_files.settings(configs, reading) | run.hyperparameters
        return side_files.add_to(replace(run, partial=files.partial, hyperparameters=settings), beside)

    first = next(iter(files.roles))
    is_one_file = len(files.roles) == 1 and (files.partial or files.name != files.folder.resolve().name)
    own = files.of(OWN_METRICS, OWN_GENERATIONS, MORE_GENERATIONS)
    own += [path for launch in files.launches for path in (launch.path, *launch.other_files)]
    inputs = list(dict.fromkeys([*reader.inputs(files), *tables, *own, *beside, *configs]))
    tracked = [launch for launch in files.launches if not launch.is_console]
    return Source(
        reader.name,
        first if is_one_file else files.folder,
        files.name,
        inputs,
        read,
        files.folder,
        launches=lambda: [launch.digest for launch in files.launches],
        tracker_id=short_id(tracked[-1]) if tracked else None,
    )


def _no_run(path: Path, chosen: Reader | None) -> InputError:
    if path.is_file() and (claim := claim_unnamed(path, chosen)):
        return InputError(f"{path} is a log of {claim.role.reader} that has no metrics yet. Push it once it has.")
    if reason := why_no_run(path):
        return InputError(f"{path} holds no run. {reason}")
    readers = [chosen] if chosen else registry.READERS
    looked_for = "".join(f"\n  {reader.name}: {reader.looks_for}" for reader in readers)
    tables = [one.name for one in sorted(path.glob("*")) if claim_unnamed(one, registry.reader_named(TABLE.reader))]
    advice = (
        f"To publish a table such as {tables[0]}, give its path."
        if tables
        else "Give the trainer's output folder, or one log file, as the PATH."
    )
    return InputError(
        f"{path} holds no run. Looked there, and up to {MAX_DEPTH} folders below, for:{looked_for}\n{advice}"
    )
