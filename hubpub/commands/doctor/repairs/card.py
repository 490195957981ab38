"""Declare configs and features in a card, and keep everything else that the owner wrote."""

from dataclasses import dataclass
from typing import Any

from datasets import Features

from hubpub.commands.doctor.checks.declared import Config, info_entries, split_name
from hubpub.commands.doctor.checks.resolution import Splits
from hubpub.commands.doctor.datasets_internals import features_to_yaml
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


def repaired_card(card: Card, configs: list[WantedConfig], listing: Listing) -> bytes:
    kept = [wanted for wanted in configs if wanted.files]
    entries = [_entry(wanted, listing, is_first=wanted is kept[0]) for wanted in kept]
    replaced = [wanted.config.info for wanted in configs]
    others = [info for info in info_entries(dict(card.metadata)) if info not in replaced]
    infos = [*filter(None, map(_info, kept)), *others]
    is_lone = len(infos) == 1 and isinstance(card.metadata.get("dataset_info"), dict)
    return card.updated({"configs": entries, "dataset_info": infos[0] if is_lone else infos or None})


def _entry(wanted: WantedConfig, listing: Listing, *, is_first: bool) -> dict[str, Any]:
    config = wanted.config
    entry = {**(config.entry or {}), "config_name": config.name}
    if "features" in entry and wanted.features is not None:
        entry["features"] = features_to_yaml(wanted.features)
    if wanted.is_converted:
        entry = {key: value for key, value in entry.items() if key not in config.options}
    if _stays_as_written(wanted, listing) and not (is_first and config.folder):
        return entry
    entry.pop("data_dir", None)
    entry["data_files"] = [
        {"split": split, "path": patterns[0] if len(patterns := _patterns(wanted, split, listing)) == 1 else patterns}
        for split in wanted.files
    ]
    return entry


def _stays_as_written(wanted: WantedConfig, listing: Listing) -> bool:
    config, written = wanted.config, (wanted.config.entry or {}).get("data_files")
    names = [item["split"] for item in written if isinstance(item, dict)] if isinstance(written, list) else []
    patterns = [pattern for globs in config.patterns.values() for pattern in globs] if written else []
    return (
        config.entry is not None
        and all(split_name(name) == name for name in names)
        and all(listing.matches(pattern, config.folder) for pattern in patterns)
        and wanted.files
        == {split: listing.all_matches(globs, config.folder) for split, globs in config.patterns.items()}
    )


def _patterns(wanted: WantedConfig, split: str, listing: Listing) -> list[str]:
    """The split's patterns. The owner's are kept if they match the right files, as they will match future files too."""
    files = wanted.files[split]
    if not wanted.config.infers_files:
        written = [pattern for pattern in wanted.config.patterns[split] if listing.matches(pattern)]
        if listing.all_matches(written) == files:
            return written
    return listing.patterns_for(files)


def _info(wanted: WantedConfig) -> dict[str, Any]:
    info = dict(wanted.config.info)
    if wanted.features is not None and (info or "features" not in (wanted.config.entry or {})):
        info = {"config_name": wanted.config.name, **info, "features": features_to_yaml(wanted.features)}
    if "config_name" in info:
        info["config_name"] = wanted.config.name
    if (written := wanted.config.counted_splits) is not None:
        counts = wanted.rows or wanted.config.row_counts or {}
        info["splits"] = [
            {**written.get(split, {"name": split, "num_bytes": 0}), "name": split, "num_examples": counts.get(split)}
            for split in wanted.files
        ]
    return info
