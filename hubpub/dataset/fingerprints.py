"""Fingerprints of the settings that are withheld, so that runs which differ in one are not taken for seeds.

Pushes from any machine must agree on them, so they have no secret key. They have only 16 bits instead, which countless
values share. What names a person, a host or a secret gets none.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from hubpub.dataset.records import Details
from hubpub.metrics.settings import FINGERPRINT, is_incidental, is_seed, spelt
from hubpub.privacy import hyperparameters, secret_scan
from hubpub.privacy.homes import HomePaths
from hubpub.privacy.withheld import Withheld
from hubpub.staging.summaries import WHO_OR_WHERE

_DIGITS = 4
_MOST_ITEMS = 1000
_OF_ONE_LAUNCH = re.compile(
    r"\d{4}\D?\d\d\D?\d\d[T _/-]\d\d\D?\d\d[\d:._+ Z-]*(UTC)?|\w{3} \w{3} +\d+ [\d:]{8}.*"
    r"|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
)
# A URL's host and query, a job's folder, and a seed.
_LAUNCH_IN_TEXT = re.compile(
    r"(?<=://)[^/]*|(?<=\w)\?\w+=\S*$|(?<=/)(job|slurm)[\w.-]*?\d{3,}(?=/)|(?<=seed)[-_=]?\d+", re.IGNORECASE
)


def taken(logged: Mapping[str, Any], near: Path, withheld: Withheld) -> dict[str, str]:
    """For each of these flat settings that is not published whole, its fingerprint under its key with a `#` before."""
    safe, homes = hyperparameters.publishable(logged, near), HomePaths()
    fingerprints, unnamed = {}, []
    for key, value in sorted(logged.items()):
        is_whole = key in safe and safe[key] == value
        texts = [] if is_whole else list(islice(_telling_texts(key, value, homes), _MOST_ITEMS))
        if texts and hyperparameters.is_plain_key(key):
            fingerprints[FINGERPRINT + key] = _fingerprint(key, texts)
        elif texts:
            unnamed.append(_fingerprint(key, texts))
    return under_rules({FINGERPRINT: _summed("0:0", unnamed), **fingerprints}, safe, withheld)


def under_rules(fingerprints: Mapping[str, str], settings: Mapping[str, Any], withheld: Withheld) -> dict[str, str]:
    """The settings that a rule takes share one fingerprint, under `#`. It is a sum, so a later rule can add to it."""

    def is_taken(key: str) -> bool:
        return bool(key) and (withheld.no_hyperparameters or withheld.drops(key))

    if not fingerprints:
        return {}
    kept = {key: one for key, one in fingerprints.items() if not is_taken(key.removeprefix(FINGERPRINT))}
    added = [one for key, one in fingerprints.items() if key not in kept]
    added += (
        _fingerprint(key, [spelt(value)]) for key, value in settings.items() if is_taken(key) and _may_matter(key)
    )
    return kept | {FINGERPRINT: _summed(fingerprints[FINGERPRINT], added)}


def updated(old: Details, settings: Mapping[str, Any], new: Mapping[str, str]) -> dict[str, str]:
    """Published fingerprints stay while the source has fewer settings, as when its checkpoints are deleted."""

    def known(settings: Mapping[str, Any], fingerprints: Mapping[str, str]) -> int:
        named = {*filter(_may_matter, settings)}
        return len(named) + len(fingerprints) + int(fingerprints[FINGERPRINT].partition(":")[0])

    if not old.fingerprints or known(settings, new) >= known(old.hyperparameters, old.fingerprints):
        return dict(new)
    return dict(sorted({**old.fingerprints, **new, FINGERPRINT: old.fingerprints[FINGERPRINT]}.items()))


def _may_matter(key: str) -> bool:
    return not is_incidental(key) and not is_seed(key)


def _telling_texts(key: str, value: Any, homes: HomePaths) -> Iterator[str]:
    """What is left of a value without whatever differs between seeds of one experiment."""
    # `env` may be the environment that is trained on, or the process's variables.
    name = re.sub(r"(^|\.)env(?=$|\.[a-z])", r"\1task", key)
    is_private = hyperparameters.is_secret_name(name) or WHO_OR_WHERE.fullmatch(hyperparameters.snake_case(key))
    if is_private or not _may_matter(key):
        return
    if isinstance(value, Mapping):
        for inner, item in sorted(hyperparameters.flattened(value).items()):
            yield from (f"{inner}={text}" for text in _telling_texts(f"{key}.{inner}", item, homes))
    elif isinstance(value, list | tuple):
        yield from (text for item in value[:_MOST_ITEMS] for text in _telling_texts(key, item, homes))
    elif not isinstance(value, str):
        yield from (
            [spelt(value)] if isinstance(value, float | bool) or (type(value) is int and abs(value) < 2**64) else []
        )
    elif value and not _OF_ONE_LAUNCH.fullmatch(value) and not secret_scan.holds_secret(value):
        yield _LAUNCH_IN_TEXT.sub("", homes.in_name(value)).removeprefix("./").rstrip("/")


def _fingerprint(key: str, texts: list[str]) -> str:
    return hashlib.sha256(ascii([key, texts]).encode()).hexdigest()[:_DIGITS]


def _summed(total: str, fingerprints: list[str]) -> str:
    """`total` is a count and a sum, as in `12:3fa2`."""
    count, _, digits = total.partition(":")
    summed = sum(int(one, 16) for one in (digits, *fingerprints)) % 16**_DIGITS
    return f"{int(count) + len(fingerprints)}:{summed:0{_DIGITS}x}"
