"""Find tables that are stored twice, such as `train.jsonl` beside `train.parquet`."""

import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import replace

from hubpub.commands.doctor.checks.resolution import Resolved
from hubpub.commands.doctor.files.listing import CSV, PARQUET, format_of
from hubpub.commands.doctor.files.text_rows import text_rows
from hubpub.commands.doctor.findings import NeedsDecision
from hubpub.commands.doctor.repo import ExaminedRepo
from hubpub.run import Row
from hubpub.tables.equality import same


def covers(full: Iterable[Row], part: Iterable[Row]) -> bool:
    """Whether `full` starts with the rows of `part`. A row of `full` may have extra values."""
    rows = iter(full)
    for row in part:
        other = next(rows, None)
        if other is None or not all(value is None or same(value, other.get(name)) for name, value in row.items()):
            return False
    return True


def disagreement(paths: Iterable[str]) -> NeedsDecision:
    return NeedsDecision(
        f"{' and '.join(paths)} are named as one table, and hold different rows. "
        "Choose the right one, and rename or remove the other."
    )


def without_twins(repo: ExaminedRepo, one: Resolved) -> Resolved:
    """The config without text files that duplicate a Parquet file, since loading both would give each row twice."""
    stored = {posixpath.splitext(path)[0]: path for path in one.files if format_of(path) == PARQUET}
    twins = set()
    for path in one.files:
        twin = stored.get(posixpath.splitext(path.removesuffix(".gz"))[0])
        if twin and twin != path:
            rows = text_rows(repo, path, one.config.options)
            # A CSV file has no types, so only its rows are counted.
            if not covers(_parquet_rows(repo, twin), ({} for _ in rows) if format_of(path) == CSV else rows):
                raise disagreement([twin, path])
            twins.add(path)
    kept = {split: [path for path in files if path not in twins] for split, files in one.data.items()}
    return replace(one, data={split: files for split, files in kept.items() if files})


def _parquet_rows(repo: ExaminedRepo, path: str) -> Iterator[Row]:
    for batch in repo.batches(path):
        yield from batch.to_pylist()
