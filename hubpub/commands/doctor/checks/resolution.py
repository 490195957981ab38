"""Resolve each config's patterns to the files that `datasets` loads, and work out which of them are really data."""

from collections.abc import Iterator
from dataclasses import replace
from glob import has_magic

from hubpub.commands.doctor.checks.declared import Config, Splits, flat, narrowed
from hubpub.commands.doctor.checks.summaries import summaries_among
from hubpub.commands.doctor.files.listing import CSV, PARQUET, TABULAR, Loader, format_of, loader_for
from hubpub.commands.doctor.findings import LOADING, Finding, finding
from hubpub.commands.doctor.repo import ExaminedRepo
from hubpub.render.card import PATH

_TASKS = "harbor"
_ONE_FORMAT = "--fix writes Parquet copies of JSON and CSV tables, and points the card at the tables alone."


def resolve(repo: ExaminedRepo, configs: list[Config], found: list[Finding]) -> list[Config]:
    configs = [replace(config, matched=_matched(repo, config, config is configs[0], found)) for config in configs]
    repo_loader = _loader(repo, configs, found)
    for config in configs:
        files = flat(config.matched)
        repo.read_footers(path for path in files if format_of(path) == PARQUET)
        loader = loader_for(files)
        is_of_tables = _is_tabular(loader) or (loader is not None and _is_tabular(repo_loader))
        # `datasets` may have picked nothing but summaries, which only the tables that it passed over can show.
        nearby = repo.listing.matches("**", config.folder) if config.infers_files else files
        summaries = summaries_among(repo, nearby, config.options) if is_of_tables else set()
        summaries |= _documents(nearby)
        config.data = narrowed(config.matched, _data_files(config, [path for path in files if path not in summaries]))
        if repo_loader and (_is_tabular(repo_loader) or (repo_loader.name == _TASKS and config.is_tabular)):
            found += _format_findings(config, repo_loader, summaries)
        elif repo_loader and _is_tabular(loader) and config.entry and config is not configs[0]:
            found.append(_wrong_format(config, repo_loader, config.files))
    return configs


def _documents(files: list[str]) -> set[str]:
    """The Markdown and TOML files beside tables, which `datasets` mistakes for agent tasks even without a task.toml."""
    if any(path.endswith("task.toml") for path in files) or not any(format_of(path) in TABULAR for path in files):
        return set()
    return {path for path in files if format_of(path) == _TASKS}


def _is_tabular(loader: Loader | None) -> bool:
    return loader is not None and loader.name in TABULAR


def _matched(repo: ExaminedRepo, config: Config, is_first: bool, found: list[Finding]) -> Splits:
    is_written = not config.infers_files
    matched: Splits = {}
    for split, patterns in config.patterns.items():
        hits = {pattern: repo.listing.matches(pattern, config.folder) for pattern in patterns}
        matched[split] = [path for pattern in patterns for path in hits[pattern]]
        for pattern in (pattern for pattern, files in hits.items() if is_written and not files):
            is_fatal = not matched[split] or not has_magic(pattern)
            reach = " This is the first config, so every config fails." if is_first and is_fatal else ""
            remedy = f"Correct the pattern{', or let --fix take it out of the card' if is_fatal else ''}."
            detail = f"The pattern {pattern!r} matches no data file.{reach}"
            breaks = [LOADING] if is_fatal else []
            found.append(finding("pattern", detail, remedy, breaks=breaks, config=config.name, files=[PATH]))
    if not flat(matched) and not (is_written and any(config.patterns.values())):
        remedy = "Add data files, or name them under configs in the card."
        found.append(finding("pattern", "There are no data files.", remedy, breaks=[LOADING], config=config.name))
    return matched


def _loader(repo: ExaminedRepo, configs: list[Config], found: list[Finding]) -> Loader | None:
    """The repo's loader. `datasets` picks it from the first config's files, ignoring that config's `data_dir`."""
    config, splits = configs[0], configs[0].matched
    if config.folder:
        patterns = repo.listing.default_patterns() if config.infers_files else config.patterns
        splits = {split: repo.listing.all_matches(globs) for split, globs in patterns.items()}
        if not all(splits.values()) and all(configs[0].matched.values()):
            detail = "The first config's data_files are looked for outside its data_dir, so every config fails."
            remedy = "--fix writes the paths from the root."
            found.append(finding("data_dir", detail, remedy, breaks=[LOADING], config=config.name, files=[PATH]))
    loaders = {split: loader for split, files in splits.items() if (loader := loader_for(files))}
    if len(set(loaders.values())) > 1:
        detail = f"The splits have different formats ({', '.join(f'{s}: {kind}' for s, kind in loaders.items())})."
        files = [splits[split][0] for split in loaders]
        found.append(finding("formats", detail, _ONE_FORMAT, breaks=[LOADING], config=config.name, files=files))
    every_file = (path for other in configs for path in flat(other.matched))
    return next(iter(loaders.values()), None) or loader_for(every_file)


def _data_files(config: Config, files: list[str]) -> set[str]:
    if config.entry is None:
        # With no configs in the card, `datasets` skips files that are not in the format of the split's loader.
        kept: set[str] = set()
        for paths in config.matched.values():
            candidates = set(paths).intersection(files)
            loader = loader_for(candidates)
            kept |= {path for path in candidates if not loader or format_of(path) in (loader.name, None)}
        return kept
    main = loader_for(files)
    if not main or main.name not in TABULAR:
        return set(files)
    return {path for path in files if format_of(path) in (*TABULAR, "arrow", None)}


def _format_findings(config: Config, loader: Loader, summaries: set[str]) -> Iterator[Finding]:
    name, files = config.name, flat(config.matched)
    loaded = files if config.entry else [path for path in files if format_of(path) == loader.name]
    if swept := [path for path in loaded if path in summaries]:
        detail = "These files are summaries or documents, not tables, yet they are loaded as data."
        remedy = "--fix names the data files in the card. These stay in the repo."
        yield finding("swept_in", detail, remedy, breaks=[LOADING], config=name, files=swept)
    has_separator = not config.options.keys().isdisjoint(("sep", "delimiter"))
    wrong_format = [
        path
        for path in loaded
        if path not in summaries
        and (file_loader := loader_for([path]))
        and file_loader != loader
        and not (file_loader.name == loader.name == CSV and has_separator)
    ]
    if wrong_format:
        yield _wrong_format(config, loader, wrong_format)


def _wrong_format(config: Config, loader: Loader, files: list[str]) -> Finding:
    detail = f"A repo has one file format, here {loader}, so these files are read as {loader} too."
    return finding("formats", detail, _ONE_FORMAT, breaks=[LOADING], config=config.name, files=files)
