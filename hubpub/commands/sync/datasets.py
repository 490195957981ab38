"""What the jobs for runs and for evaluations share: searching a table's paths, and committing to a dataset."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from hubpub.commands.sync.config import Job
from hubpub.commands.sync.outcomes import SyncItem, Tally
from hubpub.commands.sync.patterns import Pattern, is_within, search_apart
from hubpub.commands.sync.tables import ConfigTable, DatasetTable, RunsTable
from hubpub.dataset.card_metadata import CardOptions
from hubpub.errors import HubpubError
from hubpub.formats.text import readable
from hubpub.privacy.withheld import Decision, decisions_in
from hubpub.results import Changes
from hubpub.runtime.scratch import scratch_space
from hubpub.targets.planner import Planner, all_but_failures
from hubpub.targets.publish import offload_to, publish

D = TypeVar("D")
T = TypeVar("T")


def matches_of(table: ConfigTable, excluded: list[Path]) -> dict[Path, bool]:
    """Each match, and whether a pattern names it, as `exports/*.csv` does and `outputs/*` does not."""
    return {
        path: not pattern.takes_any_file
        for pattern in sorted(table.patterns, key=lambda pattern: not pattern.takes_any_file)
        for path in pattern.matches(with_wandb=True)
        if not is_within(path, excluded)
    }


def search_matches(
    search: Callable[[list[Path]], T], matches: dict[Path, bool], job: Job, excluded: list[Path], tally: Tally
) -> tuple[T, list[Path]]:
    """What `search` finds, and the paths that it fails on, which become items."""
    failed: list[Path] = []

    def guarded(paths: list[Path]) -> T:
        with readable(paths[0] if paths else Path()):
            return search(paths)

    def split(path: Path) -> list[Path]:
        # Symlinks inside a matched folder are not followed, since they may form a loop.
        if path not in matches and os.path.islink(path):  # noqa: PTH114 (never raises)
            return []
        return [part for part in Pattern("*", path).matches(with_wandb=True) if not is_within(part, excluded)]

    def set_aside(path: Path, error: HubpubError) -> None:
        failed.append(path)
        tally.add_unsearchable(job, path, error)

    return search_apart(guarded, list(matches), set_aside, split), failed


def commit_job(
    job: Job, items: Sequence[SyncItem], make_planner: Callable[..., Planner[D]], models: Sequence[str], tally: Tally
) -> tuple[D, Changes] | None:
    """None if there is nothing to do, or if the target fails, which fails the items.

    Every commit makes the decisions of all the dataset's tables, so that they hold whichever job lands first.
    """
    decisions = _decisions(job)
    if not items and not (decisions and job.is_first):
        return None
    try:
        with scratch_space() as scratch:
            target = job.destination.open(scratch, job.public)
            if not tally.dry_run:
                target.check_writable()
            planner = make_planner(
                target,
                scratch,
                live=True,
                offload=offload_to(target, dry_run=tally.dry_run),
                card_options=_card_options(job, models),
                decisions=decisions,
                config_id=job.config_id,
            )
            return publish(target, all_but_failures(planner), dry_run=tally.dry_run)
    except HubpubError as error:
        if not items:
            raise
        tally.items += [item.failed(error) for item in items]
        return None


def _decisions(job: Job) -> set[Decision]:
    tables = (table for table in job.target_tables if isinstance(table, DatasetTable))
    return {decision for table in tables for decision in decisions_in(table.options)}


def _card_options(job: Job, models: Sequence[str]) -> CardOptions:
    """A card has one title and one licence, so the first table that gives one decides."""
    cards = [table.options.card_options for table in job.target_tables if isinstance(table, RunsTable)]
    title, license = (next(filter(None, (getattr(card, key) for card in cards)), None) for key in ("title", "license"))
    return CardOptions(title, license, tuple(tag for card in cards for tag in card.tags), tuple(models))
