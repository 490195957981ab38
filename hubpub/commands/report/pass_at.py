"""pass@k of one chain's evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from hubpub.commands.report.options import Correct, ReportOptions
from hubpub.dataset.chains import Chain, GenerationsAt
from hubpub.errors import InputError
from hubpub.metrics.generation_rows import Unclear
from hubpub.metrics.intervals import pass_at
from hubpub.metrics.problems import UnclearProblems
from hubpub.wording import count

NO_SCORES = "the column of --correct holds no number in its evaluation"


@dataclass(frozen=True, kw_only=True)
class Samples:
    """What a chain's pass@k rests on."""

    run: str
    problems: int
    samples: int
    # Those with no score, which count as wrong.
    unscored: int


class PassRates(NamedTuple):
    # For each k, averaged over the problems.
    rates: list[float]
    samples: Samples
    # What the trainer logged shows that the rows are the whole evaluation.
    is_confirmed: bool


def pass_rates(chain_id: str, places: Sequence[GenerationsAt], options: ReportOptions, correct: Correct) -> PassRates:
    """Raises `Unclear` if the rows cannot give them."""
    problems, is_confirmed = [], True
    for evaluation in (place.read([correct.column], options.problem) for place in places):
        try:
            positions = evaluation.problems(correct.column)
        except UnclearProblems as doubt:
            raise InputError(
                f"pass@k: the problems in the evaluation of {chain_id} cannot be told apart, as {doubt}. "
                "Name the columns that tell them apart with --problem, or leave the run out with --exclude."
            ) from None
        scores = evaluation.scores_in(correct.column)
        problems += [[scores[position] for position in problem] for problem in positions]
        is_confirmed &= evaluation.is_logged
    samples, unscored = sum(map(len, problems)), sum(scores.count(None) for scores in problems)
    if unscored == samples:
        raise Unclear(NO_SCORES)
    if max(options.pass_at) > (fewest := min(map(len, problems))):
        raise InputError(
            f"--pass-at {max(options.pass_at)}: a problem has only {count(fewest, 'sample')} in the evaluation of "
            f"{chain_id}. Give at most {fewest}, name the columns that tell problems apart with --problem, or leave "
            "the run out with --exclude."
        )
    passed = [sum(correct.holds_for(score) for score in scores if score is not None) for scores in problems]
    rates = [fmean(pass_at(k, len(one), n) for one, n in zip(problems, passed, strict=True)) for k in options.pass_at]
    counted = Samples(run=chain_id, problems=len(problems), samples=samples, unscored=unscored)
    return PassRates(rates, counted, is_confirmed)


def problems_before(step: int, chain: Chain, options: ReportOptions) -> int:
    """How many problems the chain's evaluation before this step had. 0 if that is not known."""
    places = next((found for at, found in chain.evaluations() if at < step), [])
    try:
        return sum(len(place.read(problem=options.problem).problems()) for place in places)
    except Unclear:
        return 0
