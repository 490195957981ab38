"""A task's version, for harnesses whose tasks take arguments."""

import json
import re
from typing import Any

from hubpub.naming import digest
from hubpub.privacy import hyperparameters
from hubpub.run import Row

# These differ between two evaluations of one task, and do not change it.
_OF_A_CLIENT = re.compile(r"(api_?key(_var)?|base_url|(hf|auth|access|api)_token|password|secret|cache_dir)$")
_CHOOSES_PROBLEMS = re.compile(r"(.*[._])?(subset|split|subject|category|lang(uage)?|difficulty|level)s?")
_WORD = re.compile(r"\w[\w-]{0,23}", re.ASCII)
_MOST_SHOWN = 3


def version_with(version: str | None, arguments: Row, hidden: Row) -> str | None:
    """Other arguments make another task, so they are part of its version, as in `1 (subset=algebra, #3fa2c1)`.

    Numbers and the names of subsets are shown. The others may be paths or keys, so like `hidden` they give a digest.
    """
    given, unseen = (
        sorted(pair for pair in hyperparameters.flattened(one).items() if not _OF_A_CLIENT.search(pair[0].lower()))
        for one in (arguments, hidden)
    )
    shown = [pair for pair in given if _is_shown(*pair)][:_MOST_SHOWN]
    parts = [f"{key}={value}" for key, value in shown]
    if rest := [pair for pair in given if pair not in shown] + unseen:
        parts.append(f"#{digest(json.dumps(rest, sort_keys=True))[:6]}")
    listed = ", ".join(parts)
    return f"{version} ({listed})" if version and listed else version or listed or None


def _is_shown(key: str, value: Any) -> bool:
    is_choice = type(value) is str and _CHOOSES_PROBLEMS.fullmatch(key) and _WORD.fullmatch(value)
    is_safe = hyperparameters.is_plain_key(key) and not hyperparameters.is_secret_name(key)
    return is_safe and bool(is_choice or isinstance(value, int | float))
