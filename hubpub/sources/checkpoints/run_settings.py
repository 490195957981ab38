"""The settings of the training that saved a checkpoint, for what the checkpoint's own files leave out."""

from pathlib import Path
from typing import Protocol

from hubpub.formats.recording import saved_by
from hubpub.naming import Opening
from hubpub.privacy import hyperparameters
from hubpub.privacy.hub_ids import model_name
from hubpub.run import Reading, Row
from hubpub.sources import side_files
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.fingerprint import saved_at
from hubpub.sources.checkpoints.model_files import STATE
from hubpub.sources.folders import json_object, newest_change

# Where verl, EasyR1 and SkyRL were told to save.
_SAVE_FOLDERS = ("trainer.default_local_dir", "trainer.save_checkpoint_path", "trainer.ckpt_path")
# A copy of a run's folder writes its files in any order.
_COPYING_SECONDS = 600


class SettingsLog(Protocol):
    settings: Row
    source_model: str | None
    near: Path

    def opening(self, checkpoint: Checkpoint) -> Opening | None: ...


def trained_from(checkpoint: Checkpoint) -> str | None:
    """The base that the recorder wrote down, as a Hub id or an absolute path. It outranks what other files suggest."""
    # Without a save, a state beside the weights may be another training's.
    save = (checkpoint.origin or checkpoint).save
    recorded = saved_by(json_object(save.folder / STATE)) if save else None
    return recorded.base_model if recorded else None


def run_settings(checkpoint: Checkpoint, log: SettingsLog | None) -> Row:
    """The settings under dotted keys, secrets and paths included. Empty if they may be another training's."""
    if checkpoint.mirror or not checkpoint.save:
        return {}
    configs = side_files.configs_in(checkpoint.run_folder)
    saved = side_files.settings_in(configs, Reading())
    # A trainer writes its config when it starts, so a later one is from a later launch.
    if saved and newest_change(configs) > saved_at(checkpoint) + _COPYING_SECONDS:
        return {}
    if log and not log.opening(checkpoint):
        return {}
    settings = hyperparameters.flattened(saved | (log.settings if log else {}))
    if _saved_elsewhere(settings, checkpoint, log):
        return {}
    # A console log may name the model in its command line only. A Trainer's `source_model` may be a later save's.
    if log and log.source_model and not (hyperparameters.base_model(settings) or (checkpoint.home / STATE).exists()):
        settings["model_name"] = model_name(log.source_model)
    return settings


def _saved_elsewhere(settings: Row, checkpoint: Checkpoint, log: SettingsLog | None) -> bool:
    """A log outside the run's folder was found by the experiment's name, which another project may use too."""
    depth = 2 if log and not log.near.resolve().is_relative_to(checkpoint.run_folder) else 1
    here = (checkpoint.home.absolute().parent.parts, checkpoint.home.resolve().parent.parts)
    # Hydra saves its config with references such as ${trainer.experiment_name} left in.
    told = (folder for folder in map(settings.get, _SAVE_FOLDERS) if isinstance(folder, str) and "$" not in folder)
    ends = (Path(folder).parts[-depth:] for folder in told)
    return any(end and all(parts[-len(end) :] != end for parts in here) for end in ends)
