"""Fingerprints of the settings that are withheld, so that runs which differ in one are not taken for seeds.

Pushes from any machine must agree on them, so they have no secret key. They have only 16 bits instead, which many
values share. A secret gets none. A setting that the user dropped gets a keyed one, as its few values could be tried.
"""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from hubpub.dataset.records import Details
from hubpub.metrics.groups import DROPPED
from hubpub.metrics.settings import is_incidental, is_seed, is_time, spelt
from hubpub.privacy import hyperparameters, secret_scan
from hubpub.privacy.homes import HomePaths
from hubpub.privacy.local_key import local_key
from hubpub.privacy.withheld import Withheld
from hubpub.run import Fingerprints

_DIGITS = 4
_MOST_ITEMS = 1000
_START = "initial_checkpoint"
_WHO_OR_WHERE = re.compile(
    r"(.*[._])?(host(name)?|addr(ess)?|ip|e?_?mail|entity|cwd|nodelist)s?"
    r"|(.*\.)?((ray_)?(head|master)(_node)?|(node|pod)(_name)?|machine|server|cluster|user(_?name)?|login|account|owner|author)s?"
    r"|partition"
)
# These only look like the names of secrets.
_TASK = re.compile(r"(?<![^.])env(?=$|\.[a-z])")
_COLUMN_OR_WORD = re.compile(r"(reward|prompt|input|output|label|answer|response|metric|stop)_(key|token)s?$")
_TIME = r"\d{4}\D?\d\d\D?\d\d[T _/-]\d\d\D?\d\d(\D?\d\d)?"
_OF_ONE_LAUNCH = re.compile(
    rf"{_TIME}[\d:._+ Z-]*(UTC)?|\w{{3}} \w{{3}} +\d+ [\d:]{{8}}.*|[0-9a-f]{{8}}(-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}"
    r"|[\w.+-]+@[\w.-]+|[\w.-]+:\d{4,5}|\d+(\.\d+){3}|1[5-9]\d{8}(\.\d+)?"
)
_SERVER = re.compile(r"\b(https?|tcp|ray|grpc)://[^/]*")
# A URL's query, an object's address and a job's folder.
_LAUNCH_IN_TEXT = re.compile(
    r"(?<=\w)\?\w+=\S*$| at 0x[0-9a-f]+|(?<=/)(job|slurm)[\w.-]*?\d{3,}(?=/)"
    r"|(scratch|tmp|jobs?)/([a-z]\w*\.)?\d{5,}(\.\d+)?(?=/)",
    re.IGNORECASE,
)
# ms-swift records whole objects as Python prints them.
_OBJECT, _FIELD = re.compile(r"[A-Z]\w*\("), re.compile(r"""\b(\w+)=('[^']*'|"[^"]*"|[^\s,()]*)""")
# Under such a key, a time or `name:500` says which data or model it is.
_INPUT = re.compile(r"model|data|split|train|val|init|base|sft|ckpt|checkpoint|adapter|prompt|reward(?!.*server)")


def taken(logged: Mapping[str, Any], near: Path, withheld: Withheld) -> Fingerprints:
    """Those of the flat settings that are not published whole."""
    safe, homes = hyperparameters.publishable(logged, near), HomePaths(with_own=False)
    seeds = "|".join(str(value) for key, value in safe.items() if is_seed(key) and type(value) is int)
    own_seed = re.compile(rf"(?<=seed)[-_=]?({seeds})(?!\d)", re.IGNORECASE)

    def impersonal(text: str) -> str:
        return own_seed.sub("", homes.in_name(text))

    by_key, unnamed = {}, []
    for name, value in sorted(logged.items()):
        key = _START if _starts_from_another_run(name, logged, near) else name
        is_whole = key in safe and safe[key] == value
        texts = [] if is_whole else list(islice(_telling_texts(key, value, impersonal), _MOST_ITEMS))
        if texts and hyperparameters.is_plain_key(key):
            by_key[key] = _fingerprint(key, texts)
        elif texts:
            unnamed.append((key, texts))
    return under_rules(Fingerprints(by_key, _fingerprint(unnamed), len(unnamed)), safe, withheld)


def under_rules(known: Fingerprints, settings: Mapping[str, Any], withheld: Withheld) -> Fingerprints:
    """`settings` are those that would be published without the rules."""
    telling = {key: spelt(value) for key, value in sorted(settings.items()) if _may_matter(key) and not is_time(value)}
    by_key = dict(known.by_key)
    for key in filter(withheld.drops, sorted(key for key in {*by_key, *telling} if not key.startswith(DROPPED))):
        values = by_key.pop(key, None), telling.pop(key, None)
        # Under another user's key the name differs too, so such runs are never taken for seeds.
        by_key[DROPPED + _fingerprint(local_key(), key)] = _fingerprint(local_key(), key, values)
    known = replace(known, by_key=dict(sorted(by_key.items())))
    if not withheld.no_hyperparameters or not (known.by_key or telling):
        return known
    # With no key and no value published, there is no short list to try.
    count = known.in_rest + len(known.by_key) + len(telling)
    return Fingerprints({}, _fingerprint(known.rest, known.by_key, telling), count) if known.rest else Fingerprints()


def updated(old: Details, settings: Mapping[str, Any], new: Fingerprints) -> Fingerprints:
    """Published fingerprints stay while the source has fewer settings, as when its checkpoints are deleted."""

    def size(settings: Mapping[str, Any], known: Fingerprints) -> int:
        return len({*filter(_may_matter, settings), *known.by_key}) + known.in_rest

    # A push from another machine must not change them back and forth.
    if dropped := {key: one for key, one in old.fingerprints.by_key.items() if key.startswith(DROPPED)}:
        others = {key: one for key, one in new.by_key.items() if not key.startswith(DROPPED)}
        is_other_key = len(others) < len(new.by_key) and dropped.keys().isdisjoint(new.by_key)
        new = replace(new, by_key=dict(sorted((others | dropped).items()))) if is_other_key else new
    if size(settings, new) >= size(old.hyperparameters, old.fingerprints):
        return new
    return replace(old.fingerprints, by_key=dict(sorted((old.fingerprints.by_key | new.by_key).items())))


def _starts_from_another_run(key: str, logged: Mapping[str, Any], near: Path) -> bool:
    """A run that resumes from its own checkpoint is the same experiment as one that never stopped."""
    path = logged[key]
    if not re.search(r"resume_(from|path|ch|ck)|^load$", key) or not isinstance(path, str) or "/" not in path:
        return False
    names = (one for name, one in logged.items() if isinstance(one, str) and name != key and is_incidental(name))
    return {near.stem, near.name, *(Path(name).name for name in names)}.isdisjoint(Path(path).parts[-3:])


def _may_matter(key: str) -> bool:
    return not is_incidental(key) and not is_seed(key)


def _telling_texts(key: str, value: Any, impersonal: Callable[[str], str]) -> Iterator[str]:
    """What is left of a value without whatever differs between seeds of one experiment."""
    name = hyperparameters.snake_case(key)
    is_secret = hyperparameters.is_secret_name(_COLUMN_OR_WORD.sub("word", _TASK.sub("task", key)))
    if is_secret or _WHO_OR_WHERE.fullmatch(name) or not _may_matter(key):
        return
    if isinstance(value, Mapping):
        for inner, item in sorted(hyperparameters.flattened(value).items()):
            yield from (f"{inner}={text}" for text in _telling_texts(f"{key}.{inner}", item, impersonal))
    elif isinstance(value, list | tuple):
        yield from (text for item in value[:_MOST_ITEMS] for text in _telling_texts(key, item, impersonal))
    elif isinstance(value, float | bool) or (type(value) is int and abs(value) < 2**64):
        yield spelt(value)
    elif isinstance(value, str) and not secret_scan.holds_secret(value):
        # Each job may have a node of its own, such as `node17:8003`. In `judge-7b` the number is a size.
        text = _SERVER.sub(lambda server: re.sub(r"\d+(?![\dA-Za-z])", "", server[0]), impersonal(value))
        if _OBJECT.match(text):
            text = _FIELD.sub(lambda field: field[0] if _is_telling_field(field[1]) else "", text)
        if not _INPUT.search(name):
            text = "" if _OF_ONE_LAUNCH.fullmatch(text) else re.sub(_TIME, "", text)
        yield from filter(None, [_LAUNCH_IN_TEXT.sub("", text).removeprefix("./").rstrip("/")])


def _is_telling_field(key: str) -> bool:
    return _may_matter(key) and not hyperparameters.is_secret_name(key) and not _WHO_OR_WHERE.fullmatch(key)


def _fingerprint(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:_DIGITS]
