"""Which folder a file's run lives in: the nearest that is not there just to hold checkpoints, dumps or logs."""

import re
from pathlib import Path

CHECKPOINT = re.compile(r"(?:checkpoint|global_step)[-_]?([0-9]+)")
_SAVED_MODEL = re.compile(r"(last|best|final)([-_](checkpoint|model|adapter))?|checkpoint[-_](last|best|final)")
# The Trainer's folder for the events of one launch, such as Dec25_04-53-28_host.
LAUNCH = re.compile(r"\w{3,4}\.?\d\d_\d\d-\d\d-\d\d(_.*)?")
LOGS = re.compile(r"runs|logs?|(tb|tensorboard)([-_]?(logs?|dir))?")
_CONTAINERS = ("checkpoints", "ckpts", "completions", "actor")

_TRAIN_WORDS = {"train", "training", "rollout", "rollouts"}
_EVAL_WORDS = {"val", "valid", "validation", "validations", "eval", "evals", "evaluation", "test"}
_DUMP_WORDS = {"dump", "dumps", "generation", "generations", "rollout", "rollouts", "validation"}
_FILLER_WORDS = {"data", "dir", "log", "logs", "output", "outputs", "results", "samples", "gen", "gens"}
_LOG_WORDS = {"metric", "metrics", "log", "logs", "logger"}
_LOG_FILLER_WORDS = {"verl", "file", "train", "training"}


def run_folder(folder: Path, *, holds_dumps: bool = False) -> Path:
    """The run's folder for a file that lies in `folder`."""
    start = folder = _with_name(folder)
    while _is_container(folder, holds_dumps):
        folder = _with_name(folder.parent)
    return folder if folder.name else start


def checkpoint_step(folder: Path) -> int | None:
    match = CHECKPOINT.fullmatch(_with_name(folder).name)
    return int(match[1]) if match else None


def names_no_run(name: str) -> bool:
    """Such as `metrics` or `verl_file_logger`, which every experiment has one of."""
    words = _words(Path(name))
    return bool(words & _LOG_WORDS) and words <= _LOG_WORDS | _LOG_FILLER_WORDS


def dump_mode(folder: Path) -> str | None:
    """What the folder's name says, as in `validation_data`, `rollouts/val` or `rollout_data/<experiment>`."""
    folder = _with_name(folder)
    for words in (_words(folder), _words(folder.parent)):
        if _names_dumps(words, _TRAIN_WORDS | _EVAL_WORDS):
            return "eval" if words & _EVAL_WORDS else "train"
    return None


def _is_container(folder: Path, holds_dumps: bool) -> bool:
    name = folder.name.lower()
    if name in _CONTAINERS or CHECKPOINT.fullmatch(name) or LAUNCH.fullmatch(name):
        return True
    telling_words = _DUMP_WORDS | _TRAIN_WORDS | _EVAL_WORDS if holds_dumps else _DUMP_WORDS
    if _SAVED_MODEL.fullmatch(name) or LOGS.fullmatch(name) or _names_dumps(_words(folder), telling_words):
        # A user may well call an output folder `final` or `logs`.
        return not any(folder.glob("checkpoint-[0-9]*")) and not any(folder.glob("global_step_[0-9]*"))
    return False


def _names_dumps(words: set[str], telling_words: set[str]) -> bool:
    return bool(words & telling_words) and words <= _TRAIN_WORDS | _EVAL_WORDS | _DUMP_WORDS | _FILLER_WORDS


def _words(folder: Path) -> set[str]:
    return set(re.split(r"[-_. ]+", folder.name.lower()))


def _with_name(folder: Path) -> Path:
    return folder.resolve() if folder.name in ("", "..") else folder
