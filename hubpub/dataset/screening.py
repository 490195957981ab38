"""Bring a repo's published runs under its rules, and tell the user what the rules did."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import filterfalse

from msgspec.structs import replace

from hubpub.dataset import fingerprints, layout, shards, upgrade
from hubpub.dataset.benchmarks.state import ResultState
from hubpub.dataset.benchmarks.tables import NEVER_DROPPED, droppable_fields
from hubpub.dataset.dataset import Dataset
from hubpub.dataset.identity import SETTINGS
from hubpub.dataset.records import FORMAT, RunRecord, screening_id
from hubpub.dataset.settle import measure, settle
from hubpub.dataset.state import RunState
from hubpub.errors import InputError
from hubpub.privacy.drops import Drop, united
from hubpub.privacy.screen import Screen
from hubpub.privacy.withheld import Withheld
from hubpub.run import GENERATIONS, METRICS
from hubpub.runtime import progress
from hubpub.runtime.scratch import Scratch
from hubpub.staging.summaries import publishable_summary
from hubpub.tables.parts import Table
from hubpub.tables.screening import screened_table
from hubpub.targets.base import Snapshot, Target
from hubpub.targets.removal import copies_notes
from hubpub.wording import nearest, some

_SHOWN = 20


@dataclass
class Screening:
    """What the rules take out in one commit, from published runs and from sources."""

    withheld: Withheld
    screens: list[Screen] = field(default_factory=list)
    # The published runs and evaluated models that lose something.
    narrowed: list[str] = field(default_factory=list)
    # As `results` returned them, so with those that the plan has added since.
    _results: dict[str, ResultState] = field(default_factory=dict)

    def apply(self, dataset: Dataset, runs: Mapping[str, RunState], scratch: Scratch) -> None:
        """Every commit does this first, so that a source is compared with its run as both will be published."""
        if dataset.index.screened_by == screening_id(self.withheld):
            return
        for run_id in filterfalse(dataset.is_altered, runs):
            self.screens.append(screen := Screen(self.withheld.dropped))
            with progress.task(f"Applying the repo's rules to {run_id}"):
                if dataset.index.format_version < FORMAT:
                    _rewrite(runs[run_id], lambda _, table: upgrade.upgraded_table(table, scratch), scratch)
                self.narrowed += [run_id] if self._narrow(runs[run_id], screen, scratch) else []
                if dataset.index.format_version < FORMAT:
                    measure(runs[run_id])
                    settle(runs[run_id])

    def results(self, dataset: Dataset, scratch: Scratch, deleted: Collection[str] = ()) -> dict[str, ResultState]:
        """The published benchmark results, as the rules leave them, but for those in the `deleted` folders."""
        self._results = published = dataset.result_states(deleted)
        if dataset.index.screened_by != screening_id(self.withheld):
            self._results = {}
            for key, state in published.items():
                self.screens.append(screen := Screen(self.withheld.dropped))
                if (screened := state.screened(screen, scratch)).record.result.scores:
                    self._results[key] = screened
                if screened.record != state.record and state.record.label not in self.narrowed:
                    self.narrowed.append(state.record.label)
        return self._results

    def _narrow(self, state: RunState, screen: Screen, scratch: Scratch) -> bool:
        has_lost_values = _rewrite(
            state, lambda name, table: screened_table(table, screen, scratch, is_metrics=name == METRICS), scratch
        )
        dropped = united([*state.record.dropped, *screen.used_drops])
        details, training = state.details, state.record.training
        documents = {
            "logged_summary": publishable_summary(screen.fields(details.logged_summary), self.withheld, screen),
            "reward_state": details.reward_state and screen.fields(details.reward_state),
            "derived_columns": self.withheld.derived(details.derived_columns, screen),
            "hyperparameters": self.withheld.settings(details.hyperparameters, screen),
            "fingerprints": fingerprints.under_rules(details.fingerprints, details.hyperparameters, self.withheld),
        }
        if not has_lost_values and replace(details, **documents) == details:
            return False
        if documents["hyperparameters"] != details.hyperparameters:
            # A digest of a few settings could be guessed.
            openings = {kind: opening for kind, opening in training.openings.items() if kind != SETTINGS}
            training = replace(training, openings=openings)
        state.record = replace(state.record, dropped=dropped, training=training)
        state.edit_details(**documents)
        state.is_rewritten = True
        settle(state)
        return True

    def refuse_other_copies(self, paths: Collection[str]) -> None:
        """`doctor` leaves logs in place, and sets tables aside. Only their owner deletes those."""
        logs = (path for path in paths if layout.is_run_log(path) and not layout.is_data_file(path))
        of_runs = (path for path in logs if any(layout.is_of_run(path, run) for run in self.narrowed))
        if copies := sorted([*of_runs, *filter(layout.is_set_aside, paths)]):
            raise InputError(
                f"What you drop may also be in {some(copies)}, which hubpub did not write. Nothing was changed. "
                "Delete those files from the target, and drop it again."
            )

    def notes(self, target: Target, snapshot: Snapshot) -> Iterator[str]:
        dropped = set[str]().union(*(screen.dropped_names for screen in self.screens))
        if names := _listed([dropped]):
            yield f"The repo's rule leaves out {names}. --keep-column NAME lifts it."
        for kept in sorted(self.withheld.kept):
            if (whole := kept.partition(".")[0]) in dropped:
                yield f"{kept} stays out with all of {whole}. Give --keep-column {whole} --drop-column '{whole}.*' too."
        if names := _listed(screen.cut_names for screen in self.screens):
            yield f"Paths in home folders are cut, so that they name nobody, in {names}."
        if names := _listed(screen.private_names for screen in self.screens):
            yield f"These fields of run_summary.json are withheld or may be private, and are left out: {names}."
        if self.narrowed:
            yield f"The repo's rules take values out of what is published of {some(self.narrowed)}."
            yield from copies_notes(target, snapshot)

    def notes_on_change(self, before: Withheld, runs: Mapping[str, RunRecord]) -> Iterator[str]:
        """What a user who changed the rules may not expect."""
        now, older = self.withheld, {drop.pattern for drop in before.dropped}
        columns = {name for run in runs.values() for table in run.tables.values() for name in table.kinds}
        results = [state.record for state in self._results.values()]
        columns.update(*map(droppable_fields, results))
        names = columns.union(*(screen.dropped_names for screen in self.screens))
        for drop in (Drop(drop.pattern) for drop in now.dropped if drop.pattern not in older):
            if fixed := results and some(name for name in NEVER_DROPPED if drop.covers(name)):
                yield f"--drop-column {drop.pattern} leaves the evaluations' {fixed} in. `hubpub remove` takes one out."
            elif not any(map(drop.covers, names)):
                advice = nearest(drop.pattern, columns)
                yield f"--drop-column {drop.pattern} matches nothing yet, and holds for later pushes. {advice}".rstrip()
        if lifted := [drop.pattern for drop in before.dropped if not now.has(drop)]:
            yield f"--keep-column lifts the repo's rule for {some(lifted, _SHOWN)}, in whole or in part."
            if lacking := [run_id for run_id, run in runs.items() if not all(map(now.has, run.dropped))]:
                yield f"What is kept goes public when these runs are pushed again: {some(lacking)}."
            if results:
                yield "What is kept of an evaluation goes public when that is pushed again."
        kept = [run_id for run_id, run in runs.items() if GENERATIONS in run.tables]
        if kept and now.metrics_only and not before.metrics_only:
            yield f"The published generations of {some(kept)} stay. Pushing a run with --replace removes them."
        texts = {record.label: None for record in results if record.samples and record.samples.with_text}
        if texts and now.metrics_only and not before.metrics_only:
            yield f"The published text of {some(texts)} stays. `push-evaluations --replace` removes it."


def _rewrite(state: RunState, change: Callable[[str, Table], Table], scratch: Scratch) -> bool:
    """Returns whether any table changed. `change` gives the very same table if it does not."""
    tables = {name: change(name, state.table(name)) for name in state.record.tables}
    changed = {name: table for name, table in tables.items() if table is not state.table(name)}
    state.changed |= changed
    state.is_rewritten |= bool(changed)
    if GENERATIONS in changed:
        shards.finish(state, scratch)
    return bool(changed)


def _listed(names: Iterable[set[str]]) -> str:
    return some(sorted(set[str]().union(*names)), _SHOWN)
