"""TRL and the transformers Trainer: state files, completions and TensorBoard events."""

import re
from functools import partial
from pathlib import Path

from hubpub.formats import events
from hubpub.formats.text import head, unzipped_name
from hubpub.privacy.hub_ids import model_name
from hubpub.run import Reading, Run, StepLog
from hubpub.sources.checkpoints.save import Save
from hubpub.sources.claims import OWN_GENERATIONS, Claim, Role, RunFiles
from hubpub.sources.reader import Trainer
from hubpub.sources.trackers import tensorboard
from hubpub.sources.trackers.tensorboard import EVENTS
from hubpub.sources.trainers.trl import (
    completions,
    progress_log,
    reward_terms,
    saves,
    settings,
    trainer_events,
    trainer_log,
    trainer_state,
)

STATE, COMPLETIONS = Role("trl", "state"), Role("trl", "completions", holds_generations=True)
PROGRESS = Role("trl", "progress log")

_SAVES = f"checkpoint-*/{trainer_state.NAME}"
_MODEL_FIELDS = {
    "adapter_config.json": rb'"base_model_name_or_path":\s*"([^"\n]+)"',
    "README.md": rb"(?m)^base_model: *['\"]?([^\s'\"\[]+)",
    "config.json": rb'"_name_or_path":\s*"([^"\n]+)"',
}


class Trl(Trainer):
    name = "trl"
    looks_for = "trainer_state.json (also in checkpoint-N/), completions/completions_N.parquet or TensorBoard events"
    logs_in_checkpoints = (trainer_state.NAME,)
    metric_names = trainer_events.TAGS

    def claim(self, path: Path, named: bool) -> Claim | None:
        if completions.NAME.fullmatch(path.name):
            return Claim(COMPLETIONS, is_certain=True)
        if not named and progress_log.is_progress_log(path):
            return Claim(PROGRESS)
        name = unzipped_name(path)
        is_renamed_state = named and name.endswith(".json") and re.match(rb'\{[^\[]*"log_history"\s*:', head(path))
        return Claim(STATE, is_certain=True) if name == trainer_state.NAME or is_renamed_state else None

    def assume(self, path: Path, named: bool) -> Claim | None:
        if not named:
            return None
        if path.suffix == ".parquet":
            return Claim(COMPLETIONS)
        return Claim(STATE if head(path).startswith(b"{") else EVENTS)

    def inputs(self, files: RunFiles) -> list[Path]:
        states, event_files = _logs(files)
        return (
            states
            + event_files
            + files.of(COMPLETIONS, PROGRESS)
            + _model_files(files)
            + _argument_files(files, states)
        )

    def read(self, files: RunFiles, reading: Reading) -> Run:
        completion_files = {path: completions.modified(path) for path in files.of(COMPLETIONS)}
        states, event_files = _logs(files)
        # If the user named a single file, it cannot be skipped as half-written: nothing would be left to publish.
        may_be_live = not files.partial or len(files.roles) > 1
        has_metrics = bool(files.of(STATE, EVENTS, PROGRESS))
        # A callback may write its own event file. Its steps say nothing about restarts or resumes, so read it
        # separately.
        foreign = [path for path in event_files if not events.mentions(path, trainer_events.TAGS)]
        launches = [path for path in event_files if path not in foreign]
        log = trainer_log.read_log(states, launches, reading, may_be_live=may_be_live or not has_metrics)
        pickled = next(
            filter(None, (settings.pickled_arguments(path, reading) for path in _argument_files(files, states))), {}
        )
        if pickled and not log.arguments:
            log.arguments.append((0, pickled))
        if trainer_log.started_over(log):
            reading.note(
                f"{files.name} was trained from its first step more than once in the same folder. "
                "runs/ keeps every attempt that its files still hold, and the chain the last. "
                "Give each experiment an output_dir of its own."
            )
        if not completion_files and not files.partial and not files.of(OWN_GENERATIONS) and _has_rewards(log):
            reading.note(f"{files.name} logged no generations. TRL's GRPOTrainer does with log_completions=True.")
        steps = [step for step in map(completions.step_of, completion_files) if step is not None]
        generations = StepLog(partial(completions.steps, completion_files, log, reading, may_be_live=may_be_live))
        return Run(
            metrics=[
                partial(progress_log.joined, log.rows, files.of(PROGRESS), reading),
                partial(tensorboard.rows, foreign, reading),
            ]
            if has_metrics
            else [],
            generations=[generations] if completion_files else [],
            history=trainer_log.history(log, states + _saves_beside(files, event_files), steps)
            if has_metrics
            else None,
            source_model=_source_model(files) or model_name(log.model_config.get("_name_or_path")),
            hyperparameters=settings.model_settings(_model_files(files))
            | pickled
            | (log.arguments[-1][1] if log.arguments else {}),
            derived={"reward": reward_terms.rule([arguments for _, arguments in log.arguments], reading)}
            if completion_files
            else {},
            rewrites_steps=True,
            final_step=trainer_log.final_step(log),
        )

    def separate_runs(self, files: RunFiles) -> list[RunFiles]:
        """Renamed states, such as `a_trainer_state.json` and `b_trainer_state.json`, are copies from different runs."""
        names = {path: _name_in(path) for path in files.of(STATE) if path.parent.resolve() == files.folder.resolve()}
        if len(names) < max(2, len(files.roles)) or not all(names.values()) or len(set(names.values())) < len(names):
            return [files]
        return [RunFiles(files.folder, name, {path: STATE}) for path, name in names.items()]

    def save_in(self, folder: Path) -> Save | None:
        return saves.step_save(folder)

    def final_save_in(self, folder: Path) -> Save | None:
        return saves.final_save(folder)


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
    if states or event_files or not files.partial:
        return states, event_files
    states = [*files.folder.glob(trainer_state.NAME), *files.folder.glob(_SAVES)]
    return sorted(states), sorted(filter(events.is_event_file, files.folder.glob("runs/*/*")))


def _has_rewards(log: trainer_log.TrainerLog) -> bool:
    return any("reward" in logged.row for logged in log.rows)


def _saves_beside(files: RunFiles, event_files: list[Path]) -> list[Path]:
    """The state files in the run's checkpoints, if the user named only some of the run's files.

    Without them, a run that was resumed in place and named with only its later events would seem to have inherited its
    first steps from another run.
    """
    return list(files.folder.glob(_SAVES)) if files.partial and event_files and files.of(STATE) else []


def _argument_files(files: RunFiles, states: list[Path]) -> list[Path]:
    """The pickled arguments of the newest save, and of the final model. A save's state file is written after them."""
    # A renamed state may lie beside another experiment's files.
    saves = [path.parent for path in states if path.name == trainer_state.NAME][-1:]
    folders = dict.fromkeys([*saves, files.folder] if saves or not states else [])
    return [folder / settings.ARGUMENTS for folder in folders if (folder / settings.ARGUMENTS).is_file()]


def _model_files(files: RunFiles) -> list[Path]:
    saves = [path.parent for path in files.of(STATE)[-1:]]
    folders = dict.fromkeys([files.folder, *saves])
    return [folder / name for name in _MODEL_FIELDS for folder in folders if (folder / name).is_file()]


def _source_model(files: RunFiles) -> str | None:
    matches = (re.search(_MODEL_FIELDS[path.name], head(path)) for path in _model_files(files))
    return next(filter(None, (model_name(match[1].decode(errors="replace")) for match in matches if match)), None)
