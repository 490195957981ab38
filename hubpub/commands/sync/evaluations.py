"""Publish the results of one target's [[evaluations]] tables in one commit."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TypeVar

from hubpub.commands.sync.config import Job
from hubpub.commands.sync.datasets import commit_job, matches_of, search_matches
from hubpub.commands.sync.outcomes import PUBLISHED, UNCHANGED, SyncItem, Tally, item_of
from hubpub.commands.sync.patterns import is_within, off_limits
from hubpub.commands.sync.tables import EvaluationsTable
from hubpub.dataset import layout, outcomes
from hubpub.dataset.benchmarks.options import EvaluationOptions
from hubpub.dataset.benchmarks.planner import EvaluationOutcome, EvaluationsPlanner
from hubpub.run import DATASET_INDEX
from hubpub.sources import registry
from hubpub.sources.benchmarks.find import EvaluationFile, find_evaluations
from hubpub.sources.live import awaits_samples, why_unwritten
from hubpub.targets.removal import REMOVED

T = TypeVar("T")


def sync_evaluations(job: Job, target_folders: list[Path], tally: Tally) -> None:
    found: dict[Path, tuple[EvaluationFile, EvaluationOptions]] = {}
    for table in job.tables:
        assert isinstance(table, EvaluationsTable)
        for file in _files_of(table, job, off_limits(table.patterns, target_folders), tally):
            found.setdefault(file.path.resolve(), (file, table.options))
    for path in list(filter(awaits_samples, found)):
        tally.items.append(item_of(job, found.pop(path)[0].path).skipped("its samples are not written yet"))
    items = [item_of(job, file.path) for file, _ in found.values()]
    if not (committed := commit_job(job, items, partial(EvaluationsPlanner, list(found.values())), (), tally)):
        return
    decision, changes = committed
    tally.items += map(_item, items, decision.outcomes)
    tally.notes += [note for one in decision.outcomes if one.results for note in one.incoming.reading.notes]
    tally.add_changes(changes.with_notes(decision.notes))


def coverage_of(jobs: list[Job]) -> Callable[[Path], bool]:
    """Tells whether a harness's file belongs to what an [[evaluations]] table matches."""
    tables = [table for job in jobs for table in job.tables if isinstance(table, EvaluationsTable)]
    matches = {Path(os.path.realpath(path)) for table in tables for path in matches_of(table, [])}
    # An evaluation's other files lie beside its main one.
    beside = {path.parent for path in matches if os.path.isfile(path)}  # noqa: PTH113 (never raises)

    def is_covered(path: Path) -> bool:
        real = Path(os.path.realpath(path))
        return real.parent in beside or not matches.isdisjoint(real.parents)

    return is_covered


def _files_of(table: EvaluationsTable, job: Job, excluded: list[Path], tally: Tally) -> list[EvaluationFile]:
    is_named = matches_of(table, excluded)

    def may_hold_evaluation(path: Path) -> bool:
        if path.is_dir():
            return is_named.get(path) or not (path / DATASET_INDEX).exists()
        return path.is_file() and bool(is_named.get(path) or registry.harness_of(path, named=False))

    def search(paths: list[Path]) -> list[EvaluationFile]:
        return find_evaluations(filter(may_hold_evaluation, paths), allow_none=True)

    found, failed = search_matches(search, is_named, job, excluded, tally)
    files = [file for file in found if not is_within(file.path, excluded)]
    if not files and not failed:
        tally.notes.append(f"{table.place}: its paths hold no evaluation yet.")
    return files


def _item(item: SyncItem, outcome: EvaluationOutcome) -> SyncItem:
    if outcome.error:
        reason = why_unwritten(outcome.incoming.file.path, outcome.error)
        return item.skipped(reason) if reason else item.failed(outcome.error)
    if not outcome.results:
        return item.skipped(" ".join(outcome.incoming.reading.notes).removesuffix(".") or "it has no score")
    if not (taken := [pair for pair in outcome.results if pair[1] != outcomes.SKIPPED]):
        return item.skipped(REMOVED)
    records, statuses = zip(*taken, strict=True)
    folder = _shared(str(PurePosixPath(layout.results_path(record.folder)).parent) for record in records)
    return replace(
        item,
        status=UNCHANGED if set(statuses) == {outcomes.UNCHANGED} else PUBLISHED,
        run_id=_shared(record.run_id for record in records),
        step=_shared(record.step for record in records),
        path=folder or layout.BENCHMARKS.rstrip("/"),
    )


def _shared(values: Iterable[T]) -> T | None:
    """A table may have results of several models."""
    first, *others = set(values)
    return None if others else first
