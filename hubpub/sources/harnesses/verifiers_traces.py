"""verifiers 0.3 and later: `traces.jsonl` and a config. No file has a score, so this computes what `vf-eval` shows."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Annotated

from msgspec import Meta, Struct, field

from hubpub.benchmark import PROBLEM_HASH, PROBLEM_ID, REPEAT, SCORES, BenchmarkScore, LoggedResult, TaskResult
from hubpub.formats import jsonl
from hubpub.formats.config_files import read_settings
from hubpub.formats.shapes import shaped
from hubpub.formats.text import head
from hubpub.naming import digest
from hubpub.privacy.hyperparameters import flattened
from hubpub.run import Logged, Reading, Row
from hubpub.sources.benchmarks.harness import Harness
from hubpub.sources.benchmarks.task_version import version_with
from hubpub.sources.benchmarks.texts import chat_text

_CONFIGS = ("configs/resolved/eval.json", "configs/eval.json", "config.toml")
_LOGS = ("logs/attempt_*/eval.log", "logs/eval.log", "eval.log")
_PLANNED = re.compile(rb"INFO running (\d{1,9})x(\d{1,9}) rollouts")
# These say where and by whom the task was run.
_NOT_OF_THE_TASK = re.compile(
    r"(taskset|interception|max_concurrent_agents|agent\.(model|sampling))\b|.*\b(runtime|client)\."
)


class _TracesConfig(Struct):
    model: str
    env: Row
    num_rollouts: int
    sampling: Row = {}
    select: Row = {}
    # These two were moved into `select`.
    num_tasks: int | None = None
    shuffle: bool = False


class _TraceReward(Struct):
    score: float
    weight: float = 1.0


class _TraceAgentConfig(Struct):
    model: str | None = None
    sampling: Row | None = None


class _TraceAgent(Struct):
    trainable: bool = True
    config: _TraceAgentConfig = field(default_factory=_TraceAgentConfig)


class _TraceTask(Struct):
    data: Row
    key: str | None = None


class _TraceTiming(Struct):
    start: Annotated[float, Meta(ge=0, le=2**35)] = 0


class _TraceNode(Struct):
    message: Row
    sampled: bool = False


class _ScoredTrace(Struct):
    task: _TraceTask
    ok: bool = False
    agent: _TraceAgent = field(default_factory=_TraceAgent)
    rewards: dict[str, _TraceReward | None] = {}
    metrics: dict[str, float | None] = {}
    nodes: list[_TraceNode] = []
    timing: _TraceTiming = field(default_factory=_TraceTiming)
    verifiers: dict[str, str | None] = {}


class _EvalEpisode(Struct):
    id: str
    traces: list[_ScoredTrace]


class VerifiersTraces(Harness):
    name = "verifiers"
    looks_for = "traces.jsonl, with configs/ or config.toml beside it"

    def claim(self, path: Path, named: bool) -> bool:
        return path.name == "traces.jsonl" and _config_of(path) is not None

    def read(self, path: Path, reading: Reading) -> Iterator[LoggedResult]:
        config_path = _config_of(path) or path
        config = shaped(read_settings(config_path), _TracesConfig, config_path, self.name)
        limit = config.select.get("limit") or config.num_tasks
        rows: list[Row] = []
        episodes, first = [], None
        for _, episode in _episodes(path, reading):
            episodes.append(episode.id)
            rows += map(_row, scored := _scored(episode))
            first = first or next(iter(scored), None)
        planned = _planned(path) or (limit * config.num_rollouts if type(limit) is int else None)
        if not first or len(episodes) != planned:
            cause = f"it has {len(episodes):,} of its {planned:,} rollouts" if planned else "its eval.log is missing"
            cause = "all its rollouts failed" if len(episodes) == planned else cause
            reading.note(f"{path.parent} gives no score, as {cause}. `vf-eval --resume` completes an evaluation.")
            return
        asked, ids = planned // max(1, config.num_rollouts), sorted({row[PROBLEM_ID] for row in rows})
        if len(rows) < planned:
            reading.note(f"{path}: {planned - len(rows):,} of its {planned:,} rollouts failed, and are left out.")
        is_filtered = any(flattened({key: config.select.get(key) for key in ("include", "exclude", "skip")}).values())
        is_partial = is_filtered or len(ids) < asked or asked == limit
        is_chosen = is_filtered or len(ids) < asked or config.shuffle or config.select.get("shuffle")
        taskset = dict(shaped(config.env.get("taskset"), Row, config_path, self.name))
        task = "+".join(str(part) for part in (config.env.get("id"), taskset.pop("id", None)) if part)
        setup = {key: value for key, value in flattened(config.env).items() if not _NOT_OF_THE_TASK.match(key)}
        names = dict.fromkeys(name for row in rows for name in row if name.startswith(SCORES))
        sampling = first.agent.config.sampling or config.sampling
        result = TaskResult(
            task,
            self.name,
            [
                BenchmarkScore(name[len(SCORES) :], fmean(row.get(name, 0) for row in rows), column=name)
                for name in names
            ],
            harness_version=first.verifiers.get("version"),
            task_version=version_with(None, taskset, setup | {"ids": ids if is_partial and is_chosen else None}),
            repeats=config.num_rollouts,
            seed=sampling.get("seed"),
            sampling=sampling,
            problems=len(ids),
            is_partial=is_partial,
            evaluated_at=datetime.fromtimestamp(int(start), UTC).isoformat() if (start := first.timing.start) else None,
        )
        model, samples = first.agent.config.model or config.model, partial(_rows, path, reading, list(names))
        yield LoggedResult(result=result, model=model, origin=digest(sorted(episodes)), samples=samples)


def _config_of(path: Path) -> Path | None:
    starts = ((config, head(config)) for config in (path.parent / name for name in _CONFIGS) if config.is_file())
    return next((config for config, start in starts if b"num_rollouts" in start and b"taskset" in start), None)


def _planned(path: Path) -> int | None:
    """Only the log says how many rollouts there are to do. A resumed attempt does not repeat it."""
    logs = (log for pattern in _LOGS for log in sorted(path.parent.glob(pattern), reverse=True))
    found = filter(None, (_PLANNED.search(head(log)) for log in logs))
    return next((int(match[1]) * int(match[2]) for match in found), None)


def _episodes(path: Path, reading: Reading) -> Iterator[tuple[Logged, _EvalEpisode]]:
    for line in jsonl.rows(path, reading):
        yield line, shaped(line.row, _EvalEpisode, path, "verifiers 0.3 or later")


def _scored(episode: _EvalEpisode) -> list[_ScoredTrace]:
    """A judge or a simulated user has a trace too, and is not trainable."""
    own = [trace for trace in episode.traces if trace.agent.trainable] or episode.traces
    return [trace for trace in own if trace.ok]


def _row(trace: _ScoredTrace) -> Row:
    rewards = {name: reward for name, reward in trace.rewards.items() if reward}
    total = {"reward": sum(reward.score * reward.weight for reward in rewards.values())}
    scores = total | trace.metrics | {name: reward.score for name, reward in rewards.items()} | total
    problem = digest(trace.task.key or json.dumps(trace.task.data, sort_keys=True))
    row = {PROBLEM_ID: str(trace.task.data.get("idx", problem)), PROBLEM_HASH: problem}
    return row | {SCORES + name: value for name, value in scores.items() if value is not None}


def _rows(path: Path, reading: Reading, names: list[str], with_text: bool) -> Iterator[Logged]:
    """verifiers counts a missing score as 0."""
    repeats: Counter[str] = Counter()
    for line, episode in _episodes(path, reading):
        for trace in _scored(episode):
            row: Row = dict.fromkeys(names, 0.0) | _row(trace) | (_texts(trace) if with_text else {})
            yield line._replace(row=row | {REPEAT: repeats[row[PROBLEM_ID]]})
            repeats[row[PROBLEM_ID]] += 1


def _texts(trace: _ScoredTrace) -> Row:
    messages = [node.message for node in trace.nodes]
    first = next((index for index, node in enumerate(trace.nodes) if node.sampled), len(messages))
    texts = {"prompt": messages[:first], "target": trace.task.data.get("answer"), "completion": messages[first:]}
    return {name: chat_text(value) for name, value in texts.items()}
