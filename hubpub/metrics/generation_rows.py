"""One step's generations, and the names that logs give to the columns which say what a row is."""

import json
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from hubpub.naming import digest
from hubpub.privacy.prose import PROMPT_COLUMNS, main_texts
from hubpub.run import MODE, STEP, SUPERSEDED, is_image


def _named(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(episode/)?({pattern})", re.IGNORECASE)


_PROBLEM = r"(prompt|problem|question|example|task|instance|doc|item|query|data)"
_ROLLOUT = r"(rollout|trajectory|traj|episode|trace|conversation|session)"
SET = _named(r"data_?source|dataset(_name)?|(eval_)?set|subset|split|benchmark|(task|env)(_name)?|logged_table")
PROBLEM_ID = _named(rf"{_PROBLEM}_(id|uid|hash)|qid|unique_id|prompt_variant")
GROUP_ID = _named(r"uid|group_(id|uid)")
# An index may count from 0 in each batch.
PROBLEM_INDEX = _named(rf"({_PROBLEM}|group|dataset)_(index|idx)")
ROLLOUT_ID = _named(rf"{_ROLLOUT}[_/](id|uid)")
ROLLOUT_INDEX = _named(
    rf"({_ROLLOUT}|candidate|sample|generation|completion|response)_(index|idx)|rollout|episode|sample(_id)?"
)
TURN = _named(r"turn(_index|_idx|_id|_no|_num|_number)?|(env|episode)_step|step_in_episode")
# These count turns only beside a rollout's id.
MAYBE_TURN = _named(r"step_(idx|index)|t|timestep|round")
WORKER = _named(r"(worker|process|actor|shard)(_id|_idx|_index)?")
TEMPERATURE = _named("temperature")
RANK = _named(r"((global|local|dp)_)?rank|process_index")
IMAGE = _named(r"(prompt_|input_)?(image|img|video|audio)s?(_(path|url|file|name|id|hash|sha256)s?)?")
GROUND_TRUTH = _named(r"gts?|ground_truth|(gold|reference|expected|correct|true|gt)_answer|gold|reference|answer_key")
STATEMENT = _named("problem|instruction|statement")
# Some logs mean the problem's by these, and others the rollout's.
EITHER_ID = _named(r"id|idx|index|sample_id|env_id|group")
EITHER_ANSWER = _named(r"answer|label|solution|target")
_IDS = (SET, PROBLEM_ID, GROUP_ID, PROBLEM_INDEX, ROLLOUT_ID, ROLLOUT_INDEX, TURN, MAYBE_TURN, RANK, WORKER)
# verl's `uid` is `<prompt>_<rollout>_<turn>`.
_VERL_UID = r"^(?P<uid>.+)_(?P<rollout_id>\d+)_(?P<turn>\d+)$"
_UUID_LENGTH = 36


class Unclear(Exception):
    """The rows do not settle a figure. The message is a clause that says why."""


def id_columns(names: Iterable[str]) -> list[str]:
    return [name for name in names if any(pattern.fullmatch(name) for pattern in _IDS)]


def describing_columns(names: Iterable[str]) -> list[str]:
    """Those that may tell problems or rollouts apart, but for the completion."""
    patterns = (*_IDS, IMAGE, GROUND_TRUTH, STATEMENT, EITHER_ID, EITHER_ANSWER, TEMPERATURE, _named(SUPERSEDED))
    return [name for name in names if name in PROMPT_COLUMNS or any(pattern.fullmatch(name) for pattern in patterns)]


def at_place(rows: pa.Table, step: int | None, mode: str | None) -> pa.Table:
    return without_pixels(having(having(rows, STEP, step), MODE, mode))


def having(rows: pa.Table, name: str, value: object) -> pa.Table:
    return rows.filter(pc.field(name).is_null() if value is None else pc.field(name) == value)


def without_pixels(rows: pa.Table) -> pa.Table:
    """With a digest in place of each image's bytes, as those of a whole evaluation may not fit in memory."""

    def digested(cell: Any) -> Any:
        if type(cell) is list:
            return list(map(digested, cell))
        return cell | {"bytes": xxhash.xxh3_128_digest(cell["bytes"])} if is_image(cell) else cell

    for at, field in enumerate(rows.schema):
        if holds_images(field):
            rows = rows.set_column(at, field, pa.array(map(digested, values_of(rows[at])), field.type))
    return rows


def holds_images(field: pa.Field) -> bool:
    """Nothing else is stored as bytes."""
    return "bytes: binary" in str(field.type)


def joined(tables: Iterable[pa.Table]) -> pa.Table:
    """The pieces of a step as one table. A column whose type differs between them becomes JSON."""
    pieces = list(tables)
    types = defaultdict(set)
    for field in (field for piece in pieces for field in piece.schema):
        types[field.name].add("number" if field.type in (pa.int64(), pa.float64()) else field.type)

    def unified(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
        if len(types[name]) == 1:
            return column
        texts = [None if cell is None else json.dumps(cell, default=digest) for cell in values_of(column)]
        return pa.chunked_array([texts], pa.string()).cast(pa.json_())

    alike = (pa.table({name: unified(name, piece[name]) for name in piece.column_names}) for piece in pieces)
    return pa.concat_tables(alike, promote_options="permissive")


def values_of(column: pa.ChunkedArray) -> Iterator[Any]:
    """A conversation's keys are sorted, so that its text is the same however it was logged."""
    cells = (cell for chunk in column.chunks for cell in chunk.to_pylist())
    if not isinstance(column.type, pa.JsonType):
        return cells
    return (text and json.loads(text, object_hook=lambda item: dict(sorted(item.items()))) for text in cells)


@dataclass
class GenerationRows:
    """The rows of one run, step and mode, in their published order."""

    table: pa.Table
    # The columns that tell problems apart, if the user has named them. They have no other meaning then.
    problem: Sequence[str] = ()
    # Each row's position in the table that these were first taken from.
    origins: Sequence[int] = ()

    def __post_init__(self) -> None:
        self.origins = self.origins or range(len(self.table))
        self._cells = {} if "uid" in self.problem else _verl_ids(self.table)
        filled = (name for name in self.table.column_names if self.table[name].null_count < len(self.table))
        self.names = list(dict.fromkeys([*self._cells, *filled]))
        self.prompt, self.completion = main_texts(self.names)

    def __len__(self) -> int:
        return len(self.table)

    def named(self, *patterns: re.Pattern[str]) -> list[str]:
        return [
            name
            for name in self.names
            if name not in self.problem and any(pattern.fullmatch(name) for pattern in patterns)
        ]

    def cells(self, name: str) -> list[str]:
        """A column as text, to compare. A long cell is a digest."""
        if name not in self._cells:
            texts = map(str, values_of(self.table[name]))
            self._cells[name] = [text if len(text) < 64 else digest(text) for text in texts]
        return self._cells[name]

    def keys(self, columns: Iterable[str | None]) -> Sequence[Hashable]:
        """For each row, its cells in these columns."""
        return list(zip(*map(self.cells, filter(None, columns)), strict=True)) or [()] * len(self)

    def varies(self, name: str) -> bool:
        return len(set(self.cells(name))) > 1

    def taken(self, positions: Sequence[int]) -> "GenerationRows":
        origins = [self.origins[position] for position in positions]
        return GenerationRows(self.table.take(pa.array(positions, pa.int64())), self.problem, origins)


def _verl_ids(table: pa.Table) -> dict[str, list[str]]:
    """The three ids in verl's `uid`. Another log's may look alike, as `gsm8k_0_3` does."""
    if "uid" not in table.column_names or not pa.types.is_string(table["uid"].type):
        return {}
    parts = pc.extract_regex(table["uid"], _VERL_UID).combine_chunks()
    if parts.null_count or not len(parts):
        return {}
    ids = {field.name: parts.field(field.name).to_pylist() for field in parts.type}
    if all(len(one) == _UUID_LENGTH for one in ids["uid"]):
        return ids
    prompts = table["prompt"].to_pylist() if "prompt" in table.column_names else [None] * len(table)
    firsts = [
        (uid, str(prompt)) for uid, turn, prompt in zip(ids["uid"], ids["turn"], prompts, strict=True) if turn == "0"
    ]
    is_each_row_its_own = len(pc.unique(table["uid"])) == len(table)
    return ids if is_each_row_its_own and len(firsts) > len(set(firsts)) == len(set(ids["uid"])) else {}
