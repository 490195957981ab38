"""Find the runs under the paths that a user names.

Most logs are known by their names and first bytes. A text file that may be a console log is searched further, and a log
is read whole only where that decides which runs there are: a W&B chart, or a log that another launch may continue.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats.text import readable
from hubpub.naming import as_run_name, name_from_folder
from hubpub.run import Reading, Run, Source
from hubpub.sources import merging, registry, run_names, side_files
from hubpub.sources.benchmarks.among_runs import SeenEvaluations, holds_evaluations, is_of_run
from hubpub.sources.benchmarks.files import COMMAND, HARNESS_FILE
from hubpub.sources.folders import newest_change
from hubpub.sources.grouping import Log, group
from hubpub.sources.launches import Launch
from hubpub.sources.leftovers import Leftovers
from hubpub.sources.reader import Reader
from hubpub.sources.roles import MORE_GENERATIONS, OWN_GENERATIONS, OWN_METRICS, TABLE, Role, RunFiles
from hubpub.sources.run_names import CHECKPOINT, LOGGED_STEP, run_folder
from hubpub.sources.trackers.tensorboard import EVENTS
from hubpub.sources.trainings import Training, is_here
from hubpub.sources.unread import holds_images, unread_note, why_no_run
from hubpub.sources.walk import MAX_DEPTH, WANDB, check_searchable, walk, wandb_logs_in
from hubpub.wording import some

_Unread = Callable[[Path], str | None]


def find_sources(
    paths: Iterable[Path],
    format: str | None = None,
    *,
    allow_none: bool = False,
    splits: bool = True,
    max_depth: int = MAX_DEPTH,
    seen: SeenEvaluations | None = None,
) -> list[Source]:
    """The runs at or below each path, each once.

    With `allow_none`, a path that holds no run yet is no error. Without `splits`, a W&B chart stays one run, and so
    do renamed states. `seen` collects the evaluations among them.
    """
    chosen = None if format is None else registry.reader_named(format)
    searched, started = list(paths), time.time()
    logs: list[Log] = []
    evaluations = seen or SeenEvaluations()
    for path in searched:
        found = [log for log in _logs_at(path, chosen, max_depth, evaluations) if is_of_run(*log, evaluations)]
        if not found and not allow_none and not (searched[1:] and holds_images(path)):
            raise _no_run(path, chosen)
        root = path.resolve()
        logs += [Log(file, role, root) for file, role in found]
    runs, left_out = group(logs)
    if not runs and searched and not allow_none:
        raise _no_run(searched[0], chosen)
    notes = []
    if left_out:
        notes.append(
            f"Not published, as probably the console output of the runs below it: {some(left_out, 3)}. "
            "If it is another run's, push it by itself."
        )
    read: set[Path] = set()

    real_folder = cache(Path.resolve)

    @cache
    def really_read() -> set[Path]:
        """A run's folder and its files may be spelt in different ways, or be reached through different links."""
        return {real_folder(path.parent) / path.name for path in read}

    def is_taken(path: Path) -> bool:
        if path in read or not really_read().isdisjoint((real_folder(path.parent) / path.name, path.resolve())):
            return True
        if evaluations.left_out and (path in evaluations.left_out or HARNESS_FILE.fullmatch(path.name)):
            evaluations.left_out.add(path)
            return True  # One note tells of them all.
        # A live trainer may have added a log since the search. The next push reads it.
        return newest_change([path]) > started and bool(claim_unnamed(path, chosen))

    unread = partial(unread_note, is_taken=is_taken, run_folders={real_folder(files.folder) for files in runs})
    sources: list[Source] = []
    roots = frozenset(path.resolve() for path in searched)
    for files in runs:
        reader = chosen or registry.reader_for(files)
        for part in reader.separate_runs(files, splits):
            sources.append(replace(_source(part, reader, unread, [] if sources else notes), roots=roots))
    read.update(path for source in sources for path in source.files)
    return sources


def _logs_at(path: Path, chosen: Reader | None, max_depth: int, seen: SeenEvaluations) -> list[tuple[Path, Role]]:
    check_searchable(path)
    with readable(path):
        if path.is_dir():
            return list(_logs_under(path, chosen, max_depth, seen))
        # With --format, a trainer's reader would take any file that is named.
        if holds_evaluations(path):
            seen.left_out.add(path)
            return []
        return [(path, role)] if (role := registry.claim(path, chosen, named=True)) else []


def claim_unnamed(path: Path, chosen: Reader | None) -> Role | None:
    """The role of a file that a search found, as opposed to a file that the user named."""
    try:
        return registry.claim(path, chosen, named=False)
    except InputError:
        # Only the check for a console log reads enough to fail. Most text files are not logs, so ignore the file.
        return None


def _logs_under(
    root: Path, chosen: Reader | None, max_depth: int, seen: SeenEvaluations
) -> Iterator[tuple[Path, Role]]:
    in_checkpoints = {name for reader in registry.READERS for name in reader.logs_in_checkpoints}
    # For each folder inside a whole run, that run's folder.
    inside: dict[Path, Path] = {}
    for visit in walk(root, max_depth):
        is_checkpoint = visit.depth and CHECKPOINT.fullmatch(visit.folder.name)
        files = [path for path in visit.files if not is_checkpoint or path.name in in_checkpoints]
        files += wandb_logs_in(visit.folder / WANDB) if WANDB in visit.passed_over else []
        found = {path: role for path in files if (role := claim_unnamed(path, chosen))}
        if run := inside.get(visit.folder):
            found = {path: role for path, role in found.items() if _belongs_to(run, path.parent, role)}
        elif any(role.ends_search for role in found.values()):
            run = visit.folder
        yield from found.items()
        subfolders = set(visit.subfolders)
        if is_checkpoint or any(path.suffix == ".wandb" for path in visit.files):
            visit.subfolders.clear()
        elif run:
            visit.subfolders[:] = [folder for folder in visit.subfolders if _may_be_part_of(run, folder)]
            inside |= dict.fromkeys(visit.subfolders, run)
        seen.look(visit.files, subfolders.difference(visit.subfolders))


def _may_be_part_of(run: Path, folder: Path) -> bool:
    is_part = LOGGED_STEP.fullmatch(folder.name) or run_folder(folder, holds_dumps=True).resolve() == run.resolve()
    return bool(is_part) and os.access(folder, os.R_OK | os.X_OK)


def _belongs_to(run: Path, folder: Path, role: Role) -> bool:
    if role.ends_search or role.names_run or role.launches:
        return bool(role.launches)
    return role.run_folder(folder).resolve() == run.resolve()


def _source(files: RunFiles, reader: Reader, unread: _Unread, notes: Sequence[str] = ()) -> Source:
    beside = side_files.find(files.folder)
    configs = [] if files.partial else side_files.configs_in(files.folder)
    table_reader = registry.reader_named(TABLE.reader)
    tables = files.of(TABLE) if reader is not table_reader else []

    digests: dict[Launch, str] | None = None

    def last_launches() -> dict[Launch, str]:
        """Only the logs' rows tell which launches are the last training's."""
        if digests is None and files.launches:
            with suppress(InputError):
                read(Reading(skip_bad_lines=True))
        return {launch: launch.digest for launch in files.launches} if digests is None else digests

    def read(reading: Reading) -> Run:
        nonlocal digests
        run = merging.read_run(files, reader, reading)
        digests = merging.launch_digests(files, reading)
        if tables:
            more = table_reader.read(files, reading)
            run = replace(run, metrics=[*run.metrics, *more.metrics], generations=[*run.generations, *more.generations])
        for note in filter(None, [*notes, None if files.partial else unread(files.folder)]):
            reading.note(note)
        if not files.partial or files.launches:
            run = replace(run, generations_setting=reader.generations_setting)
        settings = side_files.settings_in(configs, reading) | run.hyperparameters
        old_saves = {path.parent for path in Leftovers.of(reading).files} - {files.folder}
        current = [path for path in beside if path.parent not in old_saves]
        saved_steps = [*run.saved_steps, *_saved_steps(files, Leftovers.of(reading))]
        run = replace(run, partial=files.partial, hyperparameters=settings, saved_steps=saved_steps)
        return side_files.add_to(run, current)

    first = next(iter(files.roles))
    is_one_file = len(files.roles) == 1 and (files.partial or files.name != name_from_folder(files.folder))
    added = files.of(OWN_METRICS, OWN_GENERATIONS, MORE_GENERATIONS, *([EVENTS] if reader.takes_events else []))
    added += [path for launch in files.launches for path in (launch.path, *launch.other_files)]
    named_after = files.named_after or (files.folder.resolve() if files.folder.is_symlink() else files.folder)
    former_names = [] if is_one_file else run_names.owners_name(files.folder)
    return Source(
        reader.name,
        first if is_one_file else files.folder,
        files.name,
        list(dict.fromkeys([*reader.inputs(files), *tables, *added, *beside, *configs])),
        read,
        # A folder above the working one is found by its real path, which the user did not spell.
        named_after if first.is_absolute() else Path(os.path.relpath(named_after)),
        [*(files.other_names or _name_among_siblings(files)), *former_names],
        launches=lambda: list(last_launches().values()),
        tracker_id=lambda: next((launch.short_id for launch in last_launches() if not launch.is_console), None),
    )


def _saved_steps(files: RunFiles, leftovers: Leftovers) -> list[int]:
    """The steps that the run's files and checkpoints are named for."""
    steps = [step for path, step in files.steps().items() if path not in leftovers.files]
    if leftovers.reached >= 0:
        # Any checkpoint may be the earlier training's.
        return steps
    folders = Training(files.launches).output_folders if files.launches else []
    folders += [] if files.partial else [files.folder]
    saves = (
        save for folder in folders if is_here(folder) for save in (*folder.glob("*"), *folder.glob("checkpoints/*"))
    )
    return steps + [int(match[1]) for save in saves if (match := CHECKPOINT.fullmatch(save.name))]


def _name_among_siblings(files: RunFiles) -> list[str]:
    """A console log or a table that has its folder's name would be named after its file, if a sibling came."""
    logs = [path for path, role in files.roles.items() if role == TABLE or (role.launches and not role.is_tracked)]
    return [] if files.named_after else list(dict.fromkeys(as_run_name(run_names.stem(path)) for path in logs))


def _no_run(path: Path, chosen: Reader | None) -> InputError:
    with suppress(InputError):
        if holds_evaluations(path):
            return InputError(f"{path} holds benchmark results, and no run. Publish them with {COMMAND}.")
    if path.is_file() and (role := claim_unnamed(path, chosen)):
        return InputError(f"{path} is a log of {role.reader} that has no metrics yet. Push it once it has.")
    if reason := why_no_run(path):
        return InputError(f"{path} holds no run. {reason}")
    readers = [chosen] if chosen else registry.READERS
    looked_for = "".join(f"\n  {reader.name}: {reader.looks_for}" for reader in readers)
    tables = [file.name for file in sorted(path.glob("*")) if claim_unnamed(file, registry.reader_named(TABLE.reader))]
    advice = (
        f"To publish a table such as {tables[0]}, give its path."
        if tables
        else "Give the trainer's output folder, or one log file, as the PATH."
    )
    return InputError(
        f"{path} holds no run. Looked there, and up to {MAX_DEPTH} folders below, for:{looked_for}\n{advice}"
    )
