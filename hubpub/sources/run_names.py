"""Which run a log or a checkpoint belongs to. The dataset and the model repo both name runs by this rule.

A run's folder is the nearest one that is not there just to hold checkpoints, dumps or logs.
So `myrun/ckpts/checkpoint-8` and `myrun/runs/Dec25_04-53-28_host` both belong to `myrun`.
"""

import re
from pathlib import Path

from hubpub.naming import name_from_folder
from hubpub.privacy.homes import names_a_person
from hubpub.run import RECORDING
from hubpub.sources.checkpoints.save import STEP_FOLDER
from hubpub.sources.checkpoints.weight_files import holds_weights
from hubpub.sources.folders import json_object

LINEAGE = "lineage.json"
# Folders with these names are checkpoints even without weights. `step_8` is not enough: it may be a folder of logs.
CHECKPOINT = re.compile(r"(?:checkpoint|global_step)[-_]?([0-9]+)")
# A folder of one step's logs, as in Tinker's iteration_000012.
LOGGED_STEP = re.compile(r"(step|iter|iteration)[-_]?[0-9]{1,18}")
# The Trainer's folder for the events of one launch, such as Dec25_04-53-28_host.
LAUNCH = re.compile(r"\w{3,4}\.?\d\d_\d\d-\d\d-\d\d(_.*)?")
LOGS = re.compile(r"runs|logs?|(tb|tensorboard)([-_]?(logs?|dir))?")

_SAVED_MODEL = re.compile(r"(last|best|final)([-_](checkpoint|model|adapter))?|checkpoint[-_](last|best|final)")
_CONTAINERS = ("checkpoints", "ckpts", "completions", "actor", RECORDING)
_WEIGHT_CONTAINERS = ("weights", "_actor")
_TRAIN_WORDS = {"train", "training", "rollout", "rollouts"}
_EVAL_WORDS = {"val", "valid", "validation", "validations", "eval", "evals", "evaluation", "test"}
_DUMP_WORDS = {"dump", "dumps", "generation", "generations", "rollout", "rollouts", "validation"}
_FILLER_WORDS = {"data", "dir", "log", "logs", "output", "outputs", "results", "samples", "gen", "gens"}


def run_folder(folder: Path, *, holds_dumps: bool = False, holds_saves: bool = False) -> Path:
    """The folder of the run that `folder` is part of.

    With `holds_dumps`, folders such as `val` are skipped too. `holds_saves` says that `folder` has step folders in it.
    """
    start = folder = _with_name(folder)
    while _is_container(folder, holds_dumps, holds_saves and folder == start):
        parent = _with_name(folder.parent)
        # `~/checkpoints` is a run by itself, unless the trainer wrote straight into the home folder.
        if names_a_person(parent) and not holds_checkpoints(parent):
            break
        folder = parent
    return folder if folder.name else start


def owners_name(folder: Path) -> list[str]:
    """The login name that formats 1 and 2 gave a run in `~` or `~/checkpoints`, if it is one. It is still that run."""
    real = folder.resolve()
    home = real.parent if _is_container(real, holds_dumps=True, holds_saves=False) else real
    return [home.name] if names_a_person(home) else []


def above(folder: Path, levels: int) -> Path:
    """The folder that many levels up, spelt as `folder` is if that path reaches so far."""
    return (folder if len(folder.parts) > levels else folder.absolute()).parents[levels - 1]


def run_id_in(folder: Path) -> str:
    """The run id in the folder's `lineage.json`, or else the folder's name."""
    logged = json_object(folder / LINEAGE).get("run_id")
    return (
        str(logged) if type(logged) in (str, int) and logged not in ("", "None", "null") else name_from_folder(folder)
    )


def checkpoint_step(folder: Path) -> int | None:
    match = CHECKPOINT.fullmatch(_with_name(folder).name)
    return int(match[1]) if match else None


def dump_mode(folder: Path) -> str | None:
    """The mode that a folder's name gives, as in `validation_data`, `rollouts/val` or `rollout_data/<experiment>`."""
    folder = _with_name(folder)
    for words in (words_in(folder.name), words_in(folder.parent.name)):
        if _names_dumps(words, _TRAIN_WORDS | _EVAL_WORDS):
            return "eval" if words & _EVAL_WORDS else "train"
    return None


def stem(log: Path) -> str:
    return Path(log.name.removesuffix(".gz")).stem


def words_in(name: str) -> set[str]:
    return set(re.split(r"[-_. ]+", name.lower()))


def _is_container(folder: Path, holds_dumps: bool, holds_saves: bool) -> bool:
    name = folder.name.lower()
    if name in _CONTAINERS or CHECKPOINT.fullmatch(name) or LAUNCH.fullmatch(name):
        return True
    # LLaMA-Factory's PPO writes its events to `<launch>/trl`, and its settings to a folder inside that.
    if any(path.name == "trl" and LAUNCH.fullmatch(path.parent.name) for path in (folder, folder.parent)):
        return True
    if name in _WEIGHT_CONTAINERS:
        return holds_saves or any(STEP_FOLDER.fullmatch(child.name) for child in folder.glob("*"))
    telling_words = _DUMP_WORDS | _TRAIN_WORDS | _EVAL_WORDS if holds_dumps else _DUMP_WORDS
    is_named_like_one = (
        _SAVED_MODEL.fullmatch(name) or LOGS.fullmatch(name) or _names_dumps(words_in(name), telling_words)
    )
    # A user may name a run's output folder `final` or `logs`. If the folder holds checkpoints, it is the run.
    return bool(is_named_like_one or _is_renamed_checkpoint(folder)) and not (holds_saves or holds_checkpoints(folder))


def _is_renamed_checkpoint(folder: Path) -> bool:
    """Such as `ckpt-8` or `checkpoint-8-merged`. An `iter_2` with weights may be a whole run, as in iterative DPO."""
    has_name = folder.name.startswith(("ckpt", "checkpoint")) and STEP_FOLDER.fullmatch(folder.name)
    return bool(has_name) and holds_weights(folder)


def holds_checkpoints(folder: Path) -> bool:
    return any(folder.glob("checkpoint-[0-9]*")) or any(folder.glob("global_step_[0-9]*"))


def _names_dumps(words: set[str], telling_words: set[str]) -> bool:
    return bool(words & telling_words) and words <= _TRAIN_WORDS | _EVAL_WORDS | _DUMP_WORDS | _FILLER_WORDS


def _with_name(folder: Path) -> Path:
    return folder.resolve() if folder.name in ("", "..") else folder
