"""Read a config, and refuse a bad one before any work."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hubpub.commands.sync import keys
from hubpub.commands.sync.tables import ConfigTable, Destination, make_table
from hubpub.errors import InputError, newer_format
from hubpub.formats.text import utf8_pieces
from hubpub.runtime.options import converted
from hubpub.wording import nearest

FORMAT_VERSION = 1
# Matches a flag in a message. The next word counts as the flag's value only if it cannot be ordinary prose: NAME,
# NS/NAME, bfloat16, apache-2.0.
_FLAG = re.compile(
    r"(?<![\w/-])--(?P<name>[a-z]+(?:-[a-z]+)*)(?![\w/=-])"
    r"(?: (?P<value>[A-Z][A-Z/_]*|[a-z-]*\d+(?:\.\d+)?)(?![\w@\[-]))?"
)


@dataclass(frozen=True)
class Job:
    """The config tables that publish to the same repo or folder, and so share a commit."""

    destination: Destination
    tables: list[ConfigTable]
    public: bool


def read_config(path: Path) -> list[Job]:
    text = b"".join(utf8_pieces(path)).decode(errors="surrogateescape")
    return parse_config(text, path)


def parse_config(text: str, path: Path, *, has_lines: bool = True) -> list[Job]:
    """The config's jobs, with datasets first because they are quick. Raises `InputError` naming every fault.

    Without `has_lines`, the messages give no line numbers, as the user never saw the text.
    """
    document, lines = _document(text, path), _Positions(path, text.split("\n") if has_lines else [])
    faults, tables = list(_top_faults(document, lines)), []
    for kind in keys.KEYS:
        for index, given in enumerate(_tables_in(document.get(kind)) or []):
            values, found = _values(kind, index, given, lines)
            faults += found
            try:
                if not found:
                    tables.append(make_table(kind, values, lines.place(kind, index), path.absolute().parent))
            except InputError as error:
                faults.append(f"{lines.place(kind, index)}: {as_keys(str(error))}")
    if faults or not tables:
        raise InputError("\n".join(faults) or f"{path}: has no [[generations]] or [[checkpoints]] table. Add one.")
    return _jobs(tables)


def as_keys(message: str) -> str:
    """The message with flags respelt as config keys: `--run-id ID` becomes `run_id = "ID"`."""

    def respell(flag: re.Match[str]) -> str:
        key, value = flag["name"].replace("-", "_"), flag["value"]
        kind = next((table[key] for table in keys.KEYS.values() if key in table), None)
        # A config table cannot choose its layout, so advice about --layout refers to push-checkpoint and stays.
        if kind is None or key == "layout":
            return flag[0]
        if kind is bool:
            return f"`{key} = true`" + (f" {value}" if value else "")
        if not value:
            return f"`{key}`"
        return f"`{key} = {value}`" if kind == int | None else f'`{key} = "{value}"`'

    return _FLAG.sub(respell, message)


@dataclass(frozen=True)
class _Positions:
    """Finds the line of a table or key by searching the config's text, since tomllib keeps no positions."""

    path: Path
    lines: list[str]

    def place(self, kind: str, index: int = 0, key: str | None = None) -> str:
        headers = self._matching(rf"\[\[?\s*[\"']?{re.escape(kind)}[\"']?\s*\]") or self._assigning(kind)
        if not headers:
            return str(self.path)
        start = headers[min(index, len(headers) - 1)]
        later = (number for number in self._assigning(key) if number >= start) if key else iter(())
        return f"{self.path}, line {next(later, start)}"

    def _assigning(self, key: str) -> list[int]:
        return self._matching(rf"[\"']?{re.escape(key)}[\"']?\s*[=.]")

    def _matching(self, pattern: str) -> list[int]:
        return [number for number, line in enumerate(self.lines, 1) if re.match(pattern, line.lstrip())]


def _document(text: str, path: Path) -> dict[str, Any]:
    try:
        text.encode()
        document = tomllib.loads(text)
    except UnicodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}. Mend the file.") from None
    version = document.pop("format_version", FORMAT_VERSION)
    if type(version) is not int or version < 1:
        raise InputError(f"{path}: `format_version` must be a whole number. Write {FORMAT_VERSION}, or leave it out.")
    if version > FORMAT_VERSION:
        raise newer_format(str(path), version, FORMAT_VERSION)
    return document


def _tables_in(value: object) -> list[dict[str, Any]] | None:
    """The value as a list of tables, or None if it is not one. `[generations]` in single brackets is one table."""
    listed: list[Any] = value if isinstance(value, list) else [value]
    return listed if all(isinstance(table, dict) for table in listed) else None


def _top_faults(document: dict[str, Any], lines: _Positions) -> Iterator[str]:
    for name, value in document.items():
        is_table = _tables_in(value) is not None
        if name in keys.KEYS and not is_table:
            yield f"{lines.place(name)}: `{name}` must be a table. Write [[{name}]] on a line, and its keys below."
        elif name not in keys.KEYS and is_table:
            yield f"{lines.place(name)}: unknown table `{name}`. {nearest(name, keys.KEYS)}"
        elif name not in keys.KEYS:
            yield f"{lines.place(name)}: unknown key `{name}`. {keys.advice_on_key(name.replace('-', '_'), None)}"


def _values(kind: str, index: int, given: dict[str, Any], lines: _Positions) -> tuple[dict[str, Any], list[str]]:
    """A table's options, and a fault for each key that is unknown or has the wrong type."""
    values, faults = {}, []
    for spelt, value in given.items():
        key, place = spelt.replace("-", "_"), lines.place(kind, index, spelt)
        if key not in keys.KEYS[kind]:
            faults.append(f"{place}: unknown key `{spelt}` in [[{kind}]]. {keys.advice_on_key(key, kind)}")
        elif key in values:
            faults.append(f"{place}: `{key}` is given twice. Remove one.")
        else:
            try:
                values[key] = converted(f"`{spelt}`", value, keys.KEYS[kind][key])
            except InputError as error:
                faults.append(f"{place}: {error}")
    return values, faults


def _jobs(tables: list[ConfigTable]) -> list[Job]:
    groups: dict[tuple[object, ...], list[ConfigTable]] = {}
    for table in tables:
        groups.setdefault(table.destination.identity, []).append(table)
    jobs = []
    for group in groups.values():
        first = group[0]
        if other := next((table for table in group if table.destination.kind != first.destination.kind), None):
            raise InputError(f"{other.place}: runs and checkpoints cannot share a folder. Give another `to_dir`.")
        stated = {table.public: table.place for table in group if table.public is not None}
        if len(stated) > 1:
            raise InputError(f"{stated[True]}: `public` is true here, and false at {stated[False]}. Make them agree.")
        # A source belongs to the first table that finds it, so tables without wildcards go first.
        group.sort(key=lambda table: any(pattern.has_wildcard for pattern in table.patterns))
        jobs.append(Job(first.destination, group, True in stated))
    return jobs
