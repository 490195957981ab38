"""W&B's local files. Only metrics, tables and the config are read: the rest names people, hosts and commands."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from hubpub.errors import InputError
from hubpub.formats import console, events, wandb_log
from hubpub.formats.text import head, read_json
from hubpub.naming import distinct_names
from hubpub.run import Logged, Reading, Row
from hubpub.sources.launches import Launch, LaunchLog
from hubpub.sources.reader import Reader
from hubpub.sources.roles import Role
from hubpub.sources.trackers import history
from hubpub.sources.trackers.history import TableSource
from hubpub.sources.trackers.step_axes import Call, are_only_numbered, placed
from hubpub.sources.trackers.wandb_images import Artifacts
from hubpub.sources.walk import WANDB
from hubpub.wording import count

_TABLE_TYPES = ("table-file", "incremental-table-file")
_LIBRARY = re.compile(
    rb"(?im)^(trl|transformers|torch|peft|datasets|vllm|sglang|verl|ms.swift|openrlhf|slime|skyrl|areal|nemo.rl"
    rb"|prime.rl|llamafactory|tinker)==([\w.+]+)\r?$"
)


class Wandb(Reader):
    name = "wandb"
    looks_for = "wandb/run-<date>-<id>/run-<id>.wandb"

    def claim(self, path: Path, named: bool) -> Role | None:
        is_log = path.suffix == ".wandb" or (named and head(path).startswith(wandb_log.MAGIC))
        return LOG if is_log else None


def launches(path: Path) -> list[Launch]:
    lenient = Reading(skip_bad_lines=True)
    start = _parsed(path, lenient, history.FIRST_CALLS)
    if lenient.skipped and not start.calls:
        # Nothing but damage: raise the error that names it.
        _parsed(path, Reading())
    folder = path.absolute().parent
    calls = placed(start.calls, start.axes)
    launch = Launch(
        path=path,
        read=partial(_read, path),
        first_rows=partial(history.first_rows, calls),
        folder=_holder(folder),
        id=start.id or path.stem.removeprefix("run-"),
        name=start.name,
        started=folder.resolve().name.removeprefix("offline-") + path.name,
        config=start.config,
        axes=start.axes,
        has_steps=not are_only_numbered(calls),
        # A table's file may arrive after the record that names it, which changes its folder.
        other_files=[_requirements(path), path.parent / "files/media/table"],
    )
    return [launch]


LOG = Role("wandb", "log", is_certain=True, is_tracked=True, launches=launches)


@dataclass
class _Records:
    id: str = ""
    name: str = ""
    config: Row = field(default_factory=dict)
    axes: dict[str, str] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    summary: Row = field(default_factory=dict)
    has_exited: bool = False


def _parsed(path: Path, reading: Reading, most_calls: int | None = None) -> _Records:
    found, artifacts = _Records(), Artifacts(path, reading)
    for number, kind, content in wandb_log.records(path, reading):
        if kind == "history":
            found.calls.append(_call(content, number, len(found.calls), artifacts))
            if len(found.calls) == most_calls:
                break
        elif kind == "run":
            found.id, found.name = content[0] or found.id, content[1] or found.name
            found.config |= content[2]
        elif kind == "artifact":
            artifacts.add(*content)
        elif kind == "config":
            found.config |= content
        elif kind == "summary":
            found.summary |= {key: value for key, value in content.items() if type(value) in (int, float)}
        elif kind == "exit":
            found.has_exited = content == 0
        elif all(content):
            found.axes[content[0]] = content[1]
    found.config = {key: _setting(value) for key, value in found.config.items()}
    return found


def _read(path: Path, reading: Reading) -> LaunchLog:
    found = _parsed(path, reading)
    calls = placed(found.calls, found.axes)
    rows, tables = history.rows_and_tables(calls, path, reading)
    versions = {
        f"{name.decode().lower().replace('-', '_')}_version": version.decode()
        for name, version in _LIBRARY.findall(head(_requirements(path)))
    }
    numbered = len(found.calls) if are_only_numbered(calls) else 0
    summary = {key: value for key, value in found.summary.items() if not key.startswith("_")}
    return LaunchLog(rows, versions | found.config, tables, summary, found.has_exited, numbered)


def _call(values: Row, record: int, index: int, artifacts: Artifacts) -> Call:
    counter, seconds = values.pop("_step", None), values.pop("_timestamp", None)
    for key in ("_runtime", "_wandb"):
        values.pop(key, None)
    for key, value in values.items():
        if type(value) is dict and value.get("_type") in _TABLE_TYPES:
            digest = f"{value.get('sha256')} {value.get('path')}{artifacts.state(value)}"
            values[key] = TableSource(digest, partial(_table, key, value, artifacts))
    timestamp = events.timestamp(seconds) if type(seconds) in (int, float) else None
    return Call(values, counter if type(counter) is int else index, timestamp, record)


def _table(key: str, described: Row, artifacts: Artifacts) -> list[Logged]:
    log, reading = artifacts.log, artifacts.reading
    name = Path(str(described.get("path")).replace("\\", "/"))
    path = log.parent / "files" / name
    # The log must not make hubpub publish some other file.
    if name.parts[:1] != ("media",) or ".." in name.parts or not path.is_file():
        reading.note(f"{log.parent}: files of the table `{key}` are missing, so their rows are not published.")
        return []
    rows = list(_table_rows(read_json(path), path))
    if type(logged := described.get("nrows")) is int and logged > len(rows) and described["_type"] == "table-file":
        reading.note(f"{log.parent}: W&B kept only {count(len(rows), 'row')} of the table `{key}`.")
    whole: list[Logged] = []
    if staged := artifacts.table_file(described):
        with suppress(InputError):
            whole = list(_table_rows(read_json(staged), staged))
    return artifacts.with_images(rows, whole, described)


def _table_rows(table: Any, path: Path) -> Iterator[Logged]:
    columns, data = (table.get("columns"), table.get("data")) if type(table) is dict else (None, None)
    if type(columns) is not list or type(data) is not list:
        raise InputError(f"{path}: it is no W&B table, with `columns` and `data`. Mend or remove the file.", path)
    names = distinct_names(list(map(str, columns)))
    for number, cells in enumerate(data, 1):
        if type(cells) is not list or len(cells) != len(columns):
            raise InputError(
                f"{path}: row {number} does not have a cell for each column. Mend or remove the file.", path
            )
        yield Logged(dict(zip(names, cells, strict=True)), path, number)


def _setting(value: Any) -> Any:
    """The client stores an object as its printed form, as it does each group of OpenRLHF's settings."""
    is_printed = type(value) is str and value.startswith(("namespace(", "Namespace("))
    return (is_printed and console.parse_dict(value)) or value


def _requirements(log: Path) -> Path:
    return log.parent / "files/requirements.txt"


def _holder(launch_folder: Path) -> Path:
    """The folder that holds `wandb/`. NeMo-RL has `wandb/wandb/`."""
    folder = launch_folder.parent if launch_folder.parent.name == WANDB else launch_folder
    while folder.name == WANDB:
        folder = folder.parent
    return folder
