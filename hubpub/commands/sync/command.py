"""`sync`: one pass over a config."""

from contextlib import nullcontext
from pathlib import Path

from hubpub.commands.sync.checkpoints import has_checkpoints, sync_checkpoints
from hubpub.commands.sync.config import Job, read_config
from hubpub.commands.sync.outcomes import SyncResult, Tally, item_of
from hubpub.commands.sync.pass_lock import only_pass
from hubpub.commands.sync.runs import sync_runs
from hubpub.commands.sync.tables import GENERATIONS
from hubpub.errors import HubpubError
from hubpub.runtime.options import PathArg, checked


@checked
def sync(config: PathArg, *, dry_run: bool = False) -> SyncResult:
    """Make one pass over the tables of a TOML config, publishing whatever is new or has grown.

    Raises `InputError` for a bad config. Any other failure is reported in the result's `items` and `exit_code`.
    """
    path, tally = Path(config), Tally(dry_run)
    jobs = read_config(path)
    target_folders = [job.destination.folder for job in jobs if job.destination.folder]
    # A dry run takes no lock, because a real pass that found the lock taken would do nothing.
    with nullcontext(True) if dry_run else only_pass(path) as is_ours:
        if not is_ours:
            tally.notes.append(f"Another pass over {path} is already running, so this one did nothing.")
            return tally.result(already_running=True)
        for job in jobs:
            partners = _partners(job, jobs)
            try:
                if job.destination.kind == GENERATIONS:
                    models = [model.destination.name for model in partners if has_checkpoints(model, target_folders)]
                    sync_runs(job, target_folders, models, tally)
                else:
                    # Datasets go first, so it is known by now which of them exist.
                    published = {item.target for item in tally.items if item.table == GENERATIONS and item.path}
                    datasets = [other.destination.name for other in partners if other.destination.name in published]
                    sync_checkpoints(job, target_folders, datasets, tally)
            except HubpubError as error:
                tally.items.append(item_of(job, job.tables[0].place).failed(error))
    return tally.result()


def _partners(job: Job, jobs: list[Job]) -> list[Job]:
    """The Hub repos of the other kind that hold the same runs: those with overlapping paths, or the only pair."""
    if not job.destination.repo_id:
        return []

    def overlap(other: Job) -> bool:
        ours, theirs = ([pattern for table in side.tables for pattern in table.patterns] for side in (job, other))
        return len(jobs) == 2 or any(a.overlaps(b) for a in ours for b in theirs)

    others = [other for other in jobs if other.destination.kind != job.destination.kind and other.destination.repo_id]
    return list(filter(overlap, others))
