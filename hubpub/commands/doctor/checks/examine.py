"""Run every check on one snapshot of a repo."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from hubpub.commands.doctor.checks.declared import BadCard, Config, declared_configs, narrowed, read_metadata
from hubpub.commands.doctor.checks.own_layout import LayoutDrift, layout_drift
from hubpub.commands.doctor.checks.parquet import ParquetCheck
from hubpub.commands.doctor.checks.resolution import resolve
from hubpub.commands.doctor.checks.tables import with_every_table
from hubpub.commands.doctor.checks.text import TextCheck
from hubpub.commands.doctor.datasets_internals import SKIPS_EMPTY_FILES
from hubpub.commands.doctor.files.listing import CSV, JSON, PARQUET, TABULAR, format_of
from hubpub.commands.doctor.findings import LEFT_OUT, LOADING, NOTE, ROWS, SEARCH, STATISTICS, Finding, finding, grouped
from hubpub.commands.doctor.repo import ExaminedRepo
from hubpub.dataset import layout
from hubpub.render.card import PATH
from hubpub.runtime import progress
from hubpub.wording import count, some

_UNSAFE_PATH = "A data file has @ or % in its path, which fails the viewer for the whole config."
_MOVE = "--fix moves the files to folders with safe names, as the next push does. The ids stay in the rows."
_RENAME = "Rename the files or their folders without @ and %, and correct any pattern in the card that names them."


@dataclass(frozen=True)
class Examination:
    repo: ExaminedRepo
    findings: tuple[Finding, ...]
    configs: list[Config]
    # None unless the repo has hubpub's layout (`runs/` and `chains/`).
    drift: LayoutDrift | None


def examine(repo: ExaminedRepo) -> Examination:
    found: list[Finding] = []
    if repo.snapshot.private:
        detail = "The repo is private, and the viewer of a private dataset needs a paid plan."
        found.append(finding("private", detail, "Make it public, or keep it under a paid account."))
    found += _refusals(repo)
    configs, drift = [], None
    try:
        metadata = read_metadata(repo)
        if metadata.get("viewer") is False:
            found.append(finding("card", "The card turns the viewer off.", "Remove `viewer: false`.", files=[PATH]))
        drift = layout_drift(repo, metadata)
        configs = resolve(repo, declared_configs(repo, metadata, found), found)
    except BadCard as error:
        found.append(finding("card", str(error), "Correct the card.", breaks=[LOADING], files=[PATH]))
    with progress.task("Examining the data files"):
        if not drift:
            configs = with_every_table(repo, configs, found)
        for config in configs:
            found += _path_findings(config, drift)
            found += _config_findings(repo, config)
        if drift and drift.needs_repair:
            found += [*drift.findings(), *_undeclared_tables(repo, configs)]
    return Examination(repo, grouped(found), configs, drift)


def _refusals(repo: ExaminedRepo) -> Iterator[Finding]:
    """Findings for files whose mere presence makes `datasets` refuse to load the repo."""
    script = f"{Path(repo.name).absolute().name}.py"
    causes = {script: "`datasets` takes this file for a loading script, and no longer runs those."}
    if repo.is_local:
        causes["state.json"] = "`datasets` takes a folder with this file for the output of save_to_disk."
    for path, detail in causes.items():
        if path in repo.snapshot.files:
            yield finding("refused", detail, "Rename or remove it.", breaks=[LOADING], files=[path])


def _path_findings(config: Config, drift: LayoutDrift | None) -> Iterator[Finding]:
    movable = set(filter(layout.is_data_file, [*drift.misnamed, *drift.mismatched] if drift else ()))
    fault = partial(finding, "path", _UNSAFE_PATH, breaks=[ROWS, SEARCH, STATISTICS], config=config.name)
    for path in config.files:
        if not layout.is_safe(path):
            yield fault(_MOVE, files=[path]) if path in movable else fault(_RENAME, files=[path], asks=True)


def _config_findings(repo: ExaminedRepo, config: Config) -> Iterator[Finding]:
    counts: dict[str, int] = {}
    for name, kind in ((PARQUET, ParquetCheck), (JSON, TextCheck), (CSV, TextCheck)):
        if splits := narrowed(config.data, {path for path in config.files if format_of(path) == name}):
            check = kind(repo, config, splits)
            yield from check.findings()
            # A Parquet filter leaves out rows that the footers count.
            counts |= {} if name == PARQUET and "filters" in config.options else check.counts
    if others := [path for path in config.files if format_of(path) not in TABULAR]:
        detail = "Only Parquet, JSON and CSV files are opened, so the content of these was not checked."
        yield finding("unchecked", detail, "None is needed.", config=config.name, files=others)
    yield from _count_findings(config, counts)


def _count_findings(config: Config, rows_by_file: Mapping[str, int]) -> Iterator[Finding]:
    name, declared = config.name, config.row_counts
    remedy = "--fix writes the true splits and counts."
    if declared is not None and config.data and declared.keys() != config.matched.keys():
        detail = f"The card counts rows for {some(declared) or 'no split'}, and the splits are {some(config.matched)}."
        yield finding("row_counts", detail, remedy, breaks=[LOADING], config=name, files=[PATH])
    for split, files in config.data.items():
        counts = list(map(rows_by_file.get, files))
        yield from _empty_file_findings(name, files, counts)
        if None in counts:
            continue
        rows = sum(filter(None, counts))
        if not rows:
            detail, step = f"The split {split} has no rows.", "--fix takes the split out of the card."
            yield finding("empty", detail, step, breaks=[LOADING], config=name, files=files)
        elif declared and declared.get(split, rows) != rows:
            detail = (
                f"The card's num_examples for {split} is {declared[split]!r}, and the files have {count(rows, 'row')}."
            )
            yield finding("row_counts", detail, remedy, breaks=[LOADING], config=name, files=[PATH])


def _empty_file_findings(config: str, files: list[str], counts: list[int | None]) -> Iterator[Finding]:
    last = max((place for place, rows in enumerate(counts) if rows != 0), default=0)
    empty = [path for path, rows in zip(files[:last], counts, strict=False) if rows == 0 and format_of(path) != CSV]
    if empty and not SKIPS_EMPTY_FILES:
        detail = "A file with no rows comes before one with rows, which `datasets` cannot load before version 5.1."
        yield finding("empty", detail, LEFT_OUT, breaks=[LOADING], config=config, files=empty)


def _undeclared_tables(repo: ExaminedRepo, configs: list[Config]) -> Iterator[Finding]:
    """Findings on how the runs' tables disagree. They are only notes, because no config loads these tables yet."""
    for name, pattern in layout.CONFIGS.items():
        if (files := repo.listing.matches(pattern)) and all(config.files != files for config in configs):
            for found in ParquetCheck(repo, Config(name, None, {}), {"train": files}).findings():
                if found.kind in ("columns", "types", "unreadable", "empty"):
                    yield replace(found, severity=NOTE, needs_decision=False)
