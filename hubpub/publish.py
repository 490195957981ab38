"""The one way to write: take a snapshot, plan against it, commit; if that did not land, plan again."""

import random
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from hubpub import progress
from hubpub.errors import TargetError
from hubpub.plan import Plan
from hubpub.results import Changes
from hubpub.targets.base import Commit, Conflict, OutcomeUnknown, Snapshot, Target

T = TypeVar("T")
MAX_ATTEMPTS = 40
MAX_PAUSE_SECONDS = 8.0


def publish(target: Target, planner: Callable[[Snapshot], Plan[T]], *, dry_run: bool = False) -> tuple[T, Changes]:
    """Commit what `planner` asks for. It may be called several times, so it stages its sources only once."""
    unconfirmed: tuple[Plan[T], Snapshot] | None = None
    for attempt in range(MAX_ATTEMPTS):
        with target.snapshot(writing=not dry_run) as snapshot:
            head = Commit(snapshot.commit, target.url)
            if unconfirmed and _has_landed(unconfirmed[0], snapshot):
                return _report(target, *unconfirmed, head, dry_run)
            plan = _without_no_ops(planner(snapshot), snapshot)
            if dry_run or not (plan.writes or plan.deletes):
                return _report(target, plan, snapshot, head, dry_run)
            try:
                return _report(target, plan, snapshot, target.commit(plan, snapshot), dry_run)
            except Conflict:
                progress.status(f"{target.name} changed meanwhile; planning again")
            except OutcomeUnknown:
                unconfirmed = plan, snapshot
                progress.status("No reply to the commit; looking whether it landed")
        time.sleep(random.uniform(0, min(MAX_PAUSE_SECONDS, 0.25 * 2**attempt)))
    raise TargetError(f"{target.name}: no commit landed in {MAX_ATTEMPTS} attempts. Run the command again later.")


def _without_no_ops(plan: Plan[T], snapshot: Snapshot) -> Plan[T]:
    writes = {path: blob for path, blob in plan.writes.items() if not snapshot.holds(path, blob)}
    deletes = frozenset(path for path in plan.deletes if path in snapshot.files and path not in plan.writes)
    return replace(plan, writes=writes, deletes=deletes)


def _has_landed(plan: Plan[Any], snapshot: Snapshot) -> bool:
    return plan.deletes.isdisjoint(snapshot.files) and all(snapshot.holds(*write) for write in plan.writes.items())


def _report(target: Target, plan: Plan[T], parent: Snapshot, commit: Commit, dry_run: bool) -> tuple[T, Changes]:
    return plan.outcome, Changes(
        target=target.name,
        url=commit.url,
        changed=bool(plan.writes or plan.deletes),
        dry_run=dry_run,
        commit=commit.id,
        added=tuple(sorted(path for path in plan.writes if path not in parent.files)),
        updated=tuple(sorted(path for path in plan.writes if path in parent.files)),
        deleted=tuple(sorted(plan.deletes)),
        notes=commit.notes,
    )
