"""Repair the configs of any dataset: correct the card, and give each config's files one schema."""

import posixpath
from dataclasses import dataclass, field, replace

from hubpub.commands.doctor.checks.examine import Examination
from hubpub.commands.doctor.checks.resolution import Resolved, flat
from hubpub.commands.doctor.checks.summaries import summaries_among
from hubpub.commands.doctor.datasets_internals import SKIPS_EMPTY_FILES
from hubpub.commands.doctor.files.listing import PARQUET, TABULAR, Listing, format_of, loader_for
from hubpub.commands.doctor.files.twins import disagreement, has_rows_of
from hubpub.commands.doctor.findings import NeedsDecision, faults
from hubpub.commands.doctor.repairs.card import WantedConfig, repaired_card
from hubpub.commands.doctor.repairs.unify import Family, copy_paths, families
from hubpub.commands.doctor.repo import ExaminedRepo
from hubpub.dataset import layout
from hubpub.render import card
from hubpub.runtime.blob import Blob
from hubpub.wording import count, some

_CARD_ONLY_KINDS = ("name", "pattern", "row_counts", "data_dir", "swept_in", "tables")


@dataclass
class Repair:
    writes: dict[str, Blob] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # The old paths of files that move to a folder with a safe name.
    deletes: frozenset[str] = frozenset()


def repair_configs(examined: Examination, *, convert: bool) -> Repair:
    """Plan the new card and data files.

    With `convert`, the card names Parquet copies in place of JSON and CSV files.
    """
    repo, repair = examined.repo, Repair()
    _check_nothing_is_orphaned(examined)
    configs = [_without_twins(repo, resolved) if resolved.is_tabular else resolved for resolved in examined.configs]
    tables = [resolved for resolved in configs if resolved.is_tabular]
    convert = convert or len({loader_for([path]) for resolved in tables for path in resolved.files}) > 1
    found = faults(examined.findings)
    disputed = {name for fault in found if fault.kind in ("types", "values") for name in fault.columns}
    wanted = {resolved.config.name: WantedConfig(resolved.config, resolved.data) for resolved in configs}
    taken: list[str] = []
    for family in families(repo, tables, disputed, convert=convert):
        texts = [path for path in family.configs_by_file if format_of(path) != PARQUET]
        kinds = {fault.kind for fault in found for resolved in family.members if resolved.config.name in fault.configs}
        if not kinds and not (convert and texts):
            continue
        copies = copy_paths(repo, [path for path in texts if convert and family.surveys[path].rows], taken)
        taken += copies.values()
        reshapes = bool(copies or kinds.difference(_CARD_ONLY_KINDS))
        if reshapes:
            family.rewrite_files(copies)
            _add_rewritten_files(family, copies, repair, examined)
        for resolved in family.members:
            wanted[resolved.config.name] = _wanted_config(
                resolved, family, copies, declare=reshapes or not resolved.config.features
            )
    repair.notes += _notes_on_the_card(examined, wanted)
    listing = Listing(repo.scratch.path(), repo.snapshot.files.keys() | repair.writes.keys())
    repair.writes[card.PATH] = Blob.of_bytes(repaired_card(card.Card.read(repo.snapshot), [*wanted.values()], listing))
    return repair


def _without_twins(repo: ExaminedRepo, resolved: Resolved) -> Resolved:
    """The config without text files that duplicate a Parquet file, since loading both would give each row twice."""
    stored = {posixpath.splitext(path)[0]: path for path in resolved.files if format_of(path) == PARQUET}
    twins = set()
    for path in resolved.files:
        twin = stored.get(posixpath.splitext(path.removesuffix(".gz"))[0])
        if twin and twin != path:
            if not has_rows_of(repo, twin, path, resolved.config.options):
                raise disagreement([twin, path])
            twins.add(path)
    kept = {split: [path for path in files if path not in twins] for split, files in resolved.data.items()}
    return replace(resolved, data={split: files for split, files in kept.items() if files})


def _wanted_config(resolved: Resolved, family: Family, copies: dict[str, str], *, declare: bool) -> WantedConfig:
    rows = {split: sum(family.surveys[path].rows for path in paths) for split, paths in resolved.data.items()}
    kept = {
        path
        for path in resolved.files
        if family.surveys[path].rows or (SKIPS_EMPTY_FILES and format_of(path) == PARQUET)
    }
    files = {
        split: [copies.get(path, path) for path in paths if path in kept]
        for split, paths in resolved.data.items()
        if rows[split]
    }
    wanted = WantedConfig(resolved.config, files, None, rows, is_converted=not copies.keys().isdisjoint(resolved.files))
    if not resolved.config.options.keys().isdisjoint(("columns", "filters")):
        # The config selects some columns or rows, so the files' schemas and row counts do not describe it.
        return replace(wanted, rows=None)
    return replace(wanted, features=family.columns.features) if declare else wanted


def _add_rewritten_files(family: Family, copies: dict[str, str], repair: Repair, examined: Examination) -> None:
    names = some(resolved.config.name for resolved in family.members)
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
        (resolved.config.name, split)
        for resolved in examined.configs
        for split, files in resolved.matched.items()
        if not files
    ]
    if not any(resolved.files for resolved in examined.configs):
        raise NeedsDecision("No config has a data file. Add some, or correct the patterns in the card.")
    if not empty:
        return
    repo = examined.repo
    tables = [path for path in repo.listing.matches("**") if format_of(path) in TABULAR]
    loaded = {path for resolved in examined.configs for path in flat(resolved.matched)}
    if not examined.drift and (unused := set(tables) - loaded - summaries_among(repo, tables, {})):
        places = some(f"{split} of {name}" for name, split in empty)
        raise NeedsDecision(
            f"The split {places} has no files, and no config loads {some(sorted(unused))}. "
            "Correct the pattern if it was meant for those, or else take it out of the card."
        )


def _notes_on_the_card(examined: Examination, wanted: dict[str, WantedConfig]) -> list[str]:
    notes = []
    loaded = {path for resolved in examined.configs for path in resolved.files}
    for resolved in examined.configs:
        name, kept = resolved.config.name, wanted[resolved.config.name].files
        moved = loaded.difference(resolved.files)
        if gone := [
            split for split, files in resolved.matched.items() if split not in kept and moved.isdisjoint(files)
        ]:
            notes.append(f"{name}: the card leaves out {count(len(gone), 'split')} with no data: {some(gone)}.")
        if kept and not resolved.config.patterns:
            notes.append(f"{name}: this new config loads {some(resolved.files)}.")
        features = wanted[name].features
        if features and (lost := [column for column in resolved.config.features or () if column not in features]):
            notes.append(f"{name}: these features leave the card, since no file has such a column: {some(lost)}.")
        if files := sorted(set(flat(resolved.matched)) - loaded):
            notes.append(f"{name}: these files stay in the repo, and are not loaded: {some(files)}.")
    return notes
