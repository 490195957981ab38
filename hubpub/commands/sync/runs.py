"""The [[generations]] tables of one target, as one commit."""

import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from hubpub.commands.sync.config import Job
from hubpub.commands.sync.outcomes import PUBLISHED, UNCHANGED, SyncItem, Tally, item_of
from hubpub.commands.sync.patterns import Pattern, is_within, off_limits, search_apart
from hubpub.commands.sync.tables import RunsTable
from hubpub.dataset import planner
from hubpub.dataset.options import RunOptions
from hubpub.dataset.planner import Outcome, Report, RunsPlanner
from hubpub.dataset.updates.appended import DifferentRun
from hubpub.errors import HubpubError, InputError
from hubpub.formats.text import readable
from hubpub.run import Reading, Run, Source
from hubpub.runtime.scratch import Scratch, scratch_space
from hubpub.sources import registry
from hubpub.sources.find import claim_unnamed, find_sources
from hubpub.sources.live import Watch
from hubpub.targets.base import Snapshot, Target
from hubpub.targets.plan import Plan
from hubpub.targets.publish import publish


@dataclass(frozen=True)
class _FoundRun:
    source: Source
    options: RunOptions
    watch: Watch
    item: SyncItem


def sync_runs(job: Job, target_folders: list[Path], tally: Tally) -> None:
    if not (runs := _runs_of(job, target_folders, tally)):
        return
    try:
        with scratch_space() as scratch:
            target = job.destination.open(scratch, job.public)
            if not tally.dry_run:
                target.check_writable()
            report, changes = publish(target, _Planner(runs, target, scratch).plan, dry_run=tally.dry_run)
    except HubpubError as error:
        tally.items += [run.item.failed(error) for run in runs]
        return
    if not tally.dry_run:
        report.remember()
    tally.items += map(_item, runs, report.outcomes)
    tally.notes += [note for outcome in report.outcomes if outcome.status != planner.EMPTY for note in outcome.notes]
    tally.add_changes(changes.with_notes(report.notes))


def _runs_of(job: Job, target_folders: list[Path], tally: Tally) -> list[_FoundRun]:
    runs, seen = [], set()
    for table in job.tables:
        assert isinstance(table, RunsTable)
        sources = _sources_of(table, job, off_limits(table.patterns, target_folders), tally)
        for source in sources:
            if (key := (source.path.resolve(), source.name)) in seen:
                continue
            seen.add(key)
            watch, item = Watch(source), item_of(job, source.path, table.options.run_id or source.name)
            try:
                table.options.check_fits(len(sources))
            except InputError as error:
                tally.items.append(item.failed(InputError(f"{table.place}: {error}")))
                continue
            if reason := watch.why_not_yet():
                tally.items.append(item.skipped(reason))
            else:
                runs.append(_FoundRun(replace(source, read=partial(_read, source)), table.options, watch, item))
    return runs


def _sources_of(table: RunsTable, job: Job, excluded: list[Path], tally: Tally) -> list[Source]:
    chosen = registry.reader_named(table.format) if table.format else None
    is_named = {
        path: not pattern.takes_any_file
        for pattern in sorted(table.patterns, key=lambda pattern: not pattern.takes_any_file)
        for path in pattern.matches()
        if not is_within(path, excluded)
    }

    def may_hold_run(path: Path) -> bool:
        if is_named.get(path) or path.is_dir():
            return path.exists()
        return path.is_file() and claim_unnamed(path, chosen) is not None

    def search(paths: list[Path]) -> list[Source]:
        with readable(paths[0] if paths else Path()):
            return find_sources(filter(may_hold_run, paths), table.format, allow_none=True)

    def split(path: Path) -> list[Path]:
        # Links inside a match are not opened, since they may lead in a circle.
        may_open = path in is_named or not os.path.islink(path)  # noqa: PTH114 (never raises)
        return [part for part in Pattern("*", path).matches() if not is_within(part, excluded)] if may_open else []

    def set_aside(path: Path, error: HubpubError) -> None:
        incomplete.update(map(os.path.realpath, path.parents))
        tally.add_unsearchable(job, path, error)

    # A run that has a part set aside would be published without that part's rows.
    incomplete: set[str] = set()
    found = search_apart(search, list(is_named), set_aside, split)
    sources = [
        one for one in found if not is_within(one.path, excluded) and os.path.realpath(one.path) not in incomplete
    ]
    if not sources and not incomplete:
        tally.notes.append(f"{table.place}: its paths hold no run yet.")
    return sources


def _read(source: Source, reading: Reading) -> Run:
    """A file may be deleted between a reader's look at it and its opening."""
    with readable(source.path):
        return source.read(reading)


class _Planner:
    """`replace` stands in a config for every pass, so it applies only to a run that would be refused without it."""

    def __init__(self, runs: list[_FoundRun], target: Target, scratch: Scratch) -> None:
        self._runs = runs
        items = [(run.source, replace(run.options, replace=False)) for run in runs]
        self._gentle = RunsPlanner(items, target, scratch, tolerant=True)
        self._as_given = RunsPlanner([(run.source, run.options) for run in runs], target, scratch, tolerant=True)

    def plan(self, snapshot: Snapshot) -> Plan[Report]:
        try:
            plan = self._gentle.plan(snapshot)
        except InputError:
            # The target's own files are not as they were written, which `replace` also puts right.
            if not any(run.options.replace for run in self._runs):
                raise
            return self._as_given.plan(snapshot)
        refused = [
            (run, outcome.intake)
            for run, outcome in zip(self._runs, plan.outcome.outcomes, strict=True)
            if run.options.replace and isinstance(outcome.error, DifferentRun)
            if not run.watch.excuse_for(outcome.error)
        ]
        for run, intake in refused:
            intake.options = run.options
        return self._gentle.plan(snapshot) if refused else plan


def _item(run: _FoundRun, outcome: Outcome) -> SyncItem:
    if outcome.error:
        excuse = run.watch.excuse_for(outcome.error)
        return run.item.skipped(excuse) if excuse else run.item.failed(outcome.error)
    if outcome.status == planner.EMPTY:
        return run.item.skipped("it has no rows yet")
    status = UNCHANGED if outcome.status == planner.UNCHANGED else PUBLISHED
    return replace(run.item, status=status, run_id=outcome.run_id, path=f"runs/{outcome.run_id}")
