"""The examined repo, as it is or as a repair would leave it, with its file listing and Parquet footers cached."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq

from hubpub.commands.doctor.files.footers import READ_ERRORS, Footer, read_footer
from hubpub.commands.doctor.files.listing import Listing
from hubpub.commands.doctor.findings import first_line
from hubpub.runtime.blob import Blob
from hubpub.runtime.parallel import ordered_map
from hubpub.runtime.scratch import Scratch
from hubpub.targets.base import Snapshot
from hubpub.targets.overlay import Overlay

BATCH_BYTES = 4 * 2**20
_MOST_BATCH_ROWS = 8192


class Unreadable(Exception):
    """A data file is damaged."""

    def __init__(self, path: str, cause: str, line: int | None = None) -> None:
        super().__init__(f"{path}: {cause}" if line is None else f"{path}, line {line}: {cause}")
        self.path, self.cause = path, cause


class ExaminedRepo:
    def __init__(self, snapshot: Snapshot, scratch: Scratch, name: str) -> None:
        self.snapshot, self.scratch, self.name = snapshot, scratch, name
        # For a Hub repo, a diagnosis reads only the footers of Parquet files.
        self.is_local = snapshot.commit is None
        self._footers: dict[str, Footer | str] = {}

    @cached_property
    def listing(self) -> Listing:
        return Listing(self.scratch.path(), self.snapshot.files)

    def after(self, writes: Mapping[str, Blob], deletes: Collection[str] = ()) -> "ExaminedRepo":
        return ExaminedRepo(Overlay(self.snapshot, self.scratch, writes, deletes), self.scratch, self.name)

    def size(self, path: str) -> int:
        return self.snapshot.files[path].size

    def read_footers(self, paths: Iterable[str]) -> None:
        missing = [path for path in dict.fromkeys(paths) if path not in self._footers]
        self._footers.update(zip(missing, ordered_map(self._read_footer, missing), strict=True))

    def footer(self, path: str) -> Footer:
        if path not in self._footers:
            self._footers[path] = self._read_footer(path)
        if isinstance(footer := self._footers[path], str):
            raise Unreadable(path, footer)
        return footer

    def batches(self, path: str) -> Iterator[pa.RecordBatch]:
        """Every row of a Parquet file, in batches of a few megabytes."""
        try:
            local = self.snapshot.fetch(path)
            with pq.ParquetFile(local, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True) as file:
                for index in range(file.num_row_groups):
                    group = file.metadata.row_group(index)
                    rows = min(_MOST_BATCH_ROWS, BATCH_BYTES * group.num_rows // (group.total_byte_size + 1) + 1)
                    for batch in file.iter_batches(rows, row_groups=[index]):
                        # The Parquet reader does not check that text is valid UTF-8.
                        batch.validate(full=True)
                        yield batch
        except READ_ERRORS as error:
            raise Unreadable(path, f"its Parquet pages are damaged ({first_line(error)})") from error

    def _read_footer(self, path: str) -> Footer | str:
        with self.snapshot.open(path) as file:
            try:
                return read_footer(file)
            except READ_ERRORS:
                file.seek(0)
                if file.read(12) == b"version http":
                    return "it is a Git LFS pointer, and not the data"
                return "it is cut short, or is not a Parquet file"
