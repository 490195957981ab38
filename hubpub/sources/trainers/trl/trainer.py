"""TRL and the transformers Trainer: state files, completions and TensorBoard events."""

import math
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from hubpub.formats import events
from hubpub.formats.console import shows
from hubpub.formats.recording import JOURNAL, rollouts_path
from hubpub.formats.text import head, unzipped_name
from hubpub.metrics import step_guard
from hubpub.privacy.hub_ids import logged_model
from hubpub.run import STEP, Logged, Reading, Run, StepLog
from hubpub.sources.checkpoints.model_files import ARGUMENTS
from hubpub.sources.checkpoints.save import Save
from hubpub.sources.console_logs import console_launches
from hubpub.sources.launches import Launch
from hubpub.sources.leftovers import Leftovers
from hubpub.sources.merging import read_launches, rows_once
from hubpub.sources.reader import Trainer
from hubpub.sources.roles import Role, RunFiles
from hubpub.sources.run_names import checkpoint_step
from hubpub.sources.trackers import tensorboard
from hubpub.sources.trackers.tensorboard import EVENTS
from hubpub.sources.trainers.trl import (
    completions,
    console,
    llama_factory,
    recorded_rollouts,
    recording,
    reward_terms,
    saves,
    settings,
    tracked,
    tracked_tables,
    trainer_log,
    trainer_state,
)
from hubpub.sources.trainers.trl.retraining import Retraining

STATE = Role("trl", "state", is_certain=True)
COMPLETIONS = Role("trl", "completions", is_certain=True, holds_generations=True, step=completions.step_of)
RECORDED = Role("trl", "recorder's journal", is_certain=True, holds_generations=True)
PROGRESS = Role("trl", "progress log")
CONSOLE = Role("trl", "console", launches=lambda path: console_launches(path, console.rows))

_SAVES = f"checkpoint-*/{trainer_state.NAME}"
_MODEL_FIELDS = {
    "adapter_config.json": rb'"base_model_name_or_path":\s*"([^"\n]+)"',
    "README.md": rb"(?m)^base_model: *['\"]?([^\s'\"\[]+)",
    "config.json": rb'"_name_or_path":\s*"([^"\n]+)"',
}


class Trl(Trainer):
    name = "trl"
    looks_for = "trainer_state.json (also in checkpoint-N/), _rollouts/, completions/*.parquet, events or a console log"
    logs_in_checkpoints = (trainer_state.NAME,)
    metric_names = tracked.EVENT_TAGS
    folder_settings = ("output_dir", llama_factory.PPO_LOGGING_DIR)
    reads_launches = True
    copied_tables = tracked_tables.KEYS
    generations_setting = (
        "TRL's GRPOTrainer does with log_completions=True. RLOO's are only in W&B or trackio, async GRPO's in trackio, "
        "and those of LLaMA-Factory's PPO in W&B"
    )

    def claim(self, path: Path, named: bool) -> Role | None:
        if JOURNAL.fullmatch(path.name):
            return RECORDED
        if completions.NAME.fullmatch(path.name):
            return COMPLETIONS
        if llama_factory.is_progress_log(path):
            return PROGRESS
        name = unzipped_name(path)
        is_renamed_state = named and name.endswith(".json") and re.match(rb'\{[^\[]*"log_history"\s*:', head(path))
        if name == trainer_state.NAME or is_renamed_state:
            return STATE
        return CONSOLE if shows(path, console.ROW, named) else None

    def wrote(self, launch: Launch) -> bool:
        return not launch.is_console and (tracked.is_trainers(launch) or llama_factory.is_ppo(launch.config))

    def assume(self, path: Path, named: bool) -> Role | None:
        if not named:
            return None
        if path.suffix == ".parquet":
            return COMPLETIONS
        return STATE if head(path).startswith(b"{") else EVENTS

    def inputs(self, files: RunFiles) -> list[Path]:
        states, event_files = _logs(files)
        return (
            states
            + event_files
            + files.of(COMPLETIONS, PROGRESS, RECORDED)
            + [path for path in map(rollouts_path, files.of(RECORDED)) if path.exists()]
            + _model_files(files, files.of(STATE))
            + _argument_files(files, states)
        )

    def read(self, files: RunFiles, reading: Reading) -> Run:
        completion_files = {path: completions.modified(path) for path in files.of(COMPLETIONS)}
        # If the user named a single file, it cannot be skipped as half-written: nothing would be left to publish.
        may_be_live = not files.partial or len(files.roles) > 1
        has_metrics = bool(files.of(STATE, EVENTS, PROGRESS, RECORDED) or read_launches(files, reading, consoles=False))
        log, metrics, named_model, recorded = _last_training(
            files, reading, has_metrics, may_be_live or not has_metrics
        )
        leftovers = Leftovers.of(reading)
        completion_files = {path: time for path, time in completion_files.items() if path not in leftovers.files}
        if recorded:
            # Only those of steps that were trained without the recorder stay.
            unrecorded = {logged.row[STEP] for logged in log.rows if not recorded.covers(logged.row[STEP])}
            completion_files = {
                path: at for path, at in completion_files.items() if completions.step_of(path) in unrecorded
            }
        all_states, event_files = _logs(files)
        states = [path for path in all_states if path not in leftovers.files]
        saved_states = _up_to_last_save(states, log)
        model_files = _model_files(files, [path for path in saved_states if path in files.roles])
        argument_files = _argument_files(files, saved_states)
        if leftovers.reached >= 0 and files.folder / trainer_state.NAME not in states:
            # The final model may be an earlier training's. The card beside it is written again at each save.
            cards = {files.folder / "README.md"} if states else set()
            model_files = [path for path in model_files if path.parent != files.folder or path in cards]
            argument_files = [path for path in argument_files if path.parent != files.folder]
        pickled = next(filter(None, (settings.pickled_arguments(path, reading) for path in argument_files)), {})
        if pickled and not log.arguments:
            log.arguments.append((0, pickled))
        steps = [step for step in map(completions.step_of, completion_files) if step is not None]
        launch_logs, generations = read_launches(files, reading, consoles=False), []
        if completion_files:
            in_files = completions.step_log(completion_files, log, reading, may_be_live=may_be_live)
            generations = [tracked_tables.with_images(in_files, launch_logs, reading)]
        elif not recorded and tracked_tables.has_completions(launch_logs):
            generations = [StepLog(partial(tracked_tables.steps, launch_logs, log, reading))]
        saves_on_disk = states + _saves_beside(files, event_files)
        run = Run(
            metrics=[lambda: metrics] if has_metrics or files.launches else [],
            generations=generations or tracked_tables.training_samples(launch_logs),
            history=trainer_log.history(log, saves_on_disk, steps) if has_metrics else None,
            source_model=_source_model(model_files) or named_model,
            hyperparameters=settings.model_settings(model_files)
            | pickled
            | (log.arguments[-1][1] if log.arguments else {}),
            derived={"reward": reward_terms.rule([arguments for _, arguments in log.arguments], reading)}
            if generations
            else {},
            rewrites_steps=True,
            final_step=trainer_log.final_step(log),
        )
        return _with_recording(run, recorded, reading) if recorded else run

    def separate_runs(self, files: RunFiles, splits: bool) -> list[RunFiles]:
        """Renamed states, such as `a_trainer_state.json` and `b_trainer_state.json`, are copies from different runs."""
        if not splits or not files.partial or files.launches:
            return [files]
        names = {path: _name_in(path) for path in files.of(STATE) if path.parent.resolve() == files.folder.resolve()}
        if len(names) < max(2, len(files.roles)) or not all(names.values()) or len(set(names.values())) < len(names):
            return [files]
        return [files.named_after_file(name, {path: STATE}) for path, name in names.items()]

    def save_in(self, folder: Path) -> Save | None:
        return saves.step_save(folder)

    def final_save_in(self, folder: Path) -> Save | None:
        return saves.final_save(folder)


def _with_recording(run: Run, recorded: recording.RecordedTraining, reading: Reading) -> Run:
    last, base = recorded.journals[-1], recorded.last.saved_by.base_model
    settings = {key: value for journal in recorded.journals for key, value in journal.began.settings.items()}
    return replace(
        run,
        generations=[*run.generations, StepLog(partial(recorded_rollouts.steps, recorded, reading))],
        source_model=base or run.source_model,
        # As a setting, a local base gets a fingerprint, so that runs from two namesakes are not taken for seeds.
        hyperparameters=run.hyperparameters | settings | ({"model_name_or_path": base} if base else {}),
        derived={"reward": recorded.reward_rule},
        final_step=max(run.final_step or 0, last.ended.step if last.ended else 0) or None,
        recorded=recorded.facts(),
    )


def _name_in(state: Path) -> str:
    """The run's name in a state file's name. A step's number, as in `trainer_state_500.json`, is none."""
    name = unzipped_name(state).removesuffix(".json").replace("trainer_state", "").strip("_-. ")
    return "" if re.fullmatch(r"(checkpoint|step)?[-_]?[0-9]*", name) else name


def _logs(files: RunFiles) -> tuple[list[Path], list[Path]]:
    """The state files and the event files.

    If the user named only completions, look for both in the run's folder, since they give the modes and the reward
    weights.
    """
    states, event_files = files.of(STATE), files.of(EVENTS)
    if states or event_files or not files.partial or not files.of(COMPLETIONS):
        return states, event_files
    states = [*files.folder.glob(trainer_state.NAME), *files.folder.glob(_SAVES)]
    return sorted(states), sorted(filter(events.is_event_file, files.folder.glob("runs/*/*")))


def _last_training(
    files: RunFiles, reading: Reading, has_metrics: bool, may_be_live: bool
) -> tuple[trainer_log.TrainerLog, list[Logged], str | None, recording.RecordedTraining | None]:
    """Its log, the rows to publish, the model that its events name, and its recording."""
    state_paths, event_files = _logs(files)
    states = trainer_state.read_states(state_paths, reading, may_be_live=may_be_live)
    # A callback may write its own event file. Its steps say nothing about restarts or resumes.
    foreign = [path for path in event_files if not events.mentions(path, tracked.EVENT_TAGS)]
    launches = events.launches([path for path in event_files if path not in foreign])
    in_events = [tracked.events_log(launch, reading) for launch in launches]
    launch_logs = read_launches(files, reading, consoles=False)
    in_tracker = [tracked.tracker_log(log, reading) for log in launch_logs if not llama_factory.is_ppo(log.config)]
    ppo_events = list(filter(llama_factory.is_ppo_events, foreign))
    in_ppo = llama_factory.ppo_launches(ppo_events, launch_logs, reading)
    foreign = [path for path in foreign if path not in ppo_events]
    progress = list(llama_factory.progress_rows(files.of(PROGRESS), reading))
    if progress:
        limit = step_guard.limit_in(progress[-1].row, ["total_steps"])
        step_guard.check_own_limit(progress[-1].file, limit, [logged.row for logged in progress], reading)
    printed = trainer_state.counted_from_1(rows_once(read_launches(files, reading, consoles=True)))
    bystanders = list(tensorboard.rows(foreign, reading)) if has_metrics or files.launches else []

    leftovers, trainings = Leftovers.of(reading), recording.trainings_in(files.of(RECORDED), reading)
    states = recording.without_earlier_trainings(trainings, states, [*in_events, *in_tracker], leftovers)
    in_events, in_tracker = ([*map(leftovers.trimmed, logs)] for logs in (in_events, in_tracker))
    retraining = Retraining(states, files.steps(), reading)
    retraining.add_launches(in_events, is_appended=False)
    retraining.add_launches(in_tracker, is_appended=True)
    retraining.add_appended(progress)
    retraining.add_appended(printed, is_console=True)
    retraining.add_recorded(trainings[-1] if trainings else None)
    recorded = retraining.leave_out_earlier_trainings()
    leftovers.add_bystanders(bystanders)

    in_events, in_tracker = ([*map(leftovers.trimmed, logs)] for logs in (in_events, in_tracker))
    states = [state for state in states if state.path not in leftovers.files]
    log = trainer_log.combined(states, in_events, in_tracker, recorded.logs if recorded else ())
    # LLaMA-Factory's log and the console go on past the last checkpoint.
    rows = llama_factory.with_progress(log.rows if has_metrics else [], leftovers.without(progress))
    rows = rows + console.after(rows, leftovers.without(printed))
    rows = llama_factory.with_ppo_launch(rows, in_ppo, leftovers) + leftovers.without(bystanders)
    rows = recorded.relabelled(rows) if recorded else rows
    return log, rows, next(filter(None, (launch.source_model for launch in reversed(in_events))), None), recorded


def _saves_beside(files: RunFiles, event_files: list[Path]) -> list[Path]:
    """The state files in the run's checkpoints, if the user named only some of the run's files.

    Without them, a run that was resumed in place and named with only its later events would seem to have inherited its
    first steps from another run.
    """
    return list(files.folder.glob(_SAVES)) if files.partial and event_files and files.of(STATE) else []


def _up_to_last_save(states: list[Path], log: trainer_log.TrainerLog) -> list[Path]:
    """Without the checkpoints of an attempt that a resume abandoned."""
    last = log.states[-1].step if log.states else math.inf
    return [path for path in states if (checkpoint_step(path.parent) or 0) <= last] or states


def _newest_save(states: list[Path]) -> list[Path]:
    """The last checkpoint, or else the last state's folder. `save_state` writes a state with nothing beside it."""
    folders = [path.parent for path in states]
    return ([folder for folder in folders if checkpoint_step(folder) is not None] or folders)[-1:]


def _argument_files(files: RunFiles, states: list[Path]) -> list[Path]:
    """The pickled arguments of the newest save, and of the final model. A save's state file is written after them."""
    # A renamed state may lie beside another experiment's files.
    saves = _newest_save([path for path in states if path.name == trainer_state.NAME])
    folders = dict.fromkeys([*saves, files.folder] if saves or not states else [])
    return [folder / ARGUMENTS for folder in folders if (folder / ARGUMENTS).is_file()]


def _model_files(files: RunFiles, states: list[Path]) -> list[Path]:
    folders = dict.fromkeys([files.folder, *_newest_save(states)])
    return [folder / name for name in _MODEL_FIELDS for folder in folders if (folder / name).is_file()]


def _source_model(model_files: list[Path]) -> str | None:
    matches = (re.search(_MODEL_FIELDS[path.name], head(path)) for path in model_files)
    return next(filter(None, (logged_model(match[1].decode(errors="replace")) for match in matches if match)), None)
