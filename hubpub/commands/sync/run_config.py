"""Write the config that publishes one output folder, from the options of the two pushes."""

import glob
import json
from collections.abc import Iterable, Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from hubpub.commands.sync.keys import CHECKPOINTS, GENERATIONS, KEYS
from hubpub.errors import InputError
from hubpub.wording import nearest

OwnOptions = Mapping[str, Any] | bool


def config_for_run(folder: Path, shared: Mapping[str, Any], generations: OwnOptions, checkpoints: OwnOptions) -> str:
    """Its paths are absolute, so that the config may lie anywhere."""
    tables = {kind: own for kind, own in ((GENERATIONS, generations), (CHECKPOINTS, checkpoints)) if own is not False}
    known = {key for kind in tables for key in KEYS[kind]} - {"paths"}
    if not tables:
        raise InputError("With generations=False and checkpoints=False, there is nothing to publish.")
    for key in shared.keys() - known:
        advice = "Set HF_TOKEN, or run `hf auth login`." if key.endswith("token") else nearest(key, known)
        raise InputError(f"`{key}` is not an option of the pushes that are made. {advice}")
    if "tag" in shared and len(tables) > 1:
        raise InputError(
            "`tag` is a keyword for a dataset, and a git tag for a model. "
            "Put it in generations={...} or checkpoints={...}."
        )
    lines = []
    for kind, own in tables.items():
        values = {key: value for key, value in shared.items() if key in KEYS[kind] and value is not None}
        if "to_dir" in values and len(tables) > 1:
            values["to_dir"] = Path(values["to_dir"], kind)
        values |= {**({} if isinstance(own, bool) else own), "paths": [glob.escape(str(folder.absolute()))]}
        lines.append(f"[[{kind}]]")
        for key, value in values.items():
            is_path = KEYS[kind].get(key) == Path | None and isinstance(value, str | PathLike)
            if value is not None:
                lines.append(f"{toml(key)} = {toml(Path(value).expanduser().absolute() if is_path else value)}")
    return "\n".join(lines) + "\n"


def toml(value: object) -> str:
    """Text, a number, a path or a list of them. JSON spells these as TOML does, but for one character."""

    def plain(other: object) -> object:
        if isinstance(other, PathLike):
            return fspath(other)
        if isinstance(other, Iterable):
            return list(other)
        raise InputError(f"An option cannot be a {type(other).__name__}. Give text, a number, a path or a list.")

    return json.dumps(value, ensure_ascii=False, default=plain).replace("\x7f", "\\u007f")
