"""A trainer's output folder: its newest training, and the step and age of a model that a script saved there."""

import filecmp
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from hubpub.run import Row
from hubpub.runtime import cache
from hubpub.sources import registry
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.fingerprint import saved_at, weight_files
from hubpub.sources.checkpoints.milestones import Milestone, Undecided, newest_among
from hubpub.sources.checkpoints.model_files import ARGUMENTS, FINAL_STATE, STATE
from hubpub.sources.checkpoints.save import Save
from hubpub.sources.checkpoints.timeline import Timeline
from hubpub.sources.checkpoints.tracked_end import TrackedEnd, tracked_end
from hubpub.sources.run_names import holds_checkpoints, run_folder, words_in
from hubpub.wording import some

FINAL_NAME = re.compile(r"(?i)(.*[-_])?(final|last)([-_](checkpoint|ckpt|model|adapter|lora|hf))?")
# A model with such a word in its name is not the policy at the end of training.
_OTHER_MODELS = {"best", "base", "init", "initial", "ref", "reference", "reward", "value", "teacher"}
# A script may evaluate before it saves. A model that came later than this may be of another training.
_SAVING_SECONDS = 3600
_CLOCK_SLACK_SECONDS = 2
NEWER, UNKNOWN, OLDER = 1, 0, -1


def output_folder_of(model: Path) -> Path:
    """The folder that the trainer of a model wrote to: the model's own, or the one above it."""

    def is_output(folder: Path) -> bool:
        return holds_checkpoints(folder) or (folder / FINAL_STATE).exists() or any(folder.glob("runs/*/*tfevents*"))

    is_inside = (
        is_output(model.parent)
        or (model.parent / STATE).exists()
        or (FINAL_NAME.fullmatch(model.name) and run_folder(model) != model)
    )
    return model.parent if is_inside and not is_output(model) else model


def is_in_usual_place(model: Checkpoint) -> bool:
    folder = full_path(model)
    return folder == output_folder_of(folder) or bool(FINAL_NAME.fullmatch(folder.name))


def full_path(model: Checkpoint) -> Path:
    return Path(os.path.abspath(model.folder))  # noqa: PTH100 (a link's own name and place count)


class OutputFolder:
    def __init__(self, run: Path, saves: Sequence[Checkpoint], models: Sequence[Checkpoint]) -> None:
        """`saves` are the checkpoints with a step of their own, and `models` are those that a script saved."""
        homes = [save.home.parent for save in saves if save.is_in_step_folder]
        folders = [*homes, *(output_folder_of(full_path(model)) for model in models), run]
        self._folder = next((folder for folder in folders if (folder / FINAL_STATE).exists()), folders[0])
        self._saves, self._mirror = saves, [*saves, *models][0].mirror
        self._run_folder, self._models = run, models
        self._read_arguments: dict[Path, Row] = {}

    @cached_property
    def _milestones(self) -> list[Milestone]:
        # An export such as `checkpoint-8-merged` gives way to the trainer's own folder.
        in_order = sorted(self._saves, key=lambda save: (save.is_in_step_folder, -len(save.home.name)))
        saves, has_times = {save.step: save for save in in_order}, not self._mirror
        saved = [Milestone(save.home, save, has_times=has_times) for save in saves.values()]
        folders = (self._folder, (self._folder / FINAL_STATE).parent)
        ends = (Milestone(folder, has_times=has_times) for folder in folders)
        return [*saved, *(end for end in ends if end.step)]

    @cached_property
    def _timeline(self) -> Timeline:
        """It is empty if the times contradict the order of one training's steps, as a slow copy's may."""
        timeline, by_step = Timeline(self._run_folder), sorted(self._milestones, key=lambda one: one.step)
        pairs = ((one, later) for one, later in pairwise(by_step) if one.step < later.step and later.follows(one))
        return (
            Timeline(None) if any(timeline.order(one.time, later.time) == NEWER for one, later in pairs) else timeline
        )

    @cached_property
    def _newest(self) -> Milestone | None:
        # A trainer's own marker names its newest save, whichever higher steps an earlier training left.
        for milestone in self._milestones:
            if (saved := milestone.checkpoint) and saved.save and saved.save.marked_step == saved.step:
                return milestone
        return newest_among(self._milestones, self._timeline)

    @cached_property
    def own_saves(self) -> list[Checkpoint]:
        """The checkpoints that lead to the newest training's end, by step. Raises `Undecided`."""
        newest, by_step = self._newest, sorted(self._milestones, key=lambda one: one.step)
        return [one.checkpoint for one in by_step if one.checkpoint and newest and newest.may_follow(one)]

    @property
    def last_save(self) -> Checkpoint | None:
        return self.own_saves[-1] if self.own_saves else None

    @cached_property
    def final_model(self) -> Checkpoint | None:
        """The model that the script saved when the newest training ended, if any. Raises `Undecided`."""
        models = [model for model in self._models if self._may_be_final(model) and self._age(model) != OLDER]
        # Beside a model in a usual place, one that no Trainer saved is an export.
        if any(map(is_in_usual_place, models)):
            models = [model for model in models if is_in_usual_place(model) or self._arguments(model.folder)]
        models = [model for model in models if not any(self._replaces(other, model) for other in models)]
        if not models:
            return None
        final = max(models, key=lambda model: (is_in_usual_place(model), -len(model.home.name)))
        if any(model is not final and not _have_same_weights(final, model) for model in models):
            raise Undecided(
                f"{some(model.source for model in models)}: each may be the final model. "
                "Push one's folder with --layout root alone."
            )
        if all(self._age(model) == UNKNOWN for model in models) and self._saves:
            raise Undecided(
                f"{final.source}: may be the final model, or another one, or left from before the newest checkpoint. "
                "Push that folder with --layout root alone, or name a checkpoint with --steps N."
            )
        return final

    def with_step(self, model: Checkpoint) -> Checkpoint:
        """The model with the step that there is evidence for, or with none."""
        with suppress(Undecided):
            if not self._may_be_final(model):
                return model
            twin = self._twin(model)
            if (twin.step == model.step) if twin else self._is_vouched_for(model):
                return model
            save = Save(twin.home, twin.step or 0, is_final=True) if twin else self._end_of_training(model)
            if save or self._age(model) != OLDER:
                return replace(model, save=save, step=save.step if save else None)
        return model

    def _may_be_final(self, model: Checkpoint) -> bool:
        """A subfolder with any other name may hold another model, or a quantised or merged copy of any step."""
        if is_in_usual_place(model):
            return True
        if not (newest := self._newest) or not newest.state or words_in(model.folder.name.lower()) & _OTHER_MODELS:
            return False
        has_closing_save = newest.is_end and self.last_save and self.last_save.step == newest.step
        return bool(self._arguments(model.folder)) or not has_closing_save

    def _replaces(self, model: Checkpoint, other: Checkpoint) -> bool:
        """Whether a Trainer saved the model after the other."""
        is_later = self._timeline.order(self._time(model), self._time(other)) == NEWER
        return is_later and is_in_usual_place(model) and bool(self._arguments(model.folder))

    def _age(self, model: Checkpoint) -> int:
        """Whether the model was saved after the newest training's last checkpoint or state. Raises `Undecided`."""
        if not (newest := self._newest):
            return NEWER
        if twin := self._twin(model):
            if self.last_save and twin.step == self.last_save.step:
                return NEWER
            if twin.step != self._restored_step(model):
                return OLDER
        elif self._is_vouched_for(model):
            own = Milestone(model.home, has_times=not self._mirror)
            is_newest = own.may_follow(newest) or newest_among([*self._milestones, own], self._timeline) is own
            return NEWER if is_newest else OLDER
        return self._age_without_state(model, newest, is_twin=twin is not None)

    def _age_without_state(self, model: Checkpoint, newest: Milestone, *, is_twin: bool) -> int:
        has_same, written = self._has_arguments_of_last_save(model), self._time(model)
        # `save_state` may come before the model or after it, so its time does not count.
        line = [one for one in self._milestones if newest.may_follow(one) and one.folder != self._folder]
        since = (
            max(line, key=lambda one: (one.step, not one.checkpoint)).time if line else newest.time - _SAVING_SECONDS
        )
        if (order := self._timeline.order(written, max(since, 0))) == OLDER:
            return OLDER
        if order == UNKNOWN and written >= newest.time and self._is_dated_by_trainer(newest):
            order = NEWER
        # Anything may have been put in a subfolder of another name, except between the callback's state and its pass.
        follows_state = order == NEWER and not newest.checkpoint and has_same is None
        if not (is_in_usual_place(model) or has_same or is_twin or follows_state):
            return UNKNOWN
        if order == NEWER:
            return NEWER
        end = None if newest.is_end else self._tracked_end
        if has_same is False or (end and not end.is_finished) or (not is_twin and self._rivals_last_save(model)):
            return UNKNOWN
        return NEWER if has_same or is_twin or (end and end.step > newest.step) else UNKNOWN

    def _is_dated_by_trainer(self, state: Milestone) -> bool:
        """Whether a state has the time that the log gives the training's end. Times are then no copy's."""
        end = None if state.checkpoint else self._tracked_end
        return bool(end and end.is_finished and abs(state.time - end.time) < _CLOCK_SLACK_SECONDS)

    def _has_trained_between(self, state: Milestone, model: Checkpoint) -> bool:
        """Whether a later training left no state, as when it was interrupted, and may have saved the model."""
        end = None if state.checkpoint else self._tracked_end
        return bool(end and state.time + _CLOCK_SLACK_SECONDS < end.time < self._time(model))

    def _rivals_last_save(self, model: Checkpoint) -> bool:
        """Whether training ended with a checkpoint of the same form, whose weights its final model would have."""
        newest, saved = self._newest, self.last_save
        return bool(newest and saved and newest.is_end and saved.step == newest.step and _sizes(model) == _sizes(saved))

    def _is_vouched_for(self, model: Checkpoint) -> bool:
        """Whether the model has the step of the state beside it. A later training may have saved only the model."""
        if not model.save or self._restored_step(model) not in (None, model.step):
            return False
        own, newest = Milestone(model.home, has_times=not self._mirror), self._newest
        if self._planned_steps(model) not in (None, own.number("max_steps")):
            return False
        is_saved_again = self._timeline.order(self._time(model), own.time) == NEWER
        if not newest or own.may_follow(newest):
            return not (is_saved_again and self._tracked_end and self._tracked_end.step > own.step)
        return not is_saved_again and (newest.may_follow(own) or not self._has_arguments_of_last_save(model))

    def _end_of_training(self, model: Checkpoint) -> Save | None:
        """The save for a model that was written when the newest training ended, if a state or a tracker shows that."""
        if model is not self.final_model or self._age(model) != NEWER or self._restored_step(model) is not None:
            return None
        newest, has_same = self._newest, self._has_arguments_of_last_save(model)

        def fits(planned: int, ended: float) -> bool:
            own = self._planned_steps(model)
            return has_same or (own == planned if own else self._time(model) - ended < _SAVING_SECONDS)

        if newest and newest.is_end and not self._has_trained_between(newest, model):
            # A state beside the model that does not vouch for it is older than the model.
            is_apart = newest.folder.resolve() != model.folder.resolve()
            if has_same if newest.checkpoint else is_apart and fits(newest.number("max_steps"), newest.time):
                return Save(newest.folder, newest.step, is_final=True)
        end = self._tracked_end
        if not end or not end.is_finished or (model.folder / STATE).exists():
            return None
        is_after = bool(self._mirror) or self._time(model) > end.time - _CLOCK_SLACK_SECONDS
        # A copy's times say nothing of how soon the model followed, but the checkpoints show the planned end.
        was_planned = has_same is None and newest is not None and newest.number("max_steps") == end.step > newest.step
        is_last = not newest or end.step > newest.step or 0 < newest.time < end.time - _CLOCK_SLACK_SECONDS
        is_its = is_after and is_last and (was_planned or fits(end.step, end.time))
        return Save(model.folder, end.step, is_final=True) if is_its else None

    def _restored_step(self, model: Checkpoint) -> int | None:
        """The best step, if the Trainer loaded its weights again at the end."""
        saved = self.last_save
        arguments = self._arguments(model.folder) or (self._arguments(saved.home) if saved else {})
        best = saved.save.recorded_best_step() if saved and saved.save else None
        return best if arguments.get("load_best_model_at_end", not arguments and bool(self._twin(model))) else None

    def _twin(self, model: Checkpoint) -> Checkpoint | None:
        """The checkpoint that has the same weights, byte for byte."""
        by_step = sorted(self._saves, key=lambda save: (save.step != model.step, -(save.step or 0)))
        return next((save for save in by_step if _have_same_weights(model, save)), None)

    def _has_arguments_of_last_save(self, model: Checkpoint) -> bool | None:
        """`save_model` stores the training arguments, as each checkpoint does. None if either has none."""
        own, saved = self._arguments(model.folder), self.last_save and self._arguments(self.last_save.home)
        # As text, so that NaN equals NaN.
        return repr(own) == repr(saved) if own and saved else None

    def _planned_steps(self, model: Checkpoint) -> int | None:
        steps = self._arguments(model.folder).get("max_steps")
        return steps if type(steps) is int and steps > 0 else None

    def _arguments(self, folder: Path) -> Row:
        if folder not in self._read_arguments:
            if self._mirror:
                self._mirror.fetch([folder / ARGUMENTS])
            self._read_arguments[folder] = registry.training_arguments(folder / ARGUMENTS)
        return self._read_arguments[folder]

    @cached_property
    def _tracked_end(self) -> TrackedEnd | None:
        return tracked_end(self._folder.absolute(), self._mirror)

    def _time(self, model: Checkpoint) -> float:
        return 0.0 if self._mirror else saved_at(model)


def _sizes(checkpoint: Checkpoint) -> dict[str, int]:
    with suppress(OSError):
        return {path.name: path.stat().st_size for path in weight_files(checkpoint)}
    return {}


def _have_same_weights(one: Checkpoint, other: Checkpoint) -> bool:
    if not (sizes := _sizes(one)) or sizes != _sizes(other):
        return False
    ours, theirs = weight_files(one), weight_files(other)
    if one.mirror and other.mirror:
        return list(map(one.mirror.crc32c, ours)) == list(map(other.mirror.crc32c, theirs))
    key, stamp = f"weights of {one.folder.absolute()} and {other.folder.absolute()}", cache.stamp([*ours, *theirs])
    if (are_same := cache.recall(key, stamp, bool)) is None:
        names = [str(path.relative_to(one.folder)) for path in ours]
        are_same = filecmp.cmpfiles(one.folder, other.folder, names, shallow=False)[0] == names
        cache.remember(key, stamp, are_same)
    return are_same
