"""A repo's rules, and their file. Both kinds of repo have them, and they bind every later push from any machine."""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Generic, Self, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from hubpub.errors import InputError, newer_format
from hubpub.privacy.withheld import Decision, Withheld
from hubpub.runtime.blob import Blob
from hubpub.targets.base import Snapshot

T = TypeVar("T")
RULES = "hubpub_rules.json"
_FORMAT = 3


class RepoRules(Struct, Generic[T], frozen=True):
    withheld: Withheld = Withheld()
    # A decision that a pass repeats is not new. What each config has withheld, by its id, and what any has lifted:
    configs_withheld: dict[str, tuple[Decision, ...]] = {}
    configs_lifted: tuple[Decision, ...] = ()
    # Set if the repo was migrated: the configs that have made a pass since. Another's keeps may be older than any drop.
    configs_seen: tuple[str, ...] | None = None
    # The runs or checkpoints that stay out, each with what recognises it.
    removed: dict[str, T] = {}
    # The ids of the benchmark results that stay out.
    removed_evaluations: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return replace(self, configs_seen=None) != RepoRules()

    def after(self, decisions: Collection[Decision], config_id: str | None) -> Self:
        """Flags are always new. A config's id changes with its paths, so no id makes a keep count a second time."""
        if config_id is None:
            return replace(self, withheld=self.withheld.after(decisions))
        own = self.configs_withheld.get(config_id, ())
        lifts = {one for one in decisions if one.lifts}
        seen = self.configs_seen
        repeated = {*decisions} & {*own, *(self.configs_lifted if seen is None or config_id in seen else lifts)}
        withheld = self.withheld.after({*decisions} - repeated, repeated)
        # One that is gone from both the config and the rules counts again if it is put back.
        made = ({*decisions} - lifts) | set(filter(withheld.follows, own))
        by_config = self.configs_withheld | {config_id: tuple(sorted(made))}
        return replace(
            self,
            withheld=withheld,
            configs_withheld={config: made for config, made in sorted(by_config.items()) if made},
            configs_lifted=tuple(sorted({*self.configs_lifted, *lifts})),
            configs_seen=None if seen is None else tuple(sorted({*seen, config_id})),
        )

    def notes(self, decisions: Collection[Decision]) -> Iterator[str]:
        """What a push with these decisions may not know."""
        for decision in sorted(decisions) if self.withheld.after(decisions) != self.withheld else ():
            if not self.withheld.follows(decision):
                yield f"A later decision in the repo overrides {decision}. Give it as a flag once, to make it again."
        if self.withheld.metrics_only:
            yield "The repo's rule leaves out generations. --keep-generations lifts it."
        if self.withheld.no_hyperparameters:
            yield "The repo's rule leaves out hyperparameters. --keep-hyperparameters lifts it."

    def files(self) -> dict[str, Blob]:
        """Empty if there is no rule. The file must then be deleted."""
        document = {"format_version": _FORMAT, "rules": msgspec.to_builtins(self)}
        return {RULES: Blob.of_bytes(f"{json.dumps(document, indent=2)}\n".encode())} if self else {}


def read_rules(snapshot: Snapshot, kind: type[RepoRules[T]], copy: RepoRules[T]) -> RepoRules[T]:
    """`copy` is what the repo's other files show of its rules."""
    if RULES not in snapshot.files:
        return copy
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        document = json.loads(snapshot.read(RULES))
        if document["format_version"] > _FORMAT:
            raise newer_format(RULES, document["format_version"], _FORMAT)
        return msgspec.convert(document["rules"], kind, str_keys=True)
    raise InputError(
        f"{RULES} in the target is damaged, so nothing says what must stay out. Restore it. "
        "Or delete it, and check with `hubpub show` which rules are left."
    )
