"""prime-rl: `metrics.jsonl`, the episodes in `rollouts/step_N/`, and the configs that its launcher saves."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hubpub.formats.text import unzipped_name
from hubpub.run import EVAL, MODE, TRAIN, Logged, Reading, Row, Run
from hubpub.sources import side_files
from hubpub.sources.checkpoints.converters import Converter
from hubpub.sources.json_logs import converted_steps, json_log
from hubpub.sources.reader import Trainer
from hubpub.sources.roles import Role, RunFiles
from hubpub.sources.run_names import above

METRICS = Role("prime-rl", "metrics", is_certain=True, run_folder=lambda folder: folder)
_TRACES = re.compile(rf"rollouts/step_[0-9]{{1,18}}/({TRAIN}|{EVAL})/(all|effective)/traces\.jsonl(\.gz)?")


def _step(traces: Path) -> int:
    return int(traces.absolute().parts[-4].removeprefix("step_"))


TRACES = Role(
    "prime-rl",
    "traces",
    is_certain=True,
    run_folder=lambda folder: above(folder, 4),
    holds_generations=True,
    step=_step,
)

# Its own model classes name some tensors differently, and only its exporter renames them.
_SHARDS = Converter(
    "prime-rl",
    "prime-rl's shards",
    re.compile(r"(?P<inner>trainer/)[^/]+\.distcp"),
    lambda _, step_folder: ["uv", "run", "python", "tools/convert_dcp_to_bf16.py", str(step_folder)],
    layout="torch_distributed",
)


class PrimeRl(Trainer):
    name = "prime-rl"
    looks_for = "rollouts/step_N/train/all/traces.jsonl, or metrics.jsonl beside configs/orchestrator.json"
    folder_settings = ("output_dir",)
    converters = (_SHARDS,)

    def claim(self, path: Path, named: bool) -> Role | None:
        if unzipped_name(path) == "metrics.jsonl":
            is_own = _configs(path.parent) or any(path.parent.glob("rollouts/step_*/*/*/traces.jsonl*"))
            return METRICS if is_own else None
        is_traces = path.name.startswith("traces.") and _TRACES.fullmatch("/".join(path.absolute().parts[-5:]))
        return TRACES if is_traces else None

    def inputs(self, files: RunFiles) -> list[Path]:
        return [*super().inputs(files), *_configs(files.folder)]

    def read(self, files: RunFiles, reading: Reading) -> Run:
        paths = (path for path in files.of(TRACES) if not _is_repeat(path, files))
        traces = {path: _step(path) for path in paths}
        return Run(
            metrics=[json_log(path, reading) for path in files.of(METRICS)[:1]],
            generations=[converted_steps(traces, _generations, reading)] if traces else [],
            hyperparameters={path.stem: side_files.settings_in([path], reading) for path in _configs(files.folder)},
            derived={"reward": "Derived, not logged: the sum of each reward's score times its weight."}
            if traces
            else {},
            rewrites_steps=True,
            has_file_per_mode=True,
        )


def _is_repeat(traces: Path, files: RunFiles) -> bool:
    """`effective/` repeats the episodes of `all/` that were trained on."""
    return traces.parent.name == "effective" and traces.parents[1] / "all" / traces.name in files.roles


def _configs(folder: Path) -> list[Path]:
    names = (f"configs/{part}.{kind}" for part in ("orchestrator", "trainer") for kind in ("json", "toml"))
    found = [folder / name for name in names if (folder / name).is_file()]
    return found if any(path.stem == "orchestrator" for path in found) else []


def _generations(logged: Logged) -> Iterator[Row]:
    """One row for each agent's trace. An episode that failed before any trace keeps a row."""
    episode, mode = dict(logged.row), logged.file.parents[1].name
    traces = episode.pop("traces") if _are_objects(episode.get("traces")) else None
    shared = {f"episode/{key}": value for key, value in episode.items()}
    for trace in [episode] if traces is None else traces or [{}]:
        # An agent's config has addresses and headers.
        if type(agent := trace.get("agent")) is dict:
            trace = trace | {"agent": agent.get("name")}
        yield _texts(trace) | trace | _rewards(trace) | ({} if traces is None else shared) | {MODE: mode}


def _texts(trace: Row) -> Row:
    nodes = trace.get("nodes")
    if not nodes or not _are_objects(nodes):
        return {}
    first = next((index for index, node in enumerate(nodes) if node.get("sampled")), len(nodes))
    messages = [node.get("message") for node in nodes]
    return {"prompt": messages[:first], "completion": messages[first:]}


def _rewards(trace: Row) -> Row:
    rewards = trace.get("rewards")
    if type(rewards) is not dict or not _are_objects(terms := [term for term in rewards.values() if term is not None]):
        return {}
    pairs = [(term.get("score"), term.get("weight", 1.0)) for term in terms]
    if not pairs or not all(
        type(number) is float or (type(number) is int and abs(number) < 2**53) for pair in pairs for number in pair
    ):
        return {}
    return {
        "reward": sum(score * weight for score, weight in pairs),
        "rewards": {name: term and term["score"] for name, term in rewards.items()},
        "weights": {name: term and term.get("weight", 1.0) for name, term in rewards.items()},
    }


def _are_objects(value: Any) -> bool:
    return type(value) is list and all(type(item) is dict for item in value)
