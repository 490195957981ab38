"""The keys of a config's tables, which are the options of the two push commands."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from hubpub.commands.push_checkpoint import PushCheckpointOptions
from hubpub.commands.push_generations import PushGenerationsOptions
from hubpub.runtime.options import CommandLine, Text, Texts, option_types
from hubpub.wording import nearest

GENERATIONS, CHECKPOINTS = "generations", "checkpoints"


@dataclass(frozen=True, kw_only=True)
class SyncCheckpointOptions(PushCheckpointOptions):
    prepare: CommandLine = None


KEYS = {GENERATIONS: option_types(PushGenerationsOptions), CHECKPOINTS: option_types(SyncCheckpointOptions)}
_FLAGS = ("every", "dry_run", "json")


def converted(value: object, key_type: Any, config_folder: Path) -> Any:
    """A TOML value as its option's type. Raises `msgspec.ValidationError` if it does not fit."""
    listed = [value] if key_type is Texts and isinstance(value, str) else value
    return msgspec.convert(
        listed, key_type, dec_hook=lambda _, path: expanded(str(msgspec.convert(path, Text)), config_folder)
    )


def description(key_type: Any) -> str:
    return str(key_type.__metadata__[0].description)


def expanded(path: str, config_folder: Path) -> Path:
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
