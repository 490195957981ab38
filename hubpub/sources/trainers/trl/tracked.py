"""A Trainer run in TensorBoard, W&B or trackio, where each key lies under `train/` or `eval/`.

Its rows get the Trainer's own names back.
"""

import re
from dataclasses import replace
from functools import lru_cache
from itertools import groupby
from operator import itemgetter

from hubpub.formats import events
from hubpub.formats.text import object_or_empty
from hubpub.metrics.modes import has_loss_or_reward
from hubpub.privacy.hub_ids import logged_model
from hubpub.run import MODE, STEP, TIMESTAMP, TRAIN, Logged, Reading, Row
from hubpub.sources.launches import Launch, LaunchLog
from hubpub.sources.trainers.trl.trainer_state import mode_of

EVENT_TAGS = re.compile(rb"args/text_summary|train/(epoch|loss|reward)|eval/(loss|runtime)")
# If the Trainer counts tokens, these tags come after the epoch in the same row. So does `train_runtime`, when the token
# speed directly follows it.
_TOKEN_COUNT, _TOKEN_SPEED = "train/num_input_tokens_seen", "train/train_tokens_per_second"
_TEXTS = ("args", "model_config")
_ROW_ENDS = ("train/epoch", _TOKEN_COUNT, _TOKEN_SPEED)
_AXIS = "train/global_step"
# The Trainer sends these to W&B's summary, and not with the rest of its closing row.
_CLOSING_KEYS = ("train_runtime", "train_samples_per_second", "train_steps_per_second", "total_flos", "train_loss")


def events_log(launch: events.EventFile, reading: Reading) -> LaunchLog:
    # Reading the rows collects the texts.
    rows = _event_rows(launch, reading)
    arguments, model = (object_or_empty(launch.texts.get(f"{name}/text_summary", "{}")) for name in _TEXTS)
    return LaunchLog(rows, arguments, source_model=logged_model(model.get("_name_or_path")))


def _event_rows(launch: events.EventFile, reading: Reading) -> list[Logged]:
    """Group one launch's scalars into rows.

    The Trainer logs the epoch last in each row. That separates rows with the same step, and shows whether the last row
    is complete.
    """
    found: list[Logged] = []
    epoch_ends_rows = False
    for step, group in groupby(launch.scalars(reading), itemgetter(2)):
        scalars = list(group)
        epoch_ends_rows = epoch_ends_rows or scalars[-1][0] in _ROW_ENDS
        row: Row = {}
        next_tags = [scalar[0] for scalar in scalars[1:]] + [""]
        for (tag, value, _, wall_time, record), next_tag in zip(scalars, next_tags, strict=True):
            key = _trainer_key(tag)
            if epoch_ends_rows and "epoch" in row:
                starts_a_row = tag != _TOKEN_COUNT and _TOKEN_SPEED not in (tag, next_tag)
            else:
                starts_a_row = key.startswith("eval_") and has_loss_or_reward(row)
            if starts_a_row or not row or key in row:
                row = {"global_step": step, "timestamp_utc": events.timestamp(wall_time)}
                found.append(Logged(row, launch.path, record))
            row[key] = value
    is_whole = bool(found) and epoch_ends_rows and "epoch" in found[-1].row
    if found and not is_whole and (launch.is_cut or (epoch_ends_rows and launch.is_newest)):
        found.pop()
        if not launch.is_cut:
            launch.note_half_written(reading)
    for logged in found:
        logged.row["mode"] = mode_of(logged.row)
    return found


@lru_cache(maxsize=4096)
def _trainer_key(tag: str) -> str:
    section, _, name = tag.partition("/")
    key = {"train": name, "eval": f"eval_{name}", "test": f"test_{name}"}.get(section) or tag
    return tag if key in ("global_step", "mode", "timestamp_utc") else key


def is_trainers(launch: Launch) -> bool:
    """OpenRLHF has the same axis, but only for `train/*`."""
    if launch.axes:
        return launch.axes.get("*") == _AXIS
    return any(_AXIS in row for row in launch.first_rows())


def tracker_log(log: LaunchLog, reading: Reading) -> LaunchLog:
    found = list(filter(None, map(as_trainers, log.rows)))
    if any(key.startswith("profiling/") for logged in log.rows for key in logged.row):
        reading.note("TRL's `profiling/` timings are no metrics of a step, and are left out.")
    closing = {key: log.summary[key] for key in _CLOSING_KEYS if key in log.summary}
    bare = [logged for logged in found if logged.row.keys() <= {STEP, MODE, TIMESTAMP, "epoch"}]
    # An online trainer adds to its closing row the rewards that it has not logged yet.
    last = [logged for logged in found if logged.row[MODE] == TRAIN][-1:]
    if closing and (ends := bare or [logged for logged in last if "loss" not in logged.row]):
        ends.pop().row.update(closing)
    return replace(log, rows=[logged for logged in found if not any(logged is other for other in bare)])


def as_trainers(logged: Logged) -> Logged | None:
    """A tracker's row under the Trainer's own names. None if it has no metric."""
    kept = (key for key in logged.row if key != _AXIS and not key.startswith("profiling/"))
    row = {_trainer_key(key): logged.row[key] for key in kept}
    return logged._replace(row={MODE: mode_of(row)} | row) if row.keys() - {STEP, TIMESTAMP} else None
