"""What a diagnosis reports. One cause is one finding, however many files and columns it touches."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

FAULT, NOTE = "fault", "note"
LOADING, ROWS, SEARCH, STATISTICS, VALUES = "loading", "rows", "search and filter", "statistics", "values"
ONE_SCHEMA = "--fix brings the files to one schema, and declares it in the card."
RESTORE = "Mend the file, restore it, or take it out of the repo."


@dataclass(frozen=True, kw_only=True)
class Finding:
    # fault or note
    severity: str
    kind: str
    breaks: tuple[str, ...]
    configs: tuple[str, ...]
    files: tuple[str, ...]
    columns: tuple[str, ...]
    detail: str
    remedy: str

    def as_note(self) -> Self:
        return replace(self, severity=NOTE)


class NeedsDecision(Exception):
    """The repair cannot go on. Each argument says what the owner has to decide."""


def finding(
    kind: str,
    detail: str,
    remedy: str,
    *,
    breaks: Iterable[str] = (),
    config: str | None = None,
    files: Iterable[str] = (),
    columns: Iterable[str] = (),
) -> Finding:
    """Build a finding. It is a fault if it breaks anything but the statistics, and otherwise a note."""
    broken = tuple(breaks)
    return Finding(
        severity=FAULT if set(broken) - {STATISTICS} else NOTE,
        kind=kind,
        breaks=broken,
        configs=() if config is None else (config,),
        files=tuple(files),
        columns=tuple(columns),
        detail=detail,
        remedy=remedy,
    )


def grouped(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """The findings with faults first, merging any that differ only in their configs, files or columns."""
    groups = defaultdict(list)
    for found in findings:
        groups[replace(found, configs=(), files=(), columns=())].append(found)
    merged = (
        replace(
            cause,
            configs=tuple(dict.fromkeys(name for found in group for name in found.configs)),
            files=tuple(dict.fromkeys(path for found in group for path in found.files)),
            columns=tuple(dict.fromkeys(name for found in group for name in found.columns)),
        )
        for cause, group in groups.items()
    )
    return tuple(sorted(merged, key=lambda found: found.severity != FAULT))


def faults(findings: Iterable[Finding]) -> list[Finding]:
    return [found for found in findings if found.severity == FAULT]


def first_line(error: BaseException) -> str:
    """The error as one short line. A library's message can list hundreds of column names."""
    text = " ".join(str(error).split())
    return f"{type(error).__name__}: {text[:120]}{'...' * (len(text) > 120)}" if text else type(error).__name__
