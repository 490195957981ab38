"""Benchmark results, whose problems are shown as a step's are."""

from collections.abc import Iterable

from hubpub.benchmark import PROBLEM_HASH, PROBLEM_ID, SCORES, BenchmarkScore, Conditions
from hubpub.dataset.benchmarks.state import ResultState
from hubpub.explorer.encoding import Document
from hubpub.explorer.grouping import GroupedRows, PromptGroup, score_direction, too_large
from hubpub.explorer.problems import problem_keys
from hubpub.explorer.steps import CappedRows, Section, section_of
from hubpub.metrics.benchmark_table import variants
from hubpub.metrics.problem_scores import problem_scores
from hubpub.naming import digest
from hubpub.runtime.ordering import split_by
from hubpub.runtime.scratch import Scratch
from hubpub.wording import some, task_label


def benchmark_list(states: Iterable[ResultState]) -> Document:
    """Only the results of one task, which is one set of conditions, may be compared."""
    records = sorted((state.record for state in states), key=lambda record: record.order)
    tasks: dict[Conditions, Document] = {
        conditions: {"key": digest(conditions), "name": task_label(conditions.task, variant), "results": []}
        for conditions, variant in variants(record.result for record in records).items()
    }
    for record in records:
        tasks[record.result.conditions]["results"].append(
            {
                "key": digest(record.id),
                "model": record.label,
                "step": record.step,
                "problems": record.result.problems,
                "hasSamples": bool(record.samples),
                "scores": [(score.metric, score.finite) for score in record.result.scores],
            }
        )
    return {"tasks": sorted(tasks.values(), key=lambda task: task["name"])}


def result_section(state: ResultState, scratch: Scratch) -> Section:
    samples, kept, result = state.samples, CappedRows(), state.record.result
    for part in samples.parts:
        if kept.is_whole:
            kept.add(samples.read(part))
    table = kept.take_table()
    keys = problem_keys(table, [PROBLEM_ID, PROBLEM_HASH])
    problems = split_by(range(len(table)), (key or at for at, key in enumerate(keys)))
    # A column may not be what its name says: lm-eval logs each sample's log-likelihood as `perplexity`.
    averaged = (score for score in result.scores if problem_scores(table, score))
    scores = {str(score.column): _direction(score) for score in averaged}
    others = [name for name in samples.kinds if name.startswith(SCORES) and name not in scores]
    groups = [PromptGroup(keys[one[0]], [[at] for at in one], number) for number, one in enumerate(problems)]
    found = GroupedRows("benchmark", table, scores | dict.fromkeys(others, 0), groups, truths=["target"])
    found.doubt = None if kept.is_whole else too_large(table)
    if others and kept.is_whole:
        found.notes.append(f"No published score is the mean of {some(others)}, which is as the harness logged it.")
    if state.record.samples and not state.record.samples.with_text:
        found.notes.append("Its prompts and answers are not published. `push-evaluations --with-text` adds them.")
    return section_of(found, scratch)


def _direction(score: BenchmarkScore) -> int:
    if score.higher_is_better is None:
        return score_direction(score.metric)
    return 1 if score.higher_is_better else -1
