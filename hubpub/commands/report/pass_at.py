"""pass@k of one chain's evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from hubpub.commands.report.options import Correct, ReportOptions
from hubpub.dataset.chains import GenerationsAt
from hubpub.errors import InputError
from hubpub.metrics.generation_rows import Unclear
from hubpub.metrics.intervals import pass_at
from hubpub.metrics.problems import UnclearProblems
from hubpub.wording import count


@dataclass(frozen=True, kw_only=True)
class Samples:
    """What a chain's pass@k rests on."""

    run: str
    problems: int
    samples: int
    # Those with no score, which count as wrong.
    unscored: int


def pass_rates(
    chain_id: str, places: Sequence[GenerationsAt], options: ReportOptions, correct: Correct
) -> tuple[list[float], Samples]:
    """pass@k for each k, averaged over the problems. Raises `Unclear` if the rows cannot give it."""
    problems = [scores for place in places for scores in _scores_by_problem(chain_id, place, options, correct)]
    samples, unscored = sum(map(len, problems)), sum(scores.count(None) for scores in problems)
    if unscored == samples:
        raise Unclear(f"`{correct.column}` holds no number in its evaluation")
    if max(options.pass_at) > (fewest := min(map(len, problems))):
        raise InputError(
            f"--pass-at {max(options.pass_at)}: a problem has only {count(fewest, 'sample')} in the evaluation of "
            f"{chain_id}. Give at most {fewest}, or name the columns that tell problems apart with --problem."
        )
    passed = [sum(correct.holds_for(score) for score in scores if score is not None) for scores in problems]
    rates = [fmean(pass_at(k, len(one), n) for one, n in zip(problems, passed, strict=True)) for k in options.pass_at]
    return rates, Samples(run=chain_id, problems=len(problems), samples=samples, unscored=unscored)


def _scores_by_problem(
    chain_id: str, place: GenerationsAt, options: ReportOptions, correct: Correct
) -> list[list[float | None]]:
    evaluation = place.read([correct.column], options.problem)
    try:
        problems = evaluation.problems(correct.column, options.problem)
    except UnclearProblems as doubt:
        raise InputError(
            f"pass@k: the problems in the evaluation of {chain_id} cannot be told apart, as {doubt}. "
            "Name the columns that tell them apart with --problem, or leave the run out with --exclude."
        ) from None
    scores = evaluation.scores_in(correct.column)
    return [[scores[position] for position in problem] for problem in problems]
