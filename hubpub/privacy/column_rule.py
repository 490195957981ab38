"""Which columns a dataset repo leaves out."""

from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct


class ColumnRule(Struct, frozen=True):
    # Names or globs.
    dropped: tuple[str, ...] = ()
    # The exceptions among the names that those match.
    kept: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.dropped)

    def drops(self, name: str) -> bool:
        return _any_match(name, self.dropped) and not _any_match(name, self.kept)

    def without(self, document: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
        """A logged summary without the dropped names, at any depth."""
        return {
            key: self.without(value, f"{prefix}{key}/") if isinstance(value, dict) else value
            for key, value in document.items()
            if not (self.drops(key) or self.drops(prefix + key))
        }

    def updated(self, drop: Collection[str], keep: Collection[str]) -> "ColumnRule":
        """The rule after a push with --drop-column and --keep-column."""
        dropped = {pattern for pattern in self.dropped if not _any_match(pattern, keep)} | {*drop}
        kept = {pattern for pattern in self.kept if not _any_match(pattern, drop)} | {*keep}
        return ColumnRule(tuple(sorted(dropped)), tuple(sorted(name for name in kept if _any_match(name, dropped))))


def matches(name: str, pattern: str) -> bool:
    """A logged object such as `rewards` is spread into `rewards/a` and so on, and its name matches all of those."""
    return name == pattern or name.startswith(f"{pattern}/") or fnmatchcase(name, pattern)


def _any_match(name: str, patterns: Collection[str]) -> bool:
    return any(matches(name, pattern) for pattern in patterns)
