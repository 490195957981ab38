"""The chains that a report is about, and their numbers."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import pyarrow as pa

from hubpub.dataset import measures
from hubpub.dataset.dataset import Chain, Dataset
from hubpub.errors import InputError
from hubpub.metrics.curves import Curves, find_curves, wanted_columns
from hubpub.wording import some


def find_chains(dataset: Dataset, globs: Sequence[str], name: str) -> list[Chain]:
    if not (found := dataset.chains()):
        raise InputError(f"{name} has no runs/<run>/metrics.parquet or generations.parquet. Check the name.")

    def matches(chain: Chain, glob: str) -> bool:
        return any(fnmatchcase(run_id, glob) or run_id == glob for run_id in (chain.id, *chain.line))

    if unmatched := [glob for glob in globs if not any(matches(chain, glob) for chain in found)]:
        raise InputError(f"--runs {unmatched[0]} matches no run. The chains are: {some(chain.id for chain in found)}.")
    return [chain for chain in found if not globs or any(matches(chain, glob) for glob in globs)]


def chain_metrics(dataset: Dataset, chain: Chain, more_columns: Sequence[str]) -> pa.Table:
    """The step, the mode, the rewards, the losses and `more_columns`, as numbers."""
    names = [*wanted_columns(dataset.columns(chain.config, chain.id), chain.reward_column), *more_columns]
    return measures.stacked(map(measures.as_numbers, dataset.scan(chain.config, chain.id, columns=names)))


def generation_means(dataset: Dataset, chain: Chain) -> Curves:
    """The curves of a chain whose metrics have no reward. Its summaries have the means."""
    means = (measures.means_until(dataset.summary(run).get("step_means"), until) for run, until in chain.line.items())
    return find_curves(measures.stacked(means), chain.reward_column)
