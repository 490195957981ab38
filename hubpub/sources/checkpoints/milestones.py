"""Which of the saves and states in an output folder is the newest, when several trainings may have used the folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hubpub.errors import InputError
from hubpub.metrics.modes import has_loss_or_reward, is_closing_row
from hubpub.naming import TIMING_KEY
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.fingerprint import weight_files
from hubpub.sources.checkpoints.model_files import STATE
from hubpub.sources.checkpoints.timeline import Timeline
from hubpub.sources.folders import json_object, newest_change
from hubpub.wording import some


class Undecided(InputError):
    """The files do not show which weights are a run's last."""


class Milestone:
    """A step that a training reached: a checkpoint, or a state that the Trainer saved by itself at the end."""

    def __init__(self, folder: Path, checkpoint: Checkpoint | None = None, *, has_times: bool) -> None:
        self.folder, self.checkpoint, self.state = folder, checkpoint, json_object(folder / STATE)
        history = self.state.pop("log_history", None)
        rows = [row for row in history if type(row) is dict] if type(history) is list else []
        trained = [row for row in rows if has_loss_or_reward(row) and not is_closing_row(row)]
        self._rows = [hash(repr(row)) for row in trained]
        self._is_timed = any(TIMING_KEY.search(key) for row in trained[:1] for key in row)
        self.step = (checkpoint.step or 0) if checkpoint else self.number("global_step")
        self.is_end = not checkpoint or 0 < self.number("max_steps") <= self.step
        # The oldest, since a user may have added merged weights later.
        weights = weight_files(replace(checkpoint, folder=folder, is_raw=True)) if checkpoint else []
        times = (newest_change([path]) for path in [folder / STATE, *weights] if has_times)
        self.time = min(filter(None, times), default=0.0)

    def number(self, key: str) -> int:
        value = self.state.get(key)
        return value if type(value) is int else 0

    def may_follow(self, other: "Milestone") -> bool:
        """Whether the two can be of one training, with `other` first."""
        is_comparable = bool(self.state and other.state)
        return other.step <= self.step and (not is_comparable or self._rows[: len(other._rows)] == other._rows)

    def follows(self, other: "Milestone") -> bool:
        """A shorter training with the same seed may log the same losses, but not the same timings."""
        has_same_plan = bool(other._rows) and other.number("max_steps") == self.number("max_steps")
        return bool(self.state) and self.may_follow(other) and (other._is_timed or has_same_plan)

    def has_other_plan(self, other: "Milestone") -> bool:
        """Whether the planned steps differ, and no logged row shows that this is a resume of `other`."""
        return bool(other.state) and not other._rows and other.number("max_steps") != self.number("max_steps")

    def would_have_overwritten(self, other: "Milestone") -> bool:
        """Whether `other` lies where this training saved on its way, so that it must have been written since."""
        interval = self.number("save_steps")
        is_in_place = other.checkpoint is not None and other.checkpoint.is_in_step_folder and other.step < self.step
        return is_in_place and interval > 0 and not other.step % interval and not self.may_follow(other)


def newest_among(milestones: Sequence[Milestone], timeline: Timeline) -> Milestone | None:
    """The furthest milestone of the newest training. Raises `Undecided` if content and times fail or disagree."""
    # Each line is one training, furthest first.
    lines: list[list[Milestone]] = []
    for milestone in sorted(milestones, key=lambda one: (one.step, not one.checkpoint), reverse=True):
        if line := next((line for line in lines if _belongs_to(line[0], milestone, timeline)), None):
            line.append(milestone)
        else:
            lines.append([milestone])
    for line in lines:
        if all(_is_newer(line, other, timeline) for other in lines if other is not line):
            return line[0]
    if not lines:
        return None
    raise Undecided(
        f"{some(line[0].folder for line in lines)} may be from different trainings, and neither their content nor "
        "their times show which is the newest. Name the step with --steps N, or give the model's own folder."
    )


def _belongs_to(furthest: Milestone, other: Milestone, timeline: Timeline) -> bool:
    # Among the Trainer's checkpoints, one without a state is an export, which may be made at any time.
    if furthest.follows(other) or (furthest.state and not other.state):
        return True
    order = timeline.order(other.time, furthest.time) if other.step < furthest.step else -1
    return furthest.may_follow(other) and (order < 0 if furthest.has_other_plan(other) else order <= 0)


def _is_newer(line: list[Milestone], other: list[Milestone], timeline: Timeline) -> bool:
    by_content = any(map(other[0].would_have_overwritten, line)) - any(map(line[0].would_have_overwritten, other))
    saved = line[0].checkpoint
    may_be_export = saved and not (line[0].state or saved.is_raw or (saved.save and saved.save.is_by_trainer))
    return by_content + (0 if may_be_export else timeline.order(line[0].time, other[0].time)) > 0
