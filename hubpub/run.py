"""What every reader yields, whichever trainer wrote the files."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from msgspec import Struct

from hubpub.errors import InputError

METRICS = "metrics"
GENERATIONS = "generations"

# The file that marks a folder as a dataset that hubpub published.
DATASET_INDEX = "hubpub_index.json"

# The columns that hubpub gives a meaning, and the usual values of `mode`.
STEP, MODE, TIMESTAMP = "global_step", "mode", "timestamp_utc"
TRAIN, EVAL, UNKNOWN = "train", "eval", "unknown"

# JSON values as Python's `json` gives them: NaN, huge integers and lone surrogates included.
Row = dict[str, Any]


class Logged(NamedTuple):
    row: Row
    file: Path
    # Counted from 1: the line of a text file, or the row of any other.
    line: int


@dataclass(frozen=True)
class JsonLines:
    """A log with one row a line, which is parsed in bulk. Prefer it to `Rows` wherever it is enough."""

    path: Path
    # Applied to a row that has the old key and lacks the new one.
    rename: Mapping[str, str] = field(default_factory=dict)
    # Values for keys that a row lacks.
    defaults: Row = field(default_factory=dict)


# Called again if the rows are needed again, so it starts afresh each time.
Rows = Callable[[], Iterable[Logged]]
Log = JsonLines | Rows


class Lineage(Struct, frozen=True, omit_defaults=True):
    """What a run's files, or the user, say about it. None means that nothing was said."""

    run_id: str | None = None
    parent_run_id: str | None = None
    resume_step: int | None = None
    chain_id: str | None = None
    root_run_id: str | None = None
    run_sequence_index: int | None = None

    @classmethod
    def from_logged(cls, facts: Mapping[str, Any]) -> Self:
        """Logs write "" for no parent, and sometimes a number for a name or text for a number."""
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
    """Evidence for the parent of a Trainer run, whose log starts with the rows of the run that it resumed."""

    # `step:digest` for each row, with spaces between. As a list it would take four lines a row in a run's summary.
    trail: str
    # The first step that its events or completions show that it trained itself.
    first_own_step: int | None
    # Steps at which it saved a state that it still has.
    checkpoints: list[int]
    # The last step that it must have trained before its events and completions begin: a sign of a resume.
    last_unseen_step: int | None = None
    # Index of the first row with a wall-clock timing, which no two runs share by having one seed.
    first_timed_row: int | None = None
    save_steps: int | None = None

    @cached_property
    def marks(self) -> list[tuple[int, str]]:
        """For each row in order, its step and a digest of the history up to and including it, inherited rows too."""
        return [(int(step), digest) for step, _, digest in (mark.partition(":") for mark in self.trail.split())]


@dataclass(frozen=True)
class Run:
    """A run's logs and facts. Rows carry `global_step` (or `step`) and, where it is known, `mode`."""

    metrics: Sequence[Log] = ()
    generations: Sequence[Log] = ()
    lineage: Lineage = field(default_factory=Lineage)
    history: History | None = None
    source_model: str | None = None
    # The run's own summary, which ours keeps.
    summary: Row = field(default_factory=dict)
    reward_state: Row | None = None
    # Columns that the reader worked out, each with a sentence on how.
    derived: Mapping[str, str] = field(default_factory=dict)
    # The trainer may write a step again, or start its log afresh on a resume, and still be the same run.
    rewrites_steps: bool = False
    # It writes a step's train and eval generations to separate files, so one does not take the other's place.
    has_file_per_mode: bool = False
    # Only some of the run's files were named, so a table that is absent here may still exist.
    partial: bool = False
    # Read from the repo's own files by `doctor`, so the run's logs may have fewer tables and no lineage.
    adopted: bool = False


@dataclass
class Reading:
    """The user's options for reading one run, and the remarks that come up on the way."""

    skip_bad_lines: bool = False
    step_column: str | None = None
    reward_column: str | None = None
    notes: dict[str, None] = field(default_factory=dict)
    skipped: dict[Path, set[int]] = field(default_factory=dict)

    def note(self, text: str) -> None:
        """Saying the same thing again, on a second reading, adds nothing."""
        self.notes[text] = None

    def bad_line(self, file: Path, line: int, cause: str) -> None:
        if not self.skip_bad_lines:
            raise InputError(f"{file}, line {line}: {cause}. Mend the line, or leave it out with --skip-bad-lines.")
        self.skipped.setdefault(file, set()).add(line)


@dataclass(frozen=True)
class Source:
    """A run that was found and not yet read. Finding is cheap, so that an unchanged run costs almost nothing."""

    format: str
    path: Path
    # The run id, unless the user or the files give one.
    name: str
    # Every file that `read` looks at: if none changed, the run is not read again.
    files: Sequence[Path]
    read: Callable[[Reading], Run]
    # Names that hubpub 0.1 may have published it under.
    former_names: Sequence[str] = ()
