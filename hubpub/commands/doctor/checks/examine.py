"""Run every check on one snapshot of a repo."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from hubpub.commands.doctor.checks.declared import BadCard, Config, declared_configs, read_metadata
from hubpub.commands.doctor.checks.own_layout import LayoutDrift, layout_drift
from hubpub.commands.doctor.checks.parquet import ParquetCheck
from hubpub.commands.doctor.checks.paths import path_findings
from hubpub.commands.doctor.checks.resolution import Resolved, Splits, resolve
from hubpub.commands.doctor.checks.tables import with_every_table
from hubpub.commands.doctor.checks.text import TextCheck
from hubpub.commands.doctor.datasets_internals import SKIPS_EMPTY_FILES
from hubpub.commands.doctor.files.listing import CSV, JSON, PARQUET, TABULAR, format_of
from hubpub.commands.doctor.findings import LOADING, Finding, finding, grouped
from hubpub.commands.doctor.repo import ExaminedRepo
from hubpub.dataset import layout
from hubpub.render.card import PATH
from hubpub.runtime import progress
from hubpub.wording import count, some


@dataclass(frozen=True)
class Examination:
    repo: ExaminedRepo
    findings: tuple[Finding, ...]
    configs: list[Resolved] = field(default_factory=list)
    # None unless the repo has hubpub's layout (`runs/` and `chains/`).
    drift: LayoutDrift | None = None


def examine(repo: ExaminedRepo) -> Examination:
    found: list[Finding] = []
    if repo.snapshot.private:
        detail = "The repo is private, and the viewer of a private dataset needs a paid plan."
        found.append(finding("private", detail, "Make it public, or keep it under a paid account."))
    found += _refusals(repo)
    try:
        metadata = read_metadata(repo)
    except BadCard as error:
        return Examination(repo, grouped([_bad_card(error), *found]))
    if metadata.get("viewer") is False:
        found.append(finding("card", "The card turns the viewer off.", "Remove `viewer: false`.", files=[PATH]))
    drift = layout_drift(repo, metadata)
    try:
        configs = resolve(repo, declared_configs(repo, metadata, found), found)
    except BadCard as error:
        configs = []
        found.append(_bad_card(error))
    with progress.task("Examining the data files"):
        if not drift:
            configs = with_every_table(repo, configs, found)
        for one in configs:
            found += path_findings(one, drift)
            found += _config_findings(repo, one)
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


def _bad_card(error: BadCard) -> Finding:
    return finding("card", str(error), "Correct the card.", breaks=[LOADING], files=[PATH])


def _config_findings(repo: ExaminedRepo, one: Resolved) -> Iterator[Finding]:
    counts: dict[str, int | None] = {}
    for name, kind in ((PARQUET, ParquetCheck), (JSON, TextCheck), (CSV, TextCheck)):
        splits: Splits = {split: [p for p in files if format_of(p) == name] for split, files in one.data.items()}
        check = kind(repo, one.config, {split: files for split, files in splits.items() if files})
        if check.splits:
            yield from check.findings()
            counts |= {path: check.rows(path) for files in splits.values() for path in files}
    if others := [path for path in one.files if format_of(path) not in TABULAR]:
        detail = "Only Parquet, JSON and CSV files are opened, so the content of these was not checked."
        yield finding("unchecked", detail, "None is needed.", config=one.config.name, files=others)
    yield from _count_findings(one, counts.get)


def _count_findings(one: Resolved, rows_of: Callable[[str], int | None]) -> Iterator[Finding]:
    name, declared = one.config.name, one.config.row_counts
    remedy = "--fix writes the true splits and counts."
    if declared is not None and one.data and declared.keys() != one.matched.keys():
        detail = f"The card counts rows for {some(declared) or 'no split'}, and the splits are {some(one.matched)}."
        yield finding("row_counts", detail, remedy, breaks=[LOADING], config=name, files=[PATH])
    for split, files in one.data.items():
        counts = list(map(rows_of, files))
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
        remedy = "--fix leaves it out of the config. It stays in the repo."
        yield finding("empty", detail, remedy, breaks=[LOADING], config=config, files=empty)


def _undeclared_tables(repo: ExaminedRepo, configs: list[Resolved]) -> Iterator[Finding]:
    """Findings on how the runs' tables disagree. They are only notes, because no config loads these tables yet."""
    for name, pattern in layout.CONFIGS.items():
        if (files := repo.listing.matches(pattern)) and all(one.files != files for one in configs):
            found = ParquetCheck(repo, Config(name, None, {}), {"train": files}).findings()
            yield from (one.as_note() for one in found if one.kind in ("columns", "types", "unreadable", "empty"))
