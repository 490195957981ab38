"""The settings of a chain, from those of its runs."""

import re
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import Any

from hubpub.dataset.lineage import placement
from hubpub.dataset.records import RunRecord
from hubpub.metrics.groups import REWARD_FUNCTIONS, STAGES
from hubpub.metrics.names import assign_roles
from hubpub.metrics.settings import DURATION, FINGERPRINT, Settings, is_incidental, is_seed, spelt
from hubpub.run import GENERATIONS, METRICS, TRAIN, Fingerprints

# A resume may name its parent's checkpoint in these.
_MODEL = re.compile(r".*(_or_path|adapters|initial_checkpoint)")


def with_fingerprints(settings: Settings, known: Fingerprints) -> dict[str, Any]:
    """A run's settings as chains are grouped by them."""
    by_key = known.by_key | ({"": known.rest} if known.rest else {})
    return {**settings, **{FINGERPRINT + key: FINGERPRINT + one for key, one in by_key.items()}}


def chain_settings(line: Sequence[RunRecord], recorded: Sequence[Settings]) -> dict[str, Any]:
    """`recorded` are from `with_fingerprints`. A setting that changed along the line has all its values."""
    runs = [{**settings, **_reward_functions(record)} for record, settings in zip(line, recorded, strict=True)]
    merged: dict[str, Any] = {}
    for key in dict.fromkeys(key for settings in runs for key in settings):
        values = [settings[key] for settings in runs if key in settings]
        changes = [text for text, _ in groupby(map(spelt, values))]
        if _MODEL.fullmatch(key):
            merged |= {key: runs[0][key]} if key in runs[0] else {}
        elif len(changes) == 1 or key == FINGERPRINT or DURATION.fullmatch(key) or is_incidental(key) or is_seed(key):
            merged[key] = values[-1]
        else:
            merged[key] = " then ".join(changes)
    if not all(FINGERPRINT in settings for settings in runs):
        merged.pop(FINGERPRINT, None)
    if stages := sum(placement.starts_stage(child, parent) for parent, child in pairwise(line)):
        merged[STAGES] = stages + 1
    model = next(filter(None, (record.source_model for record in line)), None)
    return merged | ({"source_model": model} if model else {})


def _reward_functions(record: RunRecord) -> dict[str, list[str]]:
    """TRL records them nowhere but in the names of its columns."""
    table = record.tables.get(METRICS) or record.tables.get(GENERATIONS)
    roles = assign_roles(name for name in (table.kinds if table else ()) if name.startswith("rewards/")).values()
    names = sorted({role.name for role in roles if role.kind == "term" and role.split in (None, TRAIN)})
    return {REWARD_FUNCTIONS: names} if names else {}
