"""Publish the [[checkpoints]] tables of one target, in one commit unless prepared weights fill the scratch space."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path

from hubpub.commands.checkpoint_logs import CheckpointLogs
from hubpub.commands.sync.config import Job
from hubpub.commands.sync.outcomes import FAILED, PUBLISHED, SKIPPED, SyncItem, Tally, item_of
from hubpub.commands.sync.patterns import is_within, off_limits, search_apart
from hubpub.commands.sync.prepare import Preparer, as_raw
from hubpub.commands.sync.tables import CheckpointsTable
from hubpub.errors import HubpubError, InputError
from hubpub.formats.text import readable
from hubpub.models.benchmarks.evaluations import CheckpointEvaluations
from hubpub.models.incoming import Item
from hubpub.models.planner import CheckpointOutcome, CheckpointResult, CheckpointsPlanner
from hubpub.runtime.scratch import Scratch, scratch_space
from hubpub.sources.checkpoints import gcs
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.choice import with_distinct_runs
from hubpub.sources.checkpoints.completeness import why_unfinished
from hubpub.sources.checkpoints.discovery import Found, discover, is_worth_searching
from hubpub.sources.live import why_unwritten
from hubpub.targets.base import SourceChanged, Target
from hubpub.targets.planner import all_but_failures


@dataclass
class _FoundCheckpoint:
    checkpoint: Checkpoint
    table: CheckpointsTable
    item: SyncItem
    evaluations: CheckpointEvaluations | None


def has_checkpoints(job: Job, target_folders: list[Path]) -> bool:
    with scratch_space() as scratch, suppress(HubpubError):
        return bool(_entries_of(job, target_folders, scratch, Tally(dry_run=True)))
    return False


def sync_checkpoints(job: Job, target_folders: list[Path], datasets: Sequence[str], tally: Tally) -> None:
    """`datasets` are the repos for the card to link to."""
    with scratch_space() as scratch:
        waiting = entries = _entries_of(job, target_folders, scratch, tally)
        if not entries and any(isinstance(one, CheckpointsTable) and one.options.branches for one in job.tables):
            # Branches are copied from the repo, so they need no checkpoint here.
            _commit(job, [], datasets, tally)
        try:
            while waiting:
                waiting = _commit(job, waiting, datasets, tally)
        except HubpubError as error:
            for entry in waiting:
                entry.item = entry.item.failed(error)
        tally.items += [entry.item for entry in entries]
        for _, group in groupby(entries, key=lambda entry: id(entry.table)) if not tally.dry_run else ():
            _tag(job, list(group), scratch, tally)


def _entries_of(job: Job, target_folders: list[Path], scratch: Scratch, tally: Tally) -> list[_FoundCheckpoint]:
    found: dict[object, tuple[Checkpoint, CheckpointsTable, CheckpointEvaluations | None]] = {}
    for table in job.tables:
        assert isinstance(table, CheckpointsTable)
        saves, evaluations = _checkpoints_of(table, job, off_limits(table.patterns, target_folders), scratch, tally)
        for checkpoint in saves:
            found.setdefault((checkpoint.home.resolve(), checkpoint.step), (checkpoint, table, evaluations))
    entries = []
    # Namesakes may be in different tables.
    checkpoints = with_distinct_runs([checkpoint for checkpoint, _, _ in found.values()])
    for checkpoint, (_, table, evaluations) in zip(checkpoints, found.values(), strict=True):
        item = item_of(job, checkpoint.source, checkpoint.run, checkpoint.step)
        if checkpoint.step is None:
            tally.items.append(item.skipped("no step is recorded there; give it a table of its own, with `step`"))
        else:
            entries.append(_FoundCheckpoint(checkpoint, table, item, evaluations))
    return entries


def _checkpoints_of(
    table: CheckpointsTable, job: Job, excluded: list[Path], scratch: Scratch, tally: Tally
) -> tuple[list[Checkpoint], CheckpointEvaluations | None]:
    options, wanted = table.options, table.options.wanted_steps

    def search(paths: list[Path | str]) -> Found:
        with readable(Path(paths[0] if paths else "")):
            kept = [path for path in paths if isinstance(path, str) or is_worth_searching(path)]
            found = discover(
                kept,
                scratch,
                steps=wanted,
                run_id=options.run_id,
                step=options.step,
                is_unfinished=is_unfinished,
                to_dir=job.destination.folder,
            )
            saves = [checkpoint for checkpoint in found.checkpoints if not is_within(checkpoint.folder, excluded)]
            return replace(found, checkpoints=tuple(map(as_raw, saves) if options.prepare else saves))

    def is_unfinished(checkpoint: Checkpoint) -> bool:
        # Taking only the very last would rarely publish anything for a trainer that is nearly always saving.
        return bool(why_unfinished(as_raw(checkpoint) if options.prepare else checkpoint))

    def set_aside(path: Path | str, error: HubpubError) -> None:
        # An empty gs:// prefix is not an error: like a glob with no match, it may get checkpoints later.
        if not isinstance(error, gcs.EmptyPrefix):
            tally.add_unsearchable(job, path, error)

    paths: list[Path | str] = [pattern.text for pattern in table.patterns if gcs.is_url(pattern.text)]
    paths += [path for pattern in table.patterns for path in pattern.matches() if not is_within(path, excluded)]
    found = search_apart(search, paths, set_aside)
    for run_folder, error in found.undecided:
        set_aside(run_folder, error)
    evaluations = _evaluations_of(found, table, job, scratch, tally)
    if wanted == "best":
        from hubpub.commands.best_checkpoint import only_best

        complete = tuple(checkpoint for checkpoint in found.checkpoints if not why_unfinished(checkpoint))
        found = only_best(replace(found, checkpoints=complete), CheckpointLogs(scratch), options.best_by, evaluations)
    nothing_yet = [f"{table.place}: its paths hold no checkpoint to publish yet."]
    tally.notes += found.notes if found.checkpoints else nothing_yet
    return list(found.checkpoints), evaluations


def _evaluations_of(
    found: Found, table: CheckpointsTable, job: Job, scratch: Scratch, tally: Tally
) -> CheckpointEvaluations | None:
    def set_aside(path: Path, error: InputError) -> None:
        item, reason = item_of(job, path), why_unwritten(path, error)
        if (item := item.skipped(reason) if reason else item.failed(error)) not in tally.items:
            tally.items.append(item)

    if not (table.options.evaluations and found.checkpoints):
        return None
    return CheckpointEvaluations(table.options, found.checkpoints, job.destination.open(scratch), scratch, set_aside)


def _commit(job: Job, entries: list[_FoundCheckpoint], datasets: Sequence[str], tally: Tally) -> list[_FoundCheckpoint]:
    """Make one commit. Returns the entries that were deferred because there was no room to prepare their weights."""
    with scratch_space() as scratch:
        target = job.destination.open(scratch, job.public)
        if not tally.dry_run:
            target.check_writable()
        preparer = Preparer(scratch, dry_run=tally.dry_run)
        logs = CheckpointLogs(scratch)
        items = [_planner_item(entry, preparer, logs, datasets) for entry in entries]
        result = publish_live(items, target, scratch, job.config_id, dry_run=tally.dry_run)
    read = dict.fromkeys(entry.evaluations for entry in entries if entry.evaluations)
    tally.add_changes(result.with_notes([*logs.notes, *(note for one in read for note in one.notes)]))
    for entry, outcome in zip(entries, result.checkpoints, strict=True):
        if entry.checkpoint not in preparer.deferred:
            entry.item = _concluded(entry.item, outcome)
    return [entry for entry in entries if entry.checkpoint in preparer.deferred]


def publish_live(
    items: list[Item], target: Target, scratch: Scratch, config_id: str, *, dry_run: bool
) -> CheckpointResult:
    """Commit the checkpoints that are ready. If the trainer deletes one during the upload, go on without it."""
    planner = CheckpointsPlanner(items, target, scratch, layout="collection", config_id=config_id)
    planner.inspect_ahead(dry_run=dry_run)
    while True:
        try:
            return planner.publish(all_but_failures(planner), dry_run=dry_run)
        except SourceChanged as error:
            if not planner.skip_changed(error.path):
                raise


def _planner_item(entry: _FoundCheckpoint, preparer: Preparer, logs: CheckpointLogs, datasets: Sequence[str]) -> Item:
    table = entry.table
    prepare = partial(preparer.prepare, table.options.prepare, table.config_folder) if table.options.prepare else None
    options = replace(table.options, dataset=(*table.options.dataset, *datasets)) if datasets else table.options
    return Item(entry.checkpoint, options, logs, prepare, evaluations=entry.evaluations)


def _concluded(item: SyncItem, outcome: CheckpointOutcome) -> SyncItem:
    if outcome.status == SKIPPED:
        return item.skipped(str(outcome.reason))
    if outcome.status == FAILED:
        return item.failed(InputError(str(outcome.reason)))
    return replace(item, status=outcome.status, run_id=outcome.run, path=outcome.path)


def _tag(job: Job, entries: list[_FoundCheckpoint], scratch: Scratch, tally: Tally) -> None:
    """Create the table's tag once every checkpoint that the table asks for is in the repo. A tag is never moved."""
    options = entries[0].table.options
    steps = {entry.item.step for entry in entries}
    is_lacking = isinstance(options.wanted_steps, frozenset) and not options.wanted_steps <= steps
    if not options.tag or is_lacking or not all(entry.item.path for entry in entries):
        return
    with replace(job.destination, revision=options.tag).open(scratch).snapshot() as snapshot:
        is_taken = snapshot.exists
    if not is_taken:
        job.destination.open(scratch).tag(options.tag, str(tally.targets[-1].commit))
        tally.notes.append(f"Tagged {options.tag} in {job.destination.name}.")
    elif any(entry.item.status == PUBLISHED for entry in entries):
        tally.notes.append(f"The tag {options.tag} stays on an earlier commit: hubpub never moves a tag.")
