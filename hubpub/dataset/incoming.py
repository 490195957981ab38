"""An incoming run: stage its source once, check it against the published run, and build its `RunState`."""

from collections.abc import Callable, Container, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, fields
from pathlib import Path

import msgspec
from msgspec.structs import replace

from hubpub.dataset import layout, shards
from hubpub.dataset.finishing import has_finished
from hubpub.dataset.lineage import placement
from hubpub.dataset.lineage.infer_parent import combined, family, has_only_lost_checkpoints
from hubpub.dataset.options import RunOptions
from hubpub.dataset.records import Details, RunRecord
from hubpub.dataset.state import RunState
from hubpub.dataset.updates.merge import DifferentRun, ShrunkRun, grown_tables
from hubpub.errors import InputError
from hubpub.formats.config_files import read_settings
from hubpub.formats.overwrites import refusing_overwrites
from hubpub.metrics import reward_state
from hubpub.privacy import hyperparameters, secret_scan
from hubpub.privacy.column_rule import ColumnRule
from hubpub.privacy.hub_ids import is_well_formed, model_name
from hubpub.run import GENERATIONS, METRICS, Reading, Row, Source
from hubpub.runtime import cache, progress
from hubpub.runtime.scratch import Scratch
from hubpub.sources.live import Watch
from hubpub.staging.continuation import Published
from hubpub.staging.cursor import CannotContinue
from hubpub.staging.runs import StagedRun, stage_run, without_paths
from hubpub.tables.parts import Table
from hubpub.targets.base import Snapshot
from hubpub.wording import count, some


class Memory(msgspec.Struct, frozen=True):
    """The cached result of the last push of a source to a target."""

    run_id: str
    content_id: str
    notes: list[str]


@dataclass
class IncomingRun:
    source: Source
    options: RunOptions
    # The repo's rule, which already has the changes that the options ask for.
    columns: ColumnRule
    scratch: Scratch
    target_url: str
    # True in `sync`, where the trainer may still be writing.
    may_be_live: bool
    reading: Reading = field(init=False)
    _staged: StagedRun | None = None

    def __post_init__(self) -> None:
        self.reading = self.options.reading()
        self._key = f"run {self.source.path.absolute()} {self.source.name} {self.target_url}"
        own = (option.name for option in fields(RunOptions) if option.name not in ("drop_column", "keep_column"))
        settings = [self.columns, *(getattr(self.options, name) for name in own)]
        files = [*self.source.files, *filter(None, [self.options.hyperparameters])]
        self._stamp = cache.stamp(
            files, self.source.format, settings, model_name(self.options.source_model, self.source.path)
        )
        self.watch = Watch(self.source)

    def recall(self, runs: Mapping[str, RunRecord]) -> Memory | None:
        """The cached result of the last push, or None if the source or the published run has changed since."""
        memory = cache.recall(self._key, self._stamp, Memory)
        is_current = memory and memory.run_id in runs and runs[memory.run_id].content_id == memory.content_id
        needs_merging = memory and is_current and runs[memory.run_id].live and not self._may_grow()
        return memory if is_current and not needs_merging else None

    def remember(self, record: RunRecord) -> None:
        notes = list(map(secret_scan.mask, self.reading.notes))
        cache.remember(self._key, self._stamp, Memory(record.run_id, record.content_id, notes))

    @property
    def staged(self) -> StagedRun:
        assert self._staged, "a run is read before it is planned"
        return self._staged

    def read(self, published: Callable[[str], RunState | None]) -> None:
        """Stage the source, unless an earlier plan did. `sync` reads only what the published run lacks."""
        continues = self._staged and self._staged.continues
        if self._staged and (not continues or continues == _published(published(continues.run_id))):
            return

        def find(likely_id: str) -> Published | None:
            ids = [self.options.run_id] if self.options.run_id else [likely_id]
            return _published(next(filter(None, map(published, ids)), None))

        try:
            self._stage(find if self.may_be_live else lambda _: None)
        except CannotContinue:
            self._stage(lambda _: None)

    def _stage(self, find_published: Callable[[str], Published | None]) -> None:
        # An attempt that failed, before the commit was planned again, may have read other lines.
        self._staged = None
        self.reading.notes.clear()
        self.reading.skipped.clear()
        with refusing_overwrites(), progress.only_if_slow() if self.may_be_live else nullcontext():
            staged = stage_run(
                self.source,
                self.reading,
                self.options.secrets,
                self.scratch,
                find_published,
                columns=self.columns,
                metrics_only=self.options.metrics_only,
            )
        name = self.source.name
        for file, lines in self.reading.skipped.items():
            self.reading.note(f"{file}: left out {count(len(lines), 'bad line')}: {some(sorted(lines), 10)}.")
        if staged.masked:
            kinds = ", ".join(f"{kind}: {number}" for kind, number in sorted(staged.masked.items()))
            self.reading.note(f"{name}: redacted {count(sum(staged.masked.values()), 'secret')} ({kinds}).")
        chosen = self.options.reward_column
        logged = [one.kinds for one in (*staged.tables.values(), staged.continues) if one]
        if (
            chosen
            and logged
            and chosen not in staged.dropped
            and not staged.metrics_only
            and not any(chosen in kinds for kinds in logged)
        ):
            raise InputError(f"{self.source.path} has no column {chosen!r}. Check --reward-column.")
        self._staged = staged

    def run_id_among(self, published: Mapping[str, RunRecord], taken: Container[object] = ()) -> str:
        """The run's id. One that is published under a different name keeps it, unless another source has `taken` it."""
        if stated := self.options.run_id or self.staged.run.lineage.run_id:
            return stated
        launches = set(self.source.launches())
        same = [
            run_id for run_id, one in published.items() if run_id not in taken and launches.intersection(one.launches)
        ]
        if same:
            return self.source.name if self.source.name in same else same[0]
        return self.source.name

    def spare_id(self, run_id: str, published: Mapping[str, RunRecord]) -> str | None:
        """Another id for a tracker's run, if it has only its name in common with the published run."""
        record, is_stated = published.get(run_id), self.options.run_id or self.staged.run.lineage.run_id
        if not record or is_stated or set(self.source.launches()).intersection(record.launches):
            return None
        return self.source.tracker_id and f"{run_id}-{self.source.tracker_id}"

    def excuse_for(self, error: InputError) -> str | None:
        """A reason to think that the error is temporary, such as a half-written file; otherwise None."""
        if isinstance(error, ShrunkRun) and self.watch.is_being_written():
            return "its log has fewer rows than are published, as if it is being written again; those rows stay"
        return None if isinstance(error, DifferentRun) else self.watch.excuse_for(error)

    def state(self, run_id: str, runs: Mapping[str, RunState], snapshot: Snapshot, *, replaces: bool) -> RunState:
        """The run as it will be published, except for what depends on the other runs."""
        try:
            return self._state(run_id, runs, snapshot, replaces=replaces)
        except CannotContinue:
            self._stage(lambda _: None)
            return self._state(run_id, runs, snapshot, replaces=replaces)

    def _may_grow(self) -> bool:
        return self.may_be_live and not self.watch.is_still()

    def _state(self, run_id: str, runs: Mapping[str, RunState], snapshot: Snapshot, *, replaces: bool) -> RunState:
        before = None if replaces else runs.get(run_id)
        is_live = self._may_grow() and not has_finished(self.staged, before)
        if continues := self.staged.continues:
            if not before or continues.run_id != run_id:
                raise CannotContinue
            # A finished run is read whole once more, so that it gets the very file that one push gives.
            if not is_live and (before.record.live or GENERATIONS in self.staged.tables):
                raise CannotContinue
        if replaces and not self.staged.tables:
            raise InputError(f"{self.source.path} has no rows to replace {run_id} with. Check the path.")
        self._check_names(run_id, runs)
        run = self.staged.run
        changed = dict(self._grown(before, is_live) if before else self.staged.tables)
        old = before.record if before else RunRecord(run_id, self.source.format)
        details = self._details(before.details if before else Details())
        if before and not changed and has_only_lost_checkpoints(before.details.history, details.history):
            details = replace(details, history=before.details.history)
        # With --metrics-only the published generations stay, and so still lack their columns.
        still_dropped = old.dropped if self.staged.metrics_only else filter(self.columns.drops, old.dropped)
        keeps_lineage = (run.partial or old.adopted) and not msgspec.to_builtins(run.lineage)
        record = replace(
            old,
            format=old.format if run.partial else self.source.format,
            source_model=self._source_model(old),
            given=self.options.lineage_over(old.given),
            declared=old.declared if keeps_lineage else without_paths(run.lineage),
            adopted=old.adopted or run.adopted,
            has_added_files=bool(self.source.launches()),
            launches=sorted({*old.launches, *self.source.launches()}),
            dropped=sorted({*still_dropped, *self.staged.dropped}),
            family=family(details.history) if details.history else None,
            inherited=None if METRICS in changed else old.inherited,
            reward_column=self.options.reward_column or old.reward_column,
            step_column=self.options.step_column or old.step_column,
        )
        placement.check_no_cycle(record, {other: state.record for other, state in runs.items()})
        state = RunState(record, snapshot, {**before.changed, **changed} if before else changed, details, replaces)
        state.has_lost_columns = bool(before and before.has_lost_columns)
        if self.staged.metrics_only and GENERATIONS in record.tables:
            self.reading.note(f"{run_id}: its published generations stay. --metrics-only with --replace removes them.")
        state.has_all_means = (
            is_live and old.live and bool(details.step_means) and record.reward_column == old.reward_column
        )
        shards.divide(state, self.staged, runs, self.scratch, is_live=is_live)
        return state

    def _source_model(self, old: RunRecord) -> str | None:
        given, near = self.options.source_model, self.source.path
        if given and given == model_name(old.source_model):
            return given
        if given and is_well_formed(given) and model_name(given, near) != given:
            self.reading.note(
                f"--source-model {given} is taken to be a local folder, so the card names it without a link."
            )
        # The published name is not checked against local folders, or it could change from one push to the next.
        return model_name(given, near) or model_name(old.source_model) or model_name(self.staged.run.source_model, near)

    def _grown(self, before: RunState, is_live: bool) -> Mapping[str, Table]:
        try:
            return grown_tables(
                before,
                self.staged,
                self.source.path,
                self.scratch,
                self.reading.note,
                redacts=self.options.redact_secrets,
                is_live=is_live,
                restored={name for name in before.record.dropped if not self.columns.drops(name)},
            )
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

    def _check_names(self, run_id: str, runs: Mapping[str, RunState]) -> None:
        declared, given = self.staged.run.lineage, self.options.lineage_over(self.staged.run.lineage)
        names = [(run_id, "run id", "--run-id"), (given.chain_id, "chain id", "--chain-id")]
        names += [(given.parent_run_id, "parent's id", "--parent")]
        if given.parent_run_id == declared.parent_run_id and declared.root_run_id != declared.run_id:
            names += [(declared.root_run_id, "root's id", "--parent")]
        for name, what, flag in names:
            # A chain id that only repeats the logged run id is never used (the chain takes its root's id), so skip it.
            if name is not None and (flag != "--chain-id" or name != declared.run_id):
                layout.check_name(name, what, flag)
                if self.options.secrets != "allow" and secret_scan.holds_secret(name):
                    raise InputError(f"The {what} of {self.source.path} looks like a secret. Give another with {flag}.")
        chain_ids = [state.record.place.chain_id for state in runs.values() if state.record.place]
        layout.check_case(run_id, runs, "--run-id")
        layout.check_case(given.chain_id or "", chain_ids, "--chain-id")

    def _hyperparameters(self, published: Row) -> Row:
        """Published settings stay, since the checkpoint that held them may be gone."""
        if self.options.no_hyperparameters:
            return {}
        own: Row = {}
        if path := self.options.hyperparameters:
            given = hyperparameters.flattened(read_settings(path))
            own = hyperparameters.publishable(given, path)
            if left_out := sorted(given.keys() - own.keys()):
                self.reading.note(
                    f"{path}: {some(map(secret_scan.mask, left_out))} left out. Text is published only for the "
                    "algorithm, loss, scheduler, model, dataset and versions, and nothing that is named like a secret."
                )
        return dict(sorted((published | self.staged.run.hyperparameters | own).items()))

    def _details(self, old: Details) -> Details:
        run = self.staged.run
        skipped = {_relative(file, self.source.path): sorted(lines) for file, lines in self.reading.skipped.items()}
        for file, lines in old.skipped_lines.items() if self.staged.continues else ():
            skipped[file] = sorted({*lines, *skipped.get(file, ())})
        kept = old if run.partial else Details()
        return replace(
            old,
            hyperparameters=self._hyperparameters(old.hyperparameters),
            reward_state=reward_state.digest(run.reward_state) if run.reward_state else old.reward_state,
            derived_columns={**kept.derived_columns, **run.derived},
            skipped_lines=dict(sorted({**kept.skipped_lines, **skipped}.items())),
            redacted_secrets=dict(sorted({**kept.redacted_secrets, **self.staged.masked}.items())),
            logged_summary=run.summary or old.logged_summary,
            lineage_in_rows=without_paths(self.staged.lineage_in_rows),
            history=combined(kept.history, run.history) if kept.history and run.history else run.history or old.history,
        )


def _published(state: RunState | None) -> Published | None:
    if not state or GENERATIONS not in state.record.tables or not (cursor := state.details.cursor):
        return None
    return Published(state.record.run_id, cursor, state.record.tables[GENERATIONS].kinds)


def _relative(file: Path, source: Path) -> str:
    return file.relative_to(source).as_posix() if file != source and file.is_relative_to(source) else file.name
