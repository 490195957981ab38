"""A checkpoint's benchmark results, as its manifest holds them."""

import re
from collections.abc import Iterable
from typing import Annotated, Literal, Self

from msgspec import UNSET, Meta, Struct, UnsetType

from hubpub.benchmark import BenchmarkScore, MeanScore, ProblemScores, TaskResult
from hubpub.errors import InputError
from hubpub.naming import digest
from hubpub.privacy.hub_ids import is_well_formed
from hubpub.wording import nearest, some

HUB_RESULTS = ".eval_results/"
OUR_HUB_RESULTS = f"{HUB_RESULTS}hubpub.yaml"
_HUB_BENCHMARK = re.compile(r"(?P<benchmark>.+)=(?P<dataset>[^=:/]+/[^=:]+):(?P<task>[\w.-]+):x(?P<factor>1|100)")


def is_owners_result(path: str) -> bool:
    """The Hub invites anyone to add a file to that folder."""
    return path.startswith(HUB_RESULTS) and path != OUR_HUB_RESULTS


class PackedScores(Struct, frozen=True):
    """Each problem's scores, so that a result can be paired with one of another push."""

    # A digest of the problems' ids and hashes.
    problems: str
    # Spaces part the problems, and commas a problem's repeats.
    scores: Annotated[str, Meta(pattern=r"^(?:-?\d++(?:\.\d++)?(?:e-\d++|e\+\d++)?(?:[ ,]|$))++$")]

    @classmethod
    def of(cls, by_problem: ProblemScores) -> Self:
        problems = sorted(by_problem, key=repr)
        spelt = (",".join(repr(score).removesuffix(".0") for score in by_problem[one]) for one in problems)
        return cls(digest(problems), " ".join(spelt))

    def unpacked(self) -> ProblemScores:
        repeats = (list(map(float, text.split(","))) for text in self.scores.split())
        return {(str(number), self.problems): scores for number, scores in enumerate(repeats)}


class StoredResult(Struct, frozen=True, omit_defaults=True):
    # The same whenever this evaluation is pushed.
    id: str
    result: TaskResult
    # By metric.
    by_problem: dict[str, PackedScores] = {}
    # The published weights were evaluated, and not those that --dtype converted.
    is_of_release: bool = False

    @property
    def has_all_problems(self) -> bool:
        return any(packed.scores.count(" ") + 1 == self.result.problems for packed in self.by_problem.values())

    def problem_scores(self, score: BenchmarkScore) -> ProblemScores | None:
        return packed.unpacked() if (packed := self.by_problem.get(score.metric)) else None


class StoredBaseline(Struct, frozen=True):
    name: str
    # Tells local models of one name apart.
    mark: str
    results: list[StoredResult]


class Choice(Struct, frozen=True):
    """The score by which `--steps best` picked a checkpoint."""

    column: str
    best: Literal["highest", "lowest"]
    value: float
    # How many saved steps had that score, the last of them, and in how many runs.
    among: int
    last_step: int
    runs: int = 1
    is_benchmark: bool | UnsetType = UNSET

    def covers(self, other: "Choice") -> bool:
        is_same = (self.column, self.best, self.value) == (other.column, other.best, other.value)
        return is_same and (self.last_step, self.among) >= (other.last_step, other.among)


class HubBenchmark(Struct, frozen=True):
    """Which of the Hub's benchmarks a score is for, and what to multiply it by."""

    # TASK or TASK/METRIC
    benchmark: str
    dataset_id: str
    task_id: str
    factor: int

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _HUB_BENCHMARK.fullmatch(text)) or not is_well_formed(match["dataset"]):
            raise InputError(
                f"--hub-benchmark {text}: give TASK[/METRIC]=DATASET:TASK_ID:SCALE, as in "
                "gsm8k=openai/gsm8k:gsm8k:x100. TASK_ID is in that dataset's eval.yaml. "
                "SCALE is x100 to turn a fraction into a percentage, or x1 to keep the value."
            )
        return cls(match["benchmark"], match["dataset"], match["task"], int(match["factor"]))


class StoredScores(Struct, frozen=True, omit_defaults=True):
    results: list[StoredResult] = []
    baseline: StoredBaseline | None = None
    # A score stays optimistic, whatever picks the checkpoint later.
    picks: list[Choice] = []
    on_hub: list[HubBenchmark] = []


def full_name(flag: str, asked: str, scores: Iterable[MeanScore]) -> str | None:
    """The TASK/METRIC that is meant, or None if no score is. Raises `InputError` for a task with several metrics."""
    names = {score.name for score in scores if asked in (score.name, score.conditions.task)}
    if len(names) > 1 and asked not in names:
        raise InputError(f"{flag} {asked}: that task has several metrics. Name one: {some(sorted(names), 20)}.")
    return asked if asked in names else next(iter(names), None)


def nearest_benchmark(asked: str, scores: Iterable[MeanScore]) -> str:
    return nearest(asked, {score.name for score in scores})
