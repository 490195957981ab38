"""One task's samples. A document has a line for each filter, and becomes one row."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from msgspec import Struct

from hubpub.benchmark import PROBLEM_HASH, PROBLEM_ID, SCORES
from hubpub.errors import InputError
from hubpub.formats import jsonl
from hubpub.formats.shapes import shaped
from hubpub.formats.text import utf8_pieces
from hubpub.run import Logged, Reading, Row
from hubpub.sources.benchmarks.files import time_in
from hubpub.sources.benchmarks.texts import as_text
from hubpub.sources.harnesses.lm_eval.document import NAME, LmEvalResults, LmEvalTask
from hubpub.wording import count


class LmEvalLine(Struct):
    doc_id: int
    doc: Any = None
    target: Any = None
    # For each request, its prompt and then its settings or its continuation.
    arguments: dict[str, Row] | list[list[Any]] = []
    # For each request, its repeats.
    resps: list[Any] = []
    filter: str | None = None
    metrics: list[str] | None = None
    doc_hash: str = ""


def column(metric: str, filter_name: str) -> str:
    return SCORES + metric + ("" if filter_name == "none" else f"/{filter_name}")


@dataclass
class LmEvalSamples:
    document: LmEvalResults
    name: str
    path: Path
    lines: Callable[[], Iterable[Logged]]

    @classmethod
    def of(cls, document: LmEvalResults, name: str, results: Path) -> "LmEvalSamples | None":
        if inline := (document.samples or {}).get(name):
            return cls(document, name, results, lambda: (Logged(row, results, 1) for row in inline))
        path = results.parent / f"samples_{name}_{time_in(results)}.jsonl"
        is_there = path.parent == results.parent and os.path.isfile(path)  # noqa: PTH113 (never raises)
        return cls(document, name, path, partial(_lines, path)) if is_there else None

    @property
    def task(self) -> LmEvalTask:
        return self.document.configs.get(self.name, LmEvalTask())

    def proven_count(self) -> int | None:
        """The number of documents, if it is not what the results say and their hash shows that none is missing."""
        whole, size = self.document.task_hashes.get(self.name), self.document.sizes.get(self.name)
        if not whole or not size:
            return None
        with suppress(InputError):
            lines = sum(piece.count(b"\n") for piece in utf8_pieces(self.path))
            if lines == size.effective * len(self.task.filters):
                return None
            keys = ("doc_hash", "prompt_hash", "target_hash")
            hashes = [(str(row.get("doc_id")), *(str(row.get(key)) for key in keys)) for row, *_ in self.lines()]
            if _sha256("".join(part for one in hashes for part in one[1:])) == whole:
                return len({one[0] for one in hashes})
        return None

    def rows(self, with_text: bool) -> Iterator[Logged]:
        filters, results = self.task.filters, self.document.results[self.name]
        metrics = {key.partition(",")[0] for key in results if "," in key}
        documents: dict[int, Logged] = {}
        seen: Counter[int] = Counter()
        pairs: set[tuple[int, str]] = set()
        for logged in self.lines():
            line = shaped(logged.row, LmEvalLine, self.path, NAME, logged.line)
            # Before 0.4.6 a line does not name its filter, but they come in order.
            filter_name = line.filter or filters[seen[line.doc_id] % len(filters)]
            if (line.doc_id, filter_name) in pairs:
                _refuse(self.path, logged.line, f"it repeats problem {line.doc_id}")
            pairs.add((line.doc_id, filter_name))
            seen[line.doc_id] += 1
            if line.doc_id not in documents:
                problem = line.doc_hash or _sha256(json.dumps(line.doc, indent=2, ensure_ascii=False))
                row = {PROBLEM_ID: line.doc_id, PROBLEM_HASH: problem[:16]}
                documents[line.doc_id] = logged._replace(row=row | (_texts(line, self.task) if with_text else {}))
            names = [key for key in logged.row if key in metrics] if line.metrics is None else line.metrics
            documents[line.doc_id].row.update({column(name, filter_name): logged.row.get(name) for name in names})
        self._check_whole(seen, len({key.partition(",")[2] for key in results if "," in key}))
        yield from documents.values()

    def _check_whole(self, lines_by_document: Counter[int], filters: int) -> None:
        whole = sum(lines >= filters for lines in lines_by_document.values())
        size = self.document.sizes.get(self.name)
        expected = size.effective if size else len(lines_by_document)
        if whole != expected and whole != self.proven_count():
            _refuse(self.path, None, f"it has {count(whole, 'whole problem')}, but {expected:,} were scored")


def _lines(path: Path) -> Iterator[Logged]:
    """No line can be skipped or left for later, since the scores count them all."""
    for block in jsonl.blocks(path, Reading()):
        yield from jsonl.block_rows(block, _refuse)


def _refuse(path: Path, line: int | None, cause: str) -> NoReturn:
    advice = "Wait until lm-eval ends, restore the file, or remove it to publish the scores alone."
    raise InputError(f"{path}{f', line {line}' if line else ''}: {cause}. {advice}", path)


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def _texts(line: LmEvalLine, task: LmEvalTask) -> Row:
    requests = [_in_order(one) for one in _in_order(line.arguments)]
    texts = {"prompt": as_text(requests[0][:1]) if requests else None, "target": as_text(line.target)}
    if task.output_type == "multiple_choice":
        with suppress(TypeError, ValueError, LookupError):
            return texts | _choice_texts(line, task, requests)
    is_generated = task.output_type in (None, "generate_until")
    return texts | {"completion": as_text(line.resps) if is_generated else None}


def _in_order(items: Row | list[Any]) -> list[Any]:
    """lm-eval saves a list as an object with numbered keys."""
    return items if isinstance(items, list) else [items[key] for key in sorted(items, key=lambda key: (len(key), key))]


def _choice_texts(line: LmEvalLine, task: LmEvalTask, requests: list[list[Any]]) -> Row:
    """The completion is the likeliest choice, and the target is the right one's text."""
    # Mutual information asks each choice again, without the prompt.
    asked = [(context, ending) for context, ending, *_ in requests if context or not requests[0][0]]
    # In some tasks, such as WinoGrande, it is the contexts that differ.
    prompt = os.path.commonprefix([context for context, _ in asked])  # noqa: RUF071 (no paths)
    choices = [(context + ending).removeprefix(prompt).strip() for context, ending in asked]
    likeliest = max(range(len(choices)), key=lambda index: float(line.resps[index][0][0]))
    field = line.doc.get(task.doc_to_target) if isinstance(line.doc, dict) else None
    by_index = {} if isinstance(field, str) else {str(index): choice for index, choice in enumerate(choices)}
    target = as_text(line.target)
    return {"prompt": prompt, "target": by_index.get(str(target), target), "completion": choices[likeliest]}
