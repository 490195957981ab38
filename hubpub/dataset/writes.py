"""Work out which files to write and delete so that the repo holds a given set of runs."""

import dataclasses
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import Any, cast

import msgspec
from msgspec.structs import replace

from hubpub.benchmark import EVALUATION_SAMPLES
from hubpub.dataset import layout, overview, records
from hubpub.dataset.benchmarks.files import plan_result_files
from hubpub.dataset.benchmarks.state import ResultState
from hubpub.dataset.card import dataset_card
from hubpub.dataset.card_metadata import CardOptions
from hubpub.dataset.dataset import Dataset, is_intact
from hubpub.dataset.lineage import main_line, placement
from hubpub.dataset.records import DatasetRules, FileRecord, Index, RunRecord, Shard, TrainingTraits
from hubpub.dataset.state import RunState
from hubpub.metrics.sketches import sketches
from hubpub.render import card, comparison, pictures
from hubpub.run import METRICS, Sketch
from hubpub.runtime import progress
from hubpub.runtime.blob import Blob
from hubpub.runtime.scratch import Scratch
from hubpub.tables.assemble import Escapes, Section, assemble
from hubpub.tables.parts import Table
from hubpub.tables.schema import LINEAGE, Schema
from hubpub.tables.screening import ALWAYS_KEPT
from hubpub.targets.base import Target
from hubpub.targets.plan import Offload
from hubpub.targets.rules import RULES
from hubpub.version import __version__
from hubpub.wording import count, size, some

# Smaller files are offloaded together, to save requests.
_OFFLOAD_BYTES = 10**6


@dataclass
class Writes:
    """The files for one commit. `states` holds every run, already screened, settled and placed."""

    states: Mapping[str, RunState]
    # Every benchmark result, screened too.
    results: Mapping[str, ResultState]
    dataset: Dataset
    scratch: Scratch
    offload: Offload = dict
    card_options: CardOptions = field(default_factory=CardOptions)
    # None keeps those of the old index.
    rules: DatasetRules | None = None
    # A release's report, by the names of its files.
    report: Mapping[str, bytes] | None = None
    writes: dict[str, Blob] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.before, self.snapshot = self.dataset.index, self.dataset.snapshot
        for run_id, state in self.states.items():
            state.record = _stamped(state.record, self.before.runs.get(run_id))
        self._runs = {run_id: state.record for run_id, state in sorted(self.states.items())}
        self._results = {key: state.record for key, state in sorted(self.results.items())}
        self._paths: set[str] = set()
        self._renamed: dict[str, str] = {}
        self._rewritten: dict[str, Blob] = {}
        # By path. They are written while the figures are drawn.
        self._chain_rows: dict[str, Sequence[Section]] = {}
        # By a digest of their content.
        self._chain_tables: dict[str, tuple[Blob, Escapes]] = {}
        self._drawings: dict[str, Callable[[], bytes]] = {}
        # By the runs of a line.
        self._curves: dict[tuple[str, ...], dict[str, Sketch]] = {}
        self._card = card.Card.read(self.snapshot)
        self._schemas = {
            name: Schema.of(logged, all_numbers_are_floats=name == METRICS)
            for name in layout.TABLES
            if (logged := [record.tables[name].kinds for record in self._runs.values() if name in record.tables])
        }
        self._reshaped = {
            name
            for name, schema in self._schemas.items()
            if list(schema.kinds.items()) != list(self.before.schemas.get(name, {}).items())
        }

    def plan(self, target: Target) -> frozenset[str]:
        """Fill `writes`, and return the paths to delete, as they are stored."""
        widening = self._announce_widening()
        lines = placement.main_lines(self._runs)
        # A chain may take its id from a run that is not in the repo, so only now are all chain ids known.
        for chain_id in filterfalse(layout.is_safe, lines):
            layout.check_case(chain_id, lines, "--chain-id")
        signatures = {chain_id: self._plan_chain(chain_id, line) for chain_id, line in lines.items()}
        self.notes += placement.notes_on_stages(self._runs, self.before.runs)
        shown = self._plan_overview(placement.compared_lines(self._runs))
        with pictures.started(list(self._drawings.values())) as drawn, widening:
            for path, sections in self._chain_rows.items():
                self._write_table(path, METRICS, sections)
            for state in self.states.values():
                self._plan_run(state)
            with progress.task(f"Drawing {count(len(self._drawings), 'figure')}") if self._drawings else nullcontext():
                self.writes |= zip(self._drawings, map(Blob.of_bytes, drawn()), strict=True)

        benchmarks = plan_result_files(self.results, self.dataset, self.scratch)
        self.writes |= benchmarks.writes
        self._paths |= benchmarks.paths
        self._note_escapes(layout.CONFIGS[EVALUATION_SAMPLES], benchmarks.escapes)

        rules = self.before.rules if self.rules is None else self.rules
        self.writes |= rules.files()
        self._paths.update(rules.files())
        old_report = self._plan_report(rules)
        written = {path: FileRecord.of(path, blob) for path, blob in self.writes.items()}
        written |= {path: self.before.files[old_path] for path, old_path in self._renamed.items()}
        files = {path: written.get(path) or self.before.files[path] for path in self._paths}
        schemas = {name: dict(schema.kinds) for name, schema in (self._schemas | benchmarks.schemas).items()}
        screened_by = records.screening_id(rules.withheld)
        index = replace(shown, rules=rules, screened_by=screened_by, schemas=schemas, chains=signatures, files=files)
        self.writes[layout.INDEX] = Blob.of_bytes(records.encode_index(index))
        content = dataset_card(self._card, index, self.before, self.card_options, target, self.snapshot.files)
        self.writes[card.PATH] = Blob.of_bytes(content)
        # Delete stray files that match a config's pattern too, or `datasets` would load them with the real data.
        ours = {RULES, *old_report, *self.before.files, *filter(layout.is_data_file, self.snapshot.files)}
        if moved := self.snapshot.left_behind(self.writes):
            names = some(sorted({f"{name} to {layout.folder_name(name)}" for name in map(layout.folder_of, moved)}))
            self.notes.append(f"The viewer fails on @ and % in a path, so these folders are renamed: {names}.")
        return frozenset({*map(self.snapshot.stored, ours - self._paths), *moved})

    def columns_of(self, table: str) -> list[str]:
        """A table's logged columns."""
        return (
            [name for name in self._schemas[table].kinds if name not in ALWAYS_KEPT] if table in self._schemas else []
        )

    def _plan_report(self, rules: DatasetRules) -> list[str]:
        """Return the published report's files. It goes once its data changes, as it could show what was withheld."""
        stored = self.dataset.stored_index
        published = list(filter(layout.is_in_report, stored.files if stored else self.snapshot.files))
        is_same = published and stored and _reported(stored.runs, stored.rules) == _reported(self._runs, rules)
        is_same = is_same and stored and stored.evaluations == self._results
        if self.report:
            self.writes |= {layout.REPORT + name: Blob.of_bytes(content) for name, content in self.report.items()}
            self._paths.update(layout.REPORT + name for name in self.report)
        elif is_same and all(map(self._is_sound, published)):
            self._paths.update(published)
        elif published:
            self.notes.append(f"{layout.REPORT} no longer matches the data, and is deleted. Its release's tag has it.")
        return published

    def _plan_overview(self, lines: Mapping[str, list[str]]) -> Index:
        """Plan the comparison figure, and return an index that has the runs and what the card shows of them."""
        before = self.before
        lines_before, curves = placement.compared_lines(before.runs), {}
        for chain_id, line in lines.items():
            is_same = line == lines_before.get(chain_id) and all(self._runs[one] == before.runs[one] for one in line)
            known = self._curves.get(tuple(line), before.curves.get(chain_id) if is_same else None)
            if known is None:
                known = sketches(main_line.curves_of(main_line.stretches([self.states[one] for one in line]))[0])
            curves[chain_id] = known
        index = Index(
            runs=self._runs,
            evaluations=self._results,
            settings=overview.stored_settings(self.states, before),
            curves=curves,
            examples=overview.stored_examples(self.states, before),
        )
        is_stale = (index.runs, index.settings, index.curves) != (before.runs, before.settings, before.curves)
        if (chains := overview.ChainComparison(index)).groups and self._keep_or_write(layout.COMPARISON, is_stale):
            self._drawings[layout.COMPARISON] = partial(comparison.comparison_png, chains.plots)
        if not self.results:
            return index
        return replace(index, benchmarks=chains.benchmarks(self.results.values()).sections(before.benchmarks))

    def _plan_run(self, state: RunState) -> None:
        record, old = state.record, self.before.runs.get(state.record.run_id)
        has_moved = not old or _lineage_columns(old) != _lineage_columns(record)
        for name in record.tables:
            self._plan_table(state, name, old.files(name) if old else {}, has_moved or name in self._reshaped)
        path = layout.summary_path(record.run_id)
        if self._keep_or_write(path, record != old or self.before.format_version < records.FORMAT):
            self.writes[path] = Blob.of_bytes(records.encode_summary(record, state.details))

    def _plan_table(self, state: RunState, name: str, old_files: dict[str, Shard], is_stale: bool) -> None:
        record, start, escapes = state.record, 0, Escapes()
        files = record.files(name)
        sound = (
            {} if is_stale or state.replaces else {path: old for path, old in old_files.items() if self._is_sound(path)}
        )
        for path, shard in files.items():
            self._paths.add(path)
            stop = shard.row_groups and start + shard.row_groups
            copies = [old_path for old_path, old in sound.items() if old.digest == shard.digest]
            if not copies:
                table = state.table(name)
                self._write_run_file(path, Table(table.parts[start:stop], table.kinds), record, escapes)
                if old_files and is_stale:
                    self._free_space(path, old_files)
            elif path not in copies:
                self._renamed[path] = copies[0]
                self.writes[path] = self.snapshot.as_blob(copies[0], self.before.files[copies[0]].sha256)
            start = stop or 0
        self._note_escapes(path if len(files) == 1 else layout.run_file(record.run_id, f"{name}-*.parquet"), escapes)

    def _write_run_file(self, path: str, table: Table, record: RunRecord, escapes: Escapes) -> None:
        name = layout.table_of(path)
        with progress.task(f"Writing {path}") if name != METRICS else nullcontext():
            # Fetch here, or each of the threads that copy row groups would.
            for file in {part.file for part in table.parts}:
                file.local_path()
            escapes.add(self._write_table(path, name, [(table, _lineage_columns(record))]))

    def _free_space(self, path: str, old_paths: Iterable[str]) -> None:
        """A push may rewrite every table in the repo, so keep only a few old and new files at a time."""
        for old_path in self.snapshot.files.keys() & old_paths:
            self.snapshot.release(old_path)
        self._rewritten[path] = self.writes[path]
        if sum(blob.size for blob in self._rewritten.values()) >= _OFFLOAD_BYTES:
            self.writes |= self.offload(self._rewritten)
            self._rewritten = {}

    def _announce_widening(self) -> AbstractContextManager[object]:
        widened = self._reshaped & self.before.schemas.keys()
        configs = widened | ({layout.CHAIN_METRICS} if METRICS in widened else set())
        paths = [path for path in filter(layout.is_data_file, self.before.files) if layout.table_of(path) in configs]
        if not paths:
            return nullcontext()
        amount = f"{count(len(paths), 'published file')} ({size(sum(self.before.files[p].bytes for p in paths))})"
        if len(self._runs) > 1:
            self.notes.append(f"The columns of {' and '.join(sorted(widened))} change, which rewrites {amount}.")
        return progress.task(f"Rewriting {amount} for the changed columns")

    def _plan_chain(self, chain_id: str, line: list[str]) -> str:
        signature = main_line.signature([self._runs[run_id] for run_id in line])
        is_stale = signature != self.before.chains.get(chain_id)
        table_path, curves_path = layout.chain_metrics_path(chain_id), layout.curves_path(chain_id)
        has_metrics = any(METRICS in self._runs[run_id].tables for run_id in line)
        needs_table = has_metrics and self._keep_or_write(table_path, is_stale or METRICS in self._reshaped)
        needs_curves = self._keep_or_write(curves_path, is_stale)
        stretches = main_line.stretches([self.states[run_id] for run_id in line]) if needs_table or needs_curves else []
        if is_stale:
            self.notes += (remark for stretch in stretches for remark in stretch.remarks())
        if needs_table and any(stretch.kept.any() for stretch in stretches):
            sections = [(stretch.rows(self.scratch), _lineage_columns(stretch.state.record)) for stretch in stretches]
            self._chain_rows[table_path] = sections
        elif needs_table:
            self._paths.remove(table_path)
        if needs_curves:
            curves, are_means = main_line.curves_of(stretches)
            self._curves[tuple(line)] = sketches(curves)
            self._drawings[curves_path] = main_line.drawing(chain_id, stretches, curves, are_means)
        return signature

    def _write_table(self, path: str, table: str, sections: Sequence[Section]) -> Escapes:
        local = self.scratch.path(".parquet")
        content = records.digest([table, *(([part.digest for part in rows.parts], ids) for rows, ids in sections)])
        if content in self._chain_tables:
            # A chain of one run mostly has the very rows of that run. Each file needs its own copy, as it may be moved.
            blob, escapes = self._chain_tables[content]
            self.writes[path] = dataclasses.replace(blob, content=shutil.copyfile(cast(Path, blob.content), local))
            return escapes
        self.writes[path], escapes = assemble(sections, self._schemas[table], local)
        if layout.is_in_chains(path):
            self._chain_tables[content] = self.writes[path], escapes
        return escapes

    def _keep_or_write(self, path: str, is_stale: bool) -> bool:
        """Record that the file belongs in the repo, and return whether it must be written."""
        self._paths.add(path)
        return is_stale or not self._is_sound(path)

    def _is_sound(self, path: str) -> bool:
        return path not in self.snapshot.moved and is_intact(self.snapshot, path, self.before.files)

    def _note_escapes(self, path: str, escapes: Escapes) -> None:
        if cells := escapes.json_fields:
            self.notes.append(
                f"{path}: JSON text in {count(cells.total(), 'cell')} of {some(sorted(cells), 10)}; "
                "each row's json_fields names its own."
            )
        if cells := escapes.other_fields:
            self.notes.append(
                f"{path}: other_fields holds {count(cells.total(), 'value')} of {some(sorted(cells), 10)}, "
                "which no column can."
            )


def _reported(runs: Mapping[str, RunRecord], rules: DatasetRules) -> object:
    """All that a report depends on."""
    return rules.withheld, {
        run_id: replace(run, training=TrainingTraits(), hubpub_version=None) for run_id, run in runs.items()
    }


def _stamped(record: RunRecord, published: RunRecord | None) -> RunRecord:
    """The record with this hubpub's version, unless the version is all that would change."""
    if published and replace(record, hubpub_version=published.hubpub_version) == published:
        return published
    return replace(record, hubpub_version=__version__)


def _lineage_columns(record: RunRecord) -> dict[str, Any]:
    values = {"run_id": record.run_id, **msgspec.structs.asdict(record.placed)}
    return {name: values[name] for name in LINEAGE}
