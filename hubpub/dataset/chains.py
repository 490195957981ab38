"""A published dataset's chains, to read their metrics and evaluations by the chain's own steps."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby, tee
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from hubpub.dataset import evaluation, layout, measures
from hubpub.dataset.chain_settings import chain_settings, with_fingerprints
from hubpub.dataset.dataset import Dataset
from hubpub.dataset.evaluation import Evaluation
from hubpub.dataset.examples import best_and_worst, example_columns, image_columns, text_columns
from hubpub.dataset.lineage import main_line, placement
from hubpub.dataset.lineage.main_line import Stretch
from hubpub.dataset.overview import recorded_settings
from hubpub.dataset.records import FORMAT, Example, RunRecord
from hubpub.dataset.settle import first_row
from hubpub.dataset.state import RunState, changed_by_others
from hubpub.dataset.step_means import step_means
from hubpub.metrics.curves import Curves, find_curves, wanted_columns
from hubpub.metrics.generation_rows import Unclear, at_place, having, joined, without_pixels
from hubpub.metrics.row_modes import is_evaluation
from hubpub.metrics.settings import FINGERPRINT
from hubpub.run import GENERATIONS, METRICS, MODE, STEP
from hubpub.tables.schema import FIXED

# Stands for the step of generations that have none.
STEPLESS = -1
_EXAMPLE_TURNS, _EXAMPLE_CHARACTERS = 20, 4000


@dataclass
class GenerationsAt:
    """Where one run's generations of one step and mode are."""

    dataset: Dataset
    run_id: str
    # None in a repo that another tool wrote.
    stretch: Stretch | None
    # As the run logged it.
    step: int | None
    mode: str | None
    _examples: list[Example] | None = None

    @property
    def columns(self) -> list[str]:
        return self.dataset.columns(GENERATIONS, self.run_id)

    @property
    def reward_column(self) -> str | None:
        chosen = self.stretch.state.record.reward_column if self.stretch else None
        return chosen if chosen in self.columns else example_columns(self.columns)[2]

    def read(self, scored: Collection[str] = (), problem: Sequence[str] = ()) -> Evaluation:
        """With these columns too, of which `problem` tell problems apart. The examples are kept, to save a fetch."""
        (names, scores), (prompt, completion) = self._needed(self.columns, scored, problem), text_columns(self.columns)
        only_shown = [name for name in (prompt, completion) if name and name not in names]
        pieces = self.dataset.scan(GENERATIONS, self.run_id, self._steps, [*names, *only_shown])
        found = self._evaluation(joined(at_place(piece, self.step, self.mode) for piece in pieces), scores, problem)
        rows, reward = found.table, self.reward_column
        with suppress(Unclear):
            rows = found.rows.taken([rollout[-1] for rollout in found.rollouts]).table
        self._examples = (
            best_and_worst(self.run_id, rows, reward, _EXAMPLE_TURNS, _EXAMPLE_CHARACTERS) if completion else []
        )
        # Any column may tell rollouts apart, and a released report's numbers must not change.
        return dataclasses.replace(found, table=found.table.drop_columns(only_shown)) if only_shown else found

    def examples(self) -> list[Example]:
        """The best and the worst rollouts."""
        if self._examples is None:
            self.read()
        return self._examples or []

    def evaluation_of(self, rows: pa.Table, problem: Sequence[str]) -> Evaluation:
        """As `read`, for one who has its rows already."""
        names, scores = self._needed(rows.column_names, (), problem)
        needed = rows.select([name for name in rows.column_names if name in (STEP, MODE, *names)])
        return self._evaluation(without_pixels(needed), scores, problem)

    @property
    def _steps(self) -> range | None:
        return None if self.step is None else range(self.step, self.step + 1)

    def _needed(
        self, columns: list[str], scored: Collection[str], problem: Sequence[str]
    ) -> tuple[list[str], list[str]]:
        """The columns of its `Evaluation`, and the scores among them."""
        record = self.stretch.state.record if self.stretch else None
        chosen = record.reward_column if record else None
        scores = list(dict.fromkeys([*evaluation.score_columns(columns, chosen), *scored]))
        images = image_columns(record.tables[GENERATIONS].kinds) if record else []
        return [*evaluation.needed_columns(columns, scores), *images, *problem], scores

    def _evaluation(self, rows: pa.Table, scores: Sequence[str], problem: Sequence[str]) -> Evaluation:
        state, steps = self.stretch.state if self.stretch else None, self._steps
        if not self.stretch or not state:
            metrics = map(measures.as_numbers, self.dataset.scan(METRICS, self.run_id, steps) if steps else ())
            logged = evaluation.logged_rows(measures.stacked(metrics))
            return Evaluation(
                rows, scores, RunRecord(self.run_id, "plain"), {}, 0, [(row, True) for row in logged], problem
            )
        settings = self.dataset.settings(self.run_id)
        at_step = evaluation.logged_at(self.stretch.metrics, self.stretch.current, self.step, scores)
        return Evaluation(rows, scores, state.record, settings, state.abandoned_among(rows), at_step, problem)


@dataclass
class Chain:
    dataset: Dataset
    id: str
    # The runs of its line, oldest first. Empty in a repo that another tool wrote, where each run is a chain.
    states: Sequence[RunState] = ()
    _evaluations: Iterator[tuple[int, list[GenerationsAt]]] | None = None

    @property
    def run_ids(self) -> list[str]:
        return [state.record.run_id for state in self.states] or [self.id]

    @property
    def reward_column(self) -> str | None:
        return placement.reward_column([state.record for state in self.states])

    @cached_property
    def settings(self) -> dict[str, Any]:
        """With the fingerprints of those that are withheld."""
        if not self.states:
            return self.dataset.settings(self.id) | {FINGERPRINT: FINGERPRINT}
        index = self.dataset.index
        recorded = [
            recorded_settings(index, state.record.run_id)
            if state.record.run_id in index.settings
            else with_fingerprints(self.dataset.settings(state.record.run_id), state.details.fingerprints)
            for state in self.states
        ]
        return chain_settings([state.record for state in self.states], recorded)

    @cached_property
    def end(self) -> int:
        """The last step that it reached, and that no restart has abandoned since."""
        logged = pc.max(self.metrics([])[STEP]).as_py()
        if not self.states:
            ends = [logged, next(self.generations(only_eval=False), (None,))[0]]
            return max((end for end in ends if end is not None), default=STEPLESS)
        last = self.states[-1]
        offset, metrics = last.record.placed.step_offset, last.record.tables.get(METRICS)
        if (
            logged is not None
            and not self._stretches[-1].current.all()
            and metrics
            and logged < (metrics.last_step or 0) + offset
        ):
            return int(logged)
        if not last.details.abandoned:
            return last.record.steps[1] + offset if last.record.steps else STEPLESS
        rows = Counter(
            step
            for piece in self._generations_of(last.record.run_id, ())
            for step in piece[STEP].drop_null().to_pylist()
        )
        for step, _, abandoned in last.details.abandoned:
            rows[step] -= abandoned
        return int(max(max(+rows, default=0) + offset, logged or 0))

    def run_at(self, step: int) -> str:
        """The run that gives the chain this step."""
        for stretch in self._stretches:
            if stretch.until is None or step <= stretch.until + stretch.state.record.placed.step_offset:
                return stretch.state.record.run_id
        return self.id

    def columns(self, table: str) -> list[str]:
        return list(dict.fromkeys(name for run_id in self.run_ids for name in self.dataset.columns(table, run_id)))

    def metrics(self, names: Sequence[str]) -> pa.Table:
        """The step, the mode and these columns as numbers, each step once."""
        if self.states:
            return measures.stacked(stretch.numbers(names) for stretch in self._stretches)
        return measures.stacked(map(measures.as_numbers, self.dataset.scan(METRICS, self.id, columns=names)))

    def curves(self) -> tuple[Curves, bool]:
        """As `main_line.curves_of`."""
        if self.states:
            return main_line.curves_of(self._stretches)
        logged = find_curves(self.metrics(wanted_columns(self.columns(METRICS))))
        means = None if logged.total else find_curves(self.generation_means())
        return (means, True) if means and means.total else (logged, False)

    def generation_means(self) -> pa.Table:
        means = []
        for run_id, stretch in self._runs:
            scan, columns = partial(self._generations_of, run_id), self.dataset.columns(GENERATIONS, run_id)
            own = step_means(scan, columns, self.reward_column, stretch.state.details.abandoned if stretch else [])
            means.append(stretch.means(own) if stretch else own)
        return measures.stacked(means)

    def evaluations(self) -> Iterator[tuple[int, list[GenerationsAt]]]:
        """As `generations`, but nothing is searched twice."""
        self._evaluations, found = tee(self._evaluations or self.generations(only_eval=True))
        return found

    def generations(self, *, only_eval: bool) -> Iterator[tuple[int, list[GenerationsAt]]]:
        """Each step that has generations, from the last, with a place for each mode. Only what is taken is read."""
        for step, found in groupby(self._places_backwards(only_eval), lambda pair: pair[0]):
            places = {(place.run_id, place.mode): place for _, place in found}
            # As in the metrics, a parent's evaluation counts, and not that which its child did again on resuming.
            newest_first = sorted(places, key=lambda pair: -self.run_ids.index(pair[0]))
            oldest = {is_evaluation(mode): run_id for run_id, mode in newest_first}
            yield step, [one for one in reversed(places.values()) if one.run_id == oldest[is_evaluation(one.mode)]]

    def rows_at(self, step: int | None) -> Iterator[tuple[GenerationsAt, pa.Table]]:
        """The rows of one of `generations`, in pieces, without a search through the other steps. None is no step."""
        oldest: dict[bool, str] = {}
        for run_id, stretch in self._runs:
            offset, until = (stretch.state.record.placed.step_offset, stretch.until) if stretch else (0, None)
            own = None if step is None else step - offset
            if own is not None and until is not None and own > until:
                continue
            steps = None if own is None else range(own, own + 1)
            names = [*self.dataset.columns(GENERATIONS, run_id), *FIXED]
            for piece in self.dataset.scan(GENERATIONS, run_id, steps, names):
                for mode in pc.unique((rows := having(piece, STEP, own))[MODE]).to_pylist():
                    if oldest.setdefault(is_evaluation(mode), run_id) == run_id:
                        yield GenerationsAt(self.dataset, run_id, stretch, own, mode), having(rows, MODE, mode)

    def _places_backwards(self, only_eval: bool) -> Iterator[tuple[int, GenerationsAt]]:
        for run_id, stretch in reversed(self._runs):
            record, until = (stretch.state.record, stretch.until) if stretch else (None, None)
            table = record.tables.get(GENERATIONS) if record else None
            if table and only_eval and not any(map(is_evaluation, table.rows_by_mode)):
                continue
            offset = record.placed.step_offset if record else 0
            for piece in self.dataset.scan(GENERATIONS, run_id, columns=(), backwards=True):
                rows = piece.group_by([STEP, MODE], use_threads=False).aggregate([])
                places = zip(rows[STEP].to_pylist(), rows[MODE].to_pylist(), strict=True)
                for step, mode in sorted(places, key=lambda place: STEPLESS if place[0] is None else place[0])[::-1]:
                    if (step is None or until is None or step <= until) and (not only_eval or is_evaluation(mode)):
                        place = GenerationsAt(self.dataset, run_id, stretch, step, mode)
                        yield STEPLESS if step is None else step + offset, place

    def _generations_of(self, run_id: str, names: Sequence[str]) -> Iterator[pa.Table]:
        return self.dataset.scan(GENERATIONS, run_id, columns=names)

    @cached_property
    def _stretches(self) -> list[Stretch]:
        return main_line.stretches(self.states)

    @property
    def _runs(self) -> list[tuple[str, Stretch | None]]:
        return [(stretch.state.record.run_id, stretch) for stretch in self._stretches] or [(self.id, None)]


def chains_of(dataset: Dataset, without: Collection[str] = ()) -> list[Chain]:
    """The `compared_lines`. The runs in `without` go, and so do their heirs."""
    if not dataset.index.runs:
        return [Chain(dataset, run_id) for run_id in dataset.run_folders() if run_id not in without]
    states = dataset.run_states()
    if altered := [path for path in dataset.foreign_files if path in dataset.index.files and layout.is_in_runs(path)]:
        raise changed_by_others(altered)
    if dataset.index.format_version < FORMAT and any(state.record.placed.parent_run_id for state in states.values()):
        # Those formats did not place stages.
        for state in states.values():
            state.record = replace(state.record, first_row=first_row(state))
        for run_id, place in placement.places({run_id: state.record for run_id, state in states.items()}).items():
            states[run_id].record = replace(states[run_id].record, place=place)
    records = placement.without_lines({run_id: state.record for run_id, state in states.items()}, without)
    lines = placement.compared_lines(records)
    return [Chain(dataset, chain_id, [states[run_id] for run_id in line]) for chain_id, line in sorted(lines.items())]
