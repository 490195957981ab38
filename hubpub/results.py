"""What commands return. Field names are the `--json` keys, so they are a promise."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True, kw_only=True)
class Changes:
    """What one commit changed, or would change in a dry run."""

    target: str
    url: str
    # public or private. None for a folder.
    visibility: str | None
    changed: bool
    dry_run: bool
    # The Hub commit that holds the result: the new one, or the head if nothing changed. None for a folder.
    commit: str | None
    added: tuple[str, ...]
    updated: tuple[str, ...]
    deleted: tuple[str, ...]
    notes: tuple[str, ...]

    def with_notes(self, notes: Iterable[str]) -> Self:
        return replace(self, notes=tuple(dict.fromkeys([*notes, *self.notes])))


@dataclass(frozen=True)
class Problem:
    path: str
    # missing, altered, extra or invalid
    kind: str
    detail: str


@dataclass(frozen=True, kw_only=True)
class VerifyResult:
    target: str
    # model or dataset
    repo_type: str
    commit: str | None
    ok: bool
    files_checked: int
    problems: tuple[Problem, ...]
    # Claims in the manifest that this check could not test.
    unchecked: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    # The dataset has a release's report, and its rows give the same.
    report_recomputed: bool = False
