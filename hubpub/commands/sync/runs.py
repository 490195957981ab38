"""Publish the runs of one target's [[generations]] tables in one commit."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hubpub.commands.push_generations import PushGenerationsOptions
from hubpub.commands.sync.config import Job
from hubpub.commands.sync.outcomes import PUBLISHED, UNCHANGED, SyncItem, Tally, item_of
from hubpub.commands.sync.patterns import Pattern, is_within, off_limits, search_apart
from hubpub.commands.sync.tables import RunsTable
from hubpub.dataset import layout, outcomes
from hubpub.dataset.card_metadata import CardOptions
from hubpub.dataset.options import RunOptions
from hubpub.dataset.outcomes import Outcome
from hubpub.dataset.planner import RunsPlanner
from hubpub.errors import HubpubError, InputError
from hubpub.formats.text import readable
from hubpub.privacy.withheld import decisions_in
from hubpub.run import Source
from hubpub.runtime.scratch import scratch_space
from hubpub.sources import registry
from hubpub.sources.find import claim_unnamed, find_sources
from hubpub.targets.planner import all_but_failures
from hubpub.targets.publish import offload_to, publish
from hubpub.wording import public_columns


@dataclass(frozen=True)
class _FoundRun:
    source: Source
    options: RunOptions
    item: SyncItem


def sync_runs(job: Job, target_folders: list[Path], models: Sequence[str], tally: Tally) -> None:
    """`models` are the repos for the card to link to."""
    options = [table.options for table in job.tables if isinstance(table, RunsTable)]
    decisions = {decision for table in options for decision in decisions_in(table)}
    if not (runs := _runs_of(job, target_folders, tally)) and not decisions:
        return
    try:
        with scratch_space() as scratch:
            target = job.destination.open(scratch, job.public)
            if not tally.dry_run:
                target.check_writable()
            items, offload = [(run.source, run.options) for run in runs], offload_to(target, dry_run=tally.dry_run)
            runs_planner = RunsPlanner(
                items,
                target,
                scratch,
                live=True,
                offload=offload,
                card_options=_card_options(options, models),
                decisions=decisions,
                config_id=job.config_id,
            )
            runs_planner.stage()
            decision, changes = publish(target, all_but_failures(runs_planner), dry_run=tally.dry_run)
    except HubpubError as error:
        if not runs:
            raise
        tally.items += [run.item.failed(error) for run in runs]
        return
    if not tally.dry_run:
        decision.remember()
    tally.items += map(_item, runs, decision.outcomes)
    tally.notes += [note for outcome in decision.outcomes if outcome.status != outcomes.EMPTY for note in outcome.notes]
    if line := public_columns(decision.generation_columns, decision.new_columns, dry_run=tally.dry_run):
        tally.notes.append(f"{line}.")
    tally.add_changes(changes.with_notes(decision.notes))


def _card_options(options: Sequence[PushGenerationsOptions], models: Sequence[str]) -> CardOptions:
    """A card has one title and one licence, so the first table that gives one decides."""
    cards = [table.card_options for table in options]
    title, license = (next(filter(None, (getattr(card, key) for card in cards)), None) for key in ("title", "license"))
    return CardOptions(title, license, tuple(tag for card in cards for tag in card.tags), tuple(models))


def _runs_of(job: Job, target_folders: list[Path], tally: Tally) -> list[_FoundRun]:
    runs, seen = [], set()
    for table in job.tables:
        assert isinstance(table, RunsTable)
        sources = _sources_of(table, job, off_limits(table.patterns, target_folders), tally)
        for source in sources:
            if (key := (source.path.resolve(), source.name)) in seen:
                continue
            seen.add(key)
            item = item_of(job, source.path, table.options.run_id or source.name)
            try:
                table.options.check_fits(len(sources))
            except InputError as error:
                tally.items.append(item.failed(InputError(f"{table.place}: {error}")))
            else:
                runs.append(_FoundRun(source, table.options, item))
    return runs


def _sources_of(table: RunsTable, job: Job, excluded: list[Path], tally: Tally) -> list[Source]:
    chosen = registry.reader_named(table.options.format) if table.options.format else None
    is_named = {
        path: not pattern.takes_any_file
        for pattern in sorted(table.patterns, key=lambda pattern: not pattern.takes_any_file)
        for path in pattern.matches(with_wandb=True)
        if not is_within(path, excluded)
    }

    def may_hold_run(path: Path) -> bool:
        if is_named.get(path) or path.is_dir():
            return path.exists()
        return path.is_file() and claim_unnamed(path, chosen) is not None

    def search(paths: list[Path]) -> list[Source]:
        with readable(paths[0] if paths else Path()):
            return find_sources(
                filter(may_hold_run, paths),
                table.options.format,
                allow_none=True,
                splits=not table.options.is_for_one_run,
            )

    def split(path: Path) -> list[Path]:
        # Symlinks inside a matched folder are not followed, since they may form a loop.
        if path not in is_named and os.path.islink(path):  # noqa: PTH114 (never raises)
            return []
        return [part for part in Pattern("*", path).matches(with_wandb=True) if not is_within(part, excluded)]

    def set_aside(path: Path, error: HubpubError) -> None:
        incomplete.update(map(os.path.realpath, path.parents))
        tally.add_unsearchable(job, path, error)

    # Folders above a path that was set aside. A run in such a folder is left out, as it would be missing rows.
    incomplete: set[str] = set()
    found = search_apart(search, list(is_named), set_aside, split)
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
