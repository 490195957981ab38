"""verifiers' `vf-eval`: `metadata.json`, and `results.jsonl` beside it."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct, field

from hubpub.benchmark import PROBLEM_HASH, PROBLEM_ID, REPEAT, SCORES, BenchmarkScore, LoggedResult, TaskResult
from hubpub.formats import jsonl
from hubpub.formats.shapes import shaped
from hubpub.formats.text import head, read_json
from hubpub.naming import digest
from hubpub.run import Logged, Reading, Row
from hubpub.sources.benchmarks.harness import Harness
from hubpub.sources.benchmarks.task_version import version_with
from hubpub.sources.benchmarks.texts import chat_text

_METADATA, _RESULTS = "metadata.json", "results.jsonl"
_KEYS = [re.compile(rb'"%s"\s*:' % key) for key in (rb"env(_id)?", rb"model", rb"rollouts_per_example")]


class _Versions(Struct):
    vf_version: str | None = None
    env_version: str | None = None


class _VerifiersMetadata(Struct):
    model: str
    # How many were asked for, up to the size of the dataset. Some versions keep the -1 that asks for all.
    num_examples: int
    rollouts_per_example: int
    avg_reward: float
    env_id: str | None = None
    # Its name up to verifiers 0.1.5.
    env: str = ""
    env_args: Row | None = None
    sampling_args: Row | None = None
    shuffle_seed: int | None = None
    avg_metrics: dict[str, float] = {}
    pass_at_k: dict[str, float] = {}
    pass_all_k: dict[str, float] = {}
    pass_threshold: float = 0.5
    date: str | None = None
    time: Any = None
    time_ms: float | None = None
    version_info: _Versions = field(default_factory=_Versions)

    def __post_init__(self) -> None:
        if not (self.env_id or self.env):
            raise ValueError("it names no environment in `env_id`")


class _Rollout(NamedTuple):
    example: Any
    problem: str
    reward: float
    # Of the whole line, with its answer and timings.
    mark: str


class Verifiers(Harness):
    name = "verifiers"
    looks_for = "metadata.json, with results.jsonl beside it"

    def claim(self, path: Path, named: bool) -> bool:
        if path.name != _METADATA and not (named and path.name == _RESULTS):
            return False
        start = head(path.with_name(_METADATA))
        return all(key.search(start) for key in _KEYS)

    def read(self, path: Path, reading: Reading) -> Iterator[LoggedResult]:
        path, results = path.with_name(_METADATA), path.with_name(_RESULTS)
        metadata = shaped(document := read_json(path), _VerifiersMetadata, path, self.name)
        rollouts = [_rollout(line) for line in jsonl.rows(results, reading)] if results.exists() else []
        if cause := _why_unfinished(metadata, rollouts):
            reading.note(f"{path.parent} gives no score, as {cause}.")
            return
        ids = _problem_ids(metadata, rollouts)
        given = {key[4:]: value for key, value in document.items() if key[:4] == "avg_" and type(value) in (int, float)}
        averages = {"reward": metadata.avg_reward} | metadata.avg_metrics | given
        averages |= {f"pass_at_{k}": value for k, value in metadata.pass_at_k.items()}
        averages |= {f"pass_all_{k}": value for k, value in metadata.pass_all_k.items()}
        sampling, versions = metadata.sampling_args or {}, metadata.version_info
        threshold = None if metadata.pass_threshold == 0.5 else metadata.pass_threshold
        hidden = {"shuffle": metadata.shuffle_seed, "threshold": threshold}
        result = TaskResult(
            metadata.env_id or metadata.env,
            self.name,
            [
                BenchmarkScore(name, value, higher_is_better=False if name == "error" else None, column=SCORES + name)
                for name, value in averages.items()
            ],
            harness_version=versions.vf_version,
            task_version=version_with(versions.env_version, metadata.env_args or {}, hidden),
            repeats=len(ids) // len(set(ids)),
            seed=sampling.get("seed"),
            # The client asks for one answer at a time, and only some versions record that.
            sampling={key: value for key, value in sampling.items() if key not in ("n", "extra_headers")},
            problems=len(set(ids)),
            # Nothing records the size of the dataset, and the default is five examples.
            is_partial=metadata.num_examples > 0,
            evaluated_at=_evaluated_at(metadata),
        )
        # The time that it took is written again by a --resume that has nothing to do.
        origin = digest(metadata.date, sorted(rollout.mark for rollout in rollouts))
        facts = _problem_facts(metadata, ids, rollouts)
        samples = partial(_rows, results, reading, ids, facts, list(averages))
        yield LoggedResult(result=result, model=metadata.model, origin=origin, samples=samples)


class _VerifiersLine(Struct):
    reward: float | None = None
    example_id: int | str | None = None
    id: int | str | None = None
    metrics: Row | None = None


def _rollout(line: Logged) -> _Rollout:
    known = shaped(line.row, _VerifiersLine, line.file, "verifiers")
    problem = digest(chat_text(line.row.get("prompt")), chat_text(line.row.get("answer")) or "")
    example = known.id if known.example_id is None else known.example_id
    return _Rollout(example, problem, known.reward or 0.0, digest(json.dumps(line.row, sort_keys=True)))


def _why_unfinished(metadata: _VerifiersMetadata, rollouts: list[_Rollout]) -> str | None:
    """verifiers saves as it goes, and marks no end."""
    if not rollouts:
        return f"{_RESULTS} is missing or empty, so it may not have finished"
    if len(rollouts) < (planned := metadata.num_examples * metadata.rollouts_per_example):
        return f"it has {len(rollouts):,} of its {planned:,} rollouts. `vf-eval --resume` completes it"
    if metadata.time_ms == metadata.avg_reward == 0:
        return "its averages were never filled in: it did not finish, or verifiers 0.1.6 wrote it"
    mean = sum(rollout.reward for rollout in rollouts) / len(rollouts)
    if metadata.version_info.vf_version and abs(mean - metadata.avg_reward) > 1e-6 * max(1, abs(mean)):
        return "its average is not yet that of all its rollouts. `vf-eval --resume` completes it"
    return None


def _problem_ids(metadata: _VerifiersMetadata, rollouts: list[_Rollout]) -> list[str]:
    """Up to 0.1.5, rollouts go through the whole dataset again and again, while `id` counts them as if grouped."""
    size = max(1, len(rollouts) // max(1, metadata.rollouts_per_example))
    logged, places = [rollout.example for rollout in rollouts], range(len(rollouts))
    in_turn, grouped = [place % size for place in places], [place * size // len(rollouts) for place in places]
    if None not in logged and (metadata.env_id or logged != grouped):
        return list(map(str, logged))
    problems = [rollout.problem for rollout in rollouts]
    return list(map(str, min(in_turn, grouped, key=lambda ids: len(set(zip(ids, problems, strict=True))))))


def _problem_facts(metadata: _VerifiersMetadata, ids: list[str], rollouts: list[_Rollout]) -> dict[str, Row]:
    """The columns that all rollouts of a problem share."""
    by_id: dict[str, list[_Rollout]] = defaultdict(list)
    for problem_id, rollout in zip(ids, rollouts, strict=True):
        by_id[problem_id].append(rollout)
    facts = {}
    for problem_id, group in by_id.items():
        # An environment may write something of the rollout, such as a sandbox's id, into its prompt.
        hashes = {rollout.problem for rollout in group}
        row: Row = {PROBLEM_HASH: hashes.pop() if len(hashes) == 1 else None}
        total, passed = len(group), sum(rollout.reward >= metadata.pass_threshold for rollout in group)
        for k in (k for k in range(1, total + 1) if str(k) in metadata.pass_at_k):
            row[f"{SCORES}pass_at_{k}"] = 1 - math.comb(total - passed, k) / math.comb(total, k)
            row[f"{SCORES}pass_all_{k}"] = math.comb(passed, k) / math.comb(total, k)
        facts[problem_id] = row
    return facts


def _evaluated_at(metadata: _VerifiersMetadata) -> str | None:
    """Only the oldest versions record it."""
    moment = "T".join(part for part in (metadata.date, metadata.time) if type(part) is str).replace(" ", "T")
    return moment if re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.+-]+", moment) else None


def _rows(
    path: Path, reading: Reading, ids: list[str], facts: dict[str, Row], metrics: list[str], with_text: bool
) -> Iterator[Logged]:
    repeats: Counter[str] = Counter()
    for problem_id, line in zip(ids, jsonl.rows(path, reading), strict=False):
        values = line.row | {"error": line.row.get("error") is not None} | (line.row.get("metrics") or {})
        row = {SCORES + name: values.get(name) for name in metrics} | facts[problem_id]
        row |= {SCORES + "reward": line.row.get("reward"), PROBLEM_ID: problem_id, REPEAT: repeats[problem_id]}
        repeats[problem_id] += 1
        if with_text:
            keys = {"prompt": "prompt", "target": "answer", "completion": "completion"}
            row |= {name: chat_text(line.row.get(key)) for name, key in keys.items()}
        yield line._replace(row=row)
