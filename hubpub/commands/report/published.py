"""The chains of a published dataset, read column by column."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hubpub.dataset import layout, measures
from hubpub.dataset.lineage import placement
from hubpub.dataset.overview import chain_settings, settings_of
from hubpub.dataset.records import Index
from hubpub.dataset.renamed import Renamed
from hubpub.dataset.state import read_index
from hubpub.errors import InputError
from hubpub.formats.text import object_or_empty
from hubpub.metrics.curves import Curves, find_curves, wanted_columns
from hubpub.privacy import hyperparameters
from hubpub.run import GENERATIONS, METRICS, MODE, STEP
from hubpub.tables.parts import read_group
from hubpub.targets.base import Snapshot
from hubpub.wording import some

# A smaller file is fetched in one request, which is quicker than several for its parts.
_SMALL_BYTES = 2**20


@dataclass(frozen=True)
class RunPart:
    """One run of a chain's main line."""

    run_id: str
    folder: str
    # The step from which a later run resumed. This run's rows after it are not in the chain.
    until: int | None = None


@dataclass
class Chain:
    id: str
    line: list[RunPart]
    settings: dict[str, Any]
    metrics_path: str | None
    reward_column: str | None
    snapshot: Snapshot

    def metrics(self, more_columns: Sequence[str]) -> pa.Table:
        """The step, the mode, the rewards, the losses and `more_columns`, as numbers."""
        if not self.metrics_path:
            return measures.joined([])
        file = open_table(self.snapshot, self.metrics_path)
        names = [STEP, MODE, *wanted_columns(file.schema_arrow.names, self.reward_column), *more_columns]
        return measures.joined(measures.as_numbers(read_columns(file, at, names)) for at in range(file.num_row_groups))

    def metric_names(self) -> list[str]:
        return open_table(self.snapshot, self.metrics_path).schema_arrow.names if self.metrics_path else []

    def generation_means(self) -> Curves:
        """The curves of a chain whose metrics have no reward. Its summaries have the means."""
        means = (_summary(self.snapshot, run.folder).get("step_means") for run in self.line)
        tables = map(measures.means_until, means, (run.until for run in self.line))
        return find_curves(measures.joined(tables), self.reward_column)

    def generation_files(self) -> Iterator[tuple[RunPart, str]]:
        """From the last rows to the first."""
        for run in reversed(self.line):
            paths = (
                path for path in self.snapshot.files if path.startswith(f"{run.folder}/") and layout.is_data_file(path)
            )
            yield from ((run, path) for path in sorted(paths, reverse=True) if layout.table_of(path) == GENERATIONS)


def open_table(snapshot: Snapshot, path: str) -> pq.ParquetFile:
    try:
        is_small = snapshot.files[path].size < _SMALL_BYTES
        return pq.ParquetFile(pa.BufferReader(snapshot.read(path)) if is_small else snapshot.open(path))
    except pa.ArrowInvalid:
        raise InputError(f"{path} is not a Parquet file. `hubpub doctor` says what is wrong with the repo.") from None


def read_columns(file: pq.ParquetFile, group: int, names: Sequence[str]) -> pa.Table:
    """A row group's columns. It always has a step and a mode, which someone else's table may lack."""
    rows = read_group(file, group, [*names, "step"] if STEP in names and STEP not in file.schema_arrow.names else names)
    for name, kind, other in ((STEP, pa.int64(), "step"), (MODE, pa.string(), MODE)):
        if name in names:
            source = next((one for one in (name, other) if one in rows.column_names), None)
            column = (
                rows[source].cast(kind, safe=False)
                if source
                else pa.nulls(file.metadata.row_group(group).num_rows, kind)
            )
            others = {one: rows[one] for one in rows.column_names if one not in (name, source)}
            rows = pa.table({name: column} | others)
    return rows


def find_chains(snapshot: Snapshot, globs: Sequence[str], name: str) -> list[Chain]:
    snapshot = Renamed(snapshot)
    index = read_index(snapshot)
    found = _indexed(snapshot, index) if index else _unindexed(snapshot)
    if not found:
        raise InputError(f"{name} has no runs/<run>/metrics.parquet or generations.parquet. Check the name.")

    def matches(chain: Chain, glob: str) -> bool:
        return any(fnmatchcase(one, glob) or one == glob for one in (chain.id, *(run.run_id for run in chain.line)))

    if unmatched := [glob for glob in globs if not any(matches(chain, glob) for chain in found)]:
        raise InputError(f"--runs {unmatched[0]} matches no run. The chains are: {some(one.id for one in found)}.")
    return [chain for chain in found if not globs or any(matches(chain, glob) for glob in globs)]


def _indexed(snapshot: Snapshot, index: Index) -> list[Chain]:
    chains = []
    for chain_id, run_ids in placement.main_lines(index.runs).items():
        runs = [index.runs[run_id] for run_id in run_ids]
        cuts = zip(run_ids, placement.cut_steps(runs), strict=True)
        line = [RunPart(run_id, layout.run_folder(run_id), until) for run_id, until in cuts]
        settings = [
            settings_of(index, run.run_id) if run.run_id in index.settings else _hyperparameters(snapshot, run.folder)
            for run in line
        ]
        path = layout.chain_metrics_path(chain_id)
        chosen = placement.reward_column(runs)
        merged = chain_settings([run.source_model for run in runs], settings)
        chains.append(Chain(chain_id, line, merged, path if path in snapshot.files else None, chosen, snapshot))
    return chains


def _unindexed(snapshot: Snapshot) -> list[Chain]:
    """A repo in this layout that another tool wrote. Nothing says which runs resumed which, so each is a chain."""
    chains = []
    for run_id in sorted(
        {layout.folder_of(path) for path in snapshot.files if layout.is_in_runs(path) and layout.is_data_file(path)}
    ):
        folder = layout.RUNS + run_id
        path = f"{folder}/{METRICS}.parquet"
        settings = _hyperparameters(snapshot, folder)
        chains.append(
            Chain(run_id, [RunPart(run_id, folder)], settings, path if path in snapshot.files else None, None, snapshot)
        )
    return chains


def _summary(snapshot: Snapshot, folder: str) -> dict[str, Any]:
    path = f"{folder}/run_summary.json"
    return object_or_empty(snapshot.read(path)) if path in snapshot.files else {}


def _hyperparameters(snapshot: Snapshot, folder: str) -> dict[str, Any]:
    logged = _summary(snapshot, folder).get("hyperparameters")
    return hyperparameters.flattened(logged) if type(logged) is dict else {}
