"""The keys of a config's tables, which are the options of the two push commands."""

import os
from dataclasses import dataclass, fields
from pathlib import Path

from hubpub.commands.push_checkpoint import PushCheckpointOptions
from hubpub.commands.push_generations import PushGenerationsOptions
from hubpub.wording import nearest

GENERATIONS, CHECKPOINTS = "generations", "checkpoints"


@dataclass(frozen=True, kw_only=True)
class SyncCheckpointOptions(PushCheckpointOptions):
    prepare: tuple[str, ...] | None = None


# These are flags of `hubpub sync`, for the whole pass.
_FLAGS = ("every", "dry_run", "json")
# Each table's keys, with their types.
KEYS = {
    kind: {option.name: option.type for option in fields(options_class) if option.name not in _FLAGS}
    for kind, options_class in ((GENERATIONS, PushGenerationsOptions), (CHECKPOINTS, SyncCheckpointOptions))
}


def expanded(path: str | Path, config_folder: Path) -> Path:
    return config_folder / os.path.expanduser(path)  # noqa: PTH111 (never raises)


def advice_on_key(key: str, kind: str | None) -> str:
    """Advice for a key that is unknown in a table of this `kind`, or outside any table if `kind` is None."""
    if key in _FLAGS:
        return f"Give `hubpub sync` the flag --{key.replace('_', '-')} instead."
    if key.lower().endswith("token"):
        return "Keep tokens out of this file: set HF_TOKEN, or run `hf auth login`."
    if homes := [f"[[{other}]]" for other, keys in KEYS.items() if key in keys]:
        return f"It belongs in a {' or '.join(homes)} table."
    return nearest(key, KEYS[kind] if kind else [*KEYS, "format_version"])
