"""A benchmark's score for each problem, from its samples."""

import math
from collections import defaultdict
from statistics import fmean

import pyarrow as pa

from hubpub.benchmark import PROBLEM_HASH, PROBLEM_ID, BenchmarkScore, ProblemScores


def needed_columns(score: BenchmarkScore) -> list[str]:
    return [PROBLEM_ID, PROBLEM_HASH, *filter(None, [score.column])]


def problem_scores(samples: pa.Table, score: BenchmarkScore) -> ProblemScores | None:
    """None unless the score is their mean over problems, which a perplexity or a corpus's BLEU is not."""
    if not {PROBLEM_ID, score.column} <= set(samples.column_names) or score.finite is None:
        return None
    by_problem: ProblemScores = defaultdict(list)
    for row in samples.select([name for name in needed_columns(score) if name in samples.column_names]).to_pylist():
        if row[PROBLEM_ID] is not None and row[score.column] is not None:
            by_problem[row[PROBLEM_ID], row.get(PROBLEM_HASH)].append(row[score.column])
    if not by_problem or not all(math.isfinite(value) for values in by_problem.values() for value in values):
        return None
    mean = fmean(map(fmean, by_problem.values()))
    return dict(by_problem) if math.isclose(mean, score.finite, rel_tol=1e-6, abs_tol=1e-9) else None
