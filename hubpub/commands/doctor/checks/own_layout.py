"""How far a repo with `runs/` and `chains/` is from what a push would have written."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hubpub.commands.doctor.findings import Finding, finding
from hubpub.commands.doctor.repo import ExaminedRepo, Unreadable
from hubpub.dataset import layout, records
from hubpub.dataset.card import misdeclared_configs
from hubpub.dataset.records import Index, RunRecord
from hubpub.dataset.state import foreign_files, is_intact, load_index, read_index
from hubpub.render.card import PATH
from hubpub.run import METRICS
from hubpub.tables.schema import Schema

RUN_TABLE = re.compile(r"runs/([^/]+)/(metrics|generations|all_generations)\.(parquet|jsonl|jsonl\.gz)")


@dataclass(frozen=True)
class Standing:
    # The runs that hubpub has a record of, whatever has become of their files.
    known: dict[str, RunRecord]
    # Files that hubpub did not write as they are, or that are gone.
    unsettled: list[str]

    @property
    def needs_repair(self) -> bool:
        return bool(self.unsettled)

    @property
    def runs_to_adopt(self) -> list[str]:
        return sorted({path.split("/")[1] for path in self.unsettled if path.startswith("runs/")})

    def findings(self) -> Iterator[Finding]:
        if self.known:
            detail = "These files are missing, or are not as hubpub wrote them."
        else:
            detail = "The repo has the layout of runs and chains, but hubpub did not write it and cannot add to it yet."
        yield finding("layout", detail, "--fix adopts the runs as they are now.", files=self.unsettled)


def standing(repo: ExaminedRepo, metadata: dict[str, Any]) -> Standing | None:
    snapshot = repo.snapshot
    stored = read_index(snapshot)
    tables = [match for path in snapshot.files if (match := RUN_TABLE.fullmatch(path))]
    if not tables:
        return None
    index = load_index(snapshot)
    unsettled = set(foreign_files(snapshot, index))
    if not (unsettled or index.runs) and metadata.get("configs"):
        # Its owner has declared these logs in another way, and they are in no push's way.
        return None
    unsettled |= {match[0] for match in tables if match[1] not in index.runs}
    if stored:
        unsettled |= {path for path in stored.files if not _is_as_written(repo, path, stored)}
    if recovered := index.runs.keys() - (stored.runs if stored else {}).keys():
        unsettled |= {layout.INDEX, *_unlike_their_records(repo, index, recovered)}
    elif stored and any(misdeclared_configs(metadata, stored)):
        unsettled.add(PATH)
    for path in filter(layout.summarised_run, unsettled & snapshot.files.keys()):
        # Refuses a summary that a later version wrote.
        records.decode(snapshot.read(path), records.Details, path)
    return Standing((stored.runs if stored else {}) | index.runs, sorted(unsettled))


def _is_as_written(repo: ExaminedRepo, path: str, index: Index) -> bool:
    if not is_intact(repo.snapshot, path, index.files):
        return False
    return not repo.is_local or repo.snapshot.sha256(path) == index.files[path].sha256


def _unlike_their_records(repo: ExaminedRepo, index: Index, run_ids: set[str]) -> Iterator[str]:
    """Without the index there are no hashes, so the footers have to tell."""
    for name in layout.TABLES:
        tables = {run_id: run.tables[name] for run_id, run in index.runs.items() if name in run.tables}
        schema = Schema.of([table.kinds for table in tables.values()], all_numbers_are_floats=name == METRICS)
        for run_id in run_ids & tables.keys():
            path, summary = layout.table_path(run_id, name), layout.summary_path(run_id)
            details = records.decode(repo.snapshot.read(summary), records.Details, summary)
            expected = (tables[run_id].rows, len(details.row_groups.get(name, ())) if details else None, schema.arrow)
            if path not in repo.snapshot.files or _shape(repo, path) != expected:
                yield path


def _shape(repo: ExaminedRepo, path: str) -> tuple[int, int, Any] | None:
    try:
        footer = repo.footer(path)
    except Unreadable:
        return None
    return footer.rows, footer.groups, footer.schema
