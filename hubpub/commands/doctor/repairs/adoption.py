"""Adopt the runs in a repo's `runs/` folder: rewrite them as a push would, and check that no row is lost."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import msgspec

from hubpub.commands.doctor.checks.own_layout import LayoutDrift
from hubpub.commands.doctor.files.listing import TABULAR, format_of
from hubpub.commands.doctor.files.rows import json_object, text_rows
from hubpub.commands.doctor.files.twins import covers, disagreement
from hubpub.commands.doctor.findings import NeedsDecision
from hubpub.commands.doctor.repairs.configs import Repair
from hubpub.commands.doctor.repairs.evaluations import set_aside_tables
from hubpub.commands.doctor.repo import ExaminedRepo, Unreadable
from hubpub.dataset import layout, records
from hubpub.dataset.dataset import Dataset
from hubpub.dataset.options import RunOptions
from hubpub.dataset.planner import RunsPlanner
from hubpub.dataset.records import Details, RunRecord
from hubpub.dataset.screening import Screening
from hubpub.dataset.state import RunState
from hubpub.dataset.upgrade import SafeFolders
from hubpub.dataset.writes import Writes
from hubpub.errors import InputError
from hubpub.formats import parquet
from hubpub.privacy.screen import Screen
from hubpub.run import (
    GENERATIONS,
    METRICS,
    MODE,
    STEP,
    TIMESTAMP,
    UNKNOWN,
    Lineage,
    Logged,
    Recovered,
    Row,
    Run,
    Source,
    each_row,
)
from hubpub.runtime.blob import Blob
from hubpub.runtime.scratch import Scratch
from hubpub.sources import side_files
from hubpub.staging.rules import KEPT_PREFIX, Rules
from hubpub.tables.batch import FIXED_READERS, unescape
from hubpub.tables.kinds import are_images
from hubpub.tables.matching import row_hash
from hubpub.tables.schema import JSON_FIELDS, LINEAGE, OTHER_FIELDS
from hubpub.tables.screening import screened_row
from hubpub.targets.base import Target
from hubpub.targets.overlay import Overlay
from hubpub.targets.planner import all_or_nothing
from hubpub.wording import count, some

_MOVED_LINEAGE = {KEPT_PREFIX + name for name in LINEAGE}
# For each run, the files of each of its tables.
_RunFiles = dict[str, dict[str, list[str]]]
_LOGS = {METRICS: ("metrics",), GENERATIONS: ("all_generations", "generations")}
_SIDE_FILES = ("lineage.json", "run_summary.json", "reward_state.json")


def adopt(repo: ExaminedRepo, drift: LayoutDrift, target: Target) -> Repair:
    safe = SafeFolders(repo.snapshot)
    runs = {run: _table_files(repo, safe, run, is_known=run in drift.known) for run in drift.runs_to_adopt}
    _check_adoptable(safe, runs)
    runs = {run_id: tables for run_id, tables in runs.items() if tables}
    # Hide these files from the planner, so that it writes them afresh.
    hidden = {*_stored(safe, map(layout.summary_path, runs)), *filter(layout.is_in_chains, drift.mismatched)}
    aside = set_aside_tables(repo.snapshot, drift.mismatched)
    try:
        items = [_source_of(repo, safe, run_id, tables, drift.known.get(run_id)) for run_id, tables in runs.items()]
        view = Overlay(repo.snapshot, repo.scratch, aside.writes, hidden | aside.deletes)
        repair = _plan(view, items, target, repo.scratch)
    except InputError as error:
        raise NeedsDecision(f"The runs cannot be pushed as they are. {error}") from error
    unwritten = {*filter(layout.is_data_file, hidden), *repair.deletes} & repo.snapshot.files.keys()
    # An adopted run's shards become one file.
    shards = {path for path in repair.deletes if layout.is_shard(path) and _is_of_any(path, runs)}
    repair.writes, repair.notes = aside.writes | repair.writes, aside.notes + repair.notes
    repair.deletes = frozenset(safe.left_behind(repair.writes) | shards | (aside.deletes - repair.writes.keys()))
    if strays := sorted(unwritten - repair.writes.keys() - repair.deletes):
        raise NeedsDecision(f"No run in the repo accounts for {some(strays)}. Add the missing runs, or remove these.")
    after = ExaminedRepo(Overlay(safe, repo.scratch, repair.writes, shards), repo.scratch, repo.name)
    screen = Screen(Dataset.open(repo.snapshot).index.rules.withheld.dropped)
    for run_id, table in product(dict.fromkeys([*drift.known, *runs]), layout.TABLES):
        if layout.table_files(repair.writes, run_id, table):
            paths = layout.table_files(after.snapshot.files, run_id, table)
            sources = runs.get(run_id, {}).get(table) or list(map(safe.stored, paths))
            _check_run_table(repo, sources, after, paths, run_id, screen)
    for path in [path for path in repair.writes if layout.is_data_file(path) and layout.is_in_chains(path)]:
        old = safe.stored(path)
        if path in safe.files and old in drift.mismatched and _has_values_of_no_run(repo, old, after, screen):
            kept = layout.set_aside_path(path, safe.sha256(path))
            repair.writes[kept] = Blob.of_bytes(safe.read(path))
            repair.notes.append(
                f"{path} is made anew from the runs. It had values that they lack, so it is kept as {kept}."
            )
    if runs:
        repair.notes.insert(0, f"Adopting {count(len(runs), 'run')}: {some(runs)}.")
    tables = (path for path in safe.files if format_of(path) in TABULAR and not path.endswith(".json"))
    if others := [safe.stored(path) for path in tables if not layout.is_run_log(path) and _is_of_any(path, runs)]:
        repair.notes.append(f"The layout has no config for {some(others)}. They stay, and load if the card names them.")
    return repair


def _is_of_any(path: str, run_ids: Iterable[str]) -> bool:
    return any(layout.is_of_run(path, run_id) for run_id in run_ids)


def _check_adoptable(safe: SafeFolders, runs: _RunFiles) -> None:
    for run_id, tables in runs.items():
        if fault := layout.name_fault(run_id):
            raise NeedsDecision(f"The run id {run_id!r} {fault}. Rename its folder in {layout.RUNS}.")
        absent = [name for name in layout.TABLES if name not in tables]
        paths = [path for name in absent for path in layout.table_files(safe.files, run_id, name)]
        paths += [] if tables else [layout.summary_path(run_id)]
        if rowless := _stored(safe, paths):
            raise NeedsDecision(
                f"{some(rowless)}: there are no rows for it, and the layout has no place for such a file. "
                "Restore the rows, or delete it."
            )


def _plan(view: Overlay, items: list[tuple[Source, RunOptions]], target: Target, scratch: Scratch) -> Repair:
    if items:
        planner = RunsPlanner(items, target, scratch, named=[source for source, _ in items], adopts=True)
        plan = all_or_nothing(planner)(view)
        notes = [note for outcome in plan.outcome.outcomes for note in outcome.notes] + plan.outcome.notes
        return Repair(dict(plan.writes), notes, plan.deletes)
    dataset = Dataset.open(view)
    states = {run_id: RunState(run, dataset.snapshot) for run_id, run in dataset.index.runs.items()}
    screening = Screening(dataset.index.rules.withheld)
    screening.apply(dataset, states, scratch)
    planned = Writes(states, screening.results(dataset, scratch), dataset, scratch)
    deletes = planned.plan(target)
    return Repair(planned.writes, [*planned.notes, *screening.notes(target, view)], deletes)


def _check_run_table(
    before: ExaminedRepo, sources: list[str], after: ExaminedRepo, paths: list[str], run_id: str, screen: Screen
) -> None:
    table, source = layout.table_of(paths[0]), some(sources)
    old, logged_ids = _digest(before, sources, table, screen)
    if others := sorted(logged_ids - {run_id}):
        raise NeedsDecision(
            f"{source} has rows whose run_id is {some(others)}, and a run keeps only its own. "
            "Move those rows to their run's folder, or name the folder after the run."
        )
    if (new := _digest(after, paths, table, screen)[0]) != old:
        raise NeedsDecision(
            f"{source} has {count(old[0], 'row')}, and as a run's table it would have {new[0]:,} or other values. "
            "Remove the rows that the run inherited, or push the run's own logs with --replace."
        )


def _digest(repo: ExaminedRepo, paths: list[str], table: str, screen: Screen) -> tuple[tuple[int, int], set[str]]:
    """((row count, hash of the rows in any order), the run ids that the rows name)."""
    rows, total, run_ids = 0, 0, set()
    for row, lineage in _flat_rows(repo, paths, table, screen):
        values = {name: value for name, value in row.items() if value is not None and name not in _MOVED_LINEAGE}
        rows += 1
        total += row_hash(values)
        run_ids |= {str(lineage["run_id"])} if "run_id" in lineage else set()
    return (rows, total), run_ids


def _has_values_of_no_run(before: ExaminedRepo, chain_table: str, after: ExaminedRepo, screen: Screen) -> bool:
    """Whether rebuilding a chain's table from the runs would lose values. A damaged table may hold any."""
    try:
        old = _cells(before, [chain_table], screen)
    except Unreadable:
        return True
    return not old <= _cells(after, after.listing.matches(layout.CONFIGS[METRICS]), screen)


def _cells(repo: ExaminedRepo, paths: list[str], screen: Screen) -> set[int]:
    return {
        row_hash([row.get(STEP), row[MODE], name, value])
        for row, _ in _flat_rows(repo, paths, METRICS, screen)
        for name, value in row.items()
        if value is not None and name != TIMESTAMP
    }


def _stored(safe: SafeFolders, paths: Iterable[str]) -> list[str]:
    """Those of the layout's paths that exist, as they are stored. Messages must name what the owner can find."""
    return [safe.stored(path) for path in paths if path in safe.files]


def _table_files(repo: ExaminedRepo, safe: SafeFolders, run_id: str, *, is_known: bool) -> dict[str, list[str]]:
    """For each table of a run, the one file or the shards that hold all its rows."""
    chosen = {}
    for table, stems in _LOGS.items():
        logs = [layout.run_file(run_id, stem + suffix) for stem in stems for suffix in (".jsonl", ".jsonl.gz")]
        stored = [layout.run_file(run_id, f"{stem}.parquet") for stem in stems]
        shards = _stored(safe, filter(layout.is_shard, layout.table_files(safe.files, run_id, table)))
        # Once hubpub has a record of a run, pushes update only its Parquet files, so the logs beside them may be stale.
        is_current = is_known and (shards or stored[-1] in safe.files)
        copies = [[path] for path in _stored(safe, stored[-1:] if is_current else logs + stored)]
        copies = [paths for paths in (*copies, shards) if any(map(repo.size, paths))]
        if filled := [paths for paths in copies if next(_logged_rows(repo, paths), None) is not None]:
            chosen[table] = _fullest(repo, table, filled)
    return chosen


def _logged_rows(repo: ExaminedRepo, paths: list[str]) -> Iterator[Row]:
    return (row for path in paths for row in _file_rows(repo, path))


def _file_rows(repo: ExaminedRepo, path: str) -> Iterator[Row]:
    if not path.endswith(".parquet"):
        yield from text_rows(repo, path, {})
        return
    schema = repo.footer(path).schema
    binary = [column.name for column in schema if "binary" in str(column.type)]
    is_escaped = {JSON_FIELDS, OTHER_FIELDS} <= set(schema.names)
    try:
        for row, _, _ in each_row(parquet.batches(repo.snapshot.fetch(path))):
            if odd := [name for name in binary if not (are_images([row.get(name)]) or are_images(row[name]))]:
                raise NeedsDecision(f"{path}: the bytes in {odd[0]} are no images. Move them to another file.")
            yield unescape(row) if is_escaped else row
    except (InputError, ValueError, TypeError, KeyError) as error:
        raise Unreadable(path, "its rows cannot be read") from error


def _flat_rows(repo: ExaminedRepo, paths: list[str], table: str, screen: Screen) -> Iterator[tuple[Row, Row]]:
    """Each row as a push would store it, paired with the row's lineage fields."""
    rules = Rules(is_metrics=table == METRICS)
    for logged, lineage in filter(None, map(rules.flatten, _logged_rows(repo, paths))):
        row = screened_row(logged, screen, is_metrics=rules.is_metrics)
        if row.get(TIMESTAMP) is not None:
            moment, is_exact = FIXED_READERS[TIMESTAMP][1](row[TIMESTAMP])
            row[TIMESTAMP] = moment.isoformat() if is_exact else row[TIMESTAMP]
        yield row, {name: value for name, value in json.loads(lineage or "{}").items() if value != ""}


def _source_of(
    repo: ExaminedRepo, safe: SafeFolders, run_id: str, tables: dict[str, list[str]], record: RunRecord | None
) -> tuple[Source, RunOptions]:
    """A run that is already in the repo, as a source that `RunsPlanner` can publish again."""
    # The secrets are in the repo already, so they are reported and do not stop the repair.
    options = RunOptions(run_id=run_id, replace=True, allow_secrets=True)
    logs = {
        table: [partial(_logged, repo, path, record is not None) for path in paths] for table, paths in tables.items()
    }
    run = Run(metrics=logs.get(METRICS, ()), generations=logs.get(GENERATIONS, ()))
    run = replace(_with_side_files(repo, safe, run_id, run), adopted=record is None or record.adopted)
    if record:
        lineage = Lineage.from_logged({"run_id": run_id, **msgspec.structs.asdict(record.placed)})
        run = replace(run, lineage=lineage, source_model=record.source_model, source_mark=record.source_mark)
        options = replace(options, chain_id=record.given.chain_id, reward_column=record.reward_column)
    folder = Path(layout.run_folder(run_id))
    return Source(record.format if record else "plain", folder, run_id, (), lambda _: run, folder), options


def _fullest(repo: ExaminedRepo, table: str, copies: list[list[str]]) -> list[str]:
    def rows(paths: list[str]) -> Iterator[Row]:
        for row, lineage in _flat_rows(repo, paths, table, Screen()):
            yield row | lineage | ({MODE: None} if row[MODE] == UNKNOWN else {})

    for paths in copies:
        if all(other == paths or covers(rows(paths), rows(other)) for other in copies):
            return paths
    raise disagreement([path for paths in copies for path in paths])


def _logged(repo: ExaminedRepo, path: str, is_known: bool) -> Iterator[Logged]:
    for number, row in enumerate(_file_rows(repo, path), 1):
        # hubpub's tables have null columns for keys that only other runs logged. Leave those keys out.
        kept = {name: value for name, value in row.items() if value is not None or name == STEP} if is_known else row
        yield Logged(kept, Path(path), number)


def _with_side_files(repo: ExaminedRepo, safe: SafeFolders, run_id: str, run: Run) -> Run:
    summary = safe.stored(layout.summary_path(run_id))
    paths = _stored(safe, (layout.run_file(run_id, name) for name in _SIDE_FILES))
    content = repo.snapshot.read(summary) if summary in paths else b""
    record = records.decode(content, RunRecord, summary, "record")
    details = records.decode(content, Details, summary) if record else None
    logged = [Path(path) for path in paths if path != summary or not details]
    run = side_files.add_to(run, logged, lambda path: json_object(repo, path.as_posix()))
    if not details or not record:
        return replace(run, recovered=Recovered())
    rows = record.tables[GENERATIONS].rows if GENERATIONS in record.tables else 0
    run = replace(run, recovered=Recovered(details.fingerprints, details.abandoned, rows))
    run = replace(run, summary=details.logged_summary, history=details.history, derived=details.derived_columns)
    return replace(run, reward_state=run.reward_state or details.reward_state, hyperparameters=details.hyperparameters)
