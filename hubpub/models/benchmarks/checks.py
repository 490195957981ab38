"""Check a manifest's scores against what else it holds."""

import math
from collections.abc import Iterator
from statistics import fmean

from hubpub.models.manifests.release import Manifest


def faulty_scores(manifest: Manifest) -> Iterator[str]:
    """The scores of single problems are stored only where the score is their mean."""
    scores = manifest.scores
    for stored in [*scores.results, *(scores.baseline.results if scores.baseline else ())]:
        for score in stored.result.scores:
            if by_problem := stored.problem_scores(score):
                mean = fmean(map(fmean, by_problem.values()))
                if score.finite is None or not math.isclose(mean, score.finite, rel_tol=1e-3, abs_tol=1e-4):
                    yield f"{stored.result.task}/{score.metric} is {score.value}, but its problems give {mean:g}"
