"""Adopt the runs in a repo's `runs/` folder: rewrite them as a push would, and check that no row is lost."""

from collections.abc import Collection, Iterable
from itertools import product

from hubpub.commands.doctor.checks.own_layout import LayoutDrift
from hubpub.commands.doctor.files.listing import TABULAR, format_of
from hubpub.commands.doctor.findings import NeedsDecision
from hubpub.commands.doctor.overlay import Overlay
from hubpub.commands.doctor.repairs.configs import Repair
from hubpub.commands.doctor.repairs.run_sources import flat_rows, source_of, table_files
from hubpub.commands.doctor.repo import ExaminedRepo, Unreadable
from hubpub.dataset import layout
from hubpub.dataset.dataset import Dataset
from hubpub.dataset.planner import RunsPlanner
from hubpub.dataset.state import RunState
from hubpub.dataset.upgrade import SafeFolders
from hubpub.dataset.writes import Writes
from hubpub.errors import InputError
from hubpub.run import METRICS, MODE, STEP, TIMESTAMP, Row
from hubpub.runtime.blob import Blob
from hubpub.staging.rules import KEPT_PREFIX
from hubpub.tables.equality import row_hash
from hubpub.tables.schema import LINEAGE
from hubpub.targets.base import Target
from hubpub.targets.planner import all_or_nothing
from hubpub.wording import count, some

_MOVED_LINEAGE = {KEPT_PREFIX + name for name in LINEAGE}
# For each run, the files of each of its tables.
_RunFiles = dict[str, dict[str, list[str]]]


def adopt(stored: ExaminedRepo, drift: LayoutDrift, target: Target) -> Repair:
    renamed = SafeFolders(stored.snapshot)
    try:
        return _adopt(stored, renamed, drift, target)
    except (NeedsDecision, Unreadable) as error:
        # The owner has to find the files, so name them as they are stored.
        for safe, path in renamed.moved.items():
            error.args = tuple(text.replace(safe, path) for text in error.args)
        raise


def _adopt(stored: ExaminedRepo, renamed: SafeFolders, drift: LayoutDrift, target: Target) -> Repair:
    repo = ExaminedRepo(renamed, stored.scratch, stored.name)
    runs = {run: table_files(repo, run, is_known=run in drift.known) for run in drift.runs_to_adopt}
    _check_adoptable(repo, runs)
    runs = {run_id: tables for run_id, tables in runs.items() if tables}
    # Hide these files from the planner, so that it writes them afresh.
    hidden = {*map(renamed.stored, map(layout.summary_path, runs)), *filter(layout.is_in_chains, drift.mismatched)}
    repair = _plan(repo, Overlay(stored.snapshot, repo.scratch, {}, hidden), drift, runs, target)
    unwritten = {*filter(layout.is_data_file, hidden), *repair.deletes} & stored.snapshot.files.keys()
    # An adopted run's shards become one file.
    merged = {
        path for path in repair.deletes if layout.is_shard(path) and any(layout.is_of_run(path, one) for one in runs)
    }
    repair.deletes = frozenset(renamed.left_behind(repair.writes) | merged)
    if strays := sorted(unwritten - repair.writes.keys() - repair.deletes):
        raise NeedsDecision(f"No run in the repo accounts for {some(strays)}. Add the missing runs, or remove these.")
    after = repo.after(repair.writes, merged)
    for run_id, table in product(dict.fromkeys([*drift.known, *runs]), layout.TABLES):
        if layout.table_files(repair.writes, run_id, table):
            paths = layout.table_files(after.snapshot.files, run_id, table)
            _check_run_table(repo, runs.get(run_id, {}).get(table, paths), after, paths, run_id)
    for path in [path for path in repair.writes if layout.is_data_file(path) and layout.is_in_chains(path)]:
        if path in renamed.files and renamed.stored(path) in drift.mismatched:
            _check_chain_table(repo, after, path, repair)
    if runs:
        repair.notes.insert(0, f"Adopting {count(len(runs), 'run')}: {some(runs)}.")
    if others := list(map(renamed.stored, _other_tables(repo, runs))):
        repair.notes.append(f"The layout has no config for {some(others)}. They stay, and load if the card names them.")
    return repair


def _other_tables(repo: ExaminedRepo, run_ids: Collection[str]) -> list[str]:
    tables = (path for path in repo.snapshot.files if format_of(path) in TABULAR and not path.endswith(".json"))
    others = (path for path in tables if not layout.is_run_log(path))
    return [path for path in others if any(layout.is_of_run(path, run_id) for run_id in run_ids)]


def _check_adoptable(repo: ExaminedRepo, runs: _RunFiles) -> None:
    for run_id, tables in runs.items():
        if fault := layout.name_fault(run_id):
            raise NeedsDecision(f"The run id {run_id!r} {fault}. Rename its folder in {layout.RUNS}.")
        absent = [name for name in layout.TABLES if name not in tables]
        paths = [path for name in absent for path in layout.table_files(repo.snapshot.files, run_id, name)]
        paths += [] if tables else [layout.summary_path(run_id)]
        if rowless := [path for path in paths if path in repo.snapshot.files]:
            raise NeedsDecision(
                f"{some(rowless)}: there are no rows for it, and the layout has no place for such a file. "
                "Restore the rows, or delete it."
            )


def _plan(repo: ExaminedRepo, view: Overlay, drift: LayoutDrift, runs: _RunFiles, target: Target) -> Repair:
    try:
        if runs:
            items = [source_of(repo, run_id, tables, drift.known.get(run_id)) for run_id, tables in runs.items()]
            plan = all_or_nothing(RunsPlanner(items, target, repo.scratch, named=[one for one, _ in items]))(view)
            notes = [note for outcome in plan.outcome.outcomes for note in outcome.notes] + plan.outcome.notes
            return Repair(dict(plan.writes), notes, plan.deletes)
        dataset = Dataset.open(view)
        states = {run_id: RunState(run, dataset.snapshot) for run_id, run in dataset.index.runs.items()}
        planned = Writes(states, dataset, repo.scratch)
        deletes = planned.plan(target)
        return Repair(planned.writes, planned.notes, deletes)
    except InputError as error:
        raise NeedsDecision(f"The runs cannot be pushed as they are. {error}") from error


def _check_run_table(
    before: ExaminedRepo, sources: list[str], after: ExaminedRepo, paths: list[str], run_id: str
) -> None:
    table, source = layout.table_of(paths[0]), some(sources)
    old, logged_ids = _digest(before, sources, table)
    if others := sorted(logged_ids - {run_id}):
        raise NeedsDecision(
            f"{source} has rows whose run_id is {some(others)}, and a run keeps only its own. "
            "Move those rows to their run's folder, or name the folder after the run."
        )
    if (new := _digest(after, paths, table)[0]) != old:
        raise NeedsDecision(
            f"{source} has {count(old[0], 'row')}, and as a run's table it would have {new[0]:,} or other values. "
            "Remove the rows that the run inherited, or push the run's own logs with --replace."
        )


def _digest(repo: ExaminedRepo, paths: list[str], table: str) -> tuple[tuple[int, int], set[str]]:
    """((row count, hash of the rows in any order), the run ids that the rows name)."""
    rows, total, run_ids = 0, 0, set()
    for row, lineage in flat_rows(repo, paths, table):
        values = {name: value for name, value in row.items() if value is not None and name not in _MOVED_LINEAGE}
        rows += 1
        total += row_hash(values)
        run_ids |= {str(lineage["run_id"])} if "run_id" in lineage else set()
    return (rows, total), run_ids


def _check_chain_table(before: ExaminedRepo, after: ExaminedRepo, path: str, repair: Repair) -> None:
    """Keep a copy of the old chain table if it has values that no run has, because the repair rebuilds it from runs."""
    try:
        old = [row for row, _ in flat_rows(before, [path], METRICS)]
    except Unreadable:
        old = None
    tables = after.listing.matches(layout.CONFIGS[METRICS])
    own = (row for row, _ in flat_rows(after, tables, METRICS))
    if old is None or _cells(old) - _cells(own):
        kept = path.replace(".parquet", f".{before.snapshot.sha256(path)[:8]}.parquet")
        repair.writes[kept] = Blob.of_bytes(before.snapshot.read(path))
        repair.notes.append(
            f"{path} is made anew from the runs. It had values that they lack, so it is kept as {kept}."
        )


def _cells(rows: Iterable[Row]) -> set[int]:
    return {
        row_hash([row.get(STEP), row[MODE], name, value])
        for row in rows
        for name, value in row.items()
        if value is not None and name != TIMESTAMP
    }
