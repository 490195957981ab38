"""An incoming checkpoint during a push. Its source is inspected once, however often the push is planned again."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from msgspec import UNSET, structs

from hubpub.errors import InputError
from hubpub.formats.safetensors import changed_while_read
from hubpub.models import placement
from hubpub.models.benchmarks import recording
from hubpub.models.checks import base_model
from hubpub.models.checks.inspection import Release, inspect
from hubpub.models.manifests.collection import ROOT, Member
from hubpub.models.manifests.release import RecordedOpening, TrainingRecord
from hubpub.models.manifests.scores import Choice
from hubpub.models.options import CheckpointOptions
from hubpub.models.placement import Placed, with_training
from hubpub.models.state import ModelRepo
from hubpub.naming import Opening
from hubpub.run import Row
from hubpub.runtime import cache
from hubpub.runtime.blob import Blob
from hubpub.runtime.scratch import Scratch
from hubpub.sources.checkpoints import completeness, fingerprint, held
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.findings import Findings
from hubpub.sources.checkpoints.run_settings import SettingsLog, run_settings, trained_from
from hubpub.targets.plan import Offload
from hubpub.targets.planner import Replace

if TYPE_CHECKING:
    from hubpub.models.benchmarks.evaluations import CheckpointEvaluations

_CHANGED = "it changed or was deleted while it was read"


class Logs(Protocol):
    """The logs beside checkpoints."""

    def of(self, checkpoint: Checkpoint) -> SettingsLog | None: ...

    def opening(self, checkpoint: Checkpoint) -> Opening | None: ...

    def source_model(self, checkpoint: Checkpoint) -> str | None: ...

    def choice(self, checkpoint: Checkpoint) -> Choice | None: ...

    def record(self, checkpoint: Checkpoint, is_root: bool) -> TrainingRecord | None: ...


@dataclass(frozen=True)
class Item:
    checkpoint: Checkpoint
    options: CheckpointOptions
    logs: Logs
    # Makes publishable weights and returns their folder, or raises `InputError` or `Skipped`.
    # It is called at most once, and only for a complete checkpoint that is not published yet.
    prepare: Callable[[Checkpoint], Path] | None = None
    # True if the user gave the checkpoint or its run, and not a folder of runs.
    is_named: bool = False
    evaluations: "CheckpointEvaluations | None" = None


class Skipped(Exception):
    """The checkpoint is left for a later pass. The message says why."""


class Refused(Exception):
    def __init__(self, faults: list[str]) -> None:
        super().__init__("\n".join(faults))
        self.faults = faults


class IncomingCheckpoint:
    def __init__(self, item: Item, target_url: str, scratch: Scratch, *, live: bool) -> None:
        self.item, self.checkpoint = item, item.checkpoint
        self.release: Release | None = None
        self.notes: list[str] = []
        self.has_new_scores = False
        self._target_url, self._scratch, self._live = target_url, scratch, live
        self.replace = Replace.chosen(item.options.replace, live=live)
        self._verdict: Skipped | Refused | None = None
        self._stamp = self._current_stamp()

    @cached_property
    def fingerprint(self) -> str:
        try:
            return fingerprint.fingerprint(self.checkpoint)
        except InputError:
            return "unreadable"

    @cached_property
    def state_opening(self) -> RecordedOpening | None:
        opening = fingerprint.state_opening(self.checkpoint)
        return RecordedOpening(*opening, "trainer_state") if opening else None

    @cached_property
    def opening(self) -> RecordedOpening | None:
        logged = None if self.state_opening else self.item.logs.opening(self.checkpoint)
        return RecordedOpening(*logged, "logs") if logged else self.state_opening

    @cached_property
    def saved_at(self) -> float:
        return fingerprint.saved_at(self.checkpoint)

    def known_at(self, place: str, repo: ModelRepo) -> Placed | None:
        """The checkpoint published at `place`, if it can be recognised as this one without reading all the weights."""
        member, options = repo.members.get(place), self.item.options
        if not self._live or self.release or member is None or not placement.satisfies(member, options, repo):
            return None
        # The trainer may be deleting this checkpoint, and what is left must not replace the complete published copy.
        if completeness.lost_files_lately(self.checkpoint):
            return Placed(member, {}, frozenset())
        published = member.manifest
        try:
            if self.fingerprint != published.identity.fingerprint or not self._still_has_weights_of(member):
                return None
        except InputError:
            return None
        identity = structs.replace(published.identity, opening=published.identity.opening or self.state_opening)
        manifest = structs.replace(published, label=options.label or published.label, identity=identity)
        manifest = manifest.chosen(self.item.logs.choice(self.checkpoint))
        if manifest == published:
            return Placed(member, {}, frozenset())
        return placement.with_manifest(place, manifest, member, {}, ())

    def place_at(self, place: str, repo: ModelRepo) -> Placed:
        """Plan this checkpoint's files at `place`. Raises `Skipped`, `Refused` or `InputError`."""
        if known := self.known_at(place, repo):
            return known
        self.inspect()
        if self._live and not self._verdict:
            self.skip_if_changed()
        if self._verdict:
            raise self._verdict
        assert self.release
        release, earlier = self.release, repo.members.get(place)
        # The run was chosen before the weights were read, and another training may have saved over them since.
        if release.manifest.identity.fingerprint != self.fingerprint:
            raise Skipped(_CHANGED) if self._live else InputError(changed_while_read(self.checkpoint.folder))
        # What the logs said stays as first published, so that the same push changes nothing while the run goes on.
        is_published = earlier and earlier.manifest.weight_hashes == release.manifest.weight_hashes
        opening = self.state_opening
        if not is_published or self.replace is Replace.ALWAYS:
            release = with_training(release, self.item.logs.record(self.checkpoint, place == ROOT), place)
            opening = self.opening
        elif earlier:
            recorded = structs.replace(release.manifest, training=earlier.manifest.training)
            release = replace(release, manifest=recorded.chosen(self.item.logs.choice(self.checkpoint)))
        identity = structs.replace(release.manifest.identity, opening=opening)
        release = replace(release, manifest=structs.replace(release.manifest, identity=identity))
        return placement.put(release, place, self.item.options, self.replace, repo, self.checkpoint.source)

    def with_scores(self, placed: Placed, repo: ModelRepo, notes: list[str], *, is_on_hub: bool) -> Placed:
        """The checkpoint with the scores that its weights had, and with those of this push."""
        item, place = self.item, placed.member.place
        manifest = recording.inherited(placed.member.manifest, repo.members.get(place), is_on_hub=is_on_hub)
        benchmarks = manifest.scores
        if item.evaluations:
            benchmarks, self.has_new_scores = item.evaluations.added_to(
                benchmarks, self.checkpoint, manifest, repo.members, self._recorded_bases
            )
        benchmarks = recording.with_choices(benchmarks, item.logs.choice(self.checkpoint), item.options.hub_benchmarks)
        manifest = structs.replace(manifest, benchmarks=benchmarks if benchmarks.results else UNSET)
        return recording.placed_with(placed, manifest, repo, notes)

    def inspect(self) -> None:
        if self.release or self._verdict:
            return
        checkpoint, findings = self.checkpoint, Findings()
        self._stamp = self._current_stamp()
        try:
            with findings.collecting():
                self.release = inspect(self._ready(), self.item.options, self._run_settings, self._scratch, findings)
        except Skipped as skipped:
            self._verdict = skipped
        self.notes = [checkpoint.in_users_terms(note) for note in findings.notes]
        if findings.faults:
            self._verdict = Refused([checkpoint.in_users_terms(fault) for fault in findings.faults])
            if self._live:
                self.skip_if_changed()

    @property
    def is_refused(self) -> bool:
        return isinstance(self._verdict, Refused)

    @property
    def scratch_bytes(self) -> int:
        return sum(blob.size for blob in self._converted_weights().values())

    def offload(self, offload: Offload) -> None:
        """Free the temporary space that the converted weights take."""
        if self.release and (weights := self._converted_weights()):
            self.release = replace(self.release, files={**self.release.files, **offload(weights)})

    def _converted_weights(self) -> dict[str, Blob]:
        return {name: blob for name, blob in self.release.files.items() if blob.ours} if self.release else {}

    def skip_if_changed(self, changed_file: Path | None = None) -> bool:
        """Skip the checkpoint if its files changed since they were read. Return True if that cancels its upload."""
        sent = [blob.content for blob in self.release.files.values()] if self.release and not self._verdict else []
        if changed_file in sent or (not self.checkpoint.mirror and self._current_stamp() != self._stamp):
            self._verdict = Skipped(_CHANGED)
            return bool(sent)
        return False

    def remember_published(self, member: Member) -> None:
        if self.release and not self.checkpoint.mirror:
            cache.remember(self._key(member.place), self._stamp, member.manifest.weight_hashes)
        if self._live:
            held.release_if_held_for(self._target_url, self.checkpoint.home)

    def _still_has_weights_of(self, member: Member) -> bool:
        """Whether the weights are known to match the published ones. False means that only a full read can tell.

        The cache only remembers the result of an earlier full read, so it never changes the verdict.
        """
        checkpoint, manifest = self.checkpoint, member.manifest
        if (sample := manifest.identity.weights_sample) and sample != fingerprint.weights_sample(checkpoint):
            return False
        # Trust the samples unless the weights look edited. Always trust them for a GCS source or prepared weights,
        # where a full check would mean downloading or running `prepare` again.
        if checkpoint.mirror or self.item.prepare or not fingerprint.weights_changed_last(checkpoint):
            return True
        return cache.recall(self._key(member.place), self._stamp, dict[str, str]) == manifest.weight_hashes

    def _ready(self) -> Checkpoint:
        checkpoint = self.checkpoint
        if self._live and (reason := completeness.why_unfinished(checkpoint)):
            raise Skipped(reason)
        if self._live and completeness.is_losing_files(checkpoint):
            raise Skipped("it is being deleted")
        return checkpoint.prepared_in(self.item.prepare(checkpoint)) if self.item.prepare else checkpoint

    def _run_settings(self) -> Row:
        return run_settings(self.checkpoint, self.item.logs.of(self.checkpoint))

    def _recorded_bases(self) -> list[str]:
        if recorded := trained_from(self.checkpoint):
            return [recorded]
        names = base_model.recorded(self.checkpoint.folder, self._run_settings())
        return names or list(filter(None, [self.item.logs.source_model(self.checkpoint)]))

    def _key(self, place: str) -> str:
        return f"checkpoint {self.checkpoint.folder.absolute()} as {place} in {self._target_url}"

    def _current_stamp(self) -> str:
        try:
            return fingerprint.stamp(self.checkpoint)
        except InputError:
            return "unreadable"
