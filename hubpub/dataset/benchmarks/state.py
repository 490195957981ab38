"""A benchmark's result in a repo, during planning or reading."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO

import pyarrow as pa
from msgspec.structs import replace

from hubpub.benchmark import REPEAT, BenchmarkScore, ProblemScores
from hubpub.dataset import layout
from hubpub.dataset.benchmarks.records import ResultRecord, SamplesRecord
from hubpub.metrics.benchmark_table import Measured
from hubpub.metrics.problem_scores import needed_columns, problem_scores
from hubpub.privacy.drops import united
from hubpub.privacy.screen import Screen
from hubpub.runtime.scratch import Scratch
from hubpub.staging.benchmarks import screened_result
from hubpub.tables import kinds as k
from hubpub.tables.parts import PublishedFile, Table
from hubpub.tables.screening import screened_table
from hubpub.targets.base import Snapshot

_SMALL_BYTES = 2**22


@dataclass
class ResultState:
    record: ResultRecord
    # The file and the first row group of its published samples.
    published: tuple[PublishedFile, int] | None = None
    staged: Table | None = None

    @property
    def samples(self) -> Table:
        if self.staged or not (self.published and self.record.samples):
            return self.staged or Table()
        (file, first), stored = self.published, self.record.samples
        groups = [(file, group, *described) for group, described in enumerate(stored.row_groups, first)]
        return Table.published(groups, stored.kinds)

    @property
    def measured(self) -> Measured:
        return Measured(self.record.result, self._by_problem)

    def with_samples(self, table: Table, screen: Screen, *, with_text: bool) -> "ResultState":
        groups = [(part.rows, part.digest) for part in table.parts]
        earlier = self.record.samples.dropped if self.record.samples else []
        repeats = set(table.values(REPEAT) if table.kinds.get(REPEAT) == k.INT else ()) - {None} or {0}
        dropped, ends = united([*earlier, *screen.used_drops]), (min(repeats), max(repeats))
        samples = SamplesRecord(groups, dict(table.kinds), with_text, dropped, ends)
        return ResultState(replace(self.record, samples=samples if groups else None), staged=table)

    def screened(self, screen: Screen, scratch: Scratch) -> "ResultState":
        record = replace(self.record, result=screened_result(self.record.result, screen))
        state, samples = ResultState(record, self.published, self.staged), self.samples
        if not record.samples or (table := screened_table(samples, screen, scratch, is_metrics=False)) is samples:
            return state
        return state.with_samples(table, screen, with_text=record.samples.with_text)

    def _by_problem(self, score: BenchmarkScore) -> ProblemScores | None:
        pieces = [part.read(needed_columns(score)) for part in self.samples.parts]
        return problem_scores(pa.concat_tables(pieces, promote_options="default"), score) if pieces else None


def by_folder(records: Iterable[ResultRecord]) -> dict[str, list[ResultRecord]]:
    """In the order of the files' rows. Part of the format, as nothing else says which row groups are whose."""
    folders = defaultdict(list)
    for record in sorted(records, key=lambda record: (record.folder, record.result.task, record.id)):
        folders[record.folder].append(record)
    return dict(folders)


def _open(snapshot: Snapshot, path: str) -> BinaryIO:
    """Each task is a row group, so one download of a small file saves a request for each."""
    return snapshot.fetch(path).open("rb") if snapshot.files[path].size < _SMALL_BYTES else snapshot.open(path)


def published_results(records: Mapping[str, ResultRecord], snapshot: Snapshot) -> Iterator[ResultState]:
    for folder, inside in by_folder(records.values()).items():
        path, first = layout.samples_path(folder), 0
        file = PublishedFile(partial(_open, snapshot, path), partial(snapshot.fetch, path))
        for record in inside:
            yield ResultState(record, (file, first))
            first += len(record.samples.row_groups) if record.samples else 0
