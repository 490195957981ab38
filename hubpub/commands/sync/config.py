"""Read a config, and refuse a bad one before any work."""

import json
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hubpub.commands.sync.tables import GENERATIONS, KEYS, PASS_FLAGS, ConfigTable, Destination, make_table
from hubpub.errors import InputError, newer_format
from hubpub.formats.text import readable, utf8_pieces
from hubpub.naming import digest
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
    """The config tables of one kind that publish to the same repo or folder, and so share a commit."""

    destination: Destination
    tables: list[ConfigTable]
    public: bool
    # Those of the other kinds too: a dataset has runs and evaluations.
    target_tables: list[ConfigTable]

    @property
    def is_first(self) -> bool:
        """Whether it is the first job of its target."""
        return self.destination.kind == self.target_tables[0].destination.kind

    @property
    def config_id(self) -> str:
        """A target's jobs share the first one's. It is public, so it is too short to confirm a guess at the paths."""
        tables = _of_kind(self.target_tables, self.target_tables[0].destination.kind)
        return digest(sorted({pattern.absolute for table in tables for pattern in table.patterns}))[:3]


def read_config(path: Path) -> list[Job]:
    with readable(path):
        if not path.is_file():
            raise InputError(f"{path}: no such file. Give a TOML config; `hubpub init FOLDER` writes one.")
    text = b"".join(utf8_pieces(path)).decode(errors="surrogateescape")
    return parse_config(text, path)


def parse_config(text: str, path: Path, origin: str | None = None) -> list[Job]:
    """The config's jobs, with datasets first because they are quick. Raises `InputError` naming every fault.

    For a text that the user never saw, messages start with `origin`, or the key of that name, and not with a line.
    """
    document = _document(text, origin or str(path))
    if "origin" in document:
        origin = converted(f"{path}: `origin`", document.pop("origin"), str)
    place = partial(_place, origin, []) if origin else partial(_place, str(path), text.split("\n"))
    faults, tables = list(_top_faults(document, place)), []
    for kind in KEYS:
        for index, given in enumerate(_tables_in(document.get(kind)) or []):
            values, found = _values(kind, given, partial(place, kind, index))
            faults += found
            try:
                if not found:
                    tables.append(make_table(kind, values, place(kind, index), path.absolute().parent))
            except InputError as error:
                faults.append(f"{place(kind, index)}: {as_keys(str(error))}")
    if faults:
        raise InputError("\n".join(dict.fromkeys(faults)))
    if not tables:
        raise InputError(f"{path}: has no [[generations]], [[evaluations]] or [[checkpoints]] table. Add one.")
    return _jobs(tables)


def toml(value: object) -> str:
    """Text, a number or a list of them. JSON spells these as TOML does, but for one character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def as_keys(message: str) -> str:
    """The message with flags respelt as config keys: `--run-id ID` becomes `run_id = "ID"`."""

    def respell(flag: re.Match[str]) -> str:
        key, value = flag["name"].replace("-", "_"), flag["value"]
        kind = next((table[key] for table in KEYS.values() if key in table), None)
        # A config table cannot choose its layout, so advice about --layout refers to push-checkpoint and stays.
        if kind is None or key == "layout":
            return flag[0]
        if kind is bool:
            return f"`{key} = true`" + (f" {value}" if value else "")
        if not value:
            return f"`{key}`"
        return f"`{key} = {value}`" if kind == int | None else f'`{key} = "{value}"`'

    return _FLAG.sub(respell, message)


def _place(path: str, lines: list[str], kind: str, index: int = 0, key: str | None = None) -> str:
    """The file and line of a table or key, found in the config's text, since tomllib keeps no positions."""

    def lines_with(before: str, name: str, after: str) -> list[int]:
        pattern = rf"\s*{before}[\"']?{re.escape(name)}[\"']?\s*{after}"
        return [number for number, line in enumerate(lines, 1) if re.match(pattern, line)]

    if not (headers := lines_with(r"\[\[?\s*", kind, r"\]") or lines_with("", kind, "[=.]")):
        return path
    start = headers[min(index, len(headers) - 1)]
    assignments = lines_with("", key, "[=.]") if key else []
    return f"{path}, line {next((number for number in assignments if number >= start), start)}"


def _document(text: str, path: str) -> dict[str, Any]:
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
        raise newer_format(path, version, FORMAT_VERSION)
    return document


def _tables_in(value: object) -> list[dict[str, Any]] | None:
    """The value as a list of tables, or None if it is not one. `[generations]` in single brackets is one table."""
    listed: list[Any] = value if isinstance(value, list) else [value]
    return listed if all(isinstance(table, dict) for table in listed) else None


def _top_faults(document: dict[str, Any], place: Callable[[str], str]) -> Iterator[str]:
    for name, value in document.items():
        is_table = _tables_in(value) is not None
        if name in KEYS and not is_table:
            yield f"{place(name)}: `{name}` must be a table. Write [[{name}]] on a line, and its keys below."
        elif name not in KEYS and is_table:
            yield f"{place(name)}: unknown table `{name}`. {nearest(name, KEYS)}"
        elif name not in KEYS:
            yield f"{place(name)}: unknown key `{name}`. {_advice(name.replace('-', '_'), [*KEYS, 'format_version'])}"


def _values(kind: str, given: dict[str, Any], place: Callable[[str], str]) -> tuple[dict[str, Any], list[str]]:
    """A table's options, and a fault for each key that is unknown or has the wrong type."""
    values, faults = {}, []
    for spelt, value in given.items():
        key = spelt.replace("-", "_")
        try:
            if key not in KEYS[kind]:
                raise InputError(f"unknown key `{spelt}` in [[{kind}]]. {_advice(key, KEYS[kind])}")
            if key in values:
                raise InputError(f"`{key}` is given twice. Remove one.")
            values[key] = converted(f"`{spelt}`", value, KEYS[kind][key])
        except InputError as error:
            faults.append(f"{place(spelt)}: {error}")
    return values, faults


def _advice(unknown_key: str, known: Iterable[str]) -> str:
    if unknown_key in PASS_FLAGS:
        return f"Give `hubpub sync` the flag --{unknown_key.replace('_', '-')} instead."
    if unknown_key.lower().endswith("token"):
        return "Keep tokens out of this file: set HF_TOKEN, or run `hf auth login`."
    if homes := [f"[[{kind}]]" for kind, keys in KEYS.items() if unknown_key in keys]:
        return f"It belongs in a {' or '.join(homes)} table."
    return nearest(unknown_key, known)


def _jobs(tables: list[ConfigTable]) -> list[Job]:
    groups: dict[tuple[object, ...], list[ConfigTable]] = {}
    for table in tables:
        groups.setdefault(table.destination.identity, []).append(table)
    jobs = []
    for group in groups.values():
        repo_type = group[0].destination.repo_type
        if other := next((table for table in group if table.destination.repo_type != repo_type), None):
            held = "runs" if group[0].destination.kind == GENERATIONS else "evaluations"
            raise InputError(f"{other.place}: {held} and checkpoints cannot share a folder. Give another `to_dir`.")
        stated = {table.public: table.place for table in group if table.public is not None}
        if len(stated) > 1:
            raise InputError(f"{stated[True]}: `public` is true here, and false at {stated[False]}. Make them agree.")
        # A source belongs to the first table that finds it, so tables without wildcards go first.
        ordered = sorted(group, key=lambda table: (_turn(table), any(one.has_wildcard for one in table.patterns)))
        for kind in dict.fromkeys(table.destination.kind for table in group):
            destination = _of_kind(group, kind)[0].destination
            jobs.append(Job(destination, _of_kind(ordered, kind), True in stated, ordered))
    return sorted(jobs, key=lambda job: _turn(job.tables[0]))


def _turn(table: ConfigTable) -> int:
    return list(KEYS).index(table.destination.kind)


def _of_kind(tables: list[ConfigTable], kind: str) -> list[ConfigTable]:
    return [table for table in tables if table.destination.kind == kind]
