"""Find the tables that `datasets` leaves out or mixes up where it picks the files itself, and give each a config."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from hubpub.commands.doctor.checks.declared import DEFAULT, Config, Splits, flat, narrowed, split_name
from hubpub.commands.doctor.checks.summaries import (
    SAMPLED_ROWS,
    Glimpse,
    glimpse,
    is_small,
    name_words,
    stem,
    summaries_among,
)
from hubpub.commands.doctor.files.listing import PARQUET, TABULAR, Listing, format_of, loader_for
from hubpub.commands.doctor.files.twins import is_copy
from hubpub.commands.doctor.findings import LOADING, Finding, finding
from hubpub.commands.doctor.repo import ExaminedRepo
from hubpub.run import METRICS

# Files with more names than this are shards that are named by topic or by hash.
_MOST_NAMES = 20
_MOST_DOWNLOADED_BYTES = 64 * 2**20
_BY_PRODUCTS = {"log", "logs", "stdout", "stderr", "notes", "requirements", "curve", "curves", "plot", "loss", "reward"}
_LEFT_OUT = "The card names no files, and `datasets` picks others by their names or format. These tables do not load."
_MIXED = "The card names no files, so these tables are loaded as part of another table."
_OWN_CONFIGS = "--fix names each table in the card, as a config of its own."


def with_every_table(repo: ExaminedRepo, configs: list[Config], found: list[Finding]) -> list[Config]:
    """The configs as they should be: the given ones with one table each, and then one for each other table."""
    configs = list(configs)
    for place, config in enumerate(tuple(configs)):
        if not config.infers_files:
            continue
        others = {path for other in configs if other is not config for path in flat(other.matched)}
        holds_tables = config.is_tabular or all(_BY_PRODUCTS.intersection(name_words(path)) for path in config.files)
        unloaded = _unloaded(repo, config, others, sift=holds_tables)
        loaded = config.files if config.is_tabular else []
        missing = _without_copies(repo, config, loaded, unloaded) if holds_tables else []
        if harmless := sorted(set(unloaded) - set(missing)):
            detail = "`datasets` picks other files by their names or format, and these are left out."
            remedy = "If they are data, name them in the card."
            found.append(finding("formats", detail, remedy, config=config.name, files=harmless))
        # Declared features show that the owner meant the loaded files as one table.
        loaded_tables = [config.data] if loaded else []
        if loaded and not config.features:
            loaded_tables = _tables(repo, config, config.data)
        mixed = [path for table in loaded_tables[1:] for path in flat(table)]
        if not (missing or mixed):
            continue
        main, *rest = loaded_tables + list(_tables_among(repo, config, missing))
        configs[place] = replace(config, data=main)
        if rest and len(configs) == 1 and config.name != DEFAULT:
            configs[place].entry = {**(config.entry or {}), "default": True}
        names = [config.name]
        for table in rest:
            names.append(_free_name(config, table, configs))
            configs.append(Config(names[-1], config.options or None, {}, matched=table, data=table))
        for detail, files in ((_LEFT_OUT, missing), (_MIXED, mixed)):
            if files:
                fault = finding("tables", detail, _OWN_CONFIGS, breaks=[LOADING], files=files)
                found.append(replace(fault, configs=tuple(names)))
    return configs


def _unloaded(repo: ExaminedRepo, config: Config, others: set[str], *, sift: bool) -> list[str]:
    """The tabular files that no config loads. With `sift`, they are opened to leave out the summaries."""
    files = [path for path in repo.listing.matches("**", config.folder) if format_of(path) in TABULAR]
    unloaded = set(files) - set(config.files) - others
    if not config.is_tabular:
        # A folder of images or audio loads these itself.
        unloaded = {path for path in unloaded if stem(path) != "metadata"}
    if unloaded and sift:
        unloaded -= summaries_among(repo, files, config.options)
    return [path for path in files if path in unloaded and repo.size(path)]


def _without_copies(repo: ExaminedRepo, config: Config, loaded: list[str], unloaded: list[str]) -> list[str]:
    """The unloaded files that have rows of their own."""
    namesakes, kept = defaultdict(list), set()
    for path in loaded:
        namesakes[stem(path)].append(path)
    for path in sorted(unloaded, key=lambda path: TABULAR.index(str(format_of(path)))):
        twins = (twin for twin in namesakes[stem(path)] if twin.partition(".")[2] != path.partition(".")[2])
        if _has_rows(repo, path, config, is_extra=bool(loaded)) and not any(
            _is_too_large(repo, path) or _is_too_large(repo, twin) or is_copy(repo, path, twin, config.options)
            for twin in twins
        ):
            namesakes[stem(path)].append(path)
            kept.add(path)
    return [path for path in unloaded if path in kept]


def _has_rows(repo: ExaminedRepo, path: str, config: Config, *, is_extra: bool) -> bool:
    if path.endswith(".json"):
        # Beside a table that loads, a lone JSON object is a tokenizer or the like.
        return _glimpse(repo, path, config).rows > (1 if is_extra else 0)
    return not is_small(repo, path) or _glimpse(repo, path, config).rows > 0


def _tables_among(repo: ExaminedRepo, config: Config, files: list[str]) -> Iterator[Splits]:
    """The tables in these files, with the splits that `datasets` would infer if it were shown nothing else."""
    while files:
        loader = loader_for(files)
        alike = [path for path in files if loader_for([path]) == loader] or files
        listing = Listing(repo.scratch.path(), alike)
        inferred = listing.default_patterns(config.folder).items()
        splits = {split_name(name): sorted(set(listing.all_matches(globs, config.folder))) for name, globs in inferred}
        splits = splits if flat(splits) else {"train": alike}
        yield from _tables(repo, config, splits)
        files = sorted(set(files) - set(flat(splits)))


def _tables(repo: ExaminedRepo, config: Config, splits: Splits) -> list[Splits]:
    """The files by table, with metrics last. Files of one name are always one table."""
    by_name = defaultdict(list)
    for path in flat(splits):
        by_name[name_words(path)].append(path)
    if not 1 < len(by_name) <= _MOST_NAMES:
        return [splits]
    tables: list[tuple[bool, set[str], set[str]]] = []
    for words, files in sorted(by_name.items(), key=lambda item: METRICS in item[0]):
        sampled = _glimpse(repo, files[0], config).columns
        for is_metrics, columns, members in tables:
            if _is_one_table(sampled, columns, is_named_apart=is_metrics != (METRICS in words)):
                columns.update(sampled)
                members.update(files)
                break
        else:
            tables.append((METRICS in words, set(sampled), set(files)))
    return [narrowed(splits, members) for _, _, members in tables]


def _is_one_table(first: frozenset[str], second: set[str], *, is_named_apart: bool) -> bool:
    if is_named_apart and first and second:
        return first == second
    return first <= second or second <= first or len(first & second) * 3 >= len(first | second)


def _is_too_large(repo: ExaminedRepo, path: str) -> bool:
    return not repo.is_local and repo.size(path) > _MOST_DOWNLOADED_BYTES


def _glimpse(repo: ExaminedRepo, path: str, config: Config) -> Glimpse:
    is_costly = format_of(path) != PARQUET and _is_too_large(repo, path)
    return Glimpse(rows=SAMPLED_ROWS) if is_costly else glimpse(repo, path, config.options)


def _free_name(parent: Config, table: Splits, configs: list[Config]) -> str:
    path = flat(table)[0]
    name = "_".join(name_words(path)) or re.sub(r"\W", "_", stem(path))
    name = name if parent.name == DEFAULT else f"{parent.name}_{name}"
    taken = {DEFAULT, *(config.name for config in configs)}
    return name if name not in taken else next(f"{name}_{n}" for n in count(2) if f"{name}_{n}" not in taken)
