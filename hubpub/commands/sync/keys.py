"""The keys of a config's tables, and the values that each takes."""

import difflib
from collections.abc import Callable, Iterable
from typing import NamedTuple

GENERATIONS, CHECKPOINTS = "generations", "checkpoints"


class ValueType(NamedTuple):
    described: str
    fits: Callable[[object], bool]


def _is_text(value: object) -> bool:
    return type(value) is str and value != "" and "\0" not in value


def _is_list(value: object, fits: Callable[[object], bool]) -> bool:
    return type(value) is list and all(map(fits, value))


def _is_step(value: object) -> bool:
    return type(value) is int and value >= 0


TEXT = ValueType("text in quotes, and not empty", _is_text)
PATH = ValueType("a path in quotes", _is_text)
SWITCH = ValueType("true or false, without quotes", lambda value: type(value) is bool)
STEP = ValueType("a whole number, without quotes", _is_step)
TEXTS = ValueType(
    'text or a list of texts, as in ["a", "b"]', lambda value: _is_text(value) or _is_list(value, _is_text)
)
STEPS = ValueType(
    '"all", "last", "best" or a list such as [100, 200]',
    lambda value: _is_text(value) or _is_step(value) or _is_list(value, _is_step),
)
COMMAND = ValueType(
    'a list of arguments, since no shell runs it, as in ["python", "merge.py", "{source}", "{target}"]',
    lambda value: _is_list(value, lambda argument: argument == "" or _is_text(argument)),
)

_SHARED = {
    "paths": TEXTS,
    "repo_id": TEXT,
    "to_dir": PATH,
    "revision": TEXT,
    "public": SWITCH,
    "run_id": TEXT,
    "replace": SWITCH,
}
KEYS = {
    GENERATIONS: _SHARED
    | dict.fromkeys(("source_model", "chain_id", "parent", "format", "step_column", "reward_column"), TEXT)
    | dict.fromkeys(("skip_bad_lines", "redact_secrets", "allow_secrets"), SWITCH),
    CHECKPOINTS: _SHARED
    | dict.fromkeys(("label", "layout", "base_model", "license", "dtype", "tag"), TEXT)
    | dict.fromkeys(("license_file", "compare_to", "training_view"), PATH)
    | dict.fromkeys(("dataset", "include"), TEXTS)
    | {"steps": STEPS, "step": STEP, "allow_non_finite": SWITCH, "prepare": COMMAND},
}
_FLAGS = ("every", "dry_run", "json")


def advice_on_key(key: str, kind: str | None) -> str:
    """What to do about a key that is unknown in a table of this kind, or outside any table."""
    if key in _FLAGS:
        return f"Give `hubpub sync` the flag --{key.replace('_', '-')} instead."
    if key.lower().endswith("token"):
        return "Keep tokens out of this file: set HF_TOKEN, or run `hf auth login`."
    if homes := [f"[[{other}]]" for other, keys in KEYS.items() if key in keys]:
        return f"It belongs in a {' or '.join(homes)} table."
    return nearest(key, KEYS[kind] if kind else [*KEYS, "format_version"])


def nearest(name: str, known: Iterable[str]) -> str:
    names = sorted(known)
    close = difflib.get_close_matches(name.lower(), names, 1, 0.5)
    return f"Did you mean `{close[0]}`?" if close else f"Use one of: {', '.join(names)}."
