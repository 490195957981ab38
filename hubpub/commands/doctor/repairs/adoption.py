"""Adopt the runs in a repo's `runs/` folder: rewrite them as a push would, and check that no row is lost."""

from collections.abc import Collection, Iterable

from hubpub.commands.doctor.checks.own_layout import RUN_TABLE, LayoutDrift
from hubpub.commands.doctor.files.listing import TABULAR, format_of
from hubpub.commands.doctor.findings import NeedsDecision
from hubpub.commands.doctor.overlay import Overlay
from hubpub.commands.doctor.repairs.configs import Repair
from hubpub.commands.doctor.repairs.run_sources import flat_rows, source_of, table_files
from hubpub.commands.doctor.repo import ExaminedRepo, Unreadable
from hubpub.dataset import layout
from hubpub.dataset.planner import RunsPlanner
from hubpub.dataset.state import RunState, load_index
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


def adopt(repo: ExaminedRepo, drift: LayoutDrift, target: Target) -> Repair:
    runs = {run: table_files(repo, run, is_known=run in drift.known) for run in drift.runs_to_adopt}
    _check_adoptable(repo, runs)
    runs = {run_id: tables for run_id, tables in runs.items() if tables}
    repair = _plan(repo, drift, runs, target)
    after = repo.after(repair.writes)
    for path in [path for path in repair.writes if layout.is_data_file(path)]:
        kind, name, table = path.removesuffix(".parquet").split("/")
        if kind == "runs":
            _check_run_table(repo, runs.get(name, {}).get(table, path), after, path)
        elif path in repo.snapshot.files and path in drift.mismatched:
            _check_chain_table(repo, after, path, repair)
    if runs:
        repair.notes.insert(0, f"Adopting {count(len(runs), 'run')}: {some(runs)}.")
    if others := _other_tables(repo, runs):
        repair.notes.append(f"The layout has no config for {some(others)}. They stay, and load if the card names them.")
    return repair


def _other_tables(repo: ExaminedRepo, run_ids: Collection[str]) -> list[str]:
    tables = (path for path in repo.snapshot.files if format_of(path) in TABULAR and not path.endswith(".json"))
    folders = tuple(f"runs/{run_id}/" for run_id in run_ids)
    return [path for path in tables if path.startswith(folders) and not RUN_TABLE.fullmatch(path)]


def _check_adoptable(repo: ExaminedRepo, runs: dict[str, dict[str, str]]) -> None:
    for run_id, tables in runs.items():
        try:
            layout.check_name(run_id, "run id", "")
        except InputError as error:
            raise NeedsDecision(f"{str(error).partition(' Give another')[0]} Rename runs/{run_id}.") from error
        paths = [layout.table_path(run_id, name) for name in layout.TABLES if name not in tables]
        paths += [] if tables else [layout.summary_path(run_id)]
        if rowless := [path for path in paths if path in repo.snapshot.files]:
            raise NeedsDecision(
                f"{some(rowless)}: there are no rows for it, and the layout has no place for such a file. "
                "Restore the rows, or delete it."
            )


def _plan(repo: ExaminedRepo, drift: LayoutDrift, runs: dict[str, dict[str, str]], target: Target) -> Repair:
    # Hide these files from the planner, so that it writes them afresh.
    hidden = {*map(layout.summary_path, runs), *(path for path in drift.mismatched if path.startswith("chains/"))}
    view = Overlay(repo.snapshot, repo.scratch, {}, hidden)
    try:
        if runs:
            items = [source_of(repo, run_id, tables, drift.known.get(run_id)) for run_id, tables in runs.items()]
            plan = all_or_nothing(RunsPlanner(items, target, repo.scratch))(view)
            notes = [note for outcome in plan.outcome.outcomes for note in outcome.notes] + plan.outcome.notes
            repair, deletes = Repair(dict(plan.writes), notes), plan.deletes
        else:
            index = load_index(view)
            planned = Writes(
                {run_id: RunState(run, view) for run_id, run in index.runs.items()}, index, view, repo.scratch
            )
            deletes = planned.plan(target)
            repair = Repair(planned.writes, planned.notes)
    except InputError as error:
        raise NeedsDecision(f"The runs cannot be pushed as they are. {error}") from error
    unwritten = {path for path in hidden if layout.is_data_file(path)} | deletes
    if strays := sorted((unwritten & repo.snapshot.files.keys()) - repair.writes.keys()):
        raise NeedsDecision(f"No run in the repo accounts for {some(strays)}. Add the missing runs, or remove these.")
    return repair


def _check_run_table(before: ExaminedRepo, source: str, after: ExaminedRepo, path: str) -> None:
    _, run_id, table = path.removesuffix(".parquet").split("/")
    old, logged_ids = _digest(before, source, table)
    if others := sorted(logged_ids - {run_id}):
        raise NeedsDecision(
            f"{source} has rows whose run_id is {some(others)}, and a run keeps only its own. "
            "Move those rows to their run's folder, or name the folder after the run."
        )
    if (new := _digest(after, path, table)[0]) != old:
        raise NeedsDecision(
            f"{source} has {count(old[0], 'row')}, and as a run's table it would have {new[0]:,} or other values. "
            "Remove the rows that the run inherited, or push the run's own logs with --replace."
        )


def _digest(repo: ExaminedRepo, path: str, table: str) -> tuple[tuple[int, int], set[str]]:
    """((row count, hash of the rows in any order), the run ids that the rows name)."""
    rows, total, run_ids = 0, 0, set()
    for row, lineage in flat_rows(repo, path, table):
        values = {name: value for name, value in row.items() if value is not None and name not in _MOVED_LINEAGE}
        rows += 1
        total += row_hash(values)
        run_ids |= {str(lineage["run_id"])} if "run_id" in lineage else set()
    return (rows, total), run_ids


def _check_chain_table(before: ExaminedRepo, after: ExaminedRepo, path: str, repair: Repair) -> None:
    """Keep a copy of the old chain table if it has values that no run has, because the repair rebuilds it from runs."""
    try:
        old = [row for row, _ in flat_rows(before, path, METRICS)]
    except Unreadable:
        old = None
    tables = after.listing.matches(layout.CONFIGS[METRICS])
    own = (row for table in tables for row, _ in flat_rows(after, table, METRICS))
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
