"""One rank's share of a batch while it is scored, and the rows that it gives."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hubpub.naming import digest, distinct_names
from hubpub.recorder.cells import CellCopier, prompt_id
from hubpub.recorder.seams import Arguments
from hubpub.run import EVAL, EVAL_SET, MODE, STEP, SUPERSEDED, TIMESTAMP, Row
from hubpub.tables.schema import LINEAGE

# Columns of the dataset that every row has anyway.
_ALWAYS_RECORDED = ("prompt", "image", "images")
_OWN_NAMES = {
    *(STEP, "step", MODE, TIMESTAMP, SUPERSEDED, *LINEAGE),
    *("prompt_id", "prompt_variant", "group_id", "rollout_id", EVAL_SET),
    *("prompt", "completion", "images", "reward", "advantage"),
}


class Share(NamedTuple):
    """What a rank sends to the main one."""

    step: int
    mode: str
    rows: list[Row]
    # In an evaluation, a digest of each rollout's other columns in the dataset. It is never written.
    hidden: list[str]


@dataclass
class OpenBatch:
    step: int
    mode: str
    rows: list[Row] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)
    # By the function's index. Empty until the function has returned.
    rewards: dict[int, list[float | None]] = field(default_factory=dict)
    extras: defaultdict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))

    def copy(self, arguments: Arguments, columns: Sequence[str], hidden: Sequence[str], cells: CellCopier) -> None:
        """This comes before the first reward function, which may change its arguments."""
        size = len(arguments["prompts"])
        given = arguments.get("images") or [[image] for image in arguments.get("image") or [None] * size]
        others = [arguments[name] for name in hidden if name in arguments and name not in _ALWAYS_RECORDED]
        named = {name: arguments[name] for name in columns if name in arguments and name not in _ALWAYS_RECORDED}
        for at in range(size):
            prompt, images = cells.conversation(arguments["prompts"][at])
            images = images or list(filter(None, map(cells.image_in, cells.copied(given[at] or []))))
            completion, later_images = cells.conversation(arguments["completions"][at])
            row = {"prompt_id": prompt_id(prompt, images), "prompt": prompt, "completion": completion}
            row |= {"images": images + later_images} if images or later_images else {}
            self.rows.append(row | {_free_name(name): cells.copied(values[at]) for name, values in named.items()})
            self.hidden.append(digest(*(_plain(values[at]) for values in others)) if self.mode == EVAL else "")

    def logging_extras(self, log_extra: Callable[..., Any]) -> Callable[..., Any]:
        def log(column: str, values: Iterable[Any]) -> Any:
            values = list(values)
            self.extras[column] += values
            return log_extra(column, values)

        return log

    def _whole_extras(self) -> list[tuple[str, list[Any]]]:
        """Two functions may log one name. Other values than one for each rollout are kept as a list, in every row."""
        size, extras = len(self.rows), list[tuple[str, list[Any]]]()
        for name, values in self.extras.items():
            starts = range(0, len(values), size)
            extras += (
                [(name, [values] * size)] if len(values) % size else [(name, values[at : at + size]) for at in starts]
            )
        return extras

    def share(self, names: Sequence[str], weights: Sequence[float], advantages: Any, cells: CellCopier) -> Share:
        """Raises unless every rollout has been copied and scored."""
        terms = dict(zip(distinct_names(names), (self.rewards[index] for index in range(len(names))), strict=True))
        totals = [_total(scores, weights) for scores in zip(*terms.values(), strict=True)]
        extras = self._whole_extras()
        columns: dict[str, list[Any]] = {"reward": totals} | {f"rewards/{name}": terms[name] for name in terms}
        if advantages is not None and tuple(advantages.shape) == (len(self.rows),):
            columns["advantage"] = advantages.tolist()
        for name, values in zip(distinct_names([name for name, _ in extras]), (one for _, one in extras), strict=True):
            is_taken = name in columns or (name in self.rows[0] and name not in _OWN_NAMES)
            columns[f"extra/{name}" if is_taken else _free_name(name)] = cells.copied(values)
        scored = zip(self.rows, *columns.values(), strict=True)
        rows = [row | dict(zip(columns, values, strict=True)) for row, *values in scored]
        return Share(self.step, self.mode, rows, self.hidden)


def _free_name(column: str) -> str:
    return f"extra/{column}" if column in _OWN_NAMES or column.startswith("rewards/") else column


def _plain(value: Any) -> Any:
    """An object's text may hold its address, which differs for each rollout."""
    return value if isinstance(value, str | int | float | list | dict) else None


def _total(scores: Sequence[float | None], weights: Sequence[float]) -> float | None:
    """As TRL sums them: a function that gave None or NaN does not apply to the rollout."""
    terms = [score * weight for score, weight in zip(scores, weights, strict=True) if score is not None]
    known = [term for term in terms if not math.isnan(term)]
    return sum(known) if known else next(iter(terms), None)
