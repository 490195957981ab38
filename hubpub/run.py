"""A run and its logs, in the form that every reader returns, whichever trainer wrote the files."""

import base64
import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, groupby
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import msgspec
from msgspec import Struct

from hubpub.errors import InputError

METRICS = "metrics"
GENERATIONS = "generations"

# The file that marks a folder as a dataset that hubpub published.
DATASET_INDEX = "hubpub_index.json"

# The recorder's folder, inside a trainer's. The Trainer's own `push_to_hub` passes over such a name.
RECORDING = "_rollouts"

# The columns that hubpub gives a meaning, and the usual values of `mode`.
STEP, MODE, TIMESTAMP = "global_step", "mode", "timestamp_utc"
TRAIN, EVAL, UNKNOWN = "train", "eval", "unknown"
# True for a recorded rollout that no longer counts, as a resume or a later evaluation did its step again.
SUPERSEDED = "superseded"
# A recorded evaluation's name. It starts with the prefix if the script made it, of other weights or problems.
EVAL_SET, OUTSIDE_TRAINING = "eval_set", "outside_training/"
# Within a step and mode, generations are sorted by those of these that were logged.
SORT_INDEXES = ("prompt_index", "candidate_index")

# The run's summary lists every skipped line.
MAX_SKIPPED_LINES = 100_000

# JSON values as Python's `json` gives them: NaN, huge integers and lone surrogates included.
# A cell of generations may also be an image, or a list of them: see `is_image`.
Row = dict[str, Any]
_Result = TypeVar("_Result")


class Logged(NamedTuple):
    row: Row
    file: Path
    # The line number in a text file, or the row number in any other file. Counted from 1.
    line: int


@dataclass(frozen=True)
class Columns:
    """Consecutive rows, by column. It is staged without visiting each row, so it is much faster than `Logged` rows."""

    # Each is a list of JSON values, or an Arrow array of int64, float64, bool or string, or of lists of one of them.
    cells: Mapping[str, Any]
    # The file and the line of each row, as in `Logged`.
    places: Sequence[tuple[Path, int]]

    @staticmethod
    def concatenated(batches: Sequence["Columns"]) -> "Columns":
        """Join batches that have the same `layout`."""
        import pyarrow as pa

        if len(batches) == 1:
            return batches[0]
        cells = {}
        for name, first in batches[0].cells.items():
            columns = [batch.cells[name] for batch in batches]
            cells[name] = list(chain.from_iterable(columns)) if type(first) is list else pa.concat_arrays(columns)
        return Columns(cells, [place for batch in batches for place in batch.places])

    @property
    def layout(self) -> list[tuple[str, Any]]:
        return [(name, list if type(column) is list else column.type) for name, column in self.cells.items()]

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: slice) -> "Columns":
        return Columns({name: column[rows] for name, column in self.cells.items()}, self.places[rows])

    def __or__(self, cells: Mapping[str, Any]) -> "Columns":
        return Columns({**self.cells, **cells}, self.places)

    def without(self, names: Container[str]) -> "Columns":
        return Columns({name: column for name, column in self.cells.items() if name not in names}, self.places)

    def renamed(self, names: Mapping[str, str]) -> "Columns":
        return Columns({names.get(name, name): column for name, column in self.cells.items()}, self.places)

    def values(self, name: str) -> list[Any]:
        """A column as JSON values. One that is absent is all None."""
        column: Any = self.cells[name] if name in self.cells else [None] * len(self)
        return column if type(column) is list else column.to_pylist()

    def value_types(self, name: str) -> set[type]:
        """The types of a column's JSON values."""
        column = self.cells[name]
        is_uniform = type(column) is not list and not column.null_count
        return set(map(type, column[:1].to_pylist() if is_uniform else self.values(name)))

    def logged_steps(self) -> list[Any]:
        return self.values(STEP if STEP in self.cells else "step")

    def rows(self) -> Iterator[Logged]:
        for (file, line), *values in zip(self.places, *map(self.values, self.cells), strict=True):
            yield Logged(dict(zip(self.cells, values, strict=True)), file, line)


@dataclass(frozen=True)
class JsonLines:
    """A log with one row per line. Prefer it to `Rows` where possible, because it is parsed in bulk."""

    path: Path
    # Old key -> new key. A row that already has the new key is left alone.
    rename: Mapping[str, str] = field(default_factory=dict)
    # Values for keys that a row lacks. A file that holds one step gives it here, as `global_step`.
    defaults: Row = field(default_factory=dict)
    # The key of the total reward, which is copied to `reward`.
    reward_key: str | None = None


# A function that yields a log's rows. It may be called more than once, and must start from the first row each time.
Rows = Callable[[], Iterable[Logged | Columns]]


class ReadAgain(Exception):
    """Raised by `Rows` whose later rows show that the earlier ones were misread. Its next call is exact."""


def until_exact(read: Callable[[], _Result]) -> _Result:
    while True:
        with suppress(ReadAgain):
            return read()


class StepRows(NamedTuple):
    """A log's rows at one step, not parsed yet."""

    number: int | None
    # The unparsed rows, and any facts that they depend on. While these stay the same, `sync` does not parse the step.
    inputs: Sequence[bytes]
    read: Callable[[], Iterable[Columns]]


@dataclass(frozen=True)
class StepLog:
    """The generations of a trainer that may rewrite a step. Prefer it to `Rows`, which a live run reads whole."""

    steps: Callable[[], Iterable[StepRows]]
    # Set if all rows have this mode.
    mode: str | None = None
    # Does Arrow's part of `read` for some steps. It is called on other threads, ahead of their reading.
    parse_ahead: Callable[[list[StepRows]], None] | None = None


Log = JsonLines | StepLog | Rows


def is_image(value: Any) -> bool:
    """Whether it is `{"bytes": ..., "path": ...}`, from `formats/images.py`. No other value holds bytes."""
    return type(value) is dict and type(value.get("bytes")) is bytes


def as_base64(content: bytes) -> str:
    """How any other bytes are published."""
    return "base64:" + base64.b64encode(content).decode()


def leaves(row: Row, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values of nested objects, under names such as `rewards/format`. An empty object counts as a value."""
    for key, value in row.items():
        if type(value) is dict and value and not is_image(value):
            yield from leaves(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", value


def each_row(content: Iterable[Logged | Columns]) -> Iterator[Logged]:
    for item in content:
        yield from item.rows() if isinstance(item, Columns) else [item]


def all_rows(rows: Rows) -> list[Logged]:
    return until_exact(lambda: list(each_row(rows())))


def in_columns(rows: Iterable[Logged]) -> Iterator[Columns]:
    """A batch for each stretch of rows that have the same keys."""
    for names, group in groupby(rows, lambda logged: list(logged.row)):
        stretch = list(group)
        columns = map(list, zip(*(logged.row.values() for logged in stretch), strict=True))
        yield Columns(dict(zip(names, columns, strict=True)), [logged[1:] for logged in stretch])


def step_rows(number: int | None, inputs: Sequence[bytes], rows: Callable[[], Iterable[Logged]]) -> StepRows:
    return StepRows(number, inputs, lambda: in_columns(rows()))


class Lineage(Struct, frozen=True, omit_defaults=True):
    """A run's place among resumed runs, as its files or the user state it. None means "not stated"."""

    run_id: str | None = None
    parent_run_id: str | None = None
    resume_step: int | None = None
    chain_id: str | None = None
    root_run_id: str | None = None
    run_sequence_index: int | None = None

    @classmethod
    def from_logged(cls, facts: Mapping[str, Any]) -> Self:
        """Parse logged values leniently: "" means not stated, an id may be a number, and a step may be text."""
        known: dict[str, Any] = {}
        for name in cls.__struct_fields__:
            value = facts.get(name)
            if value in (None, "", "None", "null"):
                continue
            if name.endswith("_id") and type(value) in (str, int):
                known[name] = str(value)
            elif not name.endswith("_id") and re.fullmatch(r"\d{1,18}(\.0)?", str(value)):
                known[name] = int(str(value).removesuffix(".0"))
            else:
                raise ValueError(f"{name} is not {'text' if name.endswith('_id') else 'a whole number'}")
        return cls(**known)


class History(Struct, frozen=True, dict=True):
    """Evidence for inferring a Trainer run's parent. A resumed run's log starts with a copy of its parent's rows."""

    # `step:digest` for each row, separated by spaces. A JSON list would take four lines per row in the run's summary.
    trail: str
    # The first step that the run trained itself, according to its events or completions.
    first_own_step: int | None
    # The steps of the run's checkpoints that are still on disk.
    checkpoints: list[int]
    # The last step trained before the run's own events and completions begin. If set, the run was probably resumed.
    last_unseen_step: int | None = None
    # Index of the first row with a wall-clock timing. Runs with the same seed can log equal losses, but not equal
    # timings, so a match on this row proves that one run copied it from the other.
    first_timed_row: int | None = None
    save_steps: int | None = None

    @cached_property
    def marks(self) -> list[tuple[int, str]]:
        """Each row's step, with a digest of all rows up to and including that row. Inherited rows count too."""
        return [(int(step), digest) for step, _, digest in (mark.partition(":") for mark in self.trail.split())]


class Sketch(Struct, frozen=True, omit_defaults=True):
    """A curve in a few dozen points, from `metrics/sketches.py`."""

    column: str
    # `step:value` pairs, separated by spaces. A JSON list would take a line for each number.
    text: str
    # The column is an accuracy or a loss.
    lacks_reward: bool = msgspec.field(default=False, name="is_loss")


# A step and a mode, and how many of their generations a restart abandoned: those that were logged first.
Abandoned = list[tuple[int, str, int]]


class Fingerprints(Struct, frozen=True, omit_defaults=True):
    """Of a run's settings that are withheld, from `dataset/fingerprints.py`."""

    by_key: dict[str, str] = {}
    # One for all whose keys are withheld too, and how many those are. Empty if the run has no fingerprints.
    rest: str = ""
    in_rest: int = 0


class Recovered(Struct, frozen=True):
    """What a run's summary knew, and its published files do not show."""

    fingerprints: Fingerprints = Fingerprints()
    abandoned: Abandoned = []
    # How many generations it had. If its owner has taken some out, `abandoned` no longer holds.
    generations: int = 0


class Resumed(Struct, frozen=True, omit_defaults=True):
    """A checkpoint that a recorded run went on from, and that a recorded launch saved in another folder."""

    step: int
    launch: str
    # The run's folder has that launch's files, so it was either copied or moved.
    is_copy: bool = False


class RecordedFacts(Struct, frozen=True):
    """What the recorder wrote down, and is otherwise inferred."""

    # As in `Source.launches`.
    launches: list[str]
    # The latest first.
    resumed: list[Resumed]
    abandoned: Abandoned


@dataclass(frozen=True)
class Run:
    """A run's logs and facts. Rows carry `global_step` (or `step`) and, where it is known, `mode`."""

    metrics: Sequence[Log] = ()
    generations: Sequence[Log] = ()
    lineage: Lineage = field(default_factory=Lineage)
    history: History | None = None
    # An id or a path. Staging leaves a name, and the path's `path_mark`.
    source_model: str | None = None
    source_mark: str = ""
    # The summary that the run wrote itself. Its keys are kept in the published summary.
    summary: Row = field(default_factory=dict)
    reward_state: Row | None = None
    # The trainer's settings as it recorded them, secrets included. Staging keeps only those that are safe to publish.
    hyperparameters: Row = field(default_factory=dict)
    # Columns that the reader computed, each with a sentence that explains how.
    derived: Mapping[str, str] = field(default_factory=dict)
    # How to turn generations on, for the note on a run that has rewards and no generations.
    generations_setting: str | None = None
    # The trainer may write a step again, or start its log afresh on a resume, and still be the same run.
    rewrites_steps: bool = False
    # The trainer writes a step's train and eval generations to separate files, so neither replaces the other.
    has_file_per_mode: bool = False
    # The step at which the trainer said that it had finished.
    final_step: int | None = None
    # The steps that its checkpoints and files are named for.
    saved_steps: Sequence[int] = ()
    # Nothing says that the metrics' numbers are training steps, as when a tracker numbered its calls.
    has_guessed_steps: bool = False
    # Only some of the run's files were named, so a table that is absent here may still exist.
    partial: bool = False
    # `doctor` rebuilt the run from the repo's files. The original logs may have fewer tables and no lineage.
    adopted: bool = False
    # Set whenever `doctor` rebuilt it.
    recovered: Recovered | None = None
    recorded: RecordedFacts | None = None


@dataclass
class Reading:
    """The user's options for reading one run, and the notes and skipped lines collected while reading it."""

    # None where the command has no such flag.
    skip_bad_lines: bool | None = False
    step_column: str | None = None
    reward_column: str | None = None
    reward_weights: Mapping[str, float] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    skipped: dict[Path, set[int]] = field(default_factory=dict)
    # Logs that several readers need, kept while the run is read.
    parsed: dict[object, Any] = field(default_factory=dict)
    # The source's `roots`.
    roots: frozenset[Path] = frozenset()
    # For each column that names images, the number of rows whose images could not be read.
    lost_images: Counter[str] = field(default_factory=Counter)
    # The places in which those were looked for, each with its stamp.
    awaited: dict[str, str] = field(default_factory=dict)

    def note(self, text: str) -> None:
        """Add a note for the user. Duplicates are dropped, because a log may be read more than once."""
        self.notes[text] = None

    def note_half_written(self, file: Path, line: int, what: str = "line") -> None:
        self.note(f"{file}, line {line}: the last {what} is half-written, and is left for the next push.")

    def note_unfinished_gzip(self, file: Path) -> None:
        self.note(f"{file}: the gzip data ends early, as in a live run. The rest is left for the next push.")

    @property
    def or_skip(self) -> str:
        """Ends the advice on a bad row."""
        return "" if self.skip_bad_lines is None else ", or leave it out with --skip-bad-lines"

    def bad_line(self, file: Path, line: int, cause: str) -> None:
        if not self.skip_bad_lines:
            raise InputError(f"{file}, line {line}: {cause}. Mend the line{self.or_skip}.", file)
        self.skip(file, line)

    def skip(self, file: Path, line: int) -> None:
        lines = self.skipped.setdefault(file, set())
        lines.add(line)
        if len(lines) > MAX_SKIPPED_LINES:
            raise InputError(
                f"{file}: it has more than {MAX_SKIPPED_LINES:,} bad lines, the limit for --skip-bad-lines. "
                "Remove them, or check that it is the right file.",
                file,
            )


@dataclass(frozen=True)
class Source:
    """A run that was found and not yet read. Finding is cheap, so that an unchanged run costs almost nothing."""

    format: str
    path: Path
    # The run id, unless the user or the files give one.
    name: str
    # Every file that `read` looks at. If none of them changed, the run is not read again.
    files: Sequence[Path]
    read: Callable[[Reading], Run]
    # The folder or file that gave the run its name. The folders above it tell namesakes apart.
    named_after: Path
    # Names that the same logs get among other neighbours: a lone log is named after its folder, and one of several
    # after its file. They find the published run when a sibling comes or goes.
    other_names: Sequence[str] = ()
    # Digests of its launches in a tracker or the console. They find the published run even if `name` has changed.
    launches: Callable[[], list[str]] = list
    # The tracker's short id of the last training. It is appended to the name if another training has that.
    tracker_id: Callable[[], str | None] = lambda: None
    # The real paths of all that the user gave. No image is read from anywhere else.
    roots: frozenset[Path] = frozenset()
