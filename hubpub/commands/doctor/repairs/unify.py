"""Bring the files of some configs to one schema. Configs that share a file have to share the schema."""

import posixpath
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa
from datasets import Features

from hubpub.commands.doctor.checks.declared import Config
from hubpub.commands.doctor.checks.parquet import too_large_to_show
from hubpub.commands.doctor.files.column_types import features_of, plain
from hubpub.commands.doctor.files.listing import CSV, PARQUET, format_of
from hubpub.commands.doctor.files.rows import FileSurvey, survey
from hubpub.commands.doctor.findings import NeedsDecision
from hubpub.commands.doctor.repairs.columns import ColumnChoices, plan_columns
from hubpub.commands.doctor.repairs.rewrite import Inexact, rewrite
from hubpub.commands.doctor.repo import ExaminedRepo
from hubpub.runtime import progress
from hubpub.runtime.blob import Blob
from hubpub.tables.viewer_limits import SCANNER_COLUMNS
from hubpub.wording import count

COPIES = "parquet"


@dataclass
class Family:
    """Configs that share files, and therefore need one schema."""

    repo: ExaminedRepo
    members: list[Config]
    # Columns whose declared feature does not suit a file.
    disputed: Collection[str]
    # Whether the members' JSON and CSV files get Parquet copies.
    convert: bool
    writes: dict[str, Blob] = field(default_factory=dict)

    @cached_property
    def configs_by_file(self) -> dict[str, Config]:
        return {path: config for config in self.members for path in config.files}

    @cached_property
    def surveys(self) -> dict[str, FileSurvey]:
        files = self.configs_by_file.items()
        return {path: survey(self.repo, path, config.options, config.features or ()) for path, config in files}

    @cached_property
    def columns(self) -> ColumnChoices:
        types = {path: found.types for path, found in self.surveys.items() if found.rows}
        known = [self._undisputed(config.features) for config in self.members if config.features]
        known += [features_of(self.repo.footer(path).schema) for path in types if format_of(path) == PARQUET]
        from_csv = {name for path in types if format_of(path) == CSV for name in types[path]}
        typed = {name for path in types if format_of(path) != CSV for name in types[path]}
        reserved = SCANNER_COLUMNS if self.convert or PARQUET in map(format_of, types) else ()
        return plan_columns(types, known, self.disputed, text_only=from_csv - typed, reserved=reserved)

    def rewrite_files(self, copies: Mapping[str, str]) -> None:
        """Rewrite the files that need it into `writes`. `copies` maps a JSON or CSV file to its Parquet copy's path."""
        while stale := self._stale(copies):
            with progress.task(f"Rewriting {count(len(stale), 'file')}", sum(map(self.repo.size, stale))) as advance:
                try:
                    for path in stale:
                        blob = rewrite(self.repo, path, self.configs_by_file[path], self.columns)
                        self.writes[copies.get(path, path)] = blob
                        advance(self.repo.size(path))
                    return
                except OverflowError as error:
                    raise NeedsDecision(f"{path}: a date is outside the years 1 to 9999. Correct it.") from error
                except Inexact as error:
                    self.writes.clear()
                    self.columns.fall_back(error.columns, path)

    def _undisputed(self, features: Features) -> Features:
        """`features` without the disputed columns on whose type all files agree, since the card must be wrong there."""
        filled = [found.types for found in self.surveys.values() if found.rows]
        agreed = {name for name in self.disputed if len({types.get(name, pa.null()) for types in filled}) == 1}
        return Features({name: feature for name, feature in features.items() if name not in agreed})

    def _stale(self, copies: Mapping[str, str]) -> list[str]:
        copied = [path for path in self.surveys if path in copies]
        stored = [path for path in self.surveys if format_of(path) == PARQUET]
        shapes = {_shape(self.surveys[path].types) for path in stored}
        is_broken = {path for path in stored if self._is_broken(path)}
        if not (copied or is_broken or self.columns.escaped or len(shapes) > 1):
            return []
        schema = self.columns.schema
        return copied + [path for path in stored if path in is_broken or not self._is_right(path, schema)]

    def _is_broken(self, path: str) -> bool:
        if not self.repo.size(path):
            return True
        return self.repo.footer(path).starts_with_empty_group or too_large_to_show(self.repo.footer(path))

    def _is_right(self, path: str, schema: pa.Schema) -> bool:
        return self.repo.footer(path).has_page_index and self.repo.footer(path).schema.equals(schema)


def _shape(types: Mapping[str, pa.DataType]) -> frozenset[tuple[str, pa.DataType]]:
    return frozenset((name, plain(kind)) for name, kind in types.items())


def families(repo: ExaminedRepo, configs: list[Config], disputed: Collection[str], *, convert: bool) -> list[Family]:
    groups: list[tuple[set[str], list[Config]]] = []
    for config in configs:
        files, members = set(config.files), [config]
        for group in [group for group in groups if not files.isdisjoint(group[0])]:
            groups.remove(group)
            files, members = files | group[0], group[1] + members
        groups.append((files, members))
    return [Family(repo, members, disputed, convert) for _, members in groups]


def copy_paths(repo: ExaminedRepo, files: list[str], planned: Collection[str]) -> dict[str, str]:
    """The path of each file's Parquet copy. A copy never overwrites an existing or planned file."""
    taken, copies = {*repo.snapshot.files, *planned}, {}
    for path in files:
        folder, name = posixpath.split(path)
        stem = posixpath.join(COPIES, folder, name.partition(".json")[0].partition(".csv")[0].partition(".tsv")[0])
        copy, number = f"{stem}.parquet", 1
        while copy in taken:
            number += 1
            copy = f"{stem}-{number}.parquet"
        taken.add(copy)
        copies[path] = copy
    return copies
