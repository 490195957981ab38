"""Write the config that publishes one output folder, from the options of the two pushes."""

import glob
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from hubpub.commands.sync.tables import KEYS
from hubpub.errors import InputError
from hubpub.runtime.options import converted
from hubpub.wording import nearest

Options = Mapping[str, Any]


def tables_for_run(shared: Options, **pushes: Options | bool) -> dict[str, Options]:
    """The checked options of each push that is made. `pushes` has each kind's own options, or whether it is made."""
    made = {kind: {} if options is True else options for kind, options in pushes.items() if options is not False}
    if not made:
        raise InputError("With generations=False and checkpoints=False, there is nothing to publish.")
    if shared.get("tag") is not None and len(made) > 1:
        raise InputError(
            "`tag` is a keyword for a dataset, and a git tag for a model. "
            "Put it in generations={...} or checkpoints={...}."
        )
    shared = _checked_options(shared, made)
    tables: dict[str, Options] = {}
    for kind, options in made.items():
        values = {key: value for key, value in shared.items() if key in KEYS[kind]}
        if values.get("to_dir") and len(made) > 1:
            values["to_dir"] /= kind
        tables[kind] = values | _checked_options(options, [kind])
    return tables


def _checked_options(options: Options, kinds: Iterable[str]) -> dict[str, Any]:
    known = {key: annotation for kind in kinds for key, annotation in KEYS[kind].items() if key != "paths"}
    for key in options.keys() - known:
        advice = "Set HF_TOKEN, or run `hf auth login`." if key.endswith("token") else nearest(key, known)
        raise InputError(f"`{key}` is not an option for {' or '.join(kinds)}. {advice}")
    return {key: None if value is None else converted(f"`{key}`", value, known[key]) for key, value in options.items()}


def config_for_run(folder: Path, tables: Mapping[str, Options]) -> str:
    """Its paths are absolute, so that the config may lie anywhere."""
    lines = []
    for kind, options in tables.items():
        lines += [f"[[{kind}]]", f"paths = {toml([glob.escape(str(folder.absolute()))])}"]
        for key, value in options.items():
            if value is not None:
                lines.append(
                    f"{key} = {toml(str(value.expanduser().absolute()) if isinstance(value, Path) else value)}"
                )
    return "\n".join(lines) + "\n"


def toml(value: object) -> str:
    """Text, a number or a list of them. JSON spells these as TOML does, but for one character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
