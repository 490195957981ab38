"""The files in which the recorder keeps one launch of a training. docs/live-runs.md describes them."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

VERSION = 1
JOURNAL = re.compile(r"([0-9]{1,9})-([0-9a-f]{16})\.journal\.jsonl")
IMAGES = "images"
# An image in a rollout is `{IMAGE_KEY: name}`.
IMAGE_KEY = "recorded_image"
IMAGE_NAME = re.compile(r"[0-9a-f]{32}\.png")
# Where a checkpoint's `trainer_state.json` has its `SavedBy`, among the callbacks' states.
STATE_KEY = "hubpub"
# The settings of an adapter that are published.
ADAPTER_KEYS = ("peft_type", "r", "lora_alpha", "lora_dropout")


class SavedBy(Struct, frozen=True):
    """The launch that saved a checkpoint. The Trainer hands it back when it resumes from there."""

    launch: str
    # A digest of the output folder's path.
    folder: str
    # A Hub id, or an absolute path.
    base_model: str | None


class Entry(Struct, frozen=True, tag_field="entry", omit_defaults=True):
    """A line of the journal."""


class TrainingBegan(Entry, frozen=True, tag="began"):
    saved_by: SavedBy
    # When the launch first recorded anything.
    time: str
    # 0 unless it resumes.
    step: int
    # None unless it resumes from a checkpoint of a recorded launch.
    resumed: SavedBy | None
    reward_functions: list[str]
    reward_weights: list[float]
    settings: dict[str, Any]


class BatchScored(Entry, frozen=True, tag="scored"):
    """It is written after its rollouts, which do not count without it."""

    batch: int
    step: int
    mode: str
    # 0 if a fault kept them from being recorded.
    rollouts: int


class EvaluationEnded(Entry, frozen=True, tag="evaluated"):
    # That of its metrics' names, such as `eval` or `eval_gsm8k`.
    prefix: str
    batches: list[int]
    # A digest of its prompts.
    problems: str


class MetricsLogged(Entry, frozen=True, tag="logged"):
    time: str
    row: dict[str, Any]


class CheckpointSaved(Entry, frozen=True, tag="saved"):
    step: int


class TrainingEnded(Entry, frozen=True, tag="ended"):
    step: int
    # True if the trainer then went back to the weights of an earlier step, with `load_best_model_at_end`.
    loaded_best: bool = False


AnyEntry = TrainingBegan | BatchScored | EvaluationEnded | MetricsLogged | CheckpointSaved | TrainingEnded


def saved_by(trainer_state: dict[str, Any]) -> SavedBy | None:
    with suppress(KeyError, TypeError, msgspec.ValidationError):
        return msgspec.convert(trainer_state["stateful_callbacks"][STATE_KEY], SavedBy)
    return None


def journal_path(folder: Path, number: int, launch: str) -> Path:
    return folder / f"{number:04}-{launch}.journal.jsonl"


def rollouts_path(journal: Path) -> Path:
    return journal.with_name(journal.name.replace(".journal.", ".rollouts."))
