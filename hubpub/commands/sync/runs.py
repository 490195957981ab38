"""Publish the runs of one target's [[generations]] tables in one commit."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hubpub.commands.sync.config import Job
from hubpub.commands.sync.datasets import commit_job, matches_of, search_matches
from hubpub.commands.sync.outcomes import PUBLISHED, UNCHANGED, SyncItem, Tally, item_of
from hubpub.commands.sync.patterns import is_within, off_limits
from hubpub.commands.sync.tables import RunsTable
from hubpub.dataset import layout, outcomes
from hubpub.dataset.options import RunOptions
from hubpub.dataset.outcomes import Outcome
from hubpub.dataset.planner import RunsPlanner
from hubpub.errors import InputError
from hubpub.run import Source
from hubpub.sources import registry
from hubpub.sources.benchmarks.among_runs import SeenEvaluations
from hubpub.sources.find import claim_unnamed, find_sources
from hubpub.wording import public_columns


@dataclass(frozen=True)
class _FoundRun:
    source: Source
    options: RunOptions
    item: SyncItem


def sync_runs(job: Job, target_folders: list[Path], models: Sequence[str], seen: SeenEvaluations, tally: Tally) -> None:
    """`models` are the repos for the card to link to."""
    runs = _runs_of(job, target_folders, seen, tally)

    def staged(*arguments: Any, **options: Any) -> RunsPlanner:
        planner = RunsPlanner([(run.source, run.options) for run in runs], *arguments, **options)
        planner.stage()
        return planner

    if not (committed := commit_job(job, [run.item for run in runs], staged, models, tally)):
        return
    decision, changes = committed
    if not tally.dry_run:
        decision.remember()
    tally.items += map(_item, runs, decision.outcomes)
    tally.notes += [note for outcome in decision.outcomes if outcome.status != outcomes.EMPTY for note in outcome.notes]
    if line := public_columns(decision.generation_columns, decision.new_columns, dry_run=tally.dry_run):
        tally.notes.append(f"{line}.")
    tally.add_changes(changes.with_notes(decision.notes))


def _runs_of(job: Job, target_folders: list[Path], seen: SeenEvaluations, tally: Tally) -> list[_FoundRun]:
    runs, taken = [], set()
    for table in job.tables:
        assert isinstance(table, RunsTable)
        sources = _sources_of(table, job, off_limits(table.patterns, target_folders), seen, tally)
        for source in sources:
            if (key := (source.path.resolve(), source.name)) in taken:
                continue
            taken.add(key)
            item = item_of(job, source.path, table.options.run_id or source.name)
            try:
                table.options.check_fits(len(sources))
            except InputError as error:
                tally.items.append(item.failed(InputError(f"{table.place}: {error}")))
            else:
                runs.append(_FoundRun(source, table.options, item))
    return runs


def _sources_of(table: RunsTable, job: Job, excluded: list[Path], seen: SeenEvaluations, tally: Tally) -> list[Source]:
    chosen = registry.reader_named(table.options.format) if table.options.format else None
    is_named = matches_of(table, excluded)

    def may_hold_run(path: Path) -> bool:
        if is_named.get(path) or path.is_dir():
            return path.exists()
        seen.look([path], ())
        return path.is_file() and claim_unnamed(path, chosen) is not None

    def search(paths: list[Path]) -> list[Source]:
        splits = not table.options.is_for_one_run
        return find_sources(
            filter(may_hold_run, paths), table.options.format, allow_none=True, splits=splits, seen=seen
        )

    found, failed = search_matches(search, is_named, job, excluded, tally)
    # A run in a folder above a path that was set aside is left out, as it would be missing rows.
    incomplete = {os.path.realpath(folder) for path in failed for folder in path.parents}
    complete = (source for source in found if os.path.realpath(source.path) not in incomplete)
    sources = [source for source in complete if not is_within(source.path, excluded)]
    if not sources and not incomplete:
        tally.notes.append(f"{table.place}: its paths hold no run yet.")
    return sources


def _item(run: _FoundRun, outcome: Outcome) -> SyncItem:
    if outcome.error:
        return run.item.failed(outcome.error)
    if outcome.status in (outcomes.SKIPPED, outcomes.EMPTY):
        return run.item.skipped(outcome.reason or "it has no rows yet")
    status = UNCHANGED if outcome.status == outcomes.UNCHANGED else PUBLISHED
    path = layout.run_folder(str(outcome.run_id))
    return replace(run.item, status=status, run_id=outcome.run_id, path=path)
