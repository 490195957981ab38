"""Compare a repo in hubpub's own layout (`runs/`, `chains/` and `benchmarks/`) with what a push would have written."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hubpub.commands.doctor.findings import Finding, finding
from hubpub.commands.doctor.repo import ExaminedRepo, Unreadable
from hubpub.dataset import layout, records
from hubpub.dataset.card import misdeclared_configs
from hubpub.dataset.dataset import Dataset, is_intact
from hubpub.dataset.records import Index, RunRecord
from hubpub.dataset.verify import has_wrong_table
from hubpub.render.card import PATH
from hubpub.run import METRICS
from hubpub.tables.schema import Schema


@dataclass(frozen=True)
class LayoutDrift:
    # Every run that hubpub has a record of, even if the run's files were changed or deleted.
    known: dict[str, RunRecord]
    # Files that are missing, were changed after a push, or were not written by hubpub.
    mismatched: list[str]
    has_results: bool
    # hubpub's files in a folder with `@` or `%` in its name.
    misnamed: list[str]

    @property
    def needs_repair(self) -> bool:
        return bool(self.mismatched or self.misnamed)

    @property
    def runs_to_adopt(self) -> list[str]:
        ids = {layout.folder_name(run_id): run_id for run_id in self.known}
        folders = {layout.folder_of(path) for path in self.mismatched if layout.is_in_runs(path)}
        return sorted({ids.get(folder, folder) for folder in folders})

    def findings(self) -> Iterator[Finding]:
        if not self.mismatched:
            return
        if self.known or self.has_results:
            detail = "These files are missing, or are not as hubpub wrote them."
        else:
            detail = "The repo has the layout of runs and chains, but hubpub did not write it and cannot add to it yet."
        remedy = "--fix adopts the runs as they are now."
        if self.has_results:
            remedy = "--fix adopts any runs as they are now, and writes the evaluations again as they were pushed."
        yield finding("layout", detail, remedy, files=self.mismatched)


def layout_drift(repo: ExaminedRepo, metadata: dict[str, Any]) -> LayoutDrift | None:
    dataset = Dataset.open(repo.snapshot)
    snapshot, stored = dataset.snapshot, dataset.stored_index
    repo = ExaminedRepo(snapshot, repo.scratch, repo.name)
    tables = list(filter(layout.is_run_log, snapshot.files))
    results = stored.evaluations if stored else {}
    has_results = results or any(map(layout.is_results, snapshot.files))
    if not (tables or has_results or (stored and dataset.foreign_files)):
        return None
    index, mismatched = dataset.index, set(dataset.foreign_files)
    if not (mismatched or index.runs or has_results) and metadata.get("configs"):
        # The owner has declared their own configs for these logs, and no file would block a push.
        return None
    folders = set(map(layout.folder_name, index.runs))
    mismatched |= {path for path in tables if layout.folder_of(path) not in folders}
    if stored:
        mismatched |= {path for path in stored.files if not _is_as_written(repo, path, stored)}
    if recovered := index.runs.keys() - (stored.runs if stored else {}).keys():
        mismatched |= {layout.INDEX, *_mismatched_tables(repo, index, recovered)}
    elif stored and any(misdeclared_configs(metadata, stored, snapshot.files)):
        mismatched.add(PATH)
    if results != index.evaluations or (not mismatched and has_wrong_table(dataset)):
        mismatched.add(layout.INDEX)
    for path in filter(layout.is_summary, mismatched & snapshot.files.keys()):
        # Raises if a newer version of hubpub wrote the summary.
        records.decode(snapshot.read(path), records.Details, path)
    known = (stored.runs if stored else {}) | index.runs
    return LayoutDrift(
        known, sorted(map(snapshot.stored, mismatched)), bool(has_results), sorted(snapshot.left_behind(index.files))
    )


def _is_as_written(repo: ExaminedRepo, path: str, index: Index) -> bool:
    if not is_intact(repo.snapshot, path, index.files):
        return False
    return not repo.is_local or repo.snapshot.sha256(path) == index.files[path].sha256


def _mismatched_tables(repo: ExaminedRepo, index: Index, run_ids: set[str]) -> Iterator[str]:
    """The runs' tables that do not match their records. The index lacks their hashes, so footers are compared."""
    for name in layout.TABLES:
        tables = {run_id: run.tables[name] for run_id, run in index.runs.items() if name in run.tables}
        schema = Schema.of([table.kinds for table in tables.values()], all_numbers_are_floats=name == METRICS)
        for run_id in run_ids & tables.keys():
            summary = layout.summary_path(run_id)
            details = records.decode(repo.snapshot.read(summary), records.Details, summary)
            groups = len(details.row_groups.get(name, ())) if details else None
            for path, shard in index.runs[run_id].files(name).items():
                expected = (shard.rows, shard.row_groups or groups, schema.arrow)
                if path not in repo.snapshot.files or _shape(repo, path) != expected:
                    yield path


def _shape(repo: ExaminedRepo, path: str) -> tuple[int, int, Any] | None:
    try:
        footer = repo.footer(path)
    except Unreadable:
        return None
    return footer.rows, footer.groups, footer.schema
