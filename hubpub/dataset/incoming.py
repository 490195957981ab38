"""A source on its way into a dataset: it is staged once, or not at all if the last push has it already."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import msgspec

from hubpub import naming
from hubpub.dataset import fingerprints
from hubpub.dataset.finishing import has_finished
from hubpub.dataset.identity import Facts
from hubpub.dataset.options import RunOptions
from hubpub.dataset.published_chunks import PublishedChunks
from hubpub.dataset.records import Index, RunRecord, TrainingTraits, digest
from hubpub.dataset.state import RunState
from hubpub.errors import InputError
from hubpub.flags import RuleFlags
from hubpub.formats.config_files import read_settings
from hubpub.formats.media import stamp_of
from hubpub.formats.overwrites import refusing_overwrites
from hubpub.privacy import hyperparameters, secret_scan
from hubpub.privacy.drops import Drop
from hubpub.privacy.hub_ids import model_name
from hubpub.privacy.withheld import Withheld
from hubpub.run import GENERATIONS, Fingerprints, Reading, Row, Source
from hubpub.runtime import cache, progress
from hubpub.runtime.scratch import Scratch
from hubpub.sources.live import Watch
from hubpub.staging.attempts import are_interleaved
from hubpub.staging.runs import Published, StagedRun, stage_run
from hubpub.staging.secrets import Policy
from hubpub.tables.kinds import can_widen
from hubpub.tables.parts import Table
from hubpub.wording import count, some


class Memory(msgspec.Struct, frozen=True):
    """The cached result of the last push of a source to a target."""

    run_id: str
    # Of the run's record, or of its training if it was removed.
    content_id: str
    stated_id: str | None
    notes: list[str]
    # As in `Reading`.
    awaited: dict[str, str] = {}


@dataclass(eq=False)
class IncomingRun:
    source: Source
    options: RunOptions
    # The repo's rules, which already have the changes that the options ask for.
    withheld: Withheld
    scratch: Scratch
    target_url: str
    # True in `sync`, where the trainer may still be writing.
    may_be_live: bool
    reading: Reading = field(init=False)
    # Set if the source and its published run are as the last push left them. It is then not staged.
    memory: Memory | None = None
    error: InputError | None = None
    _staged: StagedRun | None = None
    _facts: Facts | None = None
    _under_other_drops: dict[tuple[Drop, ...], Facts] = field(default_factory=dict)
    # The record of the run whose generations were skipped.
    _continued: RunRecord | None = None

    def __post_init__(self) -> None:
        self.reading = self.options.reading()
        self._key = f"run {self.source.path.absolute()} {self.source.name} {self.target_url}"
        names = (option.name for option in fields(RunOptions) if not hasattr(RuleFlags, option.name))
        settings = [self.withheld, *(getattr(self.options, name) for name in names)]
        files = [*self.source.files, *filter(None, [self.options.hyperparameters])]
        self._stamp = cache.stamp(
            files, self.source.format, settings, model_name(self.options.source_model, self.source.path)
        )
        self.watch = Watch(self.source)

    @property
    def staged(self) -> StagedRun:
        assert self._staged, "a run is staged before it is planned"
        return self._staged

    @property
    def facts(self) -> Facts:
        assert self._facts, "a run is staged before it is planned"
        return self._facts

    def facts_like(self, removed: TrainingTraits) -> Facts:
        """Its facts under the drops that a removed run had. Another drop changes every digest, so it is read again."""
        dropped = tuple(removed.dropped)
        has_same_drops = {*self.staged.dropped} <= {*dropped} <= {*self.withheld.dropped}
        if not removed.ends or (has_same_drops and not (self.staged.metrics_only and removed.marks)):
            return self.facts
        if dropped not in self._under_other_drops:
            # Nothing of this reading is published.
            secrets: Policy = "redact" if self.options.secrets == "redact" else "allow"
            staged = stage_run(self.source, self.options.reading(), secrets, self.scratch, withheld=Withheld(dropped))
            self._under_other_drops[dropped] = replace(self.facts, staged=staged)
        return self._under_other_drops[dropped]

    @property
    def stated_id(self) -> str | None:
        if self.memory:
            return self.memory.stated_id
        return self.options.run_id or (self._staged.run.lineage.run_id if self._staged else None)

    @property
    def names(self) -> list[str]:
        """The ids that it may get, shortest first."""
        return [self.stated_id] if self.stated_id else self._longer_names

    @property
    def may_grow(self) -> bool:
        return self.may_be_live and not self.watch.is_still()

    @property
    def aliases(self) -> set[str]:
        """The names and, once it is staged, the launches under which its run may be published."""
        if self.stated_id:
            return {self.stated_id}
        return {*self.names, *self.source.other_names, *(self._facts.launches if self._facts else ())}

    def answers_to(self, run_id: str, training: TrainingTraits) -> bool:
        return not self.aliases.isdisjoint(training.aliases(run_id))

    @cached_property
    def _longer_names(self) -> list[str]:
        return naming.longer_names(self.source.name, self.source.named_after)

    def may_take_own_id(self, namesake: TrainingTraits) -> bool:
        """A plain log with other values was more likely edited than trained again. A job must go on under `run_id`."""
        is_trained = self.staged.run.rewrites_steps or (
            self.source.tracker_id() and not self.facts.shares_launch(namesake)
        )
        return bool(is_trained) and (self.may_be_live or not self.options.run_id)

    def recall(self, index: Index) -> Memory | None:
        """The cached result of the last push, or None if the source or its run has changed since."""
        if not (memory := cache.recall(self._key, self._stamp, Memory)):
            return None
        if any(stamp_of(place, self.source.roots) != stamp for place, stamp in memory.awaited.items()):
            return None
        if not (record := index.runs.get(memory.run_id)):
            return memory if digest(index.rules.removed.get(memory.run_id)) == memory.content_id else None
        needs_merging = record.live and not self.may_grow
        return memory if record.content_id == memory.content_id and not needs_merging else None

    def remember(self, run_id: str, content_id: str) -> None:
        notes = list(map(secret_scan.mask, self.reading.notes))
        cache.remember(self._key, self._stamp, Memory(run_id, content_id, self.stated_id, notes, self.reading.awaited))

    def needs_staging(self, runs: Mapping[str, RunState]) -> bool:
        """Once is enough, unless another writer has since changed the run whose generations were skipped."""
        if self._continued:
            return self._continued.run_id not in runs or runs[self._continued.run_id].record != self._continued
        return not (self.memory or self._staged or self.error)

    def stage(self, growing: Mapping[str, RunState], chunks: PublishedChunks) -> None:
        """`growing` are the published runs that `sync` may go on from, with their details loaded."""
        self._continued = None
        try:
            self._stage(growing, chunks)
            if continues := self.staged.continues:
                if self._can_go_on(published := growing[continues.run_id]):
                    self._continued = published.record
                else:
                    self._stage({}, chunks)
        except InputError as error:
            self._staged, self.error = None, error

    def _can_go_on(self, published: RunState) -> bool:
        """Whether the rows after the cursor, added to the published ones, are surely those of a whole reading."""
        staged, record = self.staged, published.record
        new = staged.tables.get(GENERATIONS)
        if not staged.cursor or (new and not can_widen(record.tables[GENERATIONS].kinds, new.kinds)):
            return False
        # Only a whole reading shows which rows a restart abandoned.
        first_step = min((stint.step for stint in staged.stints), default=None)
        goes_back = first_step is not None and first_step < (record.tables[GENERATIONS].last_step or 0)
        if goes_back and not staged.run.rewrites_steps and not are_interleaved(staged.stints):
            return False
        # A finished run is read whole once more, so that it gets the very file that one push gives.
        if (record.live or new) and (not self.may_grow or has_finished(staged, published)):
            return False
        return self.answers_to(record.run_id, record.training) and self.facts.may_skip_to(published)

    def _stage(self, growing: Mapping[str, RunState], chunks: PublishedChunks) -> None:
        def find_chunk(logged_id: str | None, chunk: str) -> Table | None:
            return chunks.find({*self.aliases, *filter(None, [logged_id])}, chunk) if self.may_be_live else None

        def find_published(logged_id: str | None) -> Published | None:
            names = {logged_id} if logged_id and not self.options.run_id else self.aliases
            runs = [run for run_id, run in growing.items() if not names.isdisjoint(run.record.training.aliases(run_id))]
            ranked = sorted(runs, key=lambda run: (run.record.live, run.record.run_id in names))
            if not ranked or not (cursor := ranked[-1].details.cursor):
                return None
            return Published(ranked[-1].record.run_id, cursor, ranked[-1].record.tables[GENERATIONS].kinds)

        # An earlier reading may have read other lines.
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
                find_chunk,
                withheld=self.withheld,
            )
        name = self.source.name
        for file, lines in self.reading.skipped.items():
            self.reading.note(f"{file}: left out {count(len(lines), 'bad line')}: {some(sorted(lines), 10)}.")
        if staged.masked:
            kinds = ", ".join(f"{kind}: {number}" for kind, number in sorted(staged.masked.items()))
            self.reading.note(f"{name}: redacted {count(sum(staged.masked.values()), 'secret')} ({kinds}).")
        chosen = self.options.reward_column
        logged = [table.kinds for table in (*staged.tables.values(), staged.continues) if table]
        if (
            chosen
            and logged
            and not self.withheld.drops(chosen)
            and not staged.metrics_only
            and not any(chosen in kinds for kinds in logged)
        ):
            raise InputError(f"{self.source.path} has no column {chosen!r}. Check --reward-column.")
        self._staged = staged
        settings = staged.run.hyperparameters | self.given_settings()
        launches, short_id = self.source.launches(), self.source.tracker_id()
        if recorded := staged.run.recorded:
            launches, short_id = [*launches, *recorded.launches], short_id or recorded.launches[0][:8]
        self._facts = Facts(staged, launches, short_id, settings, bool(self.stated_id))

    def given_settings(self) -> Row:
        if not (path := self.options.hyperparameters):
            return {}
        given = hyperparameters.flattened(read_settings(path))
        safe = hyperparameters.publishable(given, path)
        if left_out := sorted(given.keys() - safe.keys()):
            self.reading.note(
                f"{path}: {some(map(secret_scan.mask, left_out))} left out. Text is published only for the "
                "algorithm, loss, scheduler, model, dataset and versions, and nothing that is named like a secret."
            )
        return self.withheld.settings(safe, self.staged.screen)

    def fingerprints_of(self, staged: StagedRun) -> Fingerprints:
        path = self.options.hyperparameters
        logged = staged.logged_settings | (hyperparameters.flattened(read_settings(path)) if path else {})
        return fingerprints.taken(logged, self.source.path, self.withheld)

    def changed_flags(self, published: RunState) -> list[str]:
        """The flags that change the rows, and are not as the run was published with."""
        differs = {
            "--step-column": published.record.step_column != self.options.step_column,
            "--reward-column": published.record.reward_column != self.options.reward_column,
            "--redact-secrets": bool(published.details.redacted_secrets) != bool(self.staged.masked),
        }
        return [flag for flag in differs if differs[flag]]
