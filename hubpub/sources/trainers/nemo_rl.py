"""NeMo-RL: `exp_NNN/{train,val}_data_step<N>.jsonl`, and checkpoints in `step_N/policy/`."""

import os
import re
from pathlib import Path
from typing import Any

from hubpub.formats.text import head, unzipped_name
from hubpub.naming import name_from_folder
from hubpub.privacy.hyperparameters import flattened
from hubpub.run import EVAL, MODE, TRAIN, Lineage, Logged, Reading, Row, Run
from hubpub.sources import run_names, side_files
from hubpub.sources.checkpoints.converters import Converter
from hubpub.sources.checkpoints.save import Save
from hubpub.sources.checkpoints.scored_save import Criterion, ScoredSave
from hubpub.sources.folders import json_object
from hubpub.sources.json_logs import converted_steps
from hubpub.sources.reader import Trainer
from hubpub.sources.roles import Role, RunFiles

_DUMP_NAME = re.compile(r"(train|val)_data_step([0-9]{1,18})\.jsonl")
_LAUNCH = re.compile(r"exp_[0-9]{3,9}")
_INFO = "training_info.json"
# What `val_reward` holds until the first validation.
_NO_SCORE = -99999999.0
# `results/grpo/step_N` is three folders below where the run was started.
_START_HEIGHT = 4


class NemoSave(ScoredSave):
    def scores(self) -> dict[str, float]:
        info = json_object(self.folder / _INFO)
        numbers = {key: value for key, value in info.items() if type(value) in (int, float) and abs(value) < 1e308}
        return {
            name: float(value)
            for key, value in numbers.items()
            if key.startswith(("val:", "train:", "val_")) and value != _NO_SCORE
            for name in (key, _column(key))
        }

    def criterion(self) -> Criterion | None:
        settings = self._settings()
        name, is_higher = (
            settings.get("checkpointing.metric_name"),
            settings.get("checkpointing.higher_is_better", True),
        )
        return Criterion(_column(name), 1 if is_higher else -1) if type(name) is str else None

    def log_folder(self) -> Path | None:
        named = Path(str(self._settings().get("logger.log_dir")))
        # The folder may have moved since, so an absolute path is also tried by its end.
        ends = [named, Path(*named.parts[-2:])] if _LAUNCH.fullmatch(named.name) else []
        bases = self.folder.resolve().parents[:_START_HEIGHT]
        return next(filter(os.path.isdir, (base / end for end in ends for base in bases)), None)

    def _settings(self) -> Row:
        return flattened(side_files.settings_in([self.folder / "config.yaml"], Reading()))


def _column(metric: str) -> str:
    """The logs' name for a metric that a checkpoint's files spell as in `val:accuracy`."""
    return metric.replace("val:", "validation/").replace("train:", "train/")


def _converter(name: str, sign: str, flag: str) -> Converter:
    def command(weights: Path, step_folder: Path) -> list[str]:
        script, config = f"examples/converters/convert_{name}_to_hf.py", str(step_folder / "config.yaml")
        return ["python", script, "--config", config, flag, str(weights), "--hf-ckpt-path", str(step_folder / "hf")]

    return Converter(f"nemo-rl-{name}", "NeMo-RL's own format of weights", re.compile(sign), command)


class NemoRl(Trainer):
    name = "nemo-rl"
    looks_for = "train_data_stepN.jsonl or val_data_stepN.jsonl"
    folder_settings = ("logger.log_dir",)
    takes_events = True
    converters = (
        _converter("megatron", r"(?P<inner>policy/weights/iter_[0-9]+/).+\.distcp", "--megatron-ckpt-path"),
        _converter("dcp", r"(?P<inner>policy/weights/)(.+\.distcp|model/shard-.+\.safetensors)", "--dcp-ckpt-path"),
    )

    def claim(self, path: Path, named: bool) -> Role | None:
        return DUMP if _DUMP_NAME.fullmatch(unzipped_name(path)) else None

    def inputs(self, files: RunFiles) -> list[Path]:
        return [*files.of(DUMP), *_saved_config(files.folder)]

    def read(self, files: RunFiles, reading: Reading) -> Run:
        dumps = {path: _step(path) for path in files.of(DUMP)}
        return Run(
            generations=[converted_steps(dumps, _generations, reading)],
            lineage=_lineage(files.folder.resolve(), files.of(DUMP)),
            hyperparameters=side_files.settings_in(_saved_config(files.folder), reading),
            rewrites_steps=True,
            has_file_per_mode=True,
        )

    def save_in(self, folder: Path) -> Save | None:
        save = NemoSave.named_by(folder)
        return save if save and os.path.isfile(folder / _INFO) else None  # noqa: PTH113 (never raises)


def _run_name(folder: Path) -> str:
    """Every experiment has an `exp_001`, so the name of its log folder comes first."""
    has_log_folder = _LAUNCH.fullmatch(folder.name) and not run_names.LOGS.fullmatch(folder.parent.name)
    return f"{name_from_folder(folder.parent)}-{folder.name}".lstrip("-") if has_log_folder else folder.name


def _run_folder(folder: Path) -> Path:
    return folder if _LAUNCH.fullmatch(folder.resolve().name) else run_names.run_folder(folder)


DUMP = Role("nemo-rl", "dump", is_certain=True, run_folder=_run_folder, run_name=_run_name, holds_generations=True)


def _step(path: Path) -> int:
    return int(re.sub(r"\D", "", path.name))


def _lineage(folder: Path, dumps: list[Path]) -> Lineage:
    """Each launch gets a new folder. One that starts late resumed the last one that trained the step before."""
    first = min((_step(path) for path in dumps if path.name.startswith(TRAIN)), default=1)
    earlier = sorted(path.parent for path in folder.parent.glob(f"exp_*/train_data_step{first - 1}.jsonl*"))
    parents = [launch for launch in earlier if launch < folder and _LAUNCH.fullmatch(folder.name)]
    return Lineage(parent_run_id=_run_name(parents[-1]), resume_step=first - 1) if parents else Lineage()


def _saved_config(folder: Path) -> list[Path]:
    """The config in a checkpoint of this launch. By default `logs/exp_001` saves to `results/grpo/step_N`."""
    folder = folder.resolve()
    names_launch = re.compile(
        rb"log_dir: \S*\b%b/?\s" % re.escape("/".join(folder.parts[-2:]).encode(errors="replace"))
    )
    for base in folder.parents[:3]:
        for pattern in ("step_*", "checkpoints/step_*", "results/step_*", "results/*/step_*"):
            for path in sorted(base.glob(f"{pattern}/config.yaml")):
                if names_launch.search(head(path)):
                    return [path]
    return []


def _generations(logged: Logged) -> list[Row]:
    """Each value but `idx` is a batch of one. `content` has the turns: text in training, and messages in validation."""
    row = {key: value[0] if type(value) is list and len(value) == 1 else value for key, value in logged.row.items()}
    is_train = logged.file.name.startswith(TRAIN)
    if "rewards" in row and "reward" not in row:
        row["reward"] = row.pop("rewards")
    turns = row.get("content")
    if type(turns) is list and len(turns) > 1 and all(type(_text(turn)) is str for turn in turns):
        roles = [turn.get("role") if type(turn) is dict else None for turn in turns]
        answer = roles.index("assistant") if "assistant" in roles else 1
        # An environment has the last word, after each turn of the model.
        stop = len(turns) - 1 if roles[-1] != "assistant" and (any(roles) or len(turns) % 2) else len(turns)
        texts = {"prompt": "".join(map(_text, turns[:answer])), "completion": "".join(map(_text, turns[answer:stop]))}
        row = texts | {"messages" if key == "content" and any(roles) else key: value for key, value in row.items()}
    return [row | {MODE: TRAIN if is_train else EVAL}]


def _text(turn: Any) -> Any:
    return turn.get("content") if type(turn) is dict else turn
