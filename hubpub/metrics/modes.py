"""Whether a metrics row is from training or from an evaluation, judged by its keys."""

import re

from hubpub.run import EVAL, TRAIN, Row

# A row with one of these is a training step, and not a header, a closing row or another process's remark.
STEP_MARKERS = ("loss", "reward", "critic/score/mean", "train/loss", "train/reward")
# Sections that only training logs. verl puts validation scores in the row of their training step.
TRAINING_SECTIONS = ("critic/", "actor/")

_TRAINING_KEYS = (*STEP_MARKERS, "grad_norm", "train_loss")
_EVAL_KEY = re.compile(r"(eval|val|validation|test)[_/-]")


def is_training(mode: str) -> bool:
    """Logs also say `Train` and `training`."""
    return mode.lower().startswith(TRAIN) and EVAL not in mode.lower()


def has_loss_or_reward(row: Row) -> bool:
    """What marks a training step in the Trainer's log."""
    return "loss" in row or "reward" in row


def mode_by_keys(row: Row) -> str:
    """The mode of a row that logs none."""
    if any(type(label := row.get(key)) is str and _EVAL_KEY.match(f"{label.lower()}/") for key in ("split", "phase")):
        return EVAL
    if any(row.get(key) is not None for key in _TRAINING_KEYS):
        return TRAIN
    return EVAL if any(value is not None and _EVAL_KEY.match(key) for key, value in row.items()) else TRAIN
