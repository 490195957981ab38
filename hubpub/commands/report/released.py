"""A report in a release: check the user's against the data, and later the published one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hubpub.commands.report.compute import Report, compute_report
from hubpub.commands.report.record import (
    RECORD,
    ReportRecord,
    checksum,
    differences,
    first_difference,
    read_record,
    with_record,
)
from hubpub.dataset import layout
from hubpub.dataset.dataset import Dataset
from hubpub.errors import InputError
from hubpub.formats.text import readable
from hubpub.results import Problem
from hubpub.targets.base import Snapshot
from hubpub.version import __version__
from hubpub.wording import some


@dataclass(frozen=True)
class LocalReport:
    """The folder of `release --report`."""

    folder: Path
    record: ReportRecord

    @classmethod
    def read(cls, folder: Path) -> Self:
        content = _content(folder / RECORD)
        if not (record := content and read_record(content, str(folder / RECORD))):
            raise InputError(f"--report {folder}: it has no {RECORD} of hubpub's. Give the --out of `hubpub report`.")
        return cls(folder, record)

    def is_same_as(self, published: ReportRecord | None) -> bool:
        if not published or published.options != self.record.options:
            return False
        return not first_difference(self.record, published)

    def recomputed(
        self, snapshot: Snapshot, name: str, published: ReportRecord | None
    ) -> tuple[dict[str, bytes], list[Problem], list[str]]:
        """The files to publish, where they differ from the folder's, and notes."""
        report = _recomputed(snapshot, self.record, name, only_tables=False)
        if isinstance(report, Problem):
            return {}, [Problem(str(self.folder / RECORD), report.kind, report.detail)], []
        found = differences(self.record, lambda file: _content(self.folder / file), report)
        problems = [Problem(str(self.folder / one.path), one.kind, one.detail) for one in found]
        contents = {file: _content(self.folder / file) for file in report.others}
        edited = [file for file, one in contents.items() if one and checksum(one) != self.record.files.get(file)]
        notes = [f"{self.folder / file} was edited. The release has the one that the data gives." for file in edited]
        if absent := [file for file in report.tables if not (self.folder / file).is_file()]:
            notes.append(f"{self.folder} lacks {some(absent)}, so any copies of yours were not compared.")
        # An earlier attempt's own commit must not make this one's files differ.
        commit = published.commit if published and self.is_same_as(published) else snapshot.commit
        return with_record(report, name, commit), problems, notes


def _content(path: Path) -> bytes | None:
    with readable(path):
        return path.read_bytes() if path.is_file() else None


def _recomputed(snapshot: Snapshot, record: ReportRecord, name: str, *, only_tables: bool) -> Report | Problem:
    try:
        return compute_report(Dataset.open(snapshot), record.options, name, only_tables=only_tables)
    except InputError as error:
        return Problem(RECORD, "invalid", f"it cannot be computed from the data: {error}")


def published_record(snapshot: Snapshot) -> ReportRecord | None:
    path = layout.REPORT_RECORD
    return read_record(snapshot.read(path), path) if path in snapshot.files else None


def check_published(snapshot: Snapshot, name: str) -> tuple[list[Problem], list[str]]:
    """Recompute a dataset's report. Returns the problems, and what was not checked."""
    if not (record := published_record(snapshot)):
        return [Problem(layout.REPORT_RECORD, "invalid", "it is no record of a report")], []
    # Another version may word a table otherwise, but must find the same numbers.
    is_same_version = record.hubpub_version == __version__

    def read(file: str) -> bytes | None:
        path = layout.REPORT + file
        return (snapshot.read(path) if path in snapshot.files else b"") if is_same_version else None

    report = _recomputed(snapshot, record, name, only_tables=True)
    found = [report] if isinstance(report, Problem) else differences(record, read, report)
    problems = [Problem(layout.REPORT + one.path, one.kind, one.detail) for one in found]
    unchecked = f"the tables that hubpub {record.hubpub_version} wrote. Only the numbers in {RECORD} were compared."
    return problems, [] if is_same_version else [unchecked]
