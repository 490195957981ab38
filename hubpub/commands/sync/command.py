"""`sync`: one pass over a config. Locks that end with their process, and leave no file, allow one pass at a time."""

import errno
import fcntl
import hashlib
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

from hubpub.commands.sync.checkpoints import has_checkpoints, sync_checkpoints
from hubpub.commands.sync.config import Job, read_config
from hubpub.commands.sync.evaluations import coverage_of, sync_evaluations
from hubpub.commands.sync.outcomes import SyncResult, Tally, item_of
from hubpub.commands.sync.runs import sync_runs
from hubpub.commands.sync.tables import EVALUATIONS, GENERATIONS
from hubpub.errors import HubpubError
from hubpub.formats.text import readable
from hubpub.runtime.options import PathArg, checked
from hubpub.sources.benchmarks.among_runs import SeenEvaluations


@checked
def sync(config: PathArg, *, dry_run: bool = False) -> SyncResult:
    """Make one pass over the tables of a TOML config, publishing whatever is new or has grown.

    Raises `InputError` for a bad config. Any other failure is reported in the result's `items` and `exit_code`.
    """
    path, tally = Path(config), Tally(dry_run)
    jobs = read_config(path)
    target_folders = [job.destination.folder for job in jobs if job.destination.folder]
    # A dry run takes no lock, because a real pass that found the lock taken would do nothing.
    with nullcontext(True) if dry_run else _only_pass(path) as is_ours:
        if not is_ours:
            tally.notes.append(f"Another pass over {path} is already running, so this one did nothing.")
            return tally.result(already_running=True)
        seen = SeenEvaluations(coverage_of(jobs))
        for job in jobs:
            partners = _partners(job, jobs)
            try:
                if job.destination.kind == GENERATIONS:
                    models = [model.destination.name for model in partners if has_checkpoints(model, target_folders)]
                    sync_runs(job, target_folders, models, seen, tally)
                elif job.destination.kind == EVALUATIONS:
                    sync_evaluations(job, target_folders, tally)
                else:
                    # Datasets go first, so it is known by now which of them exist.
                    published = {item.target for item in tally.items if item.table == GENERATIONS and item.path}
                    datasets = [other.destination.name for other in partners if other.destination.name in published]
                    sync_checkpoints(job, target_folders, datasets, tally)
            except HubpubError as error:
                tally.items.append(item_of(job, job.tables[0].place).failed(error))
    tally.notes += (f"{note} A config takes them in an [[evaluations]] table." for note in seen.notes)
    return tally.result()


def _partners(job: Job, jobs: list[Job]) -> list[Job]:
    """The Hub repos of the other kind that hold the same runs: those with overlapping paths, or the only pair."""
    if not job.destination.repo_id:
        return []
    jobs = [other for other in jobs if other.destination.kind != EVALUATIONS]

    def overlap(other: Job) -> bool:
        ours, theirs = ([pattern for table in side.tables for pattern in table.patterns] for side in (job, other))
        return len(jobs) == 2 or any(a.overlaps(b) for a in ours for b in theirs)

    others = [other for other in jobs if other.destination.kind != job.destination.kind and other.destination.repo_id]
    return list(filter(overlap, others))


@contextmanager
def _only_pass(config: Path) -> Iterator[bool]:
    """Hold the config's locks, and yield True. Yields False if another pass holds them."""
    with ExitStack() as held:
        with readable(config):
            is_ours = _lock_file(config, held) and _lock_name(config.resolve(), held)
        yield is_ours


def _lock_file(config: Path, held: ExitStack) -> bool:
    """Lock the config file, or return False if it is locked already.

    The lock holds across users and containers, and across machines if the file system supports locks.
    """
    # Nothing is written, but NFS gives an exclusive lock only on a file that is open for writing.
    descriptor = os.open(config, os.O_RDWR if os.access(config, os.W_OK) else os.O_RDONLY)
    held.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def _lock_name(config: Path, held: ExitStack) -> bool:
    """Lock the config's name by binding an abstract socket (Linux only). Returns False if the name is taken.

    The file lock is not enough, because an editor that saves the config replaces it with a new, unlocked file.
    """
    if sys.platform != "linux":
        return True
    folder = config.parent.stat()
    name = hashlib.sha256(ascii((folder.st_dev, folder.st_ino, config.name)).encode()).hexdigest()
    try:
        held.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0hubpub-sync-{name}")
    except OSError as error:
        return error.errno != errno.EADDRINUSE
    return True
