"""What a trainer knows of its training, and its files do not say."""

import json
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from hubpub.formats.recording import ADAPTER_KEYS, STATE_KEY, SavedBy, TrainingBegan, TrainingEnded
from hubpub.naming import digest
from hubpub.recorder.base_model import base_model
from hubpub.run import Row

# By the names that TRL's model card gives them.
_LIBRARIES = {"trl": "trl", "transformers": "transformers", "pytorch": "torch", "datasets": "datasets"}
_TRAINED_IN = "hubpub_trained_in"


def training_began(trainer: Any, launch: str, time: str) -> TrainingBegan:
    """Call it once the trainer has loaded the state of any checkpoint that it resumes from."""
    resumed = msgspec.convert(trainer.state.stateful_callbacks.get(STATE_KEY), SavedBy | None)
    folder, step = str(Path(trainer.args.output_dir).resolve()), trainer.state.global_step
    saved_by = SavedBy(launch, digest(folder), resumed.base_model if resumed else base_model(trainer.model, step))
    settings = _settings(trainer)
    # A second stage may be given the model in memory, which still has its base's name. It is no seed of the first.
    if (earlier := getattr(trainer.model, _TRAINED_IN, None)) and not step:
        settings["initial_checkpoint"] = earlier
    setattr(trainer.model, _TRAINED_IN, folder)
    names = list(trainer.reward_func_names)
    return TrainingBegan(saved_by, time, step, resumed, names, reward_weights(trainer), settings)


def training_ended(trainer: Any) -> TrainingEnded:
    step, best = trainer.state.global_step, trainer.state.best_model_checkpoint
    return TrainingEnded(step, bool(trainer.args.load_best_model_at_end and best and not best.endswith(f"-{step}")))


def reward_weights(trainer: Any) -> list[float]:
    """The trainer keeps them as float32, in which 0.2 is 0.20000000298."""
    return [float(str(np.float32(float(weight)))) for weight in trainer.reward_weights]


def _settings(trainer: Any) -> Row:
    """As the Trainer gives them to a tracker, with its tokens masked."""
    settings = trainer.args.to_dict()
    for name, package in _LIBRARIES.items():
        with suppress(metadata.PackageNotFoundError):
            settings[f"{name}_version"] = metadata.version(package)
    if adapter := getattr(trainer.model, "active_peft_config", None):
        settings["peft_config"] = {key: getattr(adapter, key) for key in ADAPTER_KEYS if hasattr(adapter, key)}
    # An object's text could hold anything.
    return json.loads(json.dumps(settings, default=lambda _: None, skipkeys=True))
