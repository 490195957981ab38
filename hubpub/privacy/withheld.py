"""What a repo's owner keeps out of it, and how each decision changes that."""

import re
from collections.abc import Collection, Mapping
from dataclasses import fields
from typing import Any, NamedTuple, Self

from msgspec import Struct

from hubpub.errors import InputError
from hubpub.flags import ColumnRuleFlags, HyperparameterRuleFlags, RuleFlags
from hubpub.privacy.drops import Drop, decided, with_exceptions
from hubpub.privacy.screen import Screen

DROP, KEEP = "drop_column", "keep_column"
# Each option that withholds something, and the one that lifts it.
LIFTED_BY = {DROP: KEEP, "metrics_only": "keep_generations", "no_hyperparameters": "keep_hyperparameters"}


class Decision(NamedTuple):
    """One of the `RuleFlags`."""

    option: str
    column: str = ""

    @property
    def lifts(self) -> bool:
        return self.option not in LIFTED_BY

    def __str__(self) -> str:
        return f"--{self.option.replace('_', '-')} {self.column}".rstrip()


def decisions_in(options: ColumnRuleFlags | HyperparameterRuleFlags) -> frozenset[Decision]:
    """Raises `InputError` if two contradict each other."""
    decisions: set[Decision] = set()
    for option in fields(RuleFlags):
        value = getattr(options, option.name, False)
        names = [""] if value is True else value or ()
        decisions.update(Decision(option.name, name) for name in names)
    for decision in decisions:
        if (opposite := Decision(LIFTED_BY.get(decision.option, ""), decision.column)) in decisions:
            raise InputError(f"Give {decision} or {opposite}, not both.")
    return frozenset(decisions)


class Withheld(Struct, frozen=True):
    dropped: tuple[Drop, ...] = ()
    metrics_only: bool = False
    no_hyperparameters: bool = False

    @property
    def kept(self) -> set[str]:
        """The exceptions that no other drop covers."""
        return {name for drop in self.dropped for name in drop.kept if not self.drops(name)}

    def drops(self, name: str) -> bool:
        return any(drop.covers(name) for drop in self.dropped)

    def has(self, drop: Drop) -> bool:
        """Whether all that the drop covers is still left out."""
        return any(one.pattern == drop.pattern and {*one.kept} <= {*drop.kept} for one in self.dropped)

    def settings(self, hyperparameters: Mapping[str, Any], screen: Screen) -> dict[str, Any]:
        return {} if self.no_hyperparameters else screen.fields(hyperparameters)

    def derived(self, columns: Mapping[str, str], screen: Screen) -> dict[str, str]:
        """How a column was derived is a sentence, which has the reward weights in brackets."""
        shows_weights = not (self.no_hyperparameters or self.drops("reward_weights"))
        return {
            name: how if shows_weights else re.sub(r" \(.*\)", "", how) for name, how in screen.fields(columns).items()
        }

    def after(self, new: Collection[Decision], repeated: Collection[Decision] = ()) -> Self:
        """`repeated` are a config's earlier decisions. They are only exceptions to the drops that it adds."""

        def columns(decisions: Collection[Decision], option: str) -> list[str]:
            return [decision.column for decision in decisions if decision.option == option]

        def holds(option: str) -> bool:
            return Decision(option) in new or (getattr(self, option) and Decision(LIFTED_BY[option]) not in new)

        added, standing = columns(new, DROP), columns(repeated, KEEP)
        dropped = tuple(
            with_exceptions(drop, standing) if drop.pattern in added else drop
            for drop in decided(self.dropped, added, columns(new, KEEP))
        )
        return type(self)(dropped, holds("metrics_only"), holds("no_hyperparameters"))

    def follows(self, decision: Decision) -> bool:
        """Whether making the decision again would change nothing that it names."""
        if decision.option == DROP:
            return any(drop.pattern == decision.column for drop in self.dropped)
        return self.after([decision]) == self
