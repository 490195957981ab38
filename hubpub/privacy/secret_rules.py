"""The kinds of secret that hubpub recognises, as a table."""

import json
import os
import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple
from urllib.parse import quote

from hubpub.privacy import private_keys
from hubpub.privacy.homes import own_homes
from hubpub.privacy.local_paths import is_rooted
from hubpub.privacy.placeholders import is_filler, is_made_up, is_placeholder, looks_random

HF_TOKEN, GITHUB_TOKEN, PRIVATE_KEY = "Hugging Face token", "GitHub token", "private key"
HOME_FOLDER = "home folder"


class Rule(NamedTuple):
    kind: str
    # Every match holds one of these, so a fast search rules out clean text. Each has three characters or more.
    clues: tuple[str, ...]
    # For both Python and Arrow's RE2, so it has no look-around. The group `value`, if any, is the part to mask.
    # A value that repeats the group `user` is no secret.
    pattern: str
    is_real: Callable[[str], bool] = lambda value: not is_filler(value)
    # The match must start a word, so that `task-...` is no `sk-` key.
    starts_word: bool = True


def _is_glued_token(token: str) -> bool:
    """After another word, only a token's capitals tell it from a name such as rlhf_<hash>."""
    return token != token.lower() and not is_filler(token)


def _is_sk_key(token: str) -> bool:
    """A key has one long unbroken run, or capitals and digits. A name such as sk-learn-compatible-... has neither."""
    is_mixed = len(token) > 42 and token != token.lower() and any(map(str.isdigit, token))
    return bool(is_mixed or re.search(r"[A-Za-z0-9]{20}", token)) and not is_filler(token)


def _is_password(password: str) -> bool:
    is_variable = re.fullmatch(r"[A-Z]+(_[A-Z]+)+", password)
    # As in http://localhost:3000?email=a@b.org
    is_port = re.match(r"\d{1,5}[?#,]", password)
    return len(password) >= 6 and not is_variable and not is_port and not is_placeholder(password)


def _is_aws_secret(value: str) -> bool:
    """Beside an access key id. A commit hash has 40 characters too, and no capitals."""
    value = private_keys.unescaped(value)
    return len(value) == 40 and value != value.lower() and looks_random(value) and not is_filler(value)


def _is_random(value: str) -> bool:
    # A path may follow the key, as in a URL.
    value = first[0] if (first := re.match(r"[\w-]{32,}", value)) else value
    is_hex = re.fullmatch(r"[0-9a-f]+", value)
    return bool(is_hex or looks_random(value)) and not is_made_up(value) and not is_filler(value)


def _after(name: str, value: str) -> str:
    """A value after its name, as in `NAME=v`, `"name": "v"`, `environ["NAME"] = "v"`, `--name v` or `the name is v`."""
    between = r"""(?:\\+[nrt]|[\\"'`\]\s=:,>(|*]|\[None\]|&quot;|(?:is|str|value)\b|:-|[rbf]["']){1,64}"""
    return rf"(?i:{name}){between}(?P<value>{value})"


_B64, _ALNUM, _URLSAFE = private_keys.BASE64, "[A-Za-z0-9]", "[A-Za-z0-9_-]"
_AWS_ID = "(?:AKIA|ASIA)[A-Z0-9]{16}"
# In small letters these words are too common to be clues, so each has the end of the word before it.
_KEY = ("KEY", "Key", "_key", "-key", "s key", "pikey", "etkey", "sskey", "ntkey")
_TOKEN = ("TOKEN", "Token", "_token", "-token", "sstoken", "htoken", "itoken", "ntoken")
_SECRET = ("_secret", "SECRET", "Secret")
_GITHUB = ("ghp_", "gho_", "ghu_", "ghs_", "ghr_")
_WANDB = ("wandb", "WANDB", "Wandb", "WandB", "W&B")

# Where two rules match the same text, the earlier one names it.
RULES = (
    Rule(PRIVATE_KEY, private_keys.CLUES, private_keys.SIGN, starts_word=False),
    Rule(
        HF_TOKEN,
        ("hf_", "api_org_"),
        rf"hf_(?:oauth|jwt)_[A-Za-z0-9_.-]{{29,}}{_URLSAFE}|(?:hf|api_org)_{_ALNUM}{{30,}}",
    ),
    Rule(HF_TOKEN, ("hf_",), rf"hf_{_ALNUM}{{34,40}}\b", _is_glued_token, starts_word=False),
    Rule(GITHUB_TOKEN, _GITHUB, rf"gh[pousr]_{_ALNUM}{{30,}}"),
    Rule(GITHUB_TOKEN, _GITHUB, rf"gh[pousr]_{_ALNUM}{{34,40}}\b", _is_glued_token, starts_word=False),
    Rule(GITHUB_TOKEN, ("github_pat_",), r"github_pat_\w{40,}", starts_word=False),
    Rule("GitLab token", ("glpat-", "gldt-", "glrt-", "glptt-"), rf"gl(?:pat|dt|rt|ptt)-{_URLSAFE}{{20,}}(?:\.\w+)*"),
    Rule("AWS access key", ("AKIA", "ASIA"), rf"(?P<value>{_AWS_ID})(?:[^A-Za-z0-9]|$)"),
    Rule(
        "AWS secret key",
        _KEY + _SECRET,
        _after(r"secret[_ -]?access[_ -]?key|aws_secret(?:_key)?", _B64 + "{40,}"),
        starts_word=False,
    ),
    # A credentials CSV, or a call with both, has no name before the secret.
    Rule(
        "AWS secret key",
        ("AKIA", "ASIA"),
        rf"{_AWS_ID}(?s:.{{0,120}}?)(?:\\+[nrt]|[^A-Za-z0-9+/\\])(?P<value>{_B64}{{40,}})",
        _is_aws_secret,
    ),
    Rule(
        "AWS secret key",
        ("AKIA", "ASIA"),
        rf"(?P<value>{_B64}{{40}})(?:\\+[nrt]|[^A-Za-z0-9+/]){{1,16}}{_AWS_ID}",
        _is_aws_secret,
    ),
    Rule(
        "AWS session token",
        _TOKEN,
        _after(r"aws_se\w+_token|session_?token|amz-security-token", rf"(?:{_B64}|%3D){{60,}}=*"),
        starts_word=False,
    ),
    Rule(
        "AWS session token", ("oJb3JpZ2lu", "oGZXIvYXdz"), rf"(?:[A-Z][Qwg]oJb3JpZ2lu|F[wQ]oGZXIvYXdz){_B64}{{40,}}=*"
    ),
    Rule("W&B key", ("wandb",), r"wandb_v1_[\w-]{30,}"),
    Rule(
        "W&B key",
        _WANDB,
        _after(
            r"use_wandb|w(?:and|&)b(?s:.{0,60}?)(?:key|token|login|password)(?: --\w+)?", r"(?:local-)?[0-9a-f]{40}\b"
        ),
        starts_word=False,
    ),
    Rule("OpenAI-style API key", ("sk-",), rf"sk-{_URLSAFE}{{20,}}", _is_sk_key),
    Rule("Groq key", ("gsk_",), rf"gsk_{_ALNUM}{{40,}}"),
    Rule("xAI key", ("xai-",), rf"xai-{_ALNUM}{{40,}}"),
    Rule("NVIDIA key", ("nvapi-",), rf"nvapi-{_URLSAFE}{{40,}}"),
    Rule("Stripe key", ("k_live_", "k_test_", "whsec_"), rf"(?:[sr]k_(?:live|test)|whsec)_{_ALNUM}{{24,}}"),
    Rule("PyPI token", ("pypi-",), rf"pypi-Ag{_URLSAFE}{{40,}}"),
    Rule("npm token", ("npm_",), rf"npm_{_ALNUM}{{36,}}"),
    Rule("Google API key", ("AIza",), rf"AIza{_URLSAFE}{{35,}}"),
    Rule(
        "Google OAuth token",
        ("ya29.", "1//0", "GOCSPX-"),
        rf"(?:ya29\.(?:\w\.)?|1//0|GOCSPX-){_URLSAFE}{{24,}}(?:\.{_URLSAFE}+)*",
    ),
    Rule("Slack token", ("xox", "xapp-"), r"(?:xox[abprs]-\d{6,}|xapp-\d)-[A-Za-z0-9-]{16,}"),
    Rule(
        "Slack webhook",
        ("hooks.slack",),
        r"hooks\.slack\.com\\?/(?:services|workflows|triggers)\\?/(?P<value>[\w/\\]{29,}\w)",
        starts_word=False,
    ),
    Rule(
        "Azure key",
        _KEY,
        _after(r"AccountKey|account_key|SharedAccessKey|azure\w{0,30}key|subscription[_-]key", _B64 + "{32,}=*"),
        starts_word=False,
    ),
    Rule("Azure key", ("JQQJ99",), rf"{_ALNUM}{{52}}JQQJ99{_ALNUM}{{18,}}"),
    Rule("Azure key", ("7Q~", "8Q~"), r"[\w~.-]{3}[78]Q~[\w~.-]{31,34}"),
    Rule("Azure SAS signature", ("sig=",), r"sig=(?P<value>[A-Za-z0-9%+/]{40,}=?)"),
    Rule("JWT", (".eyJ",), rf"eyJ{_URLSAFE}{{8,900}}\.eyJ{_URLSAFE}{{4,}}\.{_URLSAFE}{{16,}}"),
    Rule(
        "password in a URL",
        ("://",),
        r"""://(?P<user>[^\s/:"'`\\]*):(?P<value>[^\s/"'`\\]+)@[\w\[{$<]""",
        _is_password,
        starts_word=False,
    ),
    Rule(
        "API key",
        (*_KEY, *_TOKEN, *_SECRET, "earer", "BEARER"),
        _after(
            r"api[_-]?key|secret_?key|client_secret|(?:access|auth|api)[_-]?token|\bBearer",
            rf"(?:{_B64}|[_-]){{32,}}(?:\.{_URLSAFE}{{8,}})*=*",
        ),
        _is_random,
        starts_word=False,
    ),
)

_SECRET_NAME = re.compile(r".*_(KEY|TOKEN|SECRET)|.*PASSWORD.*", re.IGNORECASE)
_SHORTEST_VALUE = 12
_CLUE_LENGTH = 16


def current_rules() -> tuple[Rule, ...]:
    """The table, and a rule for each of this process's variables that is named like a secret. No table is complete."""
    names = sorted(filter(_is_secret_name, os.environ))
    return _with_variables(tuple((name, os.environ.get(name, "").strip()) for name in names))


def rules_with_home() -> tuple[Rule, ...]:
    """For text that is about to be published. A message or an option may name the user's home folder."""
    return (*current_rules(), *map(_home_rule, own_homes()))


@cache
def _home_rule(home: str) -> Rule:
    forms = (home, json.dumps(home)[1:-1], home.replace("/", "\\/"), home.replace("\\", "/"))
    # /home/ada.b and /home/adam are other people's.
    pattern = rf"(?P<value>{'|'.join(map(re.escape, forms))})(?:$|[^\w.-]|[.-]+(?:[^\w.-]|$))"
    return Rule(HOME_FOLDER, tuple(dict.fromkeys(forms)), pattern, lambda _: True, starts_word=False)


@cache
def _is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.fullmatch(name))


@cache
def _with_variables(variables: tuple[tuple[str, str], ...]) -> tuple[Rule, ...]:
    return (*RULES, *(_variable_rule(name, value) for name, value in variables if _may_be_secret(name, value)))


def _may_be_secret(name: str, value: str) -> bool:
    """Such names also hold settings: SSH_KEY=/a/path, EOS_TOKEN=<|endoftext|> and REWARD_KEY=critic/score/mean."""
    is_field = re.fullmatch(r"[a-z_./]+", value) and not re.search(
        r"API|ACCESS|AUTH|SECRET|PASS|TOKEN(?!S)", name.upper()
    )
    is_setting = is_field or (is_rooted(value) and not looks_random(value)) or re.fullmatch(r"<.*>|\[.*\]", value)
    is_text = value.encode(errors="replace").decode() == value
    return len(value) >= _SHORTEST_VALUE and is_text and not is_setting and not is_filler(value)


def _variable_rule(name: str, value: str) -> Rule:
    escaped = [json.dumps(value, ensure_ascii=is_ascii)[1:-1] for is_ascii in (False, True)]
    forms = {value, *escaped, *(json.dumps(text, ensure_ascii=False)[1:-1] for text in escaped), quote(value, safe="")}
    longest_first = sorted(forms, key=lambda form: (-len(form), form))
    return Rule(
        HF_TOKEN if name == "HF_TOKEN" else f"value of {name}",
        tuple(dict.fromkeys(form[:_CLUE_LENGTH] for form in longest_first)),
        "|".join(map(re.escape, longest_first)),
        lambda _: True,
        starts_word=False,
    )
