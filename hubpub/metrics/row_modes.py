"""The mode of a row that logs none: by a column that says so, or else by the names of its metrics."""

import re
from functools import lru_cache

from hubpub.metrics.modes import STEP_MARKERS, TRAINING_SECTIONS
from hubpub.metrics.names import SCORE, assign_roles
from hubpub.run import EVAL, TRAIN, Row

_LABEL_COLUMN = re.compile(r"((record|row|log|event|entry|data)_)?(split|phase|stage|type|kind|event|subset)", re.I)
_LABEL = re.compile(
    r"(?:(?P<eval>eval|evaluation|val|valid|validation|test)|train|training)(?P<rest>[_/-].*)?", re.I | re.S
)
# A split may be `test_hard`. A `type` of `test_generation` is a kind of task.
_SPLITS, _HARMLESS_ENDS = ("split", "phase"), ("step", "metrics", "summary", "log", "end")
# PPO's `val/` keys describe the value model and the policy ratio.
_EVAL_KEY = re.compile(r"(?!val/(ratio|ratio_var|num_eos_tokens|clipfrac(_avg)?)$)(eval|val|validation|test)[_/-]")


@lru_cache(maxsize=4096)
def is_label_column(key: str) -> bool:
    return bool(_LABEL_COLUMN.fullmatch(key))


def mode_of_label(value: object, column: str = "split") -> str | None:
    if not (match := _LABEL.fullmatch(value) if type(value) is str else None):
        return None
    if match["rest"] and column not in _SPLITS and match["rest"][1:] not in _HARMLESS_ENDS:
        return None
    return EVAL if match["eval"] else TRAIN


def is_evaluation(mode: str | None) -> bool:
    return mode_of_label(mode) == EVAL


def labelled_mode(row: Row) -> str | None:
    """The mode in a column such as `split` or `type`. An evaluation may run on the train split, so `eval` wins."""
    modes = {mode_of_label(row[key], key) for key in filter(is_label_column, row)}
    return EVAL if EVAL in modes else TRAIN if TRAIN in modes else None


def metrics_mode(row: Row) -> str:
    """A row with a training key is a train row, whatever evaluation keys share it."""
    if labelled := labelled_mode(row):
        return labelled
    keys = [key for key, value in row.items() if value is not None]
    return EVAL if any(map(is_eval_key, keys)) and not any(map(is_training_key, keys)) else TRAIN


@lru_cache(maxsize=4096)
def is_eval_key(key: str) -> bool:
    return bool(_EVAL_KEY.match(key))


@lru_cache(maxsize=4096)
def is_training_key(key: str) -> bool:
    if key in (*STEP_MARKERS, "grad_norm") or key.startswith(TRAINING_SECTIONS):
        return True
    if is_eval_key(key):
        return False
    role = assign_roles([key]).get(key)
    # An evaluation's row may call its own result `score`.
    is_score = re.fullmatch(SCORE, key)
    return bool(
        role
        and role.name in ("reward", "loss")
        and role.kind != "term"
        and role.split in (None, TRAIN)
        and not is_score
    )
