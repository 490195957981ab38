"""Repair the configs of any dataset: give each config's files one schema, and declare the result in the card."""

import posixpath
from dataclasses import dataclass, field, replace
from typing import Any

from datasets import Features

from hubpub.commands.doctor.checks.declared import Config, Splits, flat, info_entries, narrowed, split_name
from hubpub.commands.doctor.checks.examine import Examination
from hubpub.commands.doctor.checks.summaries import summaries_among
from hubpub.commands.doctor.datasets_internals import SKIPS_EMPTY_FILES, features_to_yaml
from hubpub.commands.doctor.files.listing import PARQUET, TABULAR, Listing, format_of, loader_for
from hubpub.commands.doctor.files.twins import disagreement, has_rows_of
from hubpub.commands.doctor.findings import NeedsDecision, faults
from hubpub.commands.doctor.repairs.unify import Family, copy_paths, families
from hubpub.commands.doctor.repo import ExaminedRepo
from hubpub.dataset import layout
from hubpub.render.card import PATH, Card
from hubpub.runtime.blob import Blob
from hubpub.wording import count, some

_CARD_ONLY_KINDS = ("name", "pattern", "row_counts", "data_dir", "swept_in", "tables")


@dataclass
class Repair:
    writes: dict[str, Blob] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # The old paths of files that move to a folder with a safe name.
    deletes: frozenset[str] = frozenset()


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


def repair_configs(examined: Examination, *, convert: bool) -> Repair:
    """Plan the new card and data files.

    With `convert`, the card names Parquet copies in place of JSON and CSV files.
    """
    repo, repair = examined.repo, Repair()
    _check_nothing_is_orphaned(examined)
    configs = [_without_twins(repo, config) if config.is_tabular else config for config in examined.configs]
    tables = [config for config in configs if config.is_tabular]
    convert = convert or len({loader_for([path]) for config in tables for path in config.files}) > 1
    found = faults(examined.findings)
    disputed = {name for fault in found if fault.kind in ("types", "values") for name in fault.columns}
    wanted = {config.name: WantedConfig(config, config.data) for config in configs}
    taken: list[str] = []
    for family in families(repo, tables, disputed, convert=convert):
        texts = [path for path in family.configs_by_file if format_of(path) != PARQUET]
        kinds = {fault.kind for fault in found for config in family.members if config.name in fault.configs}
        if not kinds and not (convert and texts):
            continue
        copies = copy_paths(repo, [path for path in texts if convert and family.surveys[path].rows], taken)
        taken += copies.values()
        reshapes = bool(copies or kinds.difference(_CARD_ONLY_KINDS))
        if reshapes:
            family.rewrite_files(copies)
            _add_rewritten_files(family, copies, repair, examined)
        for config in family.members:
            wanted[config.name] = _wanted_config(config, family, copies, declare=reshapes or not config.features)
    repair.notes += _notes_on_the_card(examined, wanted)
    listing = Listing(repo.scratch.path(), repo.snapshot.files.keys() | repair.writes.keys())
    repair.writes[PATH] = Blob.of_bytes(_repaired_card(Card.read(repo.snapshot), [*wanted.values()], listing))
    return repair


def _without_twins(repo: ExaminedRepo, config: Config) -> Config:
    """The config without text files that duplicate a Parquet file, since loading both would give each row twice."""
    stored = {posixpath.splitext(path)[0]: path for path in config.files if format_of(path) == PARQUET}
    twins = set()
    for path in config.files:
        twin = stored.get(posixpath.splitext(path.removesuffix(".gz"))[0])
        if twin and twin != path:
            if not has_rows_of(repo, twin, path, config.options):
                raise disagreement([twin, path])
            twins.add(path)
    return replace(config, data=narrowed(config.data, set(config.files) - twins))


def _wanted_config(config: Config, family: Family, copies: dict[str, str], *, declare: bool) -> WantedConfig:
    rows = {split: sum(family.surveys[path].rows for path in paths) for split, paths in config.data.items()}
    kept = {
        path for path in config.files if family.surveys[path].rows or (SKIPS_EMPTY_FILES and format_of(path) == PARQUET)
    }
    files = {
        split: [copies.get(path, path) for path in paths if path in kept]
        for split, paths in config.data.items()
        if rows[split]
    }
    wanted = WantedConfig(config, files, None, rows, is_converted=not copies.keys().isdisjoint(config.files))
    if not config.options.keys().isdisjoint(("columns", "filters")):
        # The config selects some columns or rows, so the files' schemas and row counts do not describe it.
        return replace(wanted, rows=None)
    return replace(wanted, features=family.columns.features) if declare else wanted


def _add_rewritten_files(family: Family, copies: dict[str, str], repair: Repair, examined: Examination) -> None:
    names = some(config.name for config in family.members)
    if examined.drift and (ours := list(filter(layout.is_data_file, family.writes))):
        raise NeedsDecision(f"The configs {names} load {some(ours)} with other tables. Narrow or remove the patterns.")
    repair.writes |= family.writes
    if copies:
        repair.notes.append(
            f"{names}: the card names Parquet copies of {some(copies)}. The originals stay, and are no longer loaded."
        )
    if family.writes and (mixed := family.columns.mixed):
        repair.notes.append(f"{names}: cells of {some(mixed)} hold JSON text; each row's json_fields names its own.")
    if family.writes and (stashed := family.columns.stashed):
        repair.notes.append(f"{names}: other_fields holds the values of {some(stashed)}, which no column can.")


def _check_nothing_is_orphaned(examined: Examination) -> None:
    """Refuse to drop an empty split while some table is loaded by no config: the split's pattern may have a typo."""
    empty = [
        (config.name, split) for config in examined.configs for split, files in config.matched.items() if not files
    ]
    if not any(config.files for config in examined.configs):
        raise NeedsDecision("No config has a data file. Add some, or correct the patterns in the card.")
    if not empty:
        return
    repo = examined.repo
    tables = [path for path in repo.listing.matches("**") if format_of(path) in TABULAR]
    loaded = {path for config in examined.configs for path in flat(config.matched)}
    if not examined.drift and (unused := set(tables) - loaded - summaries_among(repo, tables, {})):
        places = some(f"{split} of {name}" for name, split in empty)
        raise NeedsDecision(
            f"The split {places} has no files, and no config loads {some(sorted(unused))}. "
            "Correct the pattern if it was meant for those, or else take it out of the card."
        )


def _notes_on_the_card(examined: Examination, wanted: dict[str, WantedConfig]) -> list[str]:
    notes = []
    loaded = {path for config in examined.configs for path in config.files}
    for config in examined.configs:
        name, kept = config.name, wanted[config.name].files
        moved = loaded.difference(config.files)
        if gone := [split for split, files in config.matched.items() if split not in kept and moved.isdisjoint(files)]:
            notes.append(f"{name}: the card leaves out {count(len(gone), 'split')} with no data: {some(gone)}.")
        if kept and not config.patterns:
            notes.append(f"{name}: this new config loads {some(config.files)}.")
        features = wanted[name].features
        if features and (lost := [column for column in config.features or () if column not in features]):
            notes.append(f"{name}: these features leave the card, since no file has such a column: {some(lost)}.")
        if files := sorted(set(flat(config.matched)) - loaded):
            notes.append(f"{name}: these files stay in the repo, and are not loaded: {some(files)}.")
    return notes


def _repaired_card(card: Card, configs: list[WantedConfig], listing: Listing) -> bytes:
    """The card with these configs and features declared, and with everything else that the owner wrote."""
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
