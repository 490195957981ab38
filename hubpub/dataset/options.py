"""The options that apply to each run of a push, checked before any work."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from hubpub.dataset import layout
from hubpub.errors import InputError
from hubpub.flags import ColumnRuleFlags, RunFlags, SecretFlags
from hubpub.privacy import secret_scan
from hubpub.privacy.withheld import decisions_in
from hubpub.run import Lineage, Reading
from hubpub.tables.screening import ALWAYS_KEPT


@dataclass(frozen=True, kw_only=True)
class ScreeningOptions(ColumnRuleFlags, SecretFlags):
    def __post_init__(self) -> None:
        if self.redact_secrets and self.allow_secrets:
            raise InputError("Give --redact-secrets or --allow-secrets, not both.")
        decisions_in(self)
        for column in self.drop_column:
            if column in ALWAYS_KEPT:
                raise InputError(f"--drop-column {column}: hubpub needs that column. Name a logged one.")

    @property
    def secrets(self) -> Literal["refuse", "redact", "allow"]:
        return "redact" if self.redact_secrets else "allow" if self.allow_secrets else "refuse"


@dataclass(frozen=True, kw_only=True)
class RunOptions(ScreeningOptions, RunFlags):
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hyperparameters and self.no_hyperparameters:
            raise InputError("Give --hyperparameters or --no-hyperparameters, not both.")
        self.reading()
        if secret_scan.holds_secret(self.source_model or ""):
            raise InputError("--source-model holds what looks like a secret. Give the model's id, such as NS/NAME.")
        given = self.lineage_over(Lineage())
        names = {"--run-id": self.run_id, "--chain-id": given.chain_id, "--parent": given.parent_run_id}
        for flag, name in names.items():
            if name is not None:
                layout.check_name(name, "id", flag)

    @property
    def is_for_one_run(self) -> bool:
        """Whether an option names the run or one of its columns, so that its files must not be split into several."""
        return self.names_the_run or bool(self.reward_column)

    @property
    def names_the_run(self) -> bool:
        return self.run_id is not None or self.parent is not None

    def reading(self) -> Reading:
        weights = _weights(self.reward_weights) if self.reward_weights is not None else {}
        return Reading(self.skip_bad_lines, self.step_column, self.reward_column, weights)

    def lineage_over(self, earlier: Lineage) -> Lineage:
        """`earlier`, overridden by --parent and --chain-id where those flags were given."""
        if self.parent is not None:
            parent, step = run_at_step(self.parent, "--parent")
            earlier = replace(earlier, parent_run_id=parent, resume_step=step)
        return earlier if self.chain_id is None else replace(earlier, chain_id=self.chain_id)

    def check_fits(self, runs: int) -> None:
        for flag, value in (("--run-id", self.run_id), ("--parent", self.parent)):
            if value is not None and runs > 1:
                raise InputError(f"{flag} is for one run, and {runs} were found. Push that run by itself.")


def run_at_step(text: str, flag: str) -> tuple[str, int | None]:
    with_step = re.fullmatch(r"(.+)@([0-9]{1,18})", text)
    if not with_step and re.search(r"@(-?[\d.]*|(checkpoint|step|global_step)\S*)$", text):
        raise InputError(f"{flag} {text}: write RUN_ID or RUN_ID@STEP, with a whole number as STEP.")
    return (with_step[1], int(with_step[2])) if with_step else (text, None)


def _weights(text: str) -> dict[str, float]:
    pairs = [item.rpartition("=") for item in text.split(",")]
    with suppress(ValueError):
        weights = {name.strip().removeprefix("rewards/"): float(weight) for name, _, weight in pairs}
        if "" not in weights and len(weights) == len(pairs) and all(map(math.isfinite, weights.values())):
            return weights
    raise InputError("--reward-weights takes each reward function once, with a number, as in accuracy=1,format=0.2.")
