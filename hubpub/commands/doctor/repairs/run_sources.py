"""Present a run that is already in the repo as a `Source`, so that `RunsPlanner` can publish it again."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from hubpub.commands.doctor.files.text_rows import text_rows
from hubpub.commands.doctor.files.twins import covers, disagreement
from hubpub.commands.doctor.findings import NeedsDecision
from hubpub.commands.doctor.repo import ExaminedRepo, Unreadable
from hubpub.dataset import layout, records
from hubpub.dataset.options import RunOptions
from hubpub.dataset.records import Details, RunRecord
from hubpub.errors import InputError
from hubpub.formats import parquet
from hubpub.run import GENERATIONS, METRICS, MODE, STEP, TIMESTAMP, UNKNOWN, Lineage, Logged, Row, Run, Source
from hubpub.sources import side_files
from hubpub.staging.rules import Rules
from hubpub.tables.batch import unescape
from hubpub.tables.fixed_columns import FIXED_READERS
from hubpub.tables.schema import JSON_FIELDS, OTHER_FIELDS

_LOGS = {METRICS: ("metrics",), GENERATIONS: ("all_generations", "generations")}
_SIDE_FILES = ("lineage.json", "run_summary.json", "reward_state.json")


def table_files(repo: ExaminedRepo, run_id: str, *, is_known: bool) -> dict[str, list[str]]:
    """For each table of a run, the one file or the shards that hold all its rows."""
    chosen = {}
    for table, stems in _LOGS.items():
        logs = [layout.run_file(run_id, stem + suffix) for stem in stems for suffix in (".jsonl", ".jsonl.gz")]
        stored = [layout.run_file(run_id, f"{stem}.parquet") for stem in stems]
        shards = list(filter(layout.is_shard, layout.table_files(repo.snapshot.files, run_id, table)))
        # Once hubpub has a record of a run, pushes update only its Parquet files, so the logs beside them may be stale.
        is_current = is_known and (shards or stored[-1] in repo.snapshot.files)
        copies = [[path] for path in (stored[-1:] if is_current else logs + stored) if path in repo.snapshot.files]
        copies = [paths for paths in (*copies, shards) if any(map(repo.size, paths))]
        if filled := [paths for paths in copies if next(stored_rows(repo, paths), None) is not None]:
            chosen[table] = _fullest(repo, table, filled)
    return chosen


def stored_rows(repo: ExaminedRepo, paths: list[str]) -> Iterator[Row]:
    return (row for path in paths for row in _file_rows(repo, path))


def _file_rows(repo: ExaminedRepo, path: str) -> Iterator[Row]:
    if not path.endswith(".parquet"):
        yield from text_rows(repo, path, {})
        return
    schema = repo.footer(path).schema
    if binary := [column.name for column in schema if "binary" in str(column.type)]:
        raise NeedsDecision(f"{path}: a run's table cannot hold the bytes in {binary[0]}. Move them to another file.")
    is_escaped = {JSON_FIELDS, OTHER_FIELDS} <= set(schema.names)
    try:
        for row in parquet.rows(repo.snapshot.fetch(path)):
            yield unescape(row) if is_escaped else row
    except (InputError, ValueError, TypeError, KeyError) as error:
        raise Unreadable(path, "its rows cannot be read") from error


def flat_rows(repo: ExaminedRepo, paths: list[str], table: str) -> Iterator[tuple[Row, Row]]:
    """Each row as a push would store it, paired with the row's lineage fields."""
    rules = Rules(is_metrics=table == METRICS)
    for row, lineage in filter(None, map(rules.flatten, stored_rows(repo, paths))):
        if row.get(TIMESTAMP) is not None:
            moment, is_exact = FIXED_READERS[TIMESTAMP][1](row[TIMESTAMP])
            row[TIMESTAMP] = moment.isoformat() if is_exact else row[TIMESTAMP]
        yield row, {name: value for name, value in json.loads(lineage or "{}").items() if value != ""}


def source_of(
    repo: ExaminedRepo, run_id: str, tables: dict[str, list[str]], record: RunRecord | None
) -> tuple[Source, RunOptions]:
    # The secrets are in the repo already, so they are reported and do not stop the repair.
    options = RunOptions(run_id=run_id, replace=True, allow_secrets=True)
    logs = {
        table: [partial(_logged, repo, path, record is not None) for path in paths] for table, paths in tables.items()
    }
    run = _with_side_files(repo, run_id, Run(metrics=logs.get(METRICS, ()), generations=logs.get(GENERATIONS, ())))
    run = replace(run, adopted=record is None or record.adopted)
    if record:
        lineage = Lineage(run_id=run_id, **msgspec.structs.asdict(record.placed))
        run = replace(run, lineage=lineage, source_model=record.source_model)
        options = replace(options, chain_id=record.given.chain_id, reward_column=record.reward_column)
    folder = Path(layout.run_folder(run_id))
    return Source(record.format if record else "plain", folder, run_id, (), lambda _: run, folder), options


def _fullest(repo: ExaminedRepo, table: str, copies: list[list[str]]) -> list[str]:
    def rows(paths: list[str]) -> Iterator[Row]:
        for row, lineage in flat_rows(repo, paths, table):
            yield row | lineage | ({MODE: None} if row[MODE] == UNKNOWN else {})

    for paths in copies:
        if all(other == paths or covers(rows(paths), rows(other)) for other in copies):
            return paths
    raise disagreement([path for paths in copies for path in paths])


def _logged(repo: ExaminedRepo, path: str, is_known: bool) -> Iterator[Logged]:
    for number, row in enumerate(_file_rows(repo, path), 1):
        # hubpub's tables have null columns for keys that only other runs logged. Leave those keys out.
        own = {name: value for name, value in row.items() if value is not None or name == STEP} if is_known else row
        yield Logged(own, Path(path), number)


def _with_side_files(repo: ExaminedRepo, run_id: str, run: Run) -> Run:
    folder, summary = repo.scratch.path(), layout.summary_path(run_id)
    folder.mkdir()
    paths = [path for name in _SIDE_FILES if (path := layout.run_file(run_id, name)) in repo.snapshot.files]
    content = repo.snapshot.read(summary) if summary in paths else b""
    record = records.decode(content, RunRecord, summary, "record")
    details = records.decode(content, Details, summary) if record else None
    for path in paths:
        if path != summary or not details:
            (folder / Path(path).name).write_bytes(repo.snapshot.read(path))
    try:
        run = side_files.add_to(run, sorted(folder.iterdir()))
    except InputError as error:
        raise NeedsDecision(str(error).replace(str(folder), layout.run_folder(run_id))) from error
    if not details:
        return run
    run = replace(run, summary=details.logged_summary, history=details.history, derived=details.derived_columns)
    return replace(run, reward_state=run.reward_state or details.reward_state, hyperparameters=details.hyperparameters)
