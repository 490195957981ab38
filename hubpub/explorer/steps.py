"""One step as documents: a small index with every score, and the transcripts in parts that are loaded when shown."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from hubpub.dataset import measures
from hubpub.dataset.chains import Chain, GenerationsAt
from hubpub.explorer.encoding import NO_STEP, Document, encoded, saved
from hubpub.explorer.grouping import GroupedRows, grouped_rows
from hubpub.explorer.transcripts import group_transcript
from hubpub.metrics.generation_rows import Unclear, joined
from hubpub.metrics.rollouts import Rollout, scores_of
from hubpub.run import GENERATIONS
from hubpub.runtime.blob import Blob
from hubpub.runtime.scratch import Scratch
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
    parts: dict[str, Blob]


def step_sections(
    chain: Chain,
    step: int,
    problem: Sequence[str],
    scratch: Scratch,
    is_wanted: Callable[[str | None], bool] = lambda _: True,
) -> Iterator[Section]:
    found: dict[str | None, tuple[GenerationsAt, CappedRows]] = {}
    for place, rows in chain.rows_at(None if step == NO_STEP else step):
        if is_wanted(place.mode):
            found.setdefault(place.mode, (place, CappedRows()))[1].add(rows)
    while found:
        place, kept = found.pop(next(iter(found)))
        grouped = grouped_rows(place, kept.take_table(), problem, is_whole=kept.is_whole)
        if place.stretch:
            grouped.table = restore(grouped.table, place.stretch.state.record.tables[GENERATIONS].kinds)
        yield section_of(grouped, scratch)
        del grouped
        # Arrow would keep it for the thread that asked, and each request has its own.
        pa.default_memory_pool().release_unused()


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


def section_of(found: GroupedRows, scratch: Scratch) -> Section:
    numbers = {name: measures.finite_numbers(found.table, name) for name in found.scores}
    numbers = {name: values for name, values in numbers.items() if any(value is not None for value in values)}
    groups, parts, notes = list[Document](), dict[str, Blob](), dict.fromkeys(found.notes)

    def score(rollout: Rollout, name: str) -> float | None:
        try:
            return scores_of([rollout], numbers[name])[0]
        except Unclear as reason:
            notes[f"Some rollouts have no `{name}`: {reason}. Each turn's is among their fields."] = None
            return None

    waiting: list[bytes] = []
    for number, group in enumerate(found.groups, 1):
        scores = {name: [score(rollout, name) for rollout in group.rollouts] for name in numbers}
        rows = iter(decode(found.table.take([at for rollout in group.rollouts for at in rollout])))
        scored = [[name for name in scores if scores[name][at] is not None] for at in range(len(group.rollouts))]
        transcript = group_transcript(
            [[next(rows) for _ in rollout] for rollout in group.rollouts], scored, found.truths
        )
        lengths = [rollout.pop("length") for rollout in transcript["rollouts"]]
        identity = {"key": group.key, "problem": group.problem, "set": group.set_name, **group.marks._asdict()}
        groups.append({**identity, "scores": list(scores.values()), "lengths": lengths})
        waiting.append(encoded(transcript))
        if sum(map(len, waiting)) >= _PART_BYTES or number == len(found.groups):
            part = saved(_json_list(waiting), scratch)
            parts[name := part.sha256[:16]] = part
            for at, one in enumerate(groups[-len(waiting) :]):
                one["part"] = name, at
            waiting = []
    index = {
        "mode": found.mode,
        "scores": [{"name": name, "direction": found.scores[name]} for name in numbers],
        "hasTotal": found.has_total and next(iter(found.scores), None) in numbers,
        "doubt": found.doubt,
        "notes": list(notes),
        "groups": groups,
    }
    return Section(index, parts)


def _json_list(items: Iterable[bytes]) -> bytes:
    return b"[" + b",".join(items) + b"]"
