"""The options that decide a report's numbers, checked."""

import math
import operator
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Self

from msgspec import UNSET, Struct, UnsetType

from hubpub.errors import InputError
from hubpub.flags import ReportFlags
from hubpub.wording import nearest

_COMPARISONS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "=": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}
_THRESHOLD = re.compile(rf"(.+?)\s*({'|'.join(_COMPARISONS)})\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*")


class ReportOptions(Struct, frozen=True, forbid_unknown_fields=True):
    """As `report.json` records them."""

    group_by: tuple[str, ...] = ()
    metric: tuple[str, ...] = ()
    runs: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    rename: tuple[str, ...] = ()
    step: int | None = None
    pass_at: tuple[int, ...] = ()
    correct: str | None = None
    problem: tuple[str, ...] = ()
    # Recorded only if it is given, so that earlier records keep their checksums.
    baseline: str | UnsetType = UNSET

    def __post_init__(self) -> None:
        if bool(self.pass_at) != bool(self.correct):
            raise InputError("Give --pass-at and --correct together, as in --pass-at 1,4 --correct 'reward>=1'.")
        if self.problem and not self.pass_at:
            raise InputError("--problem is for pass@k. Give --pass-at and --correct too.")
        if self.baseline == "":
            raise InputError("--baseline is empty. Give the name of an evaluated model.")
        if min(self.pass_at, default=1) < 1:
            raise InputError("--pass-at: give whole numbers from 1, as in 1,4.")

    @classmethod
    def of(cls, flags: ReportFlags) -> Self:
        given = {name: getattr(flags, name) for name in cls.__struct_fields__}
        given["pass_at"] = _ks(flags.pass_at)
        given["baseline"] = UNSET if flags.baseline is None else flags.baseline
        return cls(**given)


def _ks(pass_at: str | int | Iterable[int]) -> tuple[int, ...]:
    words = re.split(r"[, ]+", str(pass_at)) if isinstance(pass_at, str | int) else map(str, pass_at)
    given = list(filter(None, words))
    if not all(re.fullmatch(r"[0-9]{1,6}", word) for word in given):
        raise InputError(f"--pass-at {','.join(given)}: give whole numbers from 1, as in 1,4.")
    return tuple(sorted(set(map(int, given))))


@dataclass(frozen=True)
class Correct:
    """What `--correct` says."""

    column: str
    compare: Callable[[float, float], bool] | None = None
    threshold: float = 1

    @classmethod
    def parse(cls, text: str, columns: Collection[str]) -> Self:
        match = None if text in columns else _THRESHOLD.fullmatch(text.strip())
        correct = cls(match[1], _COMPARISONS[match[2]], float(match[3])) if match else cls(text)
        if correct.column not in columns:
            advice = nearest(correct.column, columns)
            raise InputError(f"--correct {text}: the generations have no column `{correct.column}`. {advice}")
        return correct

    def holds_for(self, score: float) -> bool:
        if self.compare:
            # Rewards are summed in float32, which makes 0.9 a little less.
            is_level = math.isclose(score, self.threshold, rel_tol=1e-6)
            return self.compare(self.threshold if is_level else score, self.threshold)
        if score not in (0, 1):
            raise InputError(
                f"--correct {self.column}: it has values other than 0 and 1, such as {score:.4g}. Name a column "
                f"that has not, or give a threshold, as in --correct '{self.column}>=1'."
            )
        return score == 1
