"""A run's evaluation at one step: its generations that count, and whether they are all of it."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hubpub.dataset import measures
from hubpub.dataset.records import RunRecord
from hubpub.metrics import generation_rows, logged_means
from hubpub.metrics.curves import wanted_columns
from hubpub.metrics.generation_rows import GenerationRows, Unclear
from hubpub.metrics.problems import UnclearProblems, by_problem, without_copies
from hubpub.metrics.rollouts import Rollout, last_attempt, lasting_problem, rollouts_in, scores_of
from hubpub.metrics.row_modes import mode_of_label
from hubpub.metrics.settings import Settings
from hubpub.privacy.prose import main_texts
from hubpub.run import MODE, STEP, TRAIN, Row
from hubpub.tables.parts import Table

_DEVICES = (1, 2, 3, 4, 6, 7, 8, 16)
_TELLING = (generation_rows.IMAGE, generation_rows.PROBLEM_ID, generation_rows.GROUP_ID, generation_rows.PROBLEM_INDEX)
_ACCURACY = "accuracy"
_SCORES = ("acc", _ACCURACY, "correct", "is_correct", "success", "score", "reward")


class PartialEvaluation(Unclear):
    """Many trainers keep only a sample of an evaluation's generations."""


def score_columns(names: Collection[str], chosen: str | None) -> list[str]:
    """The generations' columns whose mean a trainer may log."""
    return list(dict.fromkeys([*wanted_columns(names, chosen), *(name for name in _SCORES if name in names)]))


def needed_columns(names: Collection[str], scores: Iterable[str]) -> list[str]:
    return [*generation_rows.describing_columns(names), *filter(None, main_texts(names)), *scores]


def logged_at(metrics: Table, current: np.ndarray, step: int | None, scores: Iterable[str]) -> list[tuple[Row, bool]]:
    """The step's metrics rows, with what they may say of these scores. Each is paired with whether it still counts."""
    names = [name for score in (*scores, _ACCURACY) for name in logged_means.mean_columns(metrics.kinds, score)]
    rows = measures.numbers(metrics, [*names, *logged_means.size_columns(metrics.kinds)])
    at_step = np.flatnonzero(pc.equal(rows[STEP], pa.scalar(step, pa.int64())).fill_null(False).to_numpy())
    return list(zip(logged_rows(rows.take(at_step)), current[at_step].tolist(), strict=True))


def logged_rows(metrics: pa.Table) -> list[Row]:
    return [
        {MODE: None} | {name: cell for name, cell in row.items() if cell is not None} for row in metrics.to_pylist()
    ]


@dataclass
class Evaluation:
    """Its properties raise `Unclear` where the rows do not settle them."""

    # The run's generations of one step and mode, with the `needed_columns`.
    table: pa.Table
    scores: Sequence[str]
    record: RunRecord
    settings: Settings
    # How many of the rows a restart abandoned, going by their logged order.
    abandoned: int
    # From `logged_at`.
    logged: Sequence[tuple[Row, bool]]
    # The user's columns that tell problems apart.
    problem: Sequence[str] = ()

    @property
    def is_logged(self) -> bool:
        """Whether the metrics say anything to check the rows against."""
        means = (self._logged_means(self._current, score) for score in self.scores)
        return bool(logged_means.fewest_problems(self._current)) or any(means)

    @property
    def group_size(self) -> int | None:
        """How many rollouts the trainer makes for each problem, if its settings say."""
        return self._stated_size if self.record.format in ("trl", "ms-swift") else None

    @property
    def _stated_size(self) -> int | None:
        """A script may evaluate with another number than it trains with, so there it can only confirm a count."""
        of_eval = None if self._is_training else self.settings.get("num_generations_eval")
        size = of_eval or self.settings.get("num_generations")
        return size if type(size) is int and size > 0 else None

    @property
    def _is_training(self) -> bool:
        return mode_of_label(self.table[MODE][0].as_py()) == TRAIN

    @cached_property
    def rows(self) -> GenerationRows:
        """Those of the last attempt."""
        rows = GenerationRows(self.table, self.problem)
        if self.abandoned or self.record.is_recorded:
            return last_attempt(rows, self.abandoned)
        if self.logged and not self._current:
            return rows.taken([])
        # The logged means are an evaluation's, and say nothing of training rows.
        if self._is_training:
            return rows
        was_logged = any(self._logged_means([row], score) for row, _ in self.logged for score in self.scores)
        if was_logged and not self.is_logged:
            return rows.taken([])
        # A resume may evaluate its first step again at once, which only the metrics show.
        attempts = max((self._attempts(score) for score in self.scores), default=1)
        if attempts < 2 or len(rows) % attempts:
            try:
                return last_attempt(rows, 0)
            except Unclear:
                # The logged mean then shows whether all the rows count.
                if self.is_logged:
                    return rows
                raise
        last = last_attempt(rows, len(rows) - len(rows) // attempts)
        problem = [*rows.named(generation_rows.SET), *lasting_problem(rows)]
        return last if set(last.keys(problem)) == set(rows.keys(problem)) else rows

    @cached_property
    def rollouts(self) -> list[Rollout]:
        if not len(self.rows):
            raise Unclear("a restart abandoned it, and did not do that step again")
        return without_copies(self.rows, rollouts_in(self.rows), self._stated_size)

    def scores_in(self, column: str) -> list[float | None]:
        """One for each rollout."""
        return scores_of(self.rollouts, measures.finite_numbers(self.rows.table, column))

    def problems(self, used: str | None = None) -> list[list[int]]:
        """As `by_problem`. Raises `PartialEvaluation` if the rows fall short of what the trainer logged.

        `used` is the column that a figure is made of.
        """
        try:
            problems = self.logged_problems(used)
        except UnclearProblems:
            self.check_whole([[at] for at in range(len(self.rollouts))], used)
            raise
        self.check_whole(problems, used)
        return problems

    def logged_problems(self, used: str | None) -> list[list[int]]:
        """As `problems`, though they may be only a sample."""
        lost = any(one.fullmatch(drop.pattern) for drop in self.record.dropped for one in _TELLING)
        return by_problem(self.rows, self.rollouts, used, self.group_size, lost_columns=lost)

    def check_whole(self, positions: list[list[int]], used: str | None) -> None:
        problems = len(self.rollouts) // self.group_size if self.group_size else len(positions)
        evaluated = logged_means.fewest_problems(self._current)
        if evaluated and problems < evaluated:
            raise PartialEvaluation(
                f"its generations are only part of the evaluation: {problems:,} of {evaluated:,} problems"
            )
        # These write a few samples, so here agreement must be shown.
        is_sample = not evaluated and ("logged_table" in self.rows.names or self.record.format == "easyr1")
        is_confirmed = False
        # Where the count shows that all rows are there, only the column in use must agree.
        for column in filter(None, [used]) if evaluated else self.scores:
            logged = self._logged_means(self._current, column)
            for means, values in self._by_set(column, logged) if logged else ():
                ways = [*means, *self._mean_over_problems(column, positions)]
                if means and not logged_means.gives_mean(ways, values, exactly=is_sample):
                    raise PartialEvaluation(
                        f"its generations are not the whole evaluation: their mean `{column}` is {means[0]:.4g}, "
                        f"and the trainer logged {' and '.join(f'{value:.4g}' for value in values)}"
                    )
                is_confirmed |= bool(means)
        if is_sample and not is_confirmed:
            raise PartialEvaluation("its generations are samples, and no logged mean shows that they are all")

    @property
    def _current(self) -> list[Row]:
        return [row for row, is_current in self.logged if is_current]

    def _logged_means(self, rows: Sequence[Row], column: str) -> dict[str, float]:
        """An accuracy or a score is the mean of the column that says whether an answer is correct."""
        mode = self.table[MODE][0].as_py()
        own = logged_means.logged_means(rows, column, mode)
        if own or column != self._correctness:
            return own
        others = {name for score in self.scores for name in logged_means.logged_means(rows, score, mode)}
        return {
            name: mean for name, mean in logged_means.logged_means(rows, _ACCURACY, mode).items() if name not in others
        }

    @cached_property
    def _correctness(self) -> str | None:
        cells = ((name, {*measures.finite_numbers(self.table, name)} - {None}) for name in _SCORES)
        return next((name for name, values in cells if values and values <= {0, 1}), None)

    def _by_set(self, column: str, logged: Mapping[str, float]) -> Iterator[tuple[list[float], list[float]]]:
        """The rows' means and the logged ones: for each set that a metric names, and then for all together."""
        sets = self.rows.named(generation_rows.SET)
        names, rest = self.rows.cells(sets[0]) if sets and len(logged) > 1 else [], dict(logged)
        for name in dict.fromkeys(names):
            if metrics := logged_means.of_set(name, rest):
                table = self.rows.taken([at for at, one in enumerate(names) if one == name]).table
                yield replace(self, table=table, abandoned=0, logged=())._means(column), list(map(rest.pop, metrics))
        if rest:
            yield self._means(column), list(rest.values())

    def _mean_over_problems(self, column: str, positions: list[list[int]]) -> list[float]:
        with suppress(Unclear):
            scores = self.scores_in(column)
            return [sum(sum(scores[at] or 0 for at in one) / len(one) for one in positions) / len(positions)]
        return []

    def _attempts(self, score: str) -> int:
        counted = [is_current for row, is_current in self.logged if self._logged_means([row], score)]
        return len(counted) // max(sum(counted), 1)

    def _means(self, column: str) -> list[float]:
        """A trainer may average over rollouts or turns, and count a missing score as 0."""
        by_row = measures.finite_numbers(self.rows.table, column)
        ways = [by_row]
        with suppress(Unclear):
            ways.insert(0, self.scores_in(column))
        means = []
        for scores in ways:
            if scored := [score for score in scores if score is not None]:
                means += [sum(scored) / len(scored), sum(scored) / len(scores)]
        # The Trainer logs a mean of its batches' means, and the last batch may be short. The devices are not recorded.
        size = self.settings.get("per_device_eval_batch_size")
        for batch in (size * devices for devices in _DEVICES) if means and type(size) is int and size > 0 else ():
            batches = (
                [one for one in by_row[at : at + batch] if one is not None] for at in range(0, len(by_row), batch)
            )
            own = [sum(scored) / len(scored) for scored in batches if scored]
            means.append(sum(own) / len(own))
        return means
