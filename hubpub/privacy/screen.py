"""The one filter for users' values: it leaves out dropped fields at any depth, and cuts paths in home folders."""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from hubpub.privacy.drops import Drop
from hubpub.privacy.homes import HomePaths
from hubpub.privacy.prose import is_message, is_prose
from hubpub.run import is_image

_MOST_NAMES = 1000
_MESSAGES = re.compile(
    r"""\[\s*\{.*?["'](role|from)["']\s*:\s*["'](system|developer|user|human|assistant|gpt|model|tool|function)""",
    re.DOTALL,
)
_OBJECT = re.compile(r"\s*[{\[]")
_QUOTED_KEY = re.compile(r"""["']([\w./ -]{1,200})["']\s*:""")


class Screen:
    """It records what it changed, for the notes. Threads may share one."""

    def __init__(self, drops: Iterable[Drop] = ()) -> None:
        self.drops, self.homes = tuple(drops), HomePaths()
        self.used_drops: set[Drop] = set()
        self.dropped_names: set[str] = set()
        self.cut_names: set[str] = set()
        # Those that `publishable_summary` left out.
        self.private_names: set[str] = set()

    def leaves_out(self, name: str) -> bool:
        if covering := [drop for drop in self.drops if drop.covers(name)]:
            self.used_drops.update(covering)
            _record(self.dropped_names, name)
        return bool(covering)

    def names(self, logged: Iterable[str], parent: str = "", *, in_prose: bool = False) -> dict[str, str]:
        """The published name of each field that stays."""
        names = {name: name for name in logged if not (self.drops and self.leaves_out(parent + name))}
        for name in () if in_prose else sorted(name for name in names if self.homes.in_name(name) != name):
            new = self.homes.in_name(name)
            # Two people's folders may hold the same path, and both values must stay.
            while new in names.values():
                new += "+"
            names[name] = new
            _record(self.cut_names, parent + new)
        return names

    def fields(self, logged: Mapping[str, Any], parent: str = "", *, in_prose: bool = False) -> dict[str, Any]:
        """A row, a summary or any other object."""
        in_prose = in_prose or bool(parent and is_message(logged))
        return {
            new: self.value(logged[name], parent + new, in_prose=in_prose or is_prose(name))
            for name, new in self.names(logged, parent, in_prose=in_prose).items()
        }

    def value(self, value: Any, name: str, *, in_prose: bool) -> Any:
        if is_image(value):
            return value | {"path": None} if value["path"] and self.leaves_out(f"{name}/path") else value
        if type(value) is dict:
            return self.fields(value, f"{name}/", in_prose=in_prose)
        if type(value) is list:
            return [self.value(item, name, in_prose=in_prose) for item in value]
        if type(value) is not str:
            return value
        # A table holds objects as text. A completion that is an object is the model's own, but a conversation is not.
        if _OBJECT.match(value) and (not in_prose or _MESSAGES.match(value)):
            return self.encoded(value, name, in_prose=in_prose)
        if in_prose or (cut := self.homes.cut(value)) == value:
            return value
        _record(self.cut_names, name)
        return cut

    def encoded(self, text: str, name: str, *, in_prose: bool) -> str | None:
        """An object as JSON, or as Python prints it. The text stays as it is unless something in it must change."""
        if not any(clue in text for clue in self.clues(name, in_prose=in_prose)):
            return text
        for parse, dump in ((json.loads, _json), (_literal, repr)):
            with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
                logged = parse(text)
                screened = dump(self.value(logged, name, in_prose=in_prose))
                return text if screened == dump(logged) else screened
        # Nothing can be taken out of an object that is cut short, or that has a value such as `array([1])`.
        if any(self.leaves_out(f"{name}/{key}") for key in _QUOTED_KEY.findall(text)):
            _record(self.dropped_names, name)
            return None
        return text

    def clues(self, name: str, *, in_prose: bool) -> tuple[str, ...]:
        """The text of a field that must change holds one of these."""
        inside = ("" if clue in name else clue for clue in self._drop_clues)
        return (*inside, *(() if in_prose else self.homes.clues))

    @cached_property
    def _drop_clues(self) -> list[str]:
        return [drop.clue for drop in self.drops]


def _record(names: set[str], name: str) -> None:
    # An object may be keyed by its data.
    if len(names) < _MOST_NAMES:
        names.add(name)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace").decode()


def _literal(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(text)
