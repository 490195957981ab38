"""One task's details. A row has one document with all its answers, which have no scores of their own."""

import math
import os
import random
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash
from msgspec import Struct

from hubpub.benchmark import PROBLEM_HASH, PROBLEM_ID, REPEAT, SCORES, BenchmarkScore
from hubpub.errors import InputError
from hubpub.formats import literals, parquet
from hubpub.formats.shapes import shaped
from hubpub.naming import digest
from hubpub.run import Logged, Row
from hubpub.sources.benchmarks.files import time_in
from hubpub.sources.benchmarks.texts import as_text
from hubpub.sources.harnesses.lighteval.document import NAME, LightevalResults
from hubpub.wording import count

# Where each fact is since 0.11, and where it was before.
_COLUMNS = {
    "id": ("doc.id",),
    "query": ("doc.query", "example"),
    "choices": ("doc.choices", "choices"),
    "scores": ("metric", "metrics"),
}
_TEXT_COLUMNS = {
    "prompt": ("model_response.input", "full_prompt"),
    "gold": ("gold",),
    "gold_index": ("doc.gold_index", "gold_index"),
    "answers": ("model_response.text", "predictions"),
    "logprobs": ("model_response.logprobs",),
}
# Up to 0.6 these are stored as Python prints them.
_PRINTED = ("choices", "scores", "gold", "gold_index", "answers")
_CHOICE_LABEL = re.compile(r"^ ?[A-Z][).:] ", re.MULTILINE)
_SHUFFLE_SEED = 42


class LightevalRow(Struct):
    query: str
    scores: Row
    id: str | int | None = None
    choices: Any = None
    prompt: Any = None
    gold: Any = None
    gold_index: Any = None
    answers: Any = None
    logprobs: Any = None

    @property
    def problem_hash(self) -> str:
        """It ignores the order of the choices, which tasks such as GPQA draw anew in each evaluation."""
        choices = self.choices if isinstance(self.choices, list) and len(self.choices) > 1 else []
        return digest(sorted(_CHOICE_LABEL.sub("", self.query).split("\n")), sorted(map(str, choices)))


@dataclass
class LightevalDetails:
    document: LightevalResults
    key: str
    scores: list[BenchmarkScore]
    path: Path

    @classmethod
    def of(
        cls, document: LightevalResults, key: str, scores: list[BenchmarkScore], results: Path
    ) -> "LightevalDetails | None":
        time, model = time_in(results), (document.command.model_name or "").strip("/")
        parents = Path(os.path.abspath(results)).parents  # noqa: PTH100 (resolves `..`, but no link)
        mirrors = (top.with_name("details") / parents[0].relative_to(top) for top in parents if top.name == "results")
        folders = (results.parent, *mirrors, *(top / "details" / model for top in parents))
        paths = (folder / f"{time}/details_{key}_{time}.parquet" for folder in folders)
        return next((cls(document, key, scores, path) for path in paths if os.path.isfile(path)), None)  # noqa: PTH113

    def problems(self) -> int:
        return parquet.row_count(self.path) // max(len(self.document.task(self.key).categories), 1)

    def is_whole_task(self, size: int) -> bool:
        """A limit takes the first documents after a seeded shuffle, whose order depends on the task's size."""
        order = list(map(str, range(size)))
        random.Random(_SHUFFLE_SEED).shuffle(order)
        return size > 1 and [row.id for row in self._read(_COLUMNS)][:size] == order

    def rows(self, with_text: bool) -> Iterator[Logged]:
        size = self.document.task(self.key).effective_num_docs
        rows: dict[tuple[Any, str, int, int], Logged] = {}
        positions: Counter[tuple[str, ...]] = Counter()
        copies: Counter[object] = Counter()
        queries = []
        for number, one in enumerate(self._read(_COLUMNS | (_TEXT_COLUMNS if with_text else {})), 1):
            scores = {SCORES + name: value for name, value in one.scores.items() if value is not None}
            # A document comes again for each kind of request, with other metrics, and for each few-shot seed.
            kind, problem = tuple(scores), (one.id, one.problem_hash)
            repeat = positions[kind] // size if size > 0 else 0
            positions[kind] += 1
            copies[*problem, repeat, kind] += 1
            new = Logged({PROBLEM_HASH: problem[1], REPEAT: repeat}, self.path, number)
            row = rows.setdefault((*problem, copies[*problem, repeat, kind], repeat), new).row
            row.update(scores, **(_texts(one) if with_text and (one.answers or "prompt" not in row) else {}))
            queries.append(xxhash.xxh64_hexdigest(one.query.encode()))
        self._check_whole([logged.row for logged in rows.values()], queries)
        # Ids are missing up to 0.10, and start again in each split.
        ids = [key[0] for key in rows if not key[3]]
        has_ids = all(one not in (None, "") for one in ids) and len(set(ids)) == len(ids)
        for (given, problem_hash, copy, _), logged in rows.items():
            logged.row[PROBLEM_ID] = given if has_ids else problem_hash + (f"-{copy}" if copy > 1 else "")
        yield from sorted(rows.values(), key=lambda one: (len(name := str(one.row[PROBLEM_ID])), name))

    def _read(self, columns: dict[str, tuple[str, ...]]) -> Iterator[LightevalRow]:
        # The first leaderboard's files have a column for each metric.
        metrics = [score.metric for score in self.scores]
        for stored in parquet.rows(self.path, [*metrics, *(name for names in columns.values() for name in names)]):
            row = {fact: _first(stored, names) for fact, names in columns.items()}
            row |= {fact: _parsed(row[fact]) for fact in _PRINTED if isinstance(row.get(fact), str)}
            row["scores"] = row["scores"] or {name: stored.get(name) for name in metrics}
            yield shaped(row, LightevalRow, self.path, NAME)

    def _check_whole(self, rows: list[Row], queries: list[str]) -> None:
        task, hashes = self.document.task(self.key), self.document.summary_tasks.get(self.key, {}).get("hashes")
        are_same = not isinstance(hashes, dict) or hashes.get("hash_examples") == xxhash.xxh64_hexdigest(
            "".join(sorted(queries)).encode()
        )
        means = [score for score in self.scores if task.of_metric(score.metric, "corpus_level_fn") == "mean"]
        if len(rows) < max(task.effective_num_docs, 1) or not (are_same or all(_is_mean(one, rows) for one in means)):
            raise InputError(
                f"{self.path}: it has {count(len(rows), 'problem')}, which are not all that were scored. "
                "Restore the file, or remove it to publish the scores alone.",
                self.path,
            )


def _is_mean(score: BenchmarkScore, rows: list[Row]) -> bool:
    values = [value for row in rows if isinstance(value := row.get(SCORES + score.metric), int | float)]
    return not values or math.isclose(sum(values) / len(values), float(score.value), rel_tol=1e-6)


def _first(stored: Row, names: tuple[str, ...]) -> Any:
    for column, _, field in (name.partition(".") for name in names):
        if (value := stored.get(column)) is not None:
            return value.get(field) if field and isinstance(value, dict) else value
    return None


def _parsed(text: str) -> Any:
    with suppress(ValueError):
        return literals.parse(text)
    return text


def _texts(row: LightevalRow) -> Row:
    """Of multiple choice, the completion is the likeliest choice."""
    answers, gold = row.answers, row.gold or None
    with suppress(TypeError, LookupError):
        indexes = row.gold_index if isinstance(row.gold_index, list) else [row.gold_index]
        gold = gold or [row.choices[index] for index in indexes]
    with suppress(TypeError, ValueError, LookupError):
        # Up to 0.10, a choice's prediction is its log-probability and whether it is greedy.
        logprobs = (
            row.logprobs if not answers else [one[0] + 0.0 if isinstance(one, list) else one + 0.0 for one in answers]
        )
        answers = row.choices[max(range(len(row.choices)), key=logprobs.__getitem__)]
    return {"prompt": as_text(row.prompt) or row.query, "target": as_text(gold), "completion": as_text(answers)}
