"""Read a file of settings, in JSON, YAML or TOML."""

import json
import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from hubpub.errors import InputError
from hubpub.formats.text import open_text

_MAX_CHARACTERS = 2**22


class _SettingsLoader(yaml.SafeLoader):
    pass


# YAML 1.1 takes `1e-6` for text, where every trainer takes it for a number.
_SettingsLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]+$"), list("-+0123456789")
)
# `yaml.dump` writes this tag for a tuple.
_SettingsLoader.add_constructor("tag:yaml.org,2002:python/tuple", _SettingsLoader.construct_yaml_seq)  # type: ignore[type-var]


def read_settings(path: Path) -> dict[Any, Any]:
    with open_text(path) as file:
        text = file.read(_MAX_CHARACTERS + 1)
    if len(text) > _MAX_CHARACTERS:
        raise InputError(
            f"{path}: it is larger than {_MAX_CHARACTERS >> 20} MiB, which is the limit for settings.", path
        )
    if not isinstance(settings := _parsed(text, path), dict):
        raise InputError(
            f"{path}: it holds no settings. Write a JSON object, or YAML lines such as `beta: 0.04`.", path
        )
    return settings


def _parsed(text: str, path: Path) -> Any:
    if path.suffix == ".toml":
        try:
            return tomllib.loads(text)
        except (ValueError, RecursionError):
            raise InputError(f"{path}: it is not valid TOML. Mend the file.", path) from None
    # YAML refuses JSON that is indented with tabs.
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    try:
        return yaml.load(text, _SettingsLoader)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        # The parser's message quotes the line, which may hold a key.
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(f"{place}: it is neither JSON nor plain YAML. Mend the file.", path) from None
