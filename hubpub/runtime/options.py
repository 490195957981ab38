"""Check and convert an option's value, whether it comes from a function's caller, a config or the command line."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Any, ParamSpec, TypeVar

import msgspec
from msgspec import Meta

from hubpub.errors import InputError
from hubpub.runtime.urls import check_local

P = ParamSpec("P")
T = TypeVar("T")
PathArg = str | PathLike[str]

_Text = Annotated[str, Meta(pattern=r"^[^\x00]+$")]
_Number = Annotated[int, Meta(ge=0)]

# Each description completes the message "`name` must be ...".
_SWITCH = bool, "true or false, without quotes"
_TEXT = _Text, "text in quotes, and not empty"
_TEXTS = tuple[_Text, ...], 'text or a list of texts, as in ["a", "b"], and none of them empty'
_PATH = _Text, "a path in quotes, and not empty"
_NUMBER = _Number, "a whole number from 0, without quotes"
_NUMBERS = _Text | _Number | tuple[_Number, ...], "text, a whole number from 0, or a list of such numbers"
_OPTIONS = bool | dict[str, Any], "true, false or a dict of options"
_COMMAND = (
    tuple[Annotated[str, Meta(pattern=r"^[^\x00]*$")], ...],
    'a list of arguments, since no shell runs it, as in ["python", "merge.py", "{source}", "{target}"]',
)

# By the annotation of a field or of a public function's parameter.
_RULES: dict[Any, tuple[Any, str]] = {
    bool: _SWITCH,
    **dict.fromkeys([str, str | None], _TEXT),
    **dict.fromkeys([tuple[str, ...], str | Iterable[str], PathArg | Iterable[PathArg]], _TEXTS),
    **dict.fromkeys([Path, Path | None, PathArg, PathArg | None], _PATH),
    int | None: _NUMBER,
    str | int | Iterable[int]: _NUMBERS,
    Mapping[str, Any] | bool: _OPTIONS,
    tuple[str, ...] | None: _COMMAND,
}

_UNITS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
_AMOUNT = r"[0-9]{1,6}(?:\.[0-9]+)?"
_LONGEST_SECONDS = 366 * _UNITS["d"]


def converted(name: str, value: object, annotation: Any) -> Any:
    """The value as the option holds it: a list as a tuple, and a path as a `Path`. `name` is for the message."""
    rule = checked_type, must_be = _RULES[annotation]
    if rule is _TEXTS and isinstance(value, str | PathLike):
        value = [value]
    if rule is _PATH and isinstance(value, PathLike):
        value = fspath(value)
    try:
        fitting = msgspec.convert(value if rule is _OPTIONS else _builtin(value), checked_type)
    except msgspec.ValidationError:
        raise InputError(f"{name} must be {must_be}.") from None
    if rule is not _PATH:
        return fitting
    check_local(fitting)
    return Path(fitting)


def _builtin(value: object) -> object:
    """NumPy's values as Python's, and any iterable as a list. Bytes stay, as they would pass for a list of numbers."""
    if isinstance(value, bytes | bytearray | memoryview):
        return value
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str) or not isinstance(value, Iterable):
        return value
    return [fspath(item) if isinstance(item, PathLike) else _builtin(item) for item in value]


def checked(function: Callable[P, T]) -> Callable[P, T]:
    """Convert the arguments by their annotations at the call, also for a generator. None stands for the default."""
    signature = inspect.signature(function)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        given = signature.bind(*args, **kwargs)
        for name, value in given.arguments.items():
            parameter = signature.parameters[name]
            if value is None and parameter.default is not parameter.empty:
                given.arguments[name] = parameter.default
            elif parameter.annotation not in (Any, parameter.empty):
                given.arguments[name] = converted(f"`{name}`", value, parameter.annotation)
        return function(*given.args, **given.kwargs)

    return call


def seconds_in(text: str) -> float:
    """The interval of `--every`, such as 30s or 1h30m."""
    spelt = f"{text}s" if re.fullmatch(_AMOUNT, text) else text.lower()
    parts = re.findall(rf"({_AMOUNT})([dhms])", spelt)
    seconds = sum(float(number) * _UNITS[unit] for number, unit in parts)
    if "".join(map("".join, parts)) != spelt or not 0 < seconds <= _LONGEST_SECONDS:
        raise InputError(f"--every {text}: give a time above 0 and up to a year, such as 30s, 10m, 1h30m or 1d.")
    return seconds
