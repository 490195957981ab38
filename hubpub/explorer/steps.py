"""One step as documents: a small index with every score, and the transcripts in parts that are loaded when shown."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import xxhash

from hubpub.dataset import measures
from hubpub.dataset.chains import Chain, GenerationsAt
from hubpub.explorer.catalog import Document
from hubpub.explorer.grouping import GroupedRows, grouped_rows
from hubpub.explorer.transcripts import group_transcript
from hubpub.formats import strict_json
from hubpub.metrics.generation_rows import Unclear, joined
from hubpub.metrics.rollouts import Rollout, scores_of
from hubpub.run import GENERATIONS
from hubpub.tables.batch import decode
from hubpub.tables.conform import restore

# Of one mode, uncompressed. The rows after these are not shown.
MOST_STEP_BYTES = 64 * 2**20
_PART_BYTES = 2**18


@dataclass(frozen=True)
class Section:
    """One mode of a step."""

    index: Document
    # By the digest of each, so that a page never joins one commit's index to another's transcripts.
    parts: dict[str, bytes]


def encoded(document: Any) -> bytes:
    text = json.dumps(strict_json.finite(document), ensure_ascii=False, separators=(",", ":"))
    return text.encode("utf-8", "backslashreplace")


def step_sections(
    chain: Chain, step: int, problem: Sequence[str], is_wanted: Callable[[str | None], bool] = lambda _: True
) -> Iterator[Section]:
    found: dict[str | None, tuple[GenerationsAt, CappedRows]] = {}
    for place, rows in chain.rows_at(step):
        if is_wanted(place.mode):
            found.setdefault(place.mode, (place, CappedRows()))[1].add(rows)
    while found:
        place, kept = found.pop(next(iter(found)))
        grouped = grouped_rows(place, kept.take_table(), problem, is_whole=kept.is_whole)
        if place.stretch:
            grouped.table = restore(grouped.table, place.stretch.state.record.tables[GENERATIONS].kinds)
        yield section_of(grouped)


class CappedRows:
    def __init__(self) -> None:
        self.is_whole, self._pieces, self._room = True, list[pa.Table](), MOST_STEP_BYTES

    def add(self, rows: pa.Table) -> None:
        if not self.is_whole:
            return
        if rows.nbytes > self._room:
            self.is_whole, rows = False, rows.slice(0, max(1, len(rows) * self._room // rows.nbytes))
        self._pieces.append(rows)
        self._room -= rows.nbytes

    def take_table(self) -> pa.Table:
        pieces, self._pieces = self._pieces, []
        return joined(pieces).combine_chunks()


def section_of(found: GroupedRows) -> Section:
    numbers = {name: measures.finite_numbers(found.table, name) for name in found.scores}
    numbers = {name: values for name, values in numbers.items() if any(value is not None for value in values)}
    groups, parts = list[Document](), dict[str, bytes]()
    waiting: list[bytes] = []
    for number, group in enumerate(found.groups, 1):
        scores = {name: [_score(rollout, values) for rollout in group.rollouts] for name, values in numbers.items()}
        rows = iter(decode(found.table.take([at for rollout in group.rollouts for at in rollout])))
        scored = [[name for name in scores if scores[name][at] is not None] for at in range(len(group.rollouts))]
        transcript = group_transcript([[next(rows) for _ in rollout] for rollout in group.rollouts], scored)
        lengths = [rollout.pop("length") for rollout in transcript["rollouts"]]
        flags = {"isTwin": group.is_twin, "counts": group.counts}
        groups.append({"key": group.key, "scores": list(scores.values()), "lengths": lengths, **flags})
        waiting.append(encoded(transcript))
        if sum(map(len, waiting)) >= _PART_BYTES or number == len(found.groups):
            name = xxhash.xxh3_64_hexdigest(part := _json_list(waiting))
            parts[name] = part
            for at, one in enumerate(groups[-len(waiting) :]):
                one["part"] = name, at
            waiting = []
    columns = [{"name": name, "lowerIsBetter": name in found.lower_is_better} for name in numbers]
    return Section(
        {"mode": found.mode, "scores": columns, "doubt": found.doubt, "notes": found.notes, "groups": groups}, parts
    )


def _score(rollout: Rollout, values: Sequence[float | None]) -> float | None:
    """None where its turns disagree. They are then shown among its fields."""
    try:
        return scores_of([rollout], values)[0]
    except Unclear:
        return None


def _json_list(items: Iterable[bytes]) -> bytes:
    return b"[" + b",".join(items) + b"]"
