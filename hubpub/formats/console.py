"""Search a job's console output, in which a few lines of metrics lie among progress bars and other processes' text."""

import ast
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from hubpub.formats.limits import EmptyLines
from hubpub.formats.text import UnfinishedGzip, head, unzipped_name, utf8_pieces
from hubpub.run import Reading, Row

# How much of a file is searched for a line of metrics. A file that the user named is searched further.
_SEARCHED_BYTES = 16 * 2**20
_SEARCHED_BYTES_IF_NAMED = 2**30
_START_UP_BYTES = 2**19
# Limits the memory for one line, because progress bars redraw themselves without ever writing a newline.
_LONGEST_LINE_BYTES = 4 * 2**20
_FILE_NAME = re.compile(r".*\.(log|out|txt|err|stdout|o[0-9]+)(\.[0-9]+)?|log|stdout", re.IGNORECASE)
# A tracker's file holds pieces of the console's text, and would read as a console log with values missing.
_NEVER_CONSOLE = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".wandb", ".swanlab", ".db")
_COLOUR = re.compile(r"(?:\x1b|\\x1b|#033|\^\[)\[[0-9;?]*[A-Za-z]")
MAX_DICT_CHARACTERS = 2**18
_NAMED_VALUES = {"nan": math.nan, "inf": math.inf, "True_": True, "False_": False}
# These wrap a value, as in `np.float64(0.5)` and `tensor(0.5, device='cuda:0')`.
_WRAPPERS = ("tensor", "array", "float", "int", "uint", "bool")


def may_be_console(path: Path, named: bool) -> bool:
    name = unzipped_name(path)
    return bool(_FILE_NAME.fullmatch(name)) or (named and not name.lower().endswith(_NEVER_CONSOLE))


def shows(path: Path, pattern: re.Pattern[bytes], named: bool) -> bool:
    """Whether the file may be console output, and has the pattern."""
    searched, tail = 0, b""
    with suppress(UnfinishedGzip):
        for piece in utf8_pieces(path) if may_be_console(path, named) else ():
            if pattern.search(tail + piece):
                return True
            searched, tail = searched + len(piece), piece[-5000:]
            if searched > (_SEARCHED_BYTES_IF_NAMED if named else _SEARCHED_BYTES):
                break
    return False


def start_up(path: Path) -> str:
    """The first part of the output, where a trainer prints its settings."""
    return _plain(head(path, _START_UP_BYTES))


def lines(path: Path, marks: re.Pattern[bytes], reading: Reading) -> Iterator[tuple[int, str, bool]]:
    """The lines that have one of the marks, without colours, each with its number and whether it has a line end."""
    number, rest = 0, b""
    empty = EmptyLines(path)
    try:
        for piece in utf8_pieces(path):
            if piece.isspace():
                empty.add(piece.count(b"\n"), len(piece))
            text, line_end, rest = (rest[-_LONGEST_LINE_BYTES:] + piece).rpartition(b"\n")
            found = enumerate(text.split(b"\n"), number + 1) if marks.search(text) else ()
            yield from ((at, _plain(line), True) for at, line in found if marks.search(line))
            number += text.count(b"\n") + len(line_end)
    except UnfinishedGzip:
        reading.note_unfinished_gzip(path)
    yield number + 1, _plain(rest), rest.endswith(b"\r")


def _plain(text: bytes) -> str:
    return _COLOUR.sub("", text.decode(errors="replace"))


def parse_dict(text: str) -> Row | None:
    """A dict as Python prints it, or the fields of a `Namespace(...)`. None if the text is neither.

    A value that is no literal stays text. No name is looked up, and nothing is called.
    """
    if len(text) > MAX_DICT_CHARACTERS:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            value = _literal(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return value if type(value) is dict else None


def _literal(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=None | bool() | int() | float() | str() as value):
            return value
        case ast.Name(id=name) | ast.Attribute(attr=name) if name in _NAMED_VALUES:
            return _NAMED_VALUES[name]
        case ast.UnaryOp(op=ast.USub(), operand=operand) if type(value := _literal(operand)) in (int, float):
            return -value
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return list(map(_literal, items))
        case ast.Dict(keys=keys, values=values):
            return {str(_literal(key)): _literal(item) for key, item in zip(keys, values, strict=True) if key}
        case ast.Call(func=ast.Name(id="Namespace"), keywords=fields):
            return {str(field.arg): _literal(field.value) for field in fields}
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=[inner]) if name.startswith(_WRAPPERS):
            return _literal(inner)
    return ast.unparse(node)
