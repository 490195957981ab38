"""A run of a dataset during planning. Its files are read on demand."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from hubpub.dataset import layout, measures, records
from hubpub.dataset.records import Details, Outline, RunRecord
from hubpub.errors import InputError
from hubpub.metrics.generation_rows import at_place, joined
from hubpub.metrics.row_modes import is_evaluation
from hubpub.run import GENERATIONS, METRICS, MODE, STEP
from hubpub.runtime.parallel import ordered_map
from hubpub.tables.parts import Part, PublishedFile, Table
from hubpub.targets.base import Snapshot
from hubpub.wording import some


@dataclass
class RunState:
    """A run during planning. It starts as the published run, and planning replaces the fields that change."""

    record: RunRecord
    snapshot: Snapshot
    # Tables whose rows or files differ from the published ones.
    changed: dict[str, Table] = field(default_factory=dict)
    # Set if the details may differ from the published ones.
    edited_details: Details | None = None
    # True if the run overwrites the published one, whose files then cannot be trusted.
    replaces: bool = False
    # If the generations changed, how many of their row groups go into each file.
    groups_per_file: list[int] = field(default_factory=list)
    # True if `details.step_means` has every published step, for the reward column that is chosen now.
    has_all_means: bool = False
    # True if the rules or an upgrade changed the published run's tables. `record` then already describes `changed`.
    is_rewritten: bool = False
    # True if `details.abandoned` has changed, which changes the means even of the same rows.
    has_new_restarts: bool = False
    _published: dict[str, Table] = field(default_factory=dict)
    _outlines: dict[str, Outline] | None = None

    @property
    def details(self) -> Details:
        return self.edited_details or self._published_details

    def edit_details(self, **fields: Any) -> None:
        self.edited_details = replace(self.details, **fields)

    @cached_property
    def _published_details(self) -> Details:
        path = layout.summary_path(self.record.run_id)
        if not (details := records.decode(self.snapshot.read(path), Details, path)):
            raise changed_by_others([path])
        return details

    def table(self, name: str) -> Table:
        if name in self.changed:
            return self.changed[name]
        if name not in self.record.tables:
            return Table()
        if name == METRICS:
            # Metrics are small and are read many times, so one download is cheaper than many ranges.
            self.snapshot.fetch(layout.table_path(self.record.run_id, name))
        if name not in self._published:
            self._published[name] = self._read_table(name)
        return self._published[name]

    @property
    def has_rows(self) -> bool:
        return any(table.parts for table in self.changed.values()) or bool(self.record.tables.keys() - self.changed)

    def outline(self, part: Part) -> Outline:
        """The outline of a row group of the generations, staged or published."""
        return self.outlines([part])[0]

    def outlines(self, parts: Sequence[Part]) -> list[Outline]:
        if self._outlines is None:
            digests = self.details.row_groups.get(GENERATIONS, ())
            self._outlines = dict(zip(digests, self.details.outlines, strict=False))
        unknown = [part for part in parts if part.digest not in self._outlines]
        measured = ordered_map(measures.outline, unknown)
        self._outlines |= zip((part.digest for part in unknown), measured, strict=True)
        return [self._outlines[part.digest] for part in parts]

    def last_step_rows(self, names: Iterable[str], *, only_eval: bool) -> pa.Table:
        """These columns of the generations of the last step and mode, or of the last evaluation.

        Of rows without a step, only those in one row group, as they may be the whole log.
        """

        def is_wanted(mode: str) -> bool:
            return not only_eval or is_evaluation(mode)

        pieces: list[pa.Table] = []
        step, mode, columns = None, None, [STEP, MODE, *names]
        for part in reversed(self.table(GENERATIONS).parts):
            if not pieces and not any(map(is_wanted, self.outline(part).rows_by_mode)):
                continue
            rows = part.read(columns)
            if not pieces:
                places = zip(rows[STEP].to_pylist(), rows[MODE].to_pylist(), strict=True)
                step, mode = [place for place in places if is_wanted(place[1])][-1]
            pieces.insert(0, at_place(rows, step, mode))
            if step is None or (rows[STEP][0].as_py(), rows[MODE][0].as_py()) != (step, mode):
                break
        return joined(pieces)

    def abandoned_among(self, rows: pa.Table) -> int:
        """How many of the generations of one step and mode a restart abandoned, going by their logged order."""
        place = rows[STEP][0].as_py(), rows[MODE][0].as_py()
        return next((count for step, mode, count in self.details.abandoned if (step, mode) == place), 0)

    def _read_table(self, name: str) -> Table:
        """Reads one footer, and no more if the summary has outlines."""
        groups = []
        for path, shard in self.record.files(name).items():
            file = PublishedFile(partial(self.snapshot.open, path), partial(self.snapshot.fetch, path))
            groups += [(file, group) for group in range(shard.row_groups or file.metadata.num_row_groups)]
        outlines = self.details.outlines if name == GENERATIONS else []
        rows = [outline.rows for outline in outlines] or [
            file.metadata.row_group(group).num_rows for file, group in groups
        ]
        described = zip(groups, rows, self.details.row_groups[name], strict=True)
        return Table.published(
            [(*group, size, digest) for group, size, digest in described], self.record.tables[name].kinds
        )


def changed_by_others(paths: Iterable[str]) -> InputError:
    paths = list(paths)
    advice = "Run `hubpub doctor --fix` on it to adopt them, or push their runs with --replace."
    if any(map(layout.is_in_benchmarks, paths)):
        advice = f"Run `hubpub doctor --fix` on it, or move them out of {layout.BENCHMARKS}. Then try again."
    return InputError(
        f"The target has files in hubpub's layout that hubpub did not write as they are: {some(paths)}. "
        f"Nothing was changed. {advice}"
    )
