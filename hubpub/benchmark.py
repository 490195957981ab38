"""A benchmark's result, in the form that every harness's reader returns and both kinds of repo store."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from msgspec import Struct

from hubpub.run import Logged

EVALUATIONS = "evaluations"
EVALUATION_SAMPLES = "evaluation_samples"
BENCHMARK_CONFIGS = (EVALUATIONS, EVALUATION_SAMPLES)

# A sample's columns. The hash is of the problem itself, so that an id which now means another problem pairs with none.
PROBLEM_ID, REPEAT, PROBLEM_HASH = "problem_id", "repeat", "problem_hash"
SCORES = "scores/"
SAMPLE_TEXTS = ("prompt", "target", "completion")
# By the problem's id and hash, the scores of its repeats.
ProblemScores = dict[tuple[str, str | None], list[float]]
# A revision that is no branch.
COMMIT = re.compile(r"[0-9a-f]{7,40}")


class BenchmarkScore(Struct, frozen=True, omit_defaults=True):
    metric: str
    # As the harness gave them. Staging spells NaN and the infinities as text, which JSON can hold.
    value: float | str
    stderr: float | str | None = None
    higher_is_better: bool | None = None
    # The samples' column that the value may be the mean of. Nothing relies on that without checking it.
    column: str | None = None

    @property
    def finite(self) -> float | None:
        return number if math.isfinite(number := float(self.value)) else None


class Conditions(NamedTuple):
    """Results are compared, or averaged, only if these are equal."""

    task: str
    harness: str
    task_version: str | None
    shots: int | None
    setup_id: str
    is_partial: bool
    # Of a partial result only.
    problems: int | None


class TaskResult(Struct, frozen=True, omit_defaults=True):
    """What one model scored on one task, and what is needed to reproduce that."""

    task: str
    harness: str
    scores: list[BenchmarkScore]
    harness_version: str | None = None
    task_version: str | None = None
    shots: int | None = None
    # Answers to each problem.
    repeats: int | None = None
    seed: int | None = None
    # How the model was prompted and sampled. Staging keeps only what is safe.
    sampling: dict[str, Any] = {}
    # A reader gives a digest of how the task was set and scored. Staging adds the sampling to it, before any drop.
    setup_id: str = ""
    problems: int | None = None
    # Only some of the task's problems were asked.
    is_partial: bool = False
    # ISO 8601. It has no offset if the harness recorded local time.
    evaluated_at: str | None = None

    @property
    def weight(self) -> int:
        """In a mean with other evaluations."""
        return max(self.repeats or 1, 1)

    @property
    def conditions(self) -> Conditions:
        problems = self.problems if self.is_partial else None
        return Conditions(
            self.task, self.harness, self.task_version, self.shots, self.setup_id, self.is_partial, problems
        )


@dataclass(frozen=True, kw_only=True)
class LoggedResult:
    """A result as it lies on disk. Nothing in it is safe to publish yet."""

    result: TaskResult
    # The path or id of the evaluated weights: the adapter's if there is one, and without a provider's prefix.
    model: str | None
    revision: str | None = None
    subfolder: str | None = None
    # The harness does not say which revision it loaded, so what looks like a repeat may be another checkpoint.
    hides_revision: bool = False
    # Tells this evaluation from a repeated one, as its time or id does. None if the file records no such thing.
    origin: str | None = None
    # When the harness wrote the file, in seconds since 1970, if it says so.
    finished_at: float | None = None
    # Only a table states these.
    run_id: str | None = None
    step: int | None = None
    # Yields a row for each scored answer, and may be called again. Its argument says whether texts are wanted.
    samples: Callable[[bool], Iterable[Logged]] | None = None


@dataclass(frozen=True, kw_only=True)
class EvaluatedModel:
    """What a model's path, id and revision say of it. Its `name`, `revision` and `step` are safe to publish."""

    # The plain name, and longer ones that tell it from namesakes in other folders.
    names: tuple[str, ...]
    # How many of them may be published.
    public_names: int = 1
    # What follows the name, such as `/checkpoint-8`.
    tail: str = ""
    revision: str | None = None
    step: int | None = None
    # As `names`, for the run. Empty if nothing names one.
    run_names: tuple[str, ...] = ()
    # Anyone's repo may have a step in its name, so the run counts only if it is known.
    needs_known_run: bool = False
    # The weights, if they are on this machine, and how their training began, as a `naming.Opening`.
    folder: Path | None = None
    opening: tuple[str, str] | None = None
    # The `naming.path_mark` of a model that is not the Hub's.
    path_mark: str = ""
    # Tells the weights that are there now from another save of their step.
    weights_mark: str | None = None
    # If the weights are gone: how the training that is now in their folder began.
    opening_of_folder: tuple[str, str] | None = None
    # That checkpoint was saved again after it was evaluated, as by a later training in its folder.
    is_resaved: bool = False
    # It is a trainer's output. Those are often named after their base, so its name does not make it a baseline.
    looks_trained: bool = False

    @property
    def name(self) -> str:
        return self.names[0] + self.tail


class MeanScore(NamedTuple):
    """Over a model's repeated evaluations."""

    conditions: Conditions
    metric: str
    value: float
    higher_is_better: bool | None

    @property
    def name(self) -> str:
        return f"{self.conditions.task}/{self.metric}"


def mean_scores(results: Iterable[TaskResult]) -> list[MeanScore]:
    alike = defaultdict(list)
    for result in results:
        for score in result.scores:
            if score.finite is not None:
                alike[result.conditions, score.metric].append((result, score))
    return [MeanScore(*key, mean_over_repeats(pairs), pairs[0][1].higher_is_better) for key, pairs in alike.items()]


def mean_over_repeats(evaluations: Sequence[tuple[TaskResult, BenchmarkScore]]) -> float:
    if len(evaluations) == 1:
        return float(evaluations[0][1].value)
    return fmean([float(score.value) for _, score in evaluations], [result.weight for result, _ in evaluations])
