"""A run's curves, as the page draws them."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from hubpub.dataset.chains import Chain
from hubpub.explorer.catalog import metric_names
from hubpub.explorer.encoding import Document
from hubpub.metrics.curves import Panel, Series, find_curves
from hubpub.metrics.row_modes import is_eval_key
from hubpub.metrics.sketches import by_step
from hubpub.run import MODE, STEP

MOST_POINTS = 2000
_COLUMNS_AT_ONCE = 32
# Each trainer's names for what is shown beside the reward. The first that a run has is drawn.
_BESIDE_REWARD = {
    "Length": (
        r"completions/mean_length|response_length/mean|rollout/response_len(/mean|gths?)",
        r"(.*/)?((mean|avg)_)?(completion|response|output|gen|decode)_(len|length|tokens)(_per_\w+)?([/_](mean|avg))?",
        r"(.*/)?(ac_tokens_per_turn|mean_gen_tokens_per_sample|seq_len/(mean|avg))",
    ),
    "Entropy": (r"entropy|actor/entropy(_loss)?", r"(.*/)?(\w+_)?entropy(_loss)?([/_](mean|avg))?"),
    "KL": (r"kl|objective/kl|actor/(kl_loss|reward_kl_penalty)", r"(.*/)?(\w+_)?kl(_loss|_div\w*)?([/_](mean|avg))?"),
}


def main_curves(chain: Chain) -> Document:
    curves, are_means = chain.curves()
    logged = sorted(metric_names(chain), key=is_eval_key)
    beside = {title: name for title, patterns in _BESIDE_REWARD.items() if (name := _first_match(patterns, logged))}
    panels = [("Reward" if panel is curves.total else panel.name, panel) for panel in curves.main]
    panels += ((f"Term: {panel.name}", panel) for panel in curves.terms)
    lines = [line for title, panel in panels for line in _lines(title, panel)] if curves.has_steps else []
    lines += (line for title, name in beside.items() for line in _metric_lines(chain, [name], title))
    notes = ["Its metrics have no reward, so the curve is the mean over its rollouts."] if are_means else []
    if not curves.has_steps:
        notes.append("Its log has no steps, so it has no curves.")
    elif missing := [title for title in ("Reward", *_BESIDE_REWARD) if all(one["title"] != title for one in lines)]:
        notes.append(f"No curve is logged for: {', '.join(missing)}.")
    return {"lines": lines, "notes": notes}


def metric_curves(chain: Chain, asked: str | None) -> Document:
    """Of one metric, or else of all."""
    return {"lines": list(_metric_lines(chain, [name for name in metric_names(chain) if asked in (None, name)]))}


def _first_match(patterns: Iterable[str], names: list[str]) -> str | None:
    matches = (name for pattern in patterns for name in names if re.fullmatch(f"(train/)?({pattern})", name))
    return next(matches, None)


def _metric_lines(chain: Chain, names: list[str], title: str | None = None) -> Iterator[Document]:
    for start in range(0, len(names), _COLUMNS_AT_ONCE):
        table = chain.metrics(some := names[start : start + _COLUMNS_AT_ONCE])
        for name in (name for name in some if name in table.column_names):
            curves = find_curves(table.select([STEP, MODE, name]), name)
            yield from _lines(title or name, curves.total) if curves.total and curves.has_steps else ()


def _lines(title: str, panel: Panel) -> Iterator[Document]:
    for series in panel.series:
        steps, values = _points(series)
        kept = _extremes(values) if len(steps) > MOST_POINTS else np.arange(len(steps))
        yield {
            "title": title,
            "mode": series.label,
            "column": series.column,
            "isThinned": len(kept) < len(steps),
            "steps": steps[kept].tolist(),
            "values": values[kept].tolist(),
        }


def _points(series: Series) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """A step without a finite value is NaN, which is drawn as a gap."""
    steps, (finite_steps, means) = np.unique(series.steps), by_step(series)
    values = np.full(len(steps), np.nan)
    values[np.isin(steps, finite_steps)] = means
    return steps, values


def _extremes(values: NDArray[np.float64]) -> NDArray[np.int64]:
    """The ends, and each stretch's lowest and highest point. So every point is a logged one, and no spike is lost."""
    kept = [0, len(values) - 1]
    for stretch in np.array_split(np.arange(len(values)), MOST_POINTS // 2 - 1):
        # NaN sorts last, so a gap stays.
        order = stretch[np.argsort(values[stretch])]
        kept += [order[0], order[-1], order[np.isfinite(values[order]).sum() - 1]]
    return np.unique(kept)
