"""Choose what is safe to publish of a run's own summary: numbers and plain remarks."""

import re
import socket
from collections.abc import Mapping
from typing import Any

from hubpub.privacy.homes import own_names
from hubpub.privacy.hyperparameters import HOST, is_secret_name, snake_case

# In a sentence, unlike in a setting, `pass@1` and a question mark are ordinary.
_ADDRESS = re.compile(
    rf"\w://|[\w.+-]@[\w-]*[a-z]|\b[a-z][\w-]*:\d{{4,5}}\b|(?<!\.)\b(?=\d)(?:{HOST})|\w(?=\.)(?:{HOST})"
)
# Nothing in the text itself shows that `gpu-17` is a host, or `ada` a person.
_WHO_OR_WHERE = re.compile(
    r"(.*[_/. ])?(host|node|nodelist|machine|server|cluster|partition|addr|address|ip|endpoint|url|user|login|account"
    r"|owner|author|creator|contact|maintainer|entity|e_?mail|phone|by)(_?(name|id|list))?s?"
)
_COUNTS_BELOW = 1000
_LEFT_OUT = object()


def publishable_summary(summary: Mapping[str, Any], left_out: set[str]) -> dict[str, Any]:
    """Adds the names of the other fields to `left_out`."""
    own = {name for name in (*own_names(), socket.gethostname().partition(".")[0]) if len(name) > 3} - {"localhost"}

    def says_who_or_where(text: str) -> bool:
        return bool(_ADDRESS.search(text)) or any(re.search(rf"\b{re.escape(name)}\b", text) for name in own)

    def kept(value: Any, path: tuple[str, ...]) -> Any:
        if path and says_who_or_where(path[-1]):
            return _LEFT_OUT
        if type(value) is dict:
            fields = {key: kept(item, (*path, key)) for key, item in value.items()}
            left_out.update("/".join((*path, key)) for key, item in fields.items() if item is _LEFT_OUT)
            return {key: item for key, item in fields.items() if item is not _LEFT_OUT}
        if type(value) is list:
            items = [item for item in (kept(item, path) for item in value) if item is not _LEFT_OUT]
            left_out.update(["/".join(path)] if len(items) < len(value) else [])
            return items if items or not value else _LEFT_OUT
        is_secret = any(map(is_secret_name, path))
        if type(value) is str:
            is_personal = any(_WHO_OR_WHERE.fullmatch(snake_case(key)) for key in path)
            return _LEFT_OUT if is_secret or is_personal or says_who_or_where(value) else value
        # `"pass": 12` is a count, and `"pin": 4821` is not.
        return _LEFT_OUT if is_secret and type(value) is int and value >= _COUNTS_BELOW else value

    result: dict[str, Any] = kept(dict(summary), ())
    return result
