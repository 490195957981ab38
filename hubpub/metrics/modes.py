"""Which modes and which metrics keys mean training."""

from hubpub.run import EVAL, TRAIN, Row

# A row with one of these keys is a training step, not a header, a final summary or another process's output.
STEP_MARKERS = ("loss", "reward", "critic/score/mean", "train/loss", "train/reward")
# The keys by which `is_closing_row` knows the end of training.
CLOSING_KEYS = ("train_runtime", "train_loss", "train/train_runtime", "train/train_loss")
# Key prefixes of training metrics. The row's mode is not enough: verl logs validation in the training step's row.
TRAINING_SECTIONS = ("critic/", "actor/")


def is_training(mode: str) -> bool:
    """Whether the mode means training, including spellings such as `Train` and `training`."""
    return mode.lower().startswith(TRAIN) and EVAL not in mode.lower()


def has_loss_or_reward(row: Row) -> bool:
    """Whether a row of the Trainer's log is a training step."""
    return "loss" in row or "reward" in row


def is_closing_row(row: Row) -> bool:
    """Whether the row is the summary that the Trainer logs when training ends. Training rows may have a runtime too."""
    keys = {key.removeprefix("train/") for key in row}
    return "train_runtime" in keys and ("train_loss" in keys or keys.isdisjoint(STEP_MARKERS))
