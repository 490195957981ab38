"""What the repo records about itself: `hubpub_index.json` and each `run_summary.json`. See docs/formats.md."""

import hashlib
import json
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec
from msgspec import Struct

from hubpub.dataset import layout, upgrade
from hubpub.dataset.benchmarks.records import ResultRecord
from hubpub.errors import newer_format
from hubpub.formats import strict_json
from hubpub.metrics.benchmark_table import BenchmarkRow
from hubpub.privacy.drops import Drop
from hubpub.privacy.withheld import Withheld
from hubpub.render.turns import Turn
from hubpub.run import Abandoned, Fingerprints, History, Lineage, Resumed, Sketch
from hubpub.runtime.blob import Blob, git_blob_id
from hubpub.staging.metrics import SkippableChunks
from hubpub.staging.segments import Cursor
from hubpub.targets.rules import RepoRules

T = TypeVar("T")
FORMAT = 3
_OPTIONAL_DETAILS = ("cursor", "outlines", "skippable_chunks")


class Place(Struct, frozen=True):
    """A run's lineage, worked out from all the runs in the repo."""

    chain_id: str
    root_run_id: str
    parent_run_id: str | None
    run_sequence_index: int
    resume_step: int | None
    # What its chain adds to its steps. Above 0 from a stage on that counts its steps afresh.
    step_offset: int = 0


class Outline(Struct, frozen=True, array_like=True, omit_defaults=True):
    """The steps and modes of one row group, so that a pass need not fetch it."""

    rows_by_mode: dict[str, int]
    first_step: int | None
    last_step: int | None
    first_train_step: int | None
    rows_without_step: int = 0

    @property
    def rows(self) -> int:
        return sum(self.rows_by_mode.values())


class Shard(Struct, frozen=True):
    """One file of a table."""

    # None for a table's only file, which has no number in its name and holds all of the row groups.
    number: int | None
    row_groups: int | None
    rows: int
    first_step: int | None
    last_step: int | None
    digest: str


class TableRecord(Struct, frozen=True, omit_defaults=True):
    rows: int
    rows_by_mode: dict[str, int]
    first_step: int | None
    last_step: int | None
    first_train_step: int | None
    # The kind of each field as this run logged it. The repo's schema is the join of these.
    kinds: dict[str, str]
    digest: str
    # Empty if the table is one file.
    shards: list[Shard] = []


class Reward(Struct, frozen=True):
    table: str
    column: str
    last: float | None
    last_step: int
    best: float | None
    best_step: int | None


class TrainingTraits(Struct, frozen=True, omit_defaults=True):
    """What tells a run's training from any other. It outlives a removed run, so it holds digests and no values."""

    # The id that its source stated, or else its source's name. The run's id may be longer.
    name: str = ""
    # How many runs of that name came before it.
    number: int = 0
    # As in `Source.launches`.
    launches: list[str] = []
    # For the metrics, the generations and the settings: each `Opening` that its source had, as measure and values.
    openings: dict[str, dict[str, str]] = {}
    # `texts_digests` of some steps whose files may still be there: a removed run's own, or those of the run that this
    # one replaced.
    marks: dict[int, str] = {}
    # The rest is of a removed run only, and shows which of a later run's rows are copies of its own.
    history: History | None = None
    # For each table, `rows_digests` of its first and last step.
    ends: dict[str, dict[int, str]] = {}
    # The drops that its digests were made under.
    dropped: list[Drop] = []

    def aliases(self, run_id: str) -> set[str]:
        """What a source must have one of, to be worth comparing with the run."""
        return {run_id, self.name, *self.launches}


class RunRecord(Struct, frozen=True, omit_defaults=True):
    """A run's record in the index: enough to plan around the run without fetching its files."""

    run_id: str
    format: str
    training: TrainingTraits = TrainingTraits()
    # The hubpub that last changed the run. Formats 1 and 2 did not record it.
    hubpub_version: str | None = None
    place: Place | None = None
    source_model: str | None = None
    # The `path_mark` of a local one.
    source_mark: str = ""
    # Lineage from the command line, from the run's files and from shared history, in order of precedence.
    given: Lineage = Lineage()
    declared: Lineage = Lineage()
    inferred: Lineage = Lineage()
    # Its generations are the recorder's.
    is_recorded: bool = False
    resumed: list[Resumed] = []
    family: str | None = None
    # The metrics rows left out as inherited. (100, 2) means every row through step 100, and the first 2 of step 101.
    inherited: tuple[int, int] | None = None
    step_column: str | None = None
    reward_column: str | None = None
    reward: dict[str, Reward] = {}
    # A digest of its first training row, if it counts its steps from the start. A copy of its log has the same.
    first_row: str = ""
    # Its last evaluation's generations fall short of what the trainer logged of it.
    has_partial_evaluation: bool = False
    tables: dict[str, TableRecord] = {}
    details_digest: str = ""
    adopted: bool = False
    # Its rows are from readers that put some trainers' rows at wrong steps, or gave them twice.
    may_be_misread: bool = False
    # True while `sync` follows the run in several files, which are merged when it ends.
    live: bool = False
    # The drops that took something from its tables, so that it is still the same run once one is lifted.
    dropped: list[Drop] = []

    @property
    def may_have_misread_generations(self) -> bool:
        """TRL's completions are read as before. They differ for other reasons, as evaluations overwrite them."""
        return self.may_be_misread and self.format != "trl"

    def files(self, table: str) -> dict[str, Shard]:
        """A table's files by path, in the order of their rows."""
        if not (whole := self.tables.get(table)):
            return {}
        shards = whole.shards or [Shard(None, None, whole.rows, whole.first_step, whole.last_step, whole.digest)]
        return {layout.table_path(self.run_id, table, shard.number): shard for shard in shards}

    @property
    def table_paths(self) -> list[str]:
        return [path for table in self.tables for path in self.files(table)]

    @property
    def has_shards(self) -> bool:
        return any(table.shards for table in self.tables.values())

    @property
    def placed(self) -> Place:
        assert self.place, "a run is placed before it is written"
        return self.place

    @property
    def steps(self) -> tuple[int, int] | None:
        ends = [end for table in self.tables.values() for end in (table.first_step, table.last_step) if end is not None]
        return (min(ends), max(ends)) if ends else None

    @property
    def content_id(self) -> str:
        """A digest of this record without the fields that can change when other runs are pushed."""
        return digest(msgspec.structs.replace(self, place=None, hubpub_version=None))


class Details(Struct, frozen=True):
    """The part of a run's summary that is not in the index. Fetched only when the run or its chain changes."""

    hyperparameters: dict[str, Any] = {}
    fingerprints: Fingerprints = Fingerprints()
    abandoned: Abandoned = []
    reward_state: dict[str, Any] | None = None
    derived_columns: dict[str, str] = {}
    skipped_lines: dict[str, list[int]] = {}
    redacted_secrets: dict[str, int] = {}
    logged_summary: dict[str, Any] = {}
    lineage_in_rows: Lineage = Lineage()
    row_groups: dict[str, list[str]] = {}
    history: History | None = None
    # Mean rewards of the generations by step, as columns, for a run whose metrics have no reward.
    step_means: dict[str, list[Any]] = {}
    # The rest only spare a later pass some reading, and are left out where the tables are small.
    cursor: Cursor | None = None
    outlines: list[Outline] = []
    skippable_chunks: SkippableChunks = {}

    @property
    def facts(self) -> dict[str, Any]:
        """The fields whose change makes the run count as changed."""
        return {name: value for name, value in msgspec.structs.asdict(self).items() if name not in _OPTIONAL_DETAILS}


class FileRecord(Struct, frozen=True, omit_defaults=True):
    bytes: int
    sha256: str
    # Set for summaries only: the Hub lists no other hash for a small text file.
    git_blob_id: str | None = None

    @classmethod
    def of(cls, path: str, blob: Blob) -> Self:
        if not (layout.is_summary(path) or layout.is_results(path)) or isinstance(blob.content, Path):
            return cls(blob.size, blob.sha256)
        return cls(blob.size, blob.sha256, git_blob_id(blob.size, [blob.content]))


class Example(Struct, frozen=True):
    """A generation to show."""

    run_id: str
    step: int | None
    mode: str
    reward: float | None
    # Both are empty if an earlier version wrote the index. The next push picks the examples again.
    asked: list[Turn] = []
    answered: list[Turn] = []


DatasetRules = RepoRules[TrainingTraits]


def screening_id(withheld: Withheld) -> str:
    return digest([withheld.dropped, withheld.no_hyperparameters])


class Index(Struct, frozen=True):
    format_version: int = FORMAT
    # For each table, the kind of each column, in order.
    schemas: dict[str, dict[str, str]] = {}
    # For each chain, a digest of the inputs to its files, to tell when they are out of date.
    chains: dict[str, str] = {}
    files: dict[str, FileRecord] = {}
    runs: dict[str, RunRecord] = {}
    evaluations: dict[str, ResultRecord] = {}
    # A copy of the rules' own file, so that they outlive either.
    rules: DatasetRules = RepoRules()
    # The `screening_id` of the rules that every run has passed through.
    screened_by: str = ""
    # Copies of what the card shows, from `overview.py`.
    settings: dict[str, dict[str, Any]] = {}
    curves: dict[str, dict[str, Sketch]] = {}
    examples: dict[str, list[Example]] = {}
    # The rows of the benchmark table, by a digest of their inputs.
    benchmarks: dict[str, list[BenchmarkRow]] = {}


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(msgspec.to_builtins(value), sort_keys=True).encode()).hexdigest()[:16]


def encode_index(index: Index) -> bytes:
    """The index as JSON with one entry per line, so that a commit's diff shows which runs it touched."""
    sections = []
    of_benchmarks = ["evaluations", "benchmarks"] if index.evaluations else []
    for name in ("schemas", "chains", "files", "runs", "settings", "curves", "examples", *of_benchmarks):
        entries = sorted(getattr(index, name).items())
        lines = (b"    %b: %b" % (msgspec.json.encode(key), msgspec.json.encode(value)) for key, value in entries)
        sections.append(b'  "%b": {\n%b\n  }' % (name.encode(), b",\n".join(lines)))
    if index.rules != RepoRules():
        sections.insert(0, b'  "rules": %b' % msgspec.json.encode(index.rules))
    sections.insert(0, b'  "screened_by": "%b"' % index.screened_by.encode())
    return b'{\n  "format_version": %d,\n%b\n}\n' % (index.format_version, b",\n".join(sections))


def encode_summary(record: RunRecord, details: Details) -> bytes:
    first_step, last_step = record.steps or (None, None)
    summary = {
        "format_version": FORMAT,
        "hubpub_version": record.hubpub_version,
        "run_id": record.run_id,
        **msgspec.structs.asdict(record.placed),
        "source_model": record.source_model,
        "first_step": first_step,
        "last_step": last_step,
        "rows": {name: table.rows for name, table in record.tables.items()},
        "reward": record.reward,
        **details.facts,
        **{name: value for name in _OPTIONAL_DETAILS if (value := getattr(details, name))},
        "record": record,
    }
    return strict_json.dumps(msgspec.to_builtins(summary))


def encode_results(results: list[ResultRecord]) -> bytes:
    """A model's `evaluations.json`, from which a lost index is rebuilt."""
    return strict_json.dumps(msgspec.to_builtins({"format_version": FORMAT, "results": results}))


def decode(content: bytes, kind: type[T], path: str, key: str | None = None) -> T | None:
    """Parse an index or a summary, or just its `key`. Returns None if malformed; raises if the format is newer."""
    try:
        document = json.loads(content)
        version = document["format_version"]
        if version > FORMAT:
            raise newer_format(path, version, FORMAT)
        if version < FORMAT:
            document = upgrade.upgraded(document)
        return msgspec.convert(document[key] if key else document, kind, str_keys=True)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, msgspec.ValidationError):
        return None
