"""Check reward weights against the metrics, in which `reward` is the weighted sum of the reward functions' means."""

import marshal
import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import xxhash

from hubpub.run import MODE, STEP, TRAIN, Columns, Row
from hubpub.sources.trainers.trl.completion_modes import are_scores, has_means, is_score

# A step is judged by its launch's first rows and by its own. Later rows play no part, so that its rows stay the same
# as the run grows.
_FIRST_ROWS = 8
# The means are float32, and ms-swift rounds them.
_TOLERANCE = 1e-4
_Weights = Mapping[str, float]


class LoggedMeans:
    def __init__(self, metrics: Sequence[Row], arguments_at: Callable[[int], Row]) -> None:
        # The last attempt at a step wrote its completions.
        self._rows = {row[STEP]: row for row in metrics if row[MODE] == TRAIN and is_score(row.get("reward"))}
        self._steps = sorted(self._rows)
        self._launch_of = lambda step: id(arguments_at(step) or None)
        self._first_rows: defaultdict[int, list[Row]] = defaultdict(list)
        for step in self._steps:
            first_rows = self._first_rows[self._launch_of(step)]
            first_rows += [self._rows[step]] if len(first_rows) < _FIRST_ROWS else []
        self._digests = {launch: _digest(rows) for launch, rows in self._first_rows.items()}
        self._misfits: dict[object, bool] = {}

    def fingerprint(self, step: Any) -> tuple[int, int]:
        """Changes when the rows that judge this step do."""
        return (
            (self._digests.get(self._launch_of(step), 0), _digest(self._nearest(step))) if type(step) is int else (0, 0)
        )

    def contradict(
        self, step: Any, batch: Columns, weights: _Weights, totals: list[float], *, are_weights_known: bool
    ) -> bool:
        """Whether the metrics show that `totals` are not the rewards that the trainer used."""
        if type(step) is not int:
            return False
        if (row := self._rows.get(step)) and _lacks_terms(row, batch, weights):
            # The means cannot be added up, so only the total can bear the weights out.
            return not _has_mean(totals, row)
        key = (launch := self._launch_of(step), *weights.items())
        if key not in self._misfits:
            misfits = [_is_misfit(row, weights) for row in self._first_rows.get(launch, ())]
            # A few rows do not add up wherever a reward function returned None.
            self._misfits[key] = 2 * sum(misfits) > len(misfits)
        if not self._misfits[key] and not any(_is_misfit(row, weights) for row in self._nearest(step)):
            return False
        # A function that returned None is left out of its own mean, so the means need not add up.
        has_gaps = not all(are_scores(batch.values(name)) for name in weights)
        if row and has_means(batch, row) and (has_gaps or are_weights_known):
            return not _has_mean(totals, row)
        return not (has_gaps and are_weights_known)

    def _nearest(self, step: int) -> list[Row]:
        """The launch's last row up to this step, if any."""
        stop = bisect_right(self._steps, step)
        earlier = self._steps[max(stop - 1, 0) : stop]
        return [self._rows[before] for before in earlier if self._launch_of(before) == self._launch_of(step)]


def _lacks_terms(row: Row, batch: Columns, weights: _Weights) -> bool:
    """Whether the row has means of reward functions, but none of one that gave scores."""
    lacking = [name for name in weights if name not in row and f"{name}/mean" not in row]
    return len(lacking) < len(weights) and any(is_score(value) for name in lacking for value in batch.values(name))


def _has_mean(totals: list[float], row: Row) -> bool:
    scores = list(filter(is_score, totals))
    return any(_is_near(sum(scores) / max(count, 1), row["reward"]) for count in (len(scores), len(totals)))


def _is_misfit(row: Row, weights: _Weights) -> bool:
    means = [row.get(f"{name}/mean", row.get(name)) for name in weights]
    logged = {key.removesuffix("/mean") for key in row if key.startswith("rewards/") and not key.endswith("/std")}
    # A row with other reward functions, as from before a resume that added one, shows nothing.
    if logged != weights.keys() or not all(map(is_score, means)):
        return False
    terms: list[Any] = means
    return not _is_near(sum(mean * weight for mean, weight in zip(terms, weights.values(), strict=True)), row["reward"])


def _is_near(value: float, other: float) -> bool:
    return math.isclose(value, other, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)


def _digest(rows: list[Row]) -> int:
    return xxhash.xxh3_64_intdigest(marshal.dumps(rows, 2))
