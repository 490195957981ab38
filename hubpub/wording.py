"""Counts, sizes and lists as messages and cards spell them."""

import difflib
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import PurePath

SHOWN_NAMES = 5


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(byte_count: int) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if byte_count >= scale:
            return f"{byte_count / scale:.1f} {unit}"
    return f"{byte_count} B"


def some(names: Iterable[object], most: int = SHOWN_NAMES) -> str:
    """The first few of a list that may be very long. A path stays whole, since its end is what tells."""
    listed = list(names)
    shown = ", ".join(str(name) if isinstance(name, PurePath) else _brief(str(name)) for name in listed[:most])
    return shown if len(listed) <= most else f"{shown} and {len(listed) - most:,} more"


def _brief(name: str) -> str:
    return name if len(name) <= 100 else textwrap.shorten(name, 100, placeholder="...")


def nearest(name: str, known: Iterable[str]) -> str:
    """Advice on a name that is not known."""
    if not (names := sorted(known)):
        return ""
    close = difflib.get_close_matches(name.lower(), names, 1, 0.5)
    return f"Did you mean `{close[0]}`?" if close else f"Use one of: {', '.join(names)}."


def public_columns(columns: Sequence[str], new: Sequence[str], *, dry_run: bool) -> str | None:
    """The line that names the generations' columns: all of them in a dry run, and otherwise the new ones."""
    if not (shown := columns if dry_run else new):
        return None
    which = "Columns" if shown == columns else "New columns"
    return f"{which} of the generations (--drop-column leaves one out): {', '.join(shown)}"


def task_label(task: str, variant: str) -> str:
    return f"{task} ({variant})" if variant else task
