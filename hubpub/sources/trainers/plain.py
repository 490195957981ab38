"""A plain run folder: `metrics.jsonl` and `generations.jsonl`, published under their own column names."""

import re
from dataclasses import replace
from pathlib import Path

from hubpub.formats.text import head, unzipped_name
from hubpub.metrics.row_modes import mode_of_label
from hubpub.run import EVAL, MODE, STEP, JsonLines, Log, Reading, Row, Run
from hubpub.sources import run_names
from hubpub.sources.json_logs import json_log
from hubpub.sources.reader import Trainer
from hubpub.sources.roles import PLAIN_GENERATIONS, PLAIN_LOG, PLAIN_METRICS, TABLE, Role, RunFiles


def _step(path: Path) -> int:
    return int(re.sub(r"\D", "", path.parent.name))


ROLLOUTS = Role("plain", "rollouts", run_folder=lambda folder: run_names.run_folder(run_names.above(folder, 1)))
# Tinker's summaries of rollouts. A later training in the same folder overwrites them, so they have a `step`.
SUMMARIES = replace(ROLLOUTS, name="summaries", step=_step)
# An evaluation by verifiers.
RESULTS = Role("plain", "results", run_folder=PLAIN_LOG.run_folder, is_evaluation=True)

_LOG_NAMES = PLAIN_METRICS + PLAIN_GENERATIONS
_ROLLOUTS = re.compile(r".*(rollout|generation|completion|trajector).*\.jsonl")


class Plain(Trainer):
    name = "plain"
    looks_for = "metrics.jsonl, generations.jsonl or all_generations.jsonl (each may be gzipped)"
    # Tinker writes plain logs, into the folder that this setting names.
    folder_settings = ("log_path",)

    def claim(self, path: Path, named: bool) -> Role | None:
        if path.name in _LOG_NAMES:
            return PLAIN_LOG
        if path.name == "results.jsonl" and b"rollouts_per_example" in head(path.with_name("metadata.json")):
            return RESULTS
        if not (_ROLLOUTS.fullmatch(unzipped_name(path)) and run_names.LOGGED_STEP.fullmatch(path.parent.name)):
            return None
        # A folder such as `iter_2` that has plain logs of its own is a whole run.
        if any(path.with_name(name).exists() for name in _LOG_NAMES):
            return None
        return SUMMARIES if unzipped_name(path).endswith("_rollout_summaries.jsonl") else ROLLOUTS

    def assume(self, path: Path, named: bool) -> Role | None:
        return TABLE if named else None

    def inputs(self, files: RunFiles) -> list[Path]:
        return files.of(PLAIN_LOG, RESULTS) + _rollouts(files)

    def read(self, files: RunFiles, reading: Reading) -> Run:
        generations = _first(files, PLAIN_GENERATIONS, reading) + [_step_log(path) for path in _rollouts(files)]
        generations += [JsonLines(path, defaults={MODE: EVAL}) for path in files.of(RESULTS)]
        is_tinkers = _is_tinkers(files)
        return Run(
            metrics=_first(files, PLAIN_METRICS, reading),
            generations=generations,
            # Tinker's resume cuts the metrics back to the checkpoint, and overwrites the later steps' files.
            rewrites_steps=is_tinkers,
            has_file_per_mode=is_tinkers,
        )


def _is_tinkers(files: RunFiles) -> bool:
    return bool(files.of(SUMMARIES)) or b"tinker://" in head(files.folder / "checkpoints.jsonl")


def _first(files: RunFiles, names: tuple[str, ...], reading: Reading) -> list[Log]:
    logs = files.plain_logs(names)
    for other in logs[1:]:
        reading.note(f"{other} is not published: {logs[0].name} beside it holds the same table, and comes first.")
    return [json_log(log, reading) for log in logs[:1]]


def _rollouts(files: RunFiles) -> list[Path]:
    """Files such as `step_0001/train_rollouts.jsonl`, unless one log has all the generations."""
    return [] if any(log.name in PLAIN_GENERATIONS for log in files.of(PLAIN_LOG)) else files.of(ROLLOUTS, SUMMARIES)


def _step_log(path: Path) -> Log:
    mode = mode_of_label(path.name)
    defaults: Row = {STEP: _step(path)}
    # `total_reward` is Tinker's name for the reward.
    return JsonLines(path, defaults=defaults | ({MODE: mode} if mode else {}), reward_key="total_reward")
