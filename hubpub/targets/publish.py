"""The one way to write: take a snapshot, plan against it, commit; if that did not land, plan again."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from hubpub.errors import InputError, TargetError
from hubpub.results import Changes
from hubpub.targets.backoff import Backoff
from hubpub.targets.base import Commit, Conflict, OutcomeUnknown, Snapshot, Target, check_path
from hubpub.targets.blob_reading import content_of
from hubpub.targets.plan import Offload, Plan, discard

T = TypeVar("T")
MAX_ATTEMPTS = 100
_CARD = "README.md"


def publish(target: Target, planner: Callable[[Snapshot], Plan[T]], *, dry_run: bool = False) -> tuple[T, Changes]:
    """Commit what `planner` asks for. It may be called several times, so it stages its sources only once."""
    # A commit with no reply may still land later, so it is looked for on every attempt.
    unconfirmed: tuple[Plan[T], Snapshot] | None = None
    backoff, last_seen = Backoff(), None
    for _ in range(MAX_ATTEMPTS):
        with target.preview() if dry_run else target.snapshot(writing=True) as snapshot:
            if unconfirmed and (landed := target.find_commit(*unconfirmed, snapshot)):
                return _report(target, *unconfirmed, landed, dry_run)
            plan = _without_no_ops(planner(snapshot), snapshot, target)
            _check_paths(plan, snapshot)
            if card := plan.writes.get(_CARD):
                target.check_card(content_of(card))
            if dry_run or not (plan.writes or plan.deletes):
                return _report(target, plan, snapshot, target.leave_unchanged(snapshot, dry_run=dry_run), dry_run)
            if last_seen is not None and snapshot.files != last_seen:
                # Losing to writers that do land is a queue, not a fault.
                backoff.restart_clock()
            # The files that a new repo starts with are no other writer's commit.
            last_seen = snapshot.files if snapshot.exists else None
            try:
                return _report(target, plan, snapshot, target.commit(plan, snapshot), dry_run)
            except Conflict:
                cause, step, told = "another commit got there first", "planning again", None
            except OutcomeUnknown as error:
                unconfirmed, told = (plan, snapshot), error.wait_seconds
                cause, step = f"the commit was not confirmed ({error})", "looking whether it landed"
        if not backoff.pause(f"{target.name}: {cause}; {step}", told=told):
            break
    raise TargetError(
        f"{target.name}: {cause}, and retrying did not help. It holds the whole push or none of it. "
        "Run the command again later."
    )


def offload_to(target: Target, *, dry_run: bool) -> Offload:
    """A planner's way to free temporary space before the commit. A dry run needs only the files' hashes."""
    return discard if dry_run else target.send_ahead


def _without_no_ops(plan: Plan[T], snapshot: Snapshot, target: Target) -> Plan[T]:
    writes = {path: blob for path, blob in plan.writes.items() if not snapshot.holds(path, blob)}
    deletes = frozenset(path for path in plan.deletes if path in snapshot.files and path not in plan.writes)
    if list(writes) == [_CARD] and not deletes and _CARD in snapshot.files:
        # A release links its card to the tagged figures, which are the branch's until some file changes.
        cards = (snapshot.read(_CARD), content_of(writes[_CARD]))
        if len({target.with_links_to("", card.decode("utf-8", "surrogateescape")) for card in cards}) == 1:
            writes = {}
    return replace(plan, writes=writes, deletes=deletes)


def _check_paths(plan: Plan[Any], snapshot: Snapshot) -> None:
    for path in (*plan.writes, *plan.deletes):
        check_path(path)
    files = (snapshot.files.keys() - plan.deletes) | plan.writes.keys()
    for path in files if plan.writes else ():
        if clash := next((path[:at] for at, char in enumerate(path) if char == "/" and path[:at] in files), None):
            raise InputError(
                f"{clash} would be both a file and the folder of {path}. Nothing was written. Move one of them."
            )


def _report(target: Target, plan: Plan[T], parent: Snapshot, commit: Commit, dry_run: bool) -> tuple[T, Changes]:
    return plan.outcome, Changes(
        target=target.name,
        url=commit.url,
        visibility=target.visibility(parent),
        changed=bool(plan.writes or plan.deletes),
        dry_run=dry_run,
        commit=commit.id,
        added=tuple(sorted(path for path in plan.writes if path not in parent.files)),
        updated=tuple(sorted(path for path in plan.writes if path in parent.files)),
        deleted=tuple(sorted(plan.deletes)),
        notes=commit.notes,
    )
