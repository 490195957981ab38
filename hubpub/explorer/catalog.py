"""What a dataset has to explore: its runs in their groups, and the names of its metrics."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from hubpub.dataset.chains import Chain, chains_of
from hubpub.dataset.dataset import Dataset
from hubpub.errors import InputError
from hubpub.explorer.encoding import Document
from hubpub.metrics.groups import Group, group_chains
from hubpub.naming import digest
from hubpub.run import GENERATIONS, METRICS, MODE, STEP
from hubpub.tables import kinds as k
from hubpub.tables.schema import LINEAGE
from hubpub.wording import nearest, some

_NUMBERS = (k.BOOL, k.INT, k.BIG_INT, k.FLOAT)


@dataclass
class Catalog:
    dataset: Dataset
    # It may be published, so it is no local path.
    name: str
    # The user's columns that tell problems apart.
    problem: Sequence[str] = ()

    def check(self) -> None:
        if not (self.chains or self.dataset.index.evaluations):
            raise InputError(f"{self.name} has no runs and no benchmark results. Give what push-generations wrote.")
        known = {name for chain in self.chains.values() for name in chain.columns(GENERATIONS)} if self.problem else ()
        for name in (name for name in self.problem if name not in known):
            raise InputError(f"--problem {name}: no run's generations have this column. {nearest(name, known)}")

    @cached_property
    def chains(self) -> dict[str, Chain]:
        """By the key that stands for each in paths. A run that is on no main line is a chain by itself."""
        shown = {run_id for chain in self._main_lines for run_id in chain.run_ids}
        beside = (
            Chain(self.dataset, f"{run_id} (off the main line)", [state])
            for run_id, state in self.dataset.run_states().items()
            if run_id not in shown
        )
        return {digest(chain.id): chain for chain in (*self._main_lines, *beside)}

    def overview(self) -> Document:
        groups = group_chains({chain.id: chain.settings for chain in self._main_lines})
        grouped = {chain_id for group in groups for chain_id in group.chains}
        groups += (Group(chain.id, [chain.id], {}) for chain in self.chains.values() if chain.id not in grouped)
        return {
            "name": self.name,
            "commit": self.dataset.snapshot.commit,
            "groups": [{"name": group.name, "runs": list(map(self._run, group.chains))} for group in groups],
            "metrics": sorted({name for chain in self.chains.values() for name in metric_names(chain)}),
            "notes": list(self._lacks()),
        }

    @cached_property
    def _main_lines(self) -> list[Chain]:
        return chains_of(self.dataset)

    def _run(self, chain_id: str) -> Document:
        chain = self.chains[digest(chain_id)]
        return {"id": chain_id, "key": digest(chain_id), "hasRollouts": self._has_rollouts(chain)}

    def _has_rollouts(self, chain: Chain) -> bool:
        return any(self.dataset.files(GENERATIONS, run_id) for run_id in chain.run_ids)

    def _lacks(self) -> Iterator[str]:
        if not self.chains:
            yield "This dataset has benchmark results, and no runs."
        elif lacking := [chain.id for chain in self.chains.values() if not self._has_rollouts(chain)]:
            yield f"No rollouts are published for {some(lacking) if len(lacking) < len(self.chains) else 'any run'}."
        if dropped := sorted({drop.pattern for run in self.dataset.index.runs.values() for drop in run.dropped}):
            yield f"Left out by the dataset's owner: {some(dropped)}."


def metric_names(chain: Chain) -> list[str]:
    tables = [table for state in chain.states if (table := state.record.tables.get(METRICS))]
    numbers = {name for table in tables for name, kind in table.kinds.items() if kind in _NUMBERS}
    names = (name for name in chain.columns(METRICS) if name in numbers or not tables)
    return [name for name in names if name not in (STEP, MODE, "step", *LINEAGE)]
