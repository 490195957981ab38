"""What `push_evaluations` and `show` both tell of a result."""

from dataclasses import dataclass
from typing import Any, Self

from hubpub.dataset.benchmarks.records import ResultRecord


@dataclass(frozen=True, kw_only=True)
class EvaluationSummary:
    """One model's result on one task."""

    evaluation_id: str
    harness: str
    model: str
    revision: str | None
    run_id: str | None
    global_step: int | None
    task: str
    # By metric.
    scores: dict[str, float]
    problems: int | None
    partial: bool
    samples: int

    @classmethod
    def of(cls, record: ResultRecord, **more: Any) -> Self:
        result = record.result
        return cls(
            evaluation_id=record.id,
            harness=result.harness,
            model=record.model,
            revision=record.revision,
            run_id=record.run_id,
            global_step=record.step,
            task=result.task,
            scores={score.metric: float(score.value) for score in result.scores},
            problems=result.problems,
            partial=result.is_partial,
            samples=record.samples.rows if record.samples else 0,
            **more,
        )
