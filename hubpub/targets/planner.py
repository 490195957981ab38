"""The `Planner` protocol, which the planners for runs and for checkpoints share.

A planner gives every item an outcome, and never raises for one item's fault. The command decides what a failed item
means: a push refuses the whole commit, and `sync` commits the rest.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import Protocol, TypeVar

from hubpub.errors import InputError
from hubpub.targets.base import Snapshot
from hubpub.targets.plan import Plan

D = TypeVar("D")


class Replace(Enum):
    """When an item may overwrite what is published in its place."""

    NEVER = auto()
    # Only if the item would otherwise be refused.
    ON_CONFLICT = auto()
    ALWAYS = auto()

    @classmethod
    def chosen(cls, replace: bool, *, live: bool) -> "Replace":
        """The mode for a `replace` option. In `sync` (`live`), ALWAYS would republish everything on every pass."""
        return cls.NEVER if not replace else cls.ON_CONFLICT if live else cls.ALWAYS


class Planner(Protocol[D]):
    def decide(self, snapshot: Snapshot) -> D:
        """Give each item an outcome. May be called again after a conflict, but reads each source only once."""

    def refusal(self, decision: D) -> InputError | None:
        """One error that names every item that failed."""

    def plan(self, decision: D) -> Plan[D]:
        """The commit for the items that did not fail."""


def all_or_nothing(planner: Planner[D]) -> Callable[[Snapshot], Plan[D]]:
    def plan(snapshot: Snapshot) -> Plan[D]:
        decision = planner.decide(snapshot)
        if error := planner.refusal(decision):
            raise error
        return planner.plan(decision)

    return plan


def all_but_failures(planner: Planner[D]) -> Callable[[Snapshot], Plan[D]]:
    return lambda snapshot: planner.plan(planner.decide(snapshot))
