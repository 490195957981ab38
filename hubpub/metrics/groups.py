"""Group the chains that differ only by their seed, and label each group by the settings that tell it apart."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hubpub.errors import InputError
from hubpub.metrics.settings import FINGERPRINT, Settings, aligned, is_seed, spelt, varied
from hubpub.runtime.ordering import natural_order, split_by
from hubpub.wording import nearest

# These are compared like settings. The first stands for all whose keys are not published.
WITHHELD, REWARD_FUNCTIONS, STAGES = "withheld settings", "reward_functions", "stages"
# It starts the key that stands for a dropped setting's. No published key has a space.
DROPPED = "dropped setting "
_SEED_IN_NAME = re.compile(r"(?:^|[-_.,= ])s[-_=]?[0-9]+(?![^-_., ])|[-_., ]?seed[-_=]?[0-9]+", re.IGNORECASE)
_IDS = ("run_id", "chain_id")
_HAS_FINGERPRINT = re.compile(rf"{FINGERPRINT}[0-9a-f]{{4}}\b")
_ADAPTER_SIZE = re.compile(r"(.*\.)?(lora[._](rank|r)|peft_config\.r)")
# These say what kind of training it is. Other settings often change along with them, and must not stand in for them.
_KIND = re.compile(
    rf"{_ADAPTER_SIZE.pattern}|source_model|{STAGES}|{REWARD_FUNCTIONS}"
    r"|(.*\.)?(use_(lora|peft)|(tuner|train|finetuning|rlhf)_type|adv(antage)?[._]estimator|dataset(_name)?)"
)


@dataclass(frozen=True)
class Group:
    name: str
    chains: list[str]
    settings: dict[str, Any]


def group_chains(recorded: Mapping[str, Settings], group_by: Sequence[str] = ()) -> list[Group]:
    """`recorded` has each chain's settings and fingerprints by its id."""
    chains = comparable(recorded, group_by)
    if group_by:
        chains = {chain_id: {**settings, **dict.fromkeys(_IDS, chain_id)} for chain_id, settings in chains.items()}
        keys = label_keys = [_key_meant(name, chains.values()) for name in dict.fromkeys(group_by)]
    else:
        keys = [key for key in varied(list(chains.values())) if not is_seed(key)]
        label_keys = _telling(keys, list(chains.values()))

    def likeness(chain_id: str) -> Hashable:
        return bool(group_by) or frozenset(chains[chain_id]) - {"source_model"}, _values(chains[chain_id], keys)

    groups: list[Group] = []
    for alike in _split(sorted(chains, key=natural_order), likeness):
        settings = {key: chains[alike[0]].get(key) for key in keys if group_by or key in chains[alike[0]]}
        shown = {key: settings[key] for key in label_keys if key in settings}
        # Without all fingerprints, the chains may differ in something that nothing shows.
        are_known = all(FINGERPRINT in recorded[chain_id] for chain_id in alike)
        parts = [alike] if group_by or (are_known and _are_seeds(alike, chains)) else _split(alike, without_seed)
        groups += (Group(_label(part, shown, keys, is_alone=len(parts) == 1), part, settings) for part in parts)
    groups.sort(key=lambda group: ([_order(group.settings.get(key)) for key in label_keys], natural_order(group.name)))
    names = Counter(group.name for group in groups)
    return [replace(one, name=f"{one.name} ({one.chains[0]})") if names[one.name] > 1 else one for one in groups]


def comparable(recorded: Mapping[str, Settings], group_by: Sequence[str] = ()) -> dict[str, dict[str, Any]]:
    """Each chain's `aligned` settings. A fingerprint joins its setting where it tells more than what is published."""
    known = [settings for settings in recorded.values() if any(key.startswith(FINGERPRINT) for key in settings)]

    def tells(key: str) -> bool:
        both = {(spelt(settings.get(key[1:])), settings.get(key)) for settings in known}
        if any(f".{key[1:]}".endswith(f".{name}") for name in group_by):
            return len(both) > len(dict(both)) or dict(both).keys() == {spelt(None)}
        # A chain that lacks the last fingerprint is grouped by its name.
        differing = {pair for pair in both if key != FINGERPRINT or pair[1]}
        return len(differing) > len(dict(differing))

    telling = set(filter(tells, {key for settings in known for key in settings if key.startswith(FINGERPRINT)}))
    defaults = {STAGES: 1} if any(STAGES in settings for settings in recorded.values()) else {}
    chains = []
    for settings in recorded.values():
        shown = defaults | {key: value for key, value in settings.items() if not key.startswith(FINGERPRINT)}
        for key in telling & settings.keys():
            published = [spelt(shown[key[1:]])] if key[1:] in shown else []
            shown[key[1:] or WITHHELD] = " ".join([*published, settings[key]])
        chains.append(shown)
    return dict(zip(recorded, aligned(chains), strict=True))


def _values(settings: Settings, keys: Iterable[str]) -> Hashable:
    return tuple(spelt(settings.get(key)) for key in keys)


def _split(chain_ids: Sequence[str], key: Callable[[str], Hashable]) -> list[list[str]]:
    return split_by(chain_ids, map(key, chain_ids))


def _are_seeds(chain_ids: Sequence[str], chains: Mapping[str, Settings]) -> bool:
    """Whether chains with equal settings are one experiment. They may differ in something unrecorded, such as a reward.

    They are not if a seed repeats, or if their names form several series, as in `dense-seed1` and `sparse-seed4`.
    """
    runs = [chains[chain_id] for chain_id in chain_ids]
    seeds = sorted({key for settings in runs for key in settings if is_seed(key)})
    series = Counter(map(without_seed, chain_ids))
    are_series = len(series) > 1 and min(series.values()) > 1
    return not are_series and len({_values(settings, seeds) for settings in runs}) == len(runs)


def _telling(keys: Sequence[str], runs: Sequence[Settings]) -> list[str]:
    """Leave out each key that only follows from the earlier ones, as a batch size may from a group size."""

    def priority(key: str) -> tuple[bool, bool, bool, bool]:
        values = [settings[key] for settings in runs if key in settings]
        is_switched = any(values) and not all(values)
        return _is_nameless(key), not _KIND.fullmatch(key), any(map(_is_withheld, values)), not is_switched

    chosen: list[str] = []
    distinct = 1
    for key in sorted(keys, key=priority):
        if (more := len({_values(settings, [*chosen, key]) for settings in runs})) > distinct:
            chosen, distinct = [*chosen, key], more
    return [key for key in keys if key in chosen]


def _is_nameless(key: str) -> bool:
    return key == WITHHELD or key.startswith(DROPPED)


def _is_withheld(value: Any) -> bool:
    return type(value) is str and bool(_HAS_FINGERPRINT.search(value))


def short_key(key: str, others: Iterable[str]) -> str:
    """The last part of a dotted key, if that is clear."""
    last = key.rpartition(".")[2]
    is_clear = (
        len(last) > 1
        and last not in ("path", "name", "type", "rank")
        and not any(other != key and other.rpartition(".")[2] == last for other in others)
    )
    return last if is_clear else ".".join(key.split(".")[-2:])


def _label(chain_ids: Sequence[str], shown: Settings, keys: Sequence[str], *, is_alone: bool) -> str:
    """The chains' own name comes first where the settings do not say enough."""
    stems = set(map(without_seed, chain_ids))
    name = chain_ids[0] if len(chain_ids) == 1 else stems.pop() if len(stems) == 1 else ""
    parts = [_labelled(key, value, keys) for key, value in shown.items() if not (name and _is_nameless(key))]
    is_obscure = not shown.keys().isdisjoint((REWARD_FUNCTIONS, STAGES)) or any(map(_is_withheld, shown.values()))
    if parts and is_alone and not (name and is_obscure):
        return ", ".join(parts)
    return ", ".join([name or f"{len(chain_ids)} seeds", *parts])


def _labelled(key: str, value: Any, keys: Iterable[str]) -> str:
    if key in (*_IDS, "source_model") and value:
        return spelt(value)
    remark = " (full fine-tune)" if value == 0 and _ADAPTER_SIZE.fullmatch(key) else ""
    return f"{short_key(key, keys)}={spelt(value)}{remark}"


def without_seed(chain_id: str) -> str:
    return _SEED_IN_NAME.sub("", chain_id).strip("-_., ")


def _order(value: Any) -> tuple[bool, float, list[str | int]]:
    is_number = isinstance(value, int | float)
    return not is_number, value if is_number else 0, natural_order(spelt(value))


def _key_meant(name: str, runs: Iterable[Settings]) -> str:
    keys = {key for settings in runs for key in settings}
    matches = [name] if name in keys else sorted(key for key in keys if key.endswith(f".{name}"))
    if len(matches) > 1:
        raise InputError(f"--group-by {name} may mean {' or '.join(matches)}. Give the whole key.")
    if not matches:
        raise InputError(f"--group-by {name}: no run has this hyperparameter. {nearest(name, keys)}")
    return matches[0]
