"""One checkpoint on its way through a push. Its source is inspected once, however often the push is planned."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from hubpub.errors import InputError
from hubpub.models import placement
from hubpub.models.checks.inspection import Release, inspect
from hubpub.models.options import CheckpointOptions
from hubpub.models.placement import Placed
from hubpub.models.state import ModelRepo
from hubpub.runtime import cache
from hubpub.runtime.scratch import Scratch
from hubpub.sources.checkpoints import fingerprint, rotation
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.completeness import why_unfinished
from hubpub.sources.checkpoints.findings import Findings

_CHANGED = "it changed or was deleted while it was read"


@dataclass(frozen=True)
class Item:
    checkpoint: Checkpoint
    options: CheckpointOptions
    # Makes publishable weights and returns their folder, or raises `InputError` or `Skipped`.
    # It is called at most once, and only for a complete checkpoint that is not published yet.
    prepare: Callable[[Checkpoint], Path] | None = None


class Skipped(Exception):
    """The checkpoint is left for a later pass. The message says why."""


class Refused(Exception):
    def __init__(self, faults: list[str]) -> None:
        super().__init__("\n".join(faults))
        self.faults = faults


class IncomingCheckpoint:
    def __init__(self, item: Item, target_url: str, scratch: Scratch, *, tolerant: bool) -> None:
        self.item = item
        self.release: Release | None = None
        self.notes: list[str] = []
        self._target_url, self._scratch, self._tolerant = target_url, scratch, tolerant
        self._verdict: Skipped | Refused | None = None
        self._stamp = self._current_stamp()

    def known_at(self, place: str, repo: ModelRepo) -> Placed | None:
        """The published checkpoint, if it can be told to be this one without reading the weights."""
        member, options = repo.members.get(place), self.item.options
        if not self._tolerant or self.release or member is None or not placement.satisfies(member, options, repo):
            return None
        # What a rotation has left so far must not take the place of the whole.
        if rotation.lost_files_lately(self.item.checkpoint):
            return Placed(member, {}, frozenset())
        # The cache can only raise a doubt: the files were touched since this machine last saw them published.
        if not self.item.checkpoint.mirror and cache.recall(self._key(place), "", str) not in (None, self._stamp):
            return None
        try:
            same = fingerprint.fingerprint(self.item.checkpoint) == member.manifest.checks.fingerprint
        except InputError:
            return None
        return Placed(replace(member, label=options.label or member.label), {}, frozenset()) if same else None

    def place_at(self, place: str, repo: ModelRepo) -> Placed:
        """Raises `Skipped`, `Refused` or `InputError`."""
        if known := self.known_at(place, repo):
            return known
        self.inspect()
        if self._tolerant and not self._verdict:
            self.drop_if_changed()
        if self._verdict:
            raise self._verdict
        assert self.release
        return placement.put(self.release, place, self.item.options, repo, self.item.checkpoint.source)

    def inspect(self) -> None:
        if self.release or self._verdict:
            return
        checkpoint, findings = self.item.checkpoint, Findings()
        self._stamp = self._current_stamp()
        try:
            with findings.collecting():
                self.release = inspect(self._ready(), self.item.options, self._scratch, findings)
        except Skipped as skipped:
            self._verdict = skipped
        self.notes = [checkpoint.in_users_terms(note) for note in findings.notes]
        if findings.faults:
            self._verdict = Refused([checkpoint.in_users_terms(fault) for fault in findings.faults])
            if self._tolerant:
                self.drop_if_changed()

    def drop_if_changed(self, changed_file: Path | None = None) -> bool:
        """Whether this leaves out a checkpoint that was to be sent."""
        sent = [blob.content for blob in self.release.files.values()] if self.release and not self._verdict else []
        if changed_file in sent or (not self.item.checkpoint.mirror and self._current_stamp() != self._stamp):
            self._verdict = Skipped(_CHANGED)
            return bool(sent)
        return False

    def remember_published(self, place: str) -> None:
        if not self.item.checkpoint.mirror:
            cache.remember(self._key(place), "", self._stamp)

    def _ready(self) -> Checkpoint:
        checkpoint = self.item.checkpoint
        if self._tolerant and (reason := why_unfinished(checkpoint)):
            raise Skipped(reason)
        if self._tolerant and rotation.is_losing_files(checkpoint):
            raise Skipped("it is being deleted")
        return checkpoint.prepared_in(self.item.prepare(checkpoint)) if self.item.prepare else checkpoint

    def _key(self, place: str) -> str:
        return f"checkpoint {self.item.checkpoint.folder.absolute()} as {place} in {self._target_url}"

    def _current_stamp(self) -> str:
        try:
            return fingerprint.stamp(self.item.checkpoint)
        except InputError:
            return "unreadable"
