"""The types of the commands' options.

A command declares its options once, as the fields of a dataclass. The Python function fills that class from its
arguments, and `sync` takes a config's keys and their types from it.
"""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Any, TypeVar

from msgspec import Meta

T = TypeVar("T")
PathArg = str | PathLike[str]

_Word = Annotated[str, Meta(pattern=r"^[^\x00]*$")]
_Text = Annotated[str, Meta(pattern=r"^[^\x00]+$")]
_Step = Annotated[int, Meta(ge=0)]

# Each description completes a config's error message, "`key` must be ...".
Text = Annotated[_Text | None, Meta(description="text in quotes, and not empty")]
Texts = Annotated[tuple[_Text, ...], Meta(description='text or a list of texts, as in ["a", "b"]')]
FilePath = Annotated[Path | None, Meta(description="a path in quotes")]
Switch = Annotated[bool, Meta(description="true or false, without quotes")]
Step = Annotated[_Step | None, Meta(description="a whole number, without quotes")]
StepChoice = Annotated[
    _Text | _Step | tuple[_Step, ...], Meta(description='"all", "last", "best" or a list such as [100, 200]')
]
CommandLine = Annotated[
    tuple[_Word, ...] | None,
    Meta(
        description='a list of arguments, since no shell runs it, as in ["python", "merge.py", "{source}", "{target}"]'
    ),
]


def option_types(options_class: Any) -> dict[str, Any]:
    return {field.name: field.type for field in fields(options_class)}


def from_arguments(options_class: type[T], arguments: Mapping[str, Any]) -> T:
    """Build the options from a function's `locals()`. Accepts a string for a path, and a single value for a list."""
    values = {}
    for name, kind in option_types(options_class).items():
        value = values[name] = arguments[name]
        if kind is Texts:
            values[name] = tuple(map(fspath, _several(value)))
        elif kind is FilePath and value is not None:
            values[name] = Path(value)
    return options_class(**values)


def _several(values: PathArg | Iterable[PathArg]) -> Iterable[PathArg]:
    return [values] if isinstance(values, str | PathLike) else values
