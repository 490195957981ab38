"""trackio's SQLite file, which holds every run of a project."""

import json
import math
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import xxhash

from hubpub.errors import InputError
from hubpub.formats import media
from hubpub.formats.limits import MAX_LINE_BYTES, MAX_TRACKER_VALUES, values_in
from hubpub.formats.text import head, object_or_empty, readable
from hubpub.run import Logged, Reading, Row
from hubpub.sources.launches import Launch, LaunchLog
from hubpub.sources.reader import Reader
from hubpub.sources.roles import Role
from hubpub.sources.trackers import history
from hubpub.sources.trackers.history import TableSource
from hubpub.sources.trackers.step_axes import Call, placed

_MAGIC = b"SQLite format 3\0"
_NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_LOCK_SECONDS = 30
_TOO_LARGE = f"is longer than {MAX_LINE_BYTES >> 20} MiB or has more than {MAX_TRACKER_VALUES:,} items"


class Trackio(Reader):
    name = "trackio"
    looks_for = "<project>.db, by default in ~/.cache/huggingface/trackio"

    def claim(self, path: Path, named: bool) -> Role | None:
        if not (named or path.suffix == ".db") or not head(path, len(_MAGIC)).startswith(_MAGIC):
            return None
        return DATABASE if {"run_name", "step", "metrics"} <= _columns(path, "metrics") else None


def _launches(path: Path) -> list[Launch]:
    # Old versions know a run only by its name.
    key = "run_id" if "run_id" in _columns(path, "metrics") else "run_name"
    has_configs = {key, "config"} <= _columns(path, "configs")
    configs = dict(_query(path, f"SELECT {key}, config FROM configs ORDER BY id")) if has_configs else {}
    launches = []
    for first, run, name in _query(path, f"SELECT min(id), {key}, run_name FROM metrics GROUP BY {key}"):
        config, calls = object_or_empty(configs.get(run) or "{}"), partial(_calls, path, key, run)
        launch = Launch(
            path=path,
            read=partial(_read, path, run, calls, config),
            first_rows=cache(partial(_first_rows, calls)),
            folder=path.absolute().parent,
            id=str(run),
            name=str(name),
            started=f"{path.name} {first}",
            config=config,
            other_files=[_journal(path)],
        )
        launches.append(launch)
    return launches


DATABASE = Role("trackio", "database", is_certain=True, is_tracked=True, launches=_launches)


def _first_rows(calls: "partial[Iterator[Call]]") -> list[Row]:
    rows = history.first_rows(placed(list(calls(Reading(skip_bad_lines=True), history.FIRST_CALLS)), {}))
    # A launch without rows is passed over, and its bad rows would then go unreported.
    return rows or [{}]


def _read(path: Path, run: Any, calls: "partial[Iterator[Call]]", config: Row, reading: Reading) -> LaunchLog:
    logged, traces = list(calls(reading)), _traces(path, run, reading)
    whole = [call._replace(values=call.values | traces.get(call.record, {})) for call in logged]
    rows, tables = history.rows_and_tables(placed(whole, {}), path, reading)
    environment = config.get("_Environment")
    packages = environment.get("packages") if type(environment) is dict else None
    versions = {f"{name}_version": version for name, version in packages.items()} if type(packages) is dict else {}
    # trackio's own entries name the user, the command and the code.
    settings = {key: value for key, value in config.items() if not key[1:2].isupper() or not key.startswith("_")}
    return LaunchLog(rows, versions | settings, tables)


def _calls(path: Path, key: str, run: Any, reading: Reading, limit: int = -1) -> Iterator[Call]:
    column = _within_limits("coalesce(metrics, '')")
    sql = f"SELECT id, step, timestamp, {column} FROM metrics WHERE {key} IS ? ORDER BY id LIMIT ?"
    for record, counter, timestamp, text in _query(path, sql, run, limit):
        if text is None:
            reading.bad_line(path, record, f"this row of `metrics` {_TOO_LARGE}")
            continue
        try:
            values = json.loads(text)
        except (ValueError, TypeError, RecursionError):
            values = None
        if type(values) is not dict or type(counter) is not int:
            reading.bad_line(path, record, "this row of `metrics` has no whole step, or no JSON object")
            continue
        for name, value in values.items():
            if type(value) is dict and value.get("_type") == "trackio.table":
                values[name] = _source(value, partial(_table, value.get("_value"), path, record), path, reading)
            elif type(value) is str:
                values[name] = _NOT_FINITE.get(value, value)
        yield Call(values, counter, str(timestamp), record)


def _source(content: Any, read: Callable[[], list[Logged]], path: Path, reading: Reading) -> TableSource:
    def with_images() -> list[Logged]:
        locate = partial(media.find_file, folders=[path.resolve().parent / "media"], reading=reading)
        return [logged._replace(row=media.named_row(logged.row, locate)) for logged in read()]

    if has_images := "trackio.image" in (text := ascii(content)):
        # A fault is reported if the table is published.
        with suppress(InputError):
            text += media.sizes_in(logged.row for logged in with_images())
    return TableSource(xxhash.xxh3_64_hexdigest(text.encode()), with_images if has_images else read)


def _traces(path: Path, run: Any, reading: Reading) -> dict[int, dict[str, TableSource]]:
    """trackio takes the conversations out of a call. Here they are its tables again, by the call's row and key."""
    columns = _columns(path, "traces")
    if not {"run_id", "log_id", "key", "messages", "metadata"} <= columns or "log_id" not in _columns(path, "metrics"):
        return {}
    parts = ["messages", "metadata", "spans" if "spans" in columns else "'[]'"]
    texts = ", ".join(map(_within_limits, parts))
    sql = f"SELECT metrics.id, key, {texts} FROM traces JOIN metrics USING (log_id) WHERE traces.run_id IS ?"
    by_call: defaultdict[int, defaultdict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for record, key, *trace in _query(path, f"{sql} ORDER BY traces.rowid", run):
        by_call[record][str(key)].append(trace)

    def source(traces: list[Any], record: int) -> TableSource:
        return _source(traces, partial(_trace_rows, traces, path, record), path, reading)

    return {record: {key: source(traces, record) for key, traces in call.items()} for record, call in by_call.items()}


def _trace_rows(traces: list[Any], path: Path, record: int) -> list[Logged]:
    try:
        parsed = (map(json.loads, trace) for trace in traces)
        rows = [facts | {"messages": turns} | ({"spans": spans} if spans else {}) for turns, facts, spans in parsed]
    except (ValueError, TypeError, RecursionError):
        raise InputError(
            f"{path}: row {record} of `metrics` has a trace that is no JSON, or {_TOO_LARGE}. Restore the file.",
            path,
        ) from None
    return _table(rows, path, record)


def _table(rows: Any, path: Path, record: int) -> list[Logged]:
    """trackio stores NaN as text. It is taken for a number only in a column that has no other text."""
    if type(rows) is not list or not all(type(row) is dict for row in rows):
        raise InputError(
            f"{path}: row {record} of `metrics` has a table that is no list of rows. Restore the file.", path
        )
    texts = {key for row in rows for key, cell in row.items() if type(cell) is str and cell not in _NOT_FINITE}
    texts |= {"prompt", "completion"}

    def restored(key: str, cell: Any) -> Any:
        return _NOT_FINITE[cell] if type(cell) is str and key not in texts else cell

    return [Logged({key: restored(key, cell) for key, cell in row.items()}, path, record) for row in rows]


def _within_limits(column: str) -> str:
    """SQL for a JSON text, or NULL if it is too costly to parse. A text that is too long never reaches Python."""
    counted = f"CASE WHEN values_in(CAST({column} AS BLOB)) <= {MAX_TRACKER_VALUES} THEN {column} END"
    return f"CASE WHEN length({column}) <= {MAX_LINE_BYTES} THEN {counted} END"


def _columns(path: Path, table: str) -> set[str]:
    return {name for (name,) in _query(path, "SELECT name FROM pragma_table_info(?)", table)}


def _query(path: Path, sql: str, *parameters: Any) -> list[Any]:
    """Even a read-only connection leaves journal files behind. So a database that has none is opened as immutable."""
    with readable(path):
        if not _journal(path).exists():
            before = path.stat()
            try:
                return _fetched(path, "immutable=1", sql, parameters, unless_changed_since=before.st_mtime_ns)
            except InputError:
                if path.stat().st_mtime_ns == before.st_mtime_ns:
                    raise
        return _fetched(path, "mode=ro", sql, parameters)


def _fetched(path: Path, mode: str, sql: str, parameters: Any, unless_changed_since: int | None = None) -> list[Any]:
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?{mode}", _LOCK_SECONDS, uri=True)) as database:
            database.create_function("values_in", 1, lambda text: values_in(text or b""))
            rows = database.execute(sql, parameters).fetchall()
            if unless_changed_since not in (None, path.stat().st_mtime_ns):
                raise sqlite3.OperationalError("it changed while it was read")
            return rows
    except sqlite3.Error as error:
        raise InputError(
            f"{path}: the database cannot be read ({error}). Restore it, or check its rights.", path
        ) from None


def _journal(path: Path) -> Path:
    return Path(f"{path.resolve()}-wal")
