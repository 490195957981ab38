"""`report.json`: what a report was made from and what it found, and the checks of a report against its data."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from itertools import zip_longest
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType

from hubpub.commands.report.compute import Report
from hubpub.commands.report.options import ReportOptions
from hubpub.errors import newer_format
from hubpub.formats import strict_json
from hubpub.results import Problem
from hubpub.version import __version__

RECORD = "report.json"
_KIND, _FORMAT = "hubpub-report", 1
_NUMBER = re.compile(r"(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)")


class ReportRecord(Struct, frozen=True):
    format: str
    format_version: int
    hubpub_version: str
    # The repo's id, or the folder's name.
    repo: str
    commit: str | None
    options: ReportOptions
    results: list[dict[str, Any]]
    # Each file's `checksum`.
    files: dict[str, str]
    # Absent without benchmarks, so that earlier records keep their checksums.
    benchmarks: list[dict[str, Any]] | UnsetType = UNSET
    # Of all of the above, to tell whether someone has edited this file.
    sha256: str = ""

    @property
    def is_unedited(self) -> bool:
        return self.sha256 == _sealed(self).sha256


def checksum(content: bytes) -> str:
    """Git may change the line ends, which is no edit."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def _sealed(record: ReportRecord) -> ReportRecord:
    content = json.dumps(msgspec.to_builtins(record) | {"sha256": ""}, sort_keys=True)
    return msgspec.structs.replace(record, sha256=checksum(content.encode()))


def _record(report: Report, repo: str, commit: str | None) -> ReportRecord:
    results, benchmarks = (
        json.loads(strict_json.dumps(list(map(asdict, one)))) for one in (report.groups, report.benchmarks)
    )
    sums = {name: checksum(content) for name, content in report.files.items()}
    return ReportRecord(_KIND, _FORMAT, __version__, repo, commit, report.options, results, sums, benchmarks or UNSET)


def with_record(report: Report, repo: str, commit: str | None) -> dict[str, bytes]:
    """All of the report's files. The record is last."""
    return {**report.files, RECORD: strict_json.dumps(msgspec.to_builtins(_sealed(_record(report, repo, commit))))}


def read_record(content: bytes, path: str) -> ReportRecord | None:
    """None if it is no record of hubpub's. Raises `InputError` for that of a newer one."""
    try:
        document = json.loads(content)
        if document["format"] == _KIND and document["format_version"] > _FORMAT:
            raise newer_format(path, document["format_version"], _FORMAT)
        return msgspec.convert(document, ReportRecord) if document["format"] == _KIND else None
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


def differences(record: ReportRecord, read: Callable[[str], bytes | None], report: Report) -> Iterator[Problem]:
    """Where the record's numbers, or the tables that `read` gives, are not those of the recomputed report."""
    if detail := first_difference(record, _record(report, record.repo, record.commit)):
        yield Problem(RECORD, "altered", detail)
    for name in report.tables:
        if (content := read(name)) is None:
            continue
        lines = (one.decode("utf-8-sig", "replace").splitlines() for one in (content, report.files[name]))
        for number, (given, computed) in enumerate(zip_longest(*lines, fillvalue=""), 1):
            if not _agree(given, computed):
                yield Problem(
                    name, "altered", f"line {number} is `{given[:200]}`, and the data gives `{computed[:200]}`"
                )
                break


def first_difference(recorded: ReportRecord, computed: ReportRecord) -> str | None:
    claimed, found = _by_name(recorded), _by_name(computed)
    pairs = ((name, claimed.get(name, "absent"), found.get(name, "nothing")) for name in {**claimed, **found})
    return next(
        (f"{name} is {one}, and the data gives {other}" for name, one, other in pairs if not _agree(one, other)), None
    )


def _by_name(record: ReportRecord) -> dict[str, str]:
    named: dict[str, str] = {}
    for number, group in enumerate(record.results, 1):
        metrics = group.get("metrics") if isinstance(group.get("metrics"), Mapping) else {}
        facts = {key: group.get(key) for key in ("name", "runs", "evaluations")} | (metrics or {})
        named |= {f"`{key}` of group {number}": json.dumps(value, sort_keys=True) for key, value in facts.items()}
    for number, row in enumerate(record.benchmarks or (), 1):
        named |= {f"`{key}` of benchmark row {number}": json.dumps(value) for key, value in row.items()}
    return named


def _agree(one: str, other: str) -> bool:
    """Another machine may sum in another order, which changes a number's last digits."""
    ours, theirs = _NUMBER.split(one), _NUMBER.split(other)
    differing = [(a, b) for a, b in zip(ours[1::2], theirs[1::2], strict=False) if a != b]
    are_close = ("." in a + b and math.isclose(float(a), float(b), abs_tol=1e-14) for a, b in differing)
    return ours[::2] == theirs[::2] and all(are_close)
