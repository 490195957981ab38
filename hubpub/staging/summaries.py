"""Choose what is safe to publish of a run's own summary: numbers and plain remarks."""

import re
import socket
from collections.abc import Mapping
from typing import Any

from hubpub.metrics.settings import main_settings
from hubpub.privacy.homes import own_names
from hubpub.privacy.hyperparameters import HOST, is_secret_name, snake_case
from hubpub.privacy.prose import is_generations_prose
from hubpub.privacy.screen import Screen
from hubpub.privacy.withheld import Withheld

# In a key or a sentence, unlike in a setting, `pass@k` and a question mark are ordinary.
_ADDRESS = re.compile(
    rf"\w://|\w@[\w-]+\.[a-z]{{2}}|\b[a-z][\w-]*:\d{{4,5}}\b|(?<!\.)\b(?=\d)(?:{HOST})|\w(?=\.)(?:{HOST})"
)
# A key such as `acc@step100` or `actor.optim.lr` may look like these.
_PRIVATE_TEXT = re.compile(
    r"\w@(?!step|epoch|temp|ckpt)[a-z][\w-]{2}|\bwww\.|\w\.[\w-]+\.(?!py|pt|md|sh|gz|db|js|ts|pb|lr)[a-z]{2}\b(?!\.\w)"
    r"|(?i:(passw(or)?d|secret|api[_-]?key)\s*[=:]|\b(\w*(auth|access|api|hf)_)?token=)"
    r"|(?i:--[\w-]*(passw(or)?d|secret|key|token) )"
)
# Nothing in the text itself shows that `gpu-17` is a host, or `ada` a person.
_WHO_OR_WHERE = re.compile(
    r"(.*[_/. ])?(host|node|nodelist|machine|server|cluster|partition|addr|address|ip|endpoint|url|user|login|account"
    r"|owner|author|creator|contact|maintainer|experimenter|researcher|entity|e_?mail|phone|fqdn|cwd|wandb_run"
    r"|(?!stopped|ended|sorted|grouped|ordered|ranked|selected|scaled|normali[sz]ed)([a-z]+ed|run|written|made)_by)"
    r"(_?(name|id|list|path))?s?"
)
# `tests_pass` and `num_token` are counts.
_SECRET_NUMBER = re.compile(r"passw|secret|api_?key|(^|_)(pin|otp|pwd)$")
_SETTINGS = re.compile(
    r"((train|trainer|training|run|script|model|lora|peft|reward|grpo|ppo)_)?"
    r"(hyperparam(eter)?s|h?params|config|cfg|args|arguments|settings)(?P<below>[./].*)?"
)
_COUNTS_BELOW = 1000
_LEFT_OUT = object()


def publishable_summary(summary: Mapping[str, Any], withheld: Withheld, screen: Screen) -> dict[str, Any]:
    """The screen records the names of the other fields."""
    left_out = screen.private_names
    own = {name for name in (*own_names(), socket.gethostname().partition(".")[0]) if len(name) > 3} - {"localhost"}

    def says_who_or_where(text: str) -> bool:
        return bool(_ADDRESS.search(text)) or any(re.search(rf"\b{re.escape(name)}\b", text) for name in own)

    def kept(value: Any, path: tuple[str, ...]) -> Any:
        if path and (says_who_or_where(path[-1]) or (withheld.no_hyperparameters and _are_settings(path[-1], value))):
            return _LEFT_OUT
        if type(value) is dict:
            fields = {key: kept(item, (*path, key)) for key, item in value.items()}
            left_out.update("/".join((*path, key)) for key, item in fields.items() if item is _LEFT_OUT)
            return {key: item for key, item in fields.items() if item is not _LEFT_OUT}
        if type(value) is list:
            items = [item for item in (kept(item, path) for item in value) if item is not _LEFT_OUT]
            left_out.update(["/".join(path)] if len(items) < len(value) else [])
            return items if items or not value else _LEFT_OUT
        keys = list(map(snake_case, path))
        if type(value) is not str:
            is_secret = type(value) is int and value >= _COUNTS_BELOW and any(map(_SECRET_NUMBER.search, keys))
            return _LEFT_OUT if is_secret else value
        if withheld.metrics_only and any(map(is_generations_prose, keys)):
            return _LEFT_OUT
        is_named_so = any(is_secret_name(key) or _WHO_OR_WHERE.fullmatch(key) for key in keys)
        return _LEFT_OUT if is_named_so or says_who_or_where(value) or _PRIVATE_TEXT.search(value) else value

    result: dict[str, Any] = kept(dict(summary), ())
    return result


def _are_settings(key: str, value: Any) -> bool:
    """`params` may be a count."""
    found = _SETTINGS.fullmatch(key.lower())
    return bool(found and (found["below"] or type(value) in (dict, list, str))) or bool(main_settings({key: value}))
