"""The result of a `sync` pass, and the outcome of each item. Field names are the `--json` keys."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from hubpub.commands.sync.config import Job, as_keys
from hubpub.errors import HubpubError
from hubpub.models.branches import BranchChange
from hubpub.privacy import secret_scan
from hubpub.results import Changes
from hubpub.wording import some

PUBLISHED, UNCHANGED, SKIPPED, FAILED = "published", "unchanged", "skipped", "failed"


@dataclass(frozen=True, kw_only=True)
class SyncItem:
    """A run, an evaluation's file, a checkpoint, or a path that could not be searched."""

    # generations, evaluations or checkpoints
    table: str
    target: str
    source: str
    # published, unchanged, skipped or failed
    status: str
    run_id: str | None = None
    step: int | None = None
    # The item's folder in the target. None unless the item is published there.
    path: str | None = None
    # Why the item was skipped or failed.
    reason: str | None = None
    exit_code: int = 0

    def skipped(self, reason: str) -> Self:
        return replace(self, status=SKIPPED, reason=_worded(reason))

    def failed(self, error: HubpubError) -> Self:
        return replace(self, status=FAILED, reason=_worded(str(error)), exit_code=error.exit_code)


@dataclass(frozen=True, kw_only=True)
class SyncResult:
    # The highest exit code of any item.
    exit_code: int
    changed: bool
    dry_run: bool
    # Another pass over the same config was running, so this pass did nothing.
    already_running: bool
    items: tuple[SyncItem, ...]
    # One entry for each commit, and one for each target that was reached and needed no commit.
    targets: tuple[Changes, ...]
    # The branches of checkpoints that changed.
    branches: tuple[BranchChange, ...]
    notes: tuple[str, ...]


@dataclass
class Tally:
    """Collects the parts of a `SyncResult` during a pass."""

    dry_run: bool
    items: list[SyncItem] = field(default_factory=list)
    targets: list[Changes] = field(default_factory=list)
    branches: list[BranchChange] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add_changes(self, changes: Changes) -> None:
        self.notes += changes.notes
        branches: Sequence[BranchChange] = getattr(changes, "branches", ())
        self.branches += branches
        for status in dict.fromkeys(branch.status for branch in branches):
            names = some(branch.name for branch in branches if branch.status == status)
            self.notes.append(f"Branches {'that would be ' if self.dry_run else ''}{status}: {names}.")
        common = {name: getattr(changes, name) for name in Changes.__dataclass_fields__}
        self.targets.append(replace(Changes(**common), notes=tuple(map(_worded, changes.notes))))

    def add_unsearchable(self, job: Job, path: object, error: HubpubError) -> None:
        item = item_of(job, path)
        has_vanished = isinstance(error.__cause__, FileNotFoundError)
        self.items.append(item.skipped("it changed while it was searched") if has_vanished else item.failed(error))

    def result(self, *, already_running: bool = False) -> SyncResult:
        return SyncResult(
            exit_code=max((item.exit_code for item in self.items), default=0),
            changed=any(changes.changed for changes in self.targets),
            dry_run=self.dry_run,
            already_running=already_running,
            items=tuple(self.items),
            targets=tuple(self.targets),
            branches=tuple(self.branches),
            notes=tuple(dict.fromkeys(map(_worded, self.notes))),
        )


def item_of(job: Job, source: object, run_id: str | None = None, step: int | None = None) -> SyncItem:
    to = job.destination
    return SyncItem(table=to.kind, target=to.name, source=str(source), status=UNCHANGED, run_id=run_id, step=step)


def _worded(message: str) -> str:
    """The message with secrets masked and flags respelt as keys.

    Indented lines quote a command, so their flags stay.
    """
    lines = secret_scan.mask(message).split("\n")
    return "\n".join(line if line.startswith("    ") else as_keys(line) for line in lines)
