"""Take one source into the planned repo: stage it once, check it against what is published, describe it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from hubpub.dataset import layout, measures, records
from hubpub.dataset.lineage import placement
from hubpub.dataset.lineage.infer_parent import combined, family, has_only_lost_checkpoints
from hubpub.dataset.lineage.repeated_steps import current_rows
from hubpub.dataset.options import RunOptions
from hubpub.dataset.records import Details, RunRecord
from hubpub.dataset.state import RunState
from hubpub.dataset.updates.appended import DifferentRun, grown_tables
from hubpub.errors import InputError
from hubpub.formats import strict_json
from hubpub.metrics import reward_state
from hubpub.metrics.curves import find_curves
from hubpub.privacy import secret_scan
from hubpub.run import GENERATIONS, METRICS, Reading, Source
from hubpub.runtime import cache
from hubpub.runtime.scratch import Scratch
from hubpub.sources.side_files import model_name
from hubpub.staging.runs import StagedRun, stage_run, without_paths
from hubpub.tables.parts import Table
from hubpub.targets.base import Snapshot
from hubpub.wording import count, some


class Memory(msgspec.Struct, frozen=True):
    """What a source came to when it was last pushed to a target."""

    run_id: str
    content_id: str
    notes: list[str]


@dataclass
class IncomingRun:
    source: Source
    options: RunOptions
    scratch: Scratch
    target_url: str
    reading: Reading = field(init=False)

    def __post_init__(self) -> None:
        self.reading = Reading(self.options.skip_bad_lines, self.options.step_column, self.options.reward_column)
        self._key = f"run {self.source.path.absolute()} {self.source.name} {self.target_url}"
        self._stamp = cache.stamp(self.source.files, self.source.format, self.options)

    def recall(self, runs: Mapping[str, RunRecord]) -> Memory | None:
        """The memory of the last push, if neither the source nor the published run has changed since."""
        memory = cache.recall(self._key, self._stamp, Memory)
        is_current = memory and memory.run_id in runs and runs[memory.run_id].content_id == memory.content_id
        return memory if is_current else None

    def remember(self, record: RunRecord) -> None:
        notes = list(map(secret_scan.mask, self.reading.notes))
        cache.remember(self._key, self._stamp, Memory(record.run_id, record.content_id, notes))

    @cached_property
    def staged(self) -> StagedRun:
        staged = stage_run(self.source, self.reading, self.options.secrets, self.scratch)
        name = self.source.name
        for file, lines in self.reading.skipped.items():
            self.reading.note(f"{file}: left out {count(len(lines), 'bad line')}: {some(sorted(lines), 10)}.")
        if staged.masked:
            kinds = ", ".join(f"{kind}: {number}" for kind, number in sorted(staged.masked.items()))
            self.reading.note(f"{name}: redacted {count(sum(staged.masked.values()), 'secret')} ({kinds}).")
        chosen = self.options.reward_column
        if chosen and staged.tables and not any(chosen in table.kinds for table in staged.tables.values()):
            raise InputError(f"{self.source.path} has no column {chosen!r}. Check --reward-column.")
        return staged

    @property
    def run_id(self) -> str:
        return self.options.run_id or self.staged.run.lineage.run_id or self.source.name

    def entry(self, entries: Mapping[str, RunState], snapshot: Snapshot) -> RunState:
        """The run as it will be, but for what depends on the other runs."""
        self._check_names(entries)
        run = self.staged.run
        before = None if self.options.replace else entries.get(self.run_id)
        changed = self._grown(before) if before else self.staged.tables
        old = before.record if before else RunRecord(self.run_id, self.source.format)
        details = self._details(before.details if before else Details())
        if before and not changed and has_only_lost_checkpoints(before.details.history, details.history):
            details = replace(details, history=before.details.history)
        keeps_lineage = (run.partial or old.adopted) and not msgspec.to_builtins(run.lineage)
        record = replace(
            old,
            format=old.format if run.partial else self.source.format,
            source_model=model_name(self.options.source_model or old.source_model or run.source_model),
            given=self.options.lineage_over(old.given),
            declared=old.declared if keeps_lineage else without_paths(run.lineage),
            adopted=old.adopted or run.adopted,
            family=family(details.history) if details.history else None,
            inherited=None if METRICS in changed else old.inherited,
            reward_column=self.options.reward_column or old.reward_column,
            step_column=self.options.step_column or old.step_column,
        )
        placement.check_no_cycle(record, {run_id: entry.record for run_id, entry in entries.items()})
        return RunState(record, snapshot, dict(changed), details)

    def _grown(self, before: RunState) -> Mapping[str, Table]:
        try:
            return grown_tables(before, self.staged, self.source.path, self.scratch)
        except DifferentRun as error:
            old, new = before.record, self.options
            changed_flags = {
                "--step-column": old.step_column != new.step_column,
                "--reward-column": old.reward_column != new.reward_column,
                "--redact-secrets": bool(before.details.redacted_secrets) != bool(self.staged.masked),
            }
            if flags := [flag for flag, differs in changed_flags.items() if differs]:
                error.args = (f"{error} The two pushes also differ in {some(flags)}, which changes the rows.",)
            raise

    def _check_names(self, entries: Mapping[str, RunState]) -> None:
        declared, given = self.staged.run.lineage, self.options.lineage_over(self.staged.run.lineage)
        names = [(self.run_id, "run id", "--run-id"), (given.chain_id, "chain id", "--chain-id")]
        names += [(given.parent_run_id, "parent's id", "--parent")]
        if given.parent_run_id == declared.parent_run_id and declared.root_run_id != declared.run_id:
            names += [(declared.root_run_id, "root's id", "--parent")]
        for name, what, flag in names:
            # A logged chain id that repeats the logged run id is replaced with it.
            if name is not None and (flag != "--chain-id" or name != declared.run_id):
                layout.check_name(name, what, flag)
                if self.options.secrets != "allow" and secret_scan.holds_secret(name):
                    raise InputError(f"The {what} of {self.source.path} looks like a secret. Give another with {flag}.")
        chain_ids = [entry.record.place.chain_id for entry in entries.values() if entry.record.place]
        layout.check_case(self.run_id, entries, "--run-id")
        layout.check_case(given.chain_id or "", chain_ids, "--chain-id")

    def _details(self, old: Details) -> Details:
        run = self.staged.run
        skipped = {_relative(file, self.source.path): sorted(lines) for file, lines in self.reading.skipped.items()}
        kept = old if run.partial else Details()
        return replace(
            old,
            reward_state=reward_state.digest(run.reward_state) if run.reward_state else old.reward_state,
            derived_columns={**kept.derived_columns, **run.derived},
            skipped_lines=dict(sorted({**kept.skipped_lines, **skipped}.items())),
            redacted_secrets=dict(sorted({**kept.redacted_secrets, **self.staged.masked}.items())),
            logged_summary=run.summary or old.logged_summary,
            lineage_in_rows=without_paths(self.staged.lineage_in_rows),
            history=combined(kept.history, run.history) if kept.history and run.history else run.history or old.history,
        )


def settle(entry: RunState) -> None:
    """Bring a run's record and details in line with its tables."""
    record, details = entry.record, entry.details
    described = {
        name: measures.describe(table, is_metrics=name == METRICS)
        for name, table in entry.changed.items()
        if table.parts
    }
    tables = {name: table for name, table in record.tables.items() if name not in entry.changed} | described
    if tables != record.tables:
        row_groups = details.row_groups | {
            name: [p.digest for p in table.parts] for name, table in entry.changed.items()
        }
        entry.loaded_details = replace(details, row_groups={name: row_groups[name] for name in sorted(tables)})
        entry.record = replace(record, tables=dict(sorted(tables.items())))
        _measure_rewards(entry)
    else:
        entry.changed.clear()
    # Through JSON, where NaN is null, so that details give one digest whether they are fresh or were read back.
    stored = msgspec.to_builtins(entry.details)
    entry.record = replace(entry.record, details_digest=records.digest(strict_json.dumps(stored).decode()))


def _measure_rewards(entry: RunState) -> None:
    chosen, metrics = entry.record.reward_column, entry.table(METRICS)
    current = measures.reward_columns(metrics, chosen).filter(pa.array(current_rows(metrics)))
    reward, means = measures.last_and_best(find_curves(current, chosen), METRICS), {}
    if not reward and GENERATIONS in entry.record.tables:
        all_means = measures.step_means(entry.table(GENERATIONS), chosen)
        reward = measures.last_and_best(find_curves(all_means, chosen), GENERATIONS)
        means = measures.thinned(all_means) if reward else {}
    entry.record = replace(entry.record, reward=reward)
    entry.loaded_details = replace(entry.details, step_means=means)


def _relative(file: Path, source: Path) -> str:
    return file.relative_to(source).as_posix() if file != source and file.is_relative_to(source) else file.name
