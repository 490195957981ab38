"""Declare configs and features in a card, and keep everything else that the owner wrote."""

from dataclasses import dataclass
from typing import Any

from datasets import Features

from hubpub.commands.doctor.checks.declared import Config, info_entries, split_name
from hubpub.commands.doctor.checks.resolution import Splits
from hubpub.commands.doctor.datasets_internals import (
    features_to_yaml,
)
from hubpub.commands.doctor.files.listing import Listing
from hubpub.render.card import Card


@dataclass(frozen=True)
class WantedConfig:
    """A config as the repaired card should declare it. A config with no files is removed from the card."""

    config: Config
    files: Splits
    # None if the card's value needs no change.
    features: Features | None = None
    rows: dict[str, int] | None = None
    # The config's JSON or CSV files were replaced by Parquet copies, so loader options such as `sep` must go.
    is_converted: bool = False


def repaired_card(card: Card, wanted: list[WantedConfig], listing: Listing) -> bytes:
    kept = [one for one in wanted if one.files]
    entries = [_entry(one, listing, is_first=one is kept[0]) for one in kept]
    replaced = [one.config.info for one in wanted]
    others = [info for info in info_entries(dict(card.metadata)) if info not in replaced]
    infos = [*filter(None, map(_info, kept)), *others]
    is_lone = len(infos) == 1 and isinstance(card.metadata.get("dataset_info"), dict)
    return card.updated({"configs": entries, "dataset_info": infos[0] if is_lone else infos or None})


def _entry(one: WantedConfig, listing: Listing, *, is_first: bool) -> dict[str, Any]:
    config = one.config
    entry = {**(config.entry or {}), "config_name": config.name}
    if "features" in entry and one.features is not None:
        entry["features"] = features_to_yaml(one.features)
    if one.is_converted:
        entry = {key: value for key, value in entry.items() if key not in config.options}
    if _stays_as_written(one, listing) and not (is_first and config.folder):
        return entry
    entry.pop("data_dir", None)
    entry["data_files"] = [
        {"split": split, "path": patterns[0] if len(patterns := _patterns(one, split, listing)) == 1 else patterns}
        for split in one.files
    ]
    return entry


def _stays_as_written(one: WantedConfig, listing: Listing) -> bool:
    config, written = one.config, (one.config.entry or {}).get("data_files")
    names = [item["split"] for item in written if isinstance(item, dict)] if isinstance(written, list) else []
    patterns = [pattern for some in config.patterns.values() for pattern in some] if written else []
    return (
        config.entry is not None
        and all(split_name(name) == name for name in names)
        and all(listing.matches(pattern, config.folder) for pattern in patterns)
        and one.files == {split: listing.all_matches(some, config.folder) for split, some in config.patterns.items()}
    )


def _patterns(one: WantedConfig, split: str, listing: Listing) -> list[str]:
    """The split's patterns. The owner's are kept if they match the right files, as they will match future files too."""
    files = one.files[split]
    if not one.config.infers_files:
        own = [pattern for pattern in one.config.patterns[split] if listing.matches(pattern)]
        if listing.all_matches(own) == files:
            return own
    return listing.patterns_for(files)


def _info(one: WantedConfig) -> dict[str, Any]:
    info = dict(one.config.info)
    if one.features is not None and (info or "features" not in (one.config.entry or {})):
        info = {"config_name": one.config.name, **info, "features": features_to_yaml(one.features)}
    if "config_name" in info:
        info["config_name"] = one.config.name
    if (written := one.config.counted_splits) is not None:
        counts = one.rows or one.config.row_counts or {}
        info["splits"] = [
            {**written.get(split, {"name": split, "num_bytes": 0}), "name": split, "num_examples": counts.get(split)}
            for split in one.files
        ]
    return info
