"""Results go to stdout; notes and errors go to stderr. Nothing is printed except through here."""

import dataclasses
import json
import os
import re
import sys
from collections.abc import Container, Iterable, Sequence
from functools import cache
from pathlib import PurePath
from typing import Any, TextIO

from hubpub.errors import TargetError
from hubpub.formats import strict_json
from hubpub.results import Changes
from hubpub.wording import some

LISTED_FILES = 12
# A flag, or the key of a config.
_ASKS = re.compile(r"--\w|`\w+ = ")
# A number, and the ending of a plural.
_COUNTS = re.compile(r"(?<= )\d[\d,]*\b|s\b")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """The text with secrets masked and control codes escaped, since names from users' files may hold either."""
    # Its patterns take a while to compile, which `hubpub --help` need not wait for.
    from hubpub.privacy import secret_scan

    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], secret_scan.mask(text))


def say(text: str = "") -> None:
    _write(sys.stdout, text)


def warn(text: str) -> None:
    _write(sys.stderr, text)


def show_notes(notes: Iterable[str], run_ids: Container[str | None] = ()) -> None:
    """Notes that differ only in the run or the path that they start with share one line.

    So do those that also differ in their counts, unless they ask for a decision.
    """
    alike: dict[tuple[bool, str], list[tuple[str, str]]] = {}
    for note in notes:
        subject = re.split("[: ]", note, maxsplit=1)[0]
        text = note.removeprefix(subject)
        if subject in run_ids or ("/" in subject and text.startswith(": ")):
            wording = text if _ASKS.search(text) else _COUNTS.sub("", text)
            alike.setdefault((True, wording), []).append((subject, text))
        else:
            alike[False, note] = [("", note)]
    for (subject, text), *others in alike.values():
        names = some(PurePath(name) for name, _ in others)
        if any(other != text for _, other in others):
            warn(f"note: {subject}{text} Likewise {names}, with other counts that --json has.")
        else:
            warn(f"note: {subject}{names and f' (also {names})'}{text}")


def show_error(message: str, exit_code: int, *, as_json: bool) -> None:
    warn(f"error: {message}")
    if as_json:
        show_json({"error": message, "exit_code": exit_code})


def show_json(result: Any) -> None:
    document = result if isinstance(result, dict) else dataclasses.asdict(result)
    # ASCII, so that the document is valid whatever the encoding of stdout.
    say(json.dumps(json.loads(strict_json.dumps(document)), indent=2))


def link(changes: Changes) -> str:
    return f"{changes.url} ({changes.visibility})" if changes.visibility else changes.url


def show_changes(changes: Changes, done: str = "Published") -> None:
    """Print what changed and the link, as the last output of a command that writes."""
    if not changes.changed:
        say(f"Nothing to change{f' at commit {changes.commit}' if changes.commit else ''}: {link(changes)}")
        return
    groups = {"added": changes.added, "updated": changes.updated, "deleted": changes.deleted}
    for verb, paths in groups.items() if changes.dry_run else ():
        for path in paths[:LISTED_FILES]:
            say(f"  {verb:<8}{path}")
        if len(paths) > LISTED_FILES:
            say(f"  {verb:<8}and {len(paths) - LISTED_FILES:,} more")
    counts = ", ".join(f"{len(paths):,} {verb}" for verb, paths in groups.items() if paths)
    commit = f", in commit {changes.commit}" if changes.commit and not changes.dry_run else ""
    say(f"{'Dry run, nothing written' if changes.dry_run else done} ({counts}{commit}): {link(changes)}")


def show_table(rows: Sequence[Sequence[str]], left: Container[int] = (0,)) -> None:
    """The columns in `left` are aligned to the left, and the others to the right."""
    # Most cells repeat, and the search for secrets is slow.
    shown = cache(printable)
    cells = [list(map(shown, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("  ".join(cell.ljust(widths[at]) if at in left else cell.rjust(widths[at]) for at, cell in enumerate(row)))


def _write(stream: TextIO, text: str) -> None:
    encoding = stream.encoding or "utf-8"
    try:
        print(printable(text).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except OSError as error:
        # A closed pipe or a log on a full disk must not stop a push. Send buffered and later output to /dev/null.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if stream is sys.stdout and not isinstance(error, BrokenPipeError):
            raise TargetError(f"The work is done, but its result could not be printed: {error.strerror}.") from error
