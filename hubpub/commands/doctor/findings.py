"""What a diagnosis reports. One cause is one finding, however many files and columns it touches."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

FAULT, NOTE = "fault", "note"
LOADING, ROWS, SEARCH, STATISTICS, VALUES = "loading", "rows", "search and filter", "statistics", "values"
ONE_SCHEMA = "--fix brings the files to one schema, and declares it in the card."
LEFT_OUT = "--fix leaves it out of the config. It stays in the repo."
RESTORE = "Mend the file, restore it, or take it out of the repo."
_OWNER_MUST_MEND = ("unreadable", "card", "labels", "limit", "refused")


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
    # True for a fault that no repair attempts, as only the owner can follow its remedy.
    needs_decision: bool


class NeedsDecision(Exception):
    """The repair cannot go on. Each argument is a sentence that says what the owner has to decide."""


def finding(
    kind: str,
    detail: str,
    remedy: str,
    *,
    breaks: Iterable[str] = (),
    config: str | None = None,
    files: Iterable[str] = (),
    columns: Iterable[str] = (),
    asks: bool = False,
) -> Finding:
    """Build a finding. It is a fault if it breaks anything but the statistics, and otherwise a note."""
    broken = tuple(breaks)
    is_fault = bool(set(broken) - {STATISTICS})
    return Finding(
        severity=FAULT if is_fault else NOTE,
        kind=kind,
        breaks=broken,
        configs=() if config is None else (config,),
        files=tuple(files),
        columns=tuple(columns),
        detail=detail,
        remedy=remedy,
        needs_decision=is_fault and (asks or kind in _OWNER_MUST_MEND),
    )


def grouped(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """The findings with faults first, merging any that differ only in their configs, files or columns."""
    groups = defaultdict(list)
    for found in findings:
        groups[replace(found, configs=(), files=(), columns=())].append(found)
    causes = (
        replace(
            cause,
            configs=tuple(dict.fromkeys(name for found in group for name in found.configs)),
            files=tuple(dict.fromkeys(path for found in group for path in found.files)),
            columns=tuple(dict.fromkeys(name for found in group for name in found.columns)),
        )
        for cause, group in groups.items()
    )
    return tuple(sorted(causes, key=lambda found: found.severity != FAULT))


def faults(findings: Iterable[Finding]) -> list[Finding]:
    return [found for found in findings if found.severity == FAULT]


def first_line(error: BaseException) -> str:
    """The error as one short line. A library's message can list hundreds of column names."""
    text = " ".join(str(error).split())
    shown = text if len(text) <= 120 else f"{text[:120]}..."
    return f"{type(error).__name__}: {shown}" if text else type(error).__name__
