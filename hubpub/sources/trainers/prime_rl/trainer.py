"""prime-rl: its metrics, its episodes, and the configs that its launcher saves.

They are in `monitors/file/`, or before that in `metrics.jsonl` and `rollouts/step_N/`. Up to 0.8, the orchestrator has
its own in `run_default/`.
"""

import heapq
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from hubpub.formats import jsonl
from hubpub.formats.text import unzipped_name
from hubpub.privacy.hub_ids import logged_model
from hubpub.run import EVAL, MODE, TRAIN, Log, Logged, Reading, Row, Run, StepLog
from hubpub.runtime.ordering import natural_order
from hubpub.sources import side_files
from hubpub.sources.checkpoints.converters import Converter
from hubpub.sources.json_logs import converted_steps, json_log
from hubpub.sources.reader import Trainer
from hubpub.sources.roles import Role, RunFiles
from hubpub.sources.run_names import above
from hubpub.sources.trainers.prime_rl import stream
from hubpub.sources.trainers.prime_rl.episodes import trace_rows

_MONITOR = ("monitors", "file")
_TRACES = re.compile(rf"rollouts/step_[0-9]{{1,18}}/({TRAIN}|{EVAL})/(all|effective)/traces\.jsonl(\.gz)?")
_CHUNK = re.compile(r".*/monitors/file/traces/stream(/[0-9]+)?\.jsonl(\.zst)?")
_REWARD = {"reward": "Derived, not logged: the sum of each reward's score times its weight."}


def _step(traces: Path) -> int:
    return int(traces.absolute().parts[-4].removeprefix("step_"))


def _run_folder(folder: Path) -> Path:
    parts = folder.absolute().parts
    for levels in (2, 3, 4):
        if parts[-levels:][:2] == _MONITOR:
            return above(folder, levels)
    return above(folder, 1) if parts[-1] == "run_default" and _configs(above(folder, 1)) else folder


METRICS = Role("prime-rl", "metrics", is_certain=True, run_folder=_run_folder)
CHUNK = Role("prime-rl", "chunk", is_certain=True, run_folder=_run_folder, holds_generations=True)
TRACES = Role(
    "prime-rl",
    "traces",
    is_certain=True,
    run_folder=lambda folder: _run_folder(above(folder, 4)),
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
    looks_for = "monitors/file/, rollouts/step_N/train/all/traces.jsonl, or metrics.jsonl beside its configs/"
    folder_settings = ("output_dir",)
    converters = (_SHARDS,)

    def claim(self, path: Path, named: bool) -> Role | None:
        if unzipped_name(path) == "metrics.jsonl":
            folder = _run_folder(path.parent)
            is_own = folder != path.parent or _configs(folder) or any(folder.glob("rollouts/step_*/*/*/traces.jsonl*"))
            return METRICS if is_own else None
        if path.name.startswith("traces."):
            return TRACES if _TRACES.fullmatch("/".join(path.absolute().parts[-5:])) else None
        return CHUNK if ".jsonl" in path.name and _CHUNK.fullmatch(path.absolute().as_posix()) else None

    def inputs(self, files: RunFiles) -> list[Path]:
        return [
            *super().inputs(files),
            *_configs(files.folder),
            *_indexes(files, "*"),
            *_indexes(files, "annotations/*"),
        ]

    def read(self, files: RunFiles, reading: Reading) -> Run:
        traces = {path: _step(path) for path in files.of(TRACES) if not _is_repeat(path, files)}
        generations = [converted_steps(traces, partial(_generations, reading), reading)] if traces else []
        annotations = _indexes(files, "annotations/*")
        if chunks := list(dict.fromkeys(map(stream.plain_name, files.of(CHUNK)))):
            generations.append(StepLog(partial(stream.steps, chunks, _indexes(files, "stream"), annotations, reading)))
            if (folder := files.folder.joinpath(*_MONITOR, "traces/annotations")).is_dir():
                reading.note(f"{folder}: the values for each token are not published.")
        settings = {path.stem: side_files.settings_in([path], reading) for path in _configs(files.folder)}
        models = (config.get("model") for config in settings.values())
        return Run(
            metrics=_metrics(files.of(METRICS), reading),
            generations=generations,
            hyperparameters=settings,
            source_model=next((logged_model(model.get("name")) for model in models if type(model) is dict), None),
            derived=(_REWARD if generations else {}) | (stream.ANNOTATED if chunks else {}),
            rewrites_steps=True,
            has_file_per_mode=True,
        )


def _metrics(paths: list[Path], reading: Reading) -> list[Log]:
    """Where each process has a log of its own, their rows are put in the order in which they were written."""
    paths = list({path.parent: path for path in reversed(paths)}.values())
    if len(paths) < 2:
        return [json_log(path, reading) for path in paths]

    def written_at(logged: Logged) -> float:
        return logged.row["time"] if type(logged.row.get("time")) in (int, float) else 0

    return [lambda: heapq.merge(*(jsonl.rows(path, reading) for path in paths), key=written_at)]


def _indexes(files: RunFiles, pattern: str) -> list[Path]:
    return sorted(files.folder.joinpath(*_MONITOR).glob(f"traces/{pattern}.index.jsonl"))


def _is_repeat(traces: Path, files: RunFiles) -> bool:
    """`effective/` repeats the episodes of `all/` that were trained on."""
    return traces.parent.name == "effective" and traces.parents[1] / "all" / traces.name in files.roles


def _configs(folder: Path) -> list[Path]:
    """Those of the last launch."""
    attempts = sorted(folder.glob("configs/attempt_*/resolved"), key=natural_order, reverse=True)
    for place in (*attempts, folder / "configs/resolved", folder / "configs"):
        # A project of any kind may have a `configs/sft.toml`.
        parts = ("orchestrator", "sft") if place.name == "resolved" else ("orchestrator",)
        names = (f"{part}.{kind}" for part in (*parts, "trainer") for kind in ("json", "toml"))
        found = [place / name for name in names if (place / name).is_file()]
        if any(path.stem in parts for path in found):
            return found
    return []


def _generations(reading: Reading, logged: Logged) -> Iterator[Row]:
    return (row | {MODE: logged.file.parents[1].name} for row in trace_rows(logged.row, reading))
