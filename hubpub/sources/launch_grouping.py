"""Give each training that a tracker or the console recorded to its run, so that one training is never two runs."""

import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from hubpub.errors import InputError
from hubpub.naming import as_run_name
from hubpub.privacy import local_paths
from hubpub.run import Reading, Row
from hubpub.sources import registry, run_names
from hubpub.sources.claims import PLAIN_LOG, Role, RunFiles
from hubpub.sources.console_logs import wandb_id_in
from hubpub.sources.json_logs import first_rows
from hubpub.sources.launches import Launch, LaunchLog
from hubpub.sources.trainings import Training, is_here, trainings_of

_COMPARED_ROWS = 20


def add_launches(runs: dict[Path, RunFiles], roles: Mapping[Path, Role]) -> list[Path]:
    """Add the launches in these files to `runs`, and return the console logs that were left out."""
    trainings = trainings_of(launch for path, role in roles.items() for launch in _launches_in(path, role))
    tracked = [training for training in trainings if not training.is_console]
    finder = _RunFinder(dict(runs), tracked)
    left_out = []
    for training in trainings:
        run = finder.at(training.first.folder) if training.is_console else finder.run_of(training)
        if not run and training.is_console and finder.has_runs_below(training.first.folder):
            # It is most likely a rougher copy of one of them.
            left_out += [launch.path for launch in training.launches]
            continue
        if not run:
            run = _new_run(training, trainings, {other.name.lower() for other in runs.values()})
            runs[training.first.path.resolve() / run.name] = run
        run.launches += training.launches
        run.roles |= {launch.path: roles[launch.path] for launch in training.launches}
    return left_out


def _launches_in(path: Path, role: Role) -> list[Launch]:
    """A file that cannot be read becomes a run that fails, so that it does not stop the search for the others."""
    try:
        return registry.reader_named(role.reader).launches_in(path)
    except InputError as error:
        fault = error

    def read(_: Reading) -> LaunchLog:
        raise fault

    return [Launch(path=path, read=read, first_rows=lambda: [{}], folder=path, id=path.stem, started=path.name)]


@dataclass
class _RunFinder:
    """Finds a tracked training's run among those that trainers' files make, by the rules in docs/trackers.md."""

    runs: Mapping[Path, RunFiles]
    trainings: list[Training]

    def at(self, folder: Path) -> RunFiles | None:
        return self.runs.get(folder.resolve()) or self.runs.get(run_names.run_folder(folder).resolve())

    def has_runs_below(self, folder: Path) -> bool:
        paths = [*self.runs, *(training.first.path.resolve() for training in self.trainings)]
        return any(path.is_relative_to(folder.resolve()) for path in paths)

    def run_of(self, training: Training) -> RunFiles | None:
        return self._named[training] or self._enclosing(training)

    @cached_property
    def _named(self) -> dict[Training, RunFiles | None]:
        rules = (self._by_console, self._by_output_folder, self._by_name, self._by_values)
        found = {one: next(filter(None, (rule(one) for rule in rules)), None) for one in self.trainings}
        # Trainings that share a folder overwrite each other's files. Only an attempt at the last one is part of it.
        last = {id(run): training for training, run in found.items()}
        return {
            one: None if (other := last[id(run)]).name != one.name or one.differences(other) else run
            for one, run in found.items()
        }

    def _by_console(self, training: Training) -> RunFiles | None:
        return next(filter(None, (self._consoles.get(launch.id) for launch in training.launches)), None)

    @cached_property
    def _consoles(self) -> dict[str | None, RunFiles]:
        files = ((path, role, run) for run in self.runs.values() for path, role in run.roles.items())
        return {wandb_id_in(path): run for path, role, run in files if role.is_console}

    def _by_output_folder(self, training: Training) -> RunFiles | None:
        return next(filter(None, map(self.at, training.output_folders)), None)

    def _by_name(self, training: Training) -> RunFiles | None:
        """If the output folder exists, a namesake elsewhere is another run, unless it is one of verl's logs."""
        folders = training.output_folders
        is_moved = not any(map(is_here, folders))
        names = {training.name, *(folder.name for folder in folders if is_moved)}
        # `a/seed1` and `b/seed1` are told apart by how much of the logged path they share.
        likeness = {
            key: _shared_end(key, folders)
            for key, run in self.runs.items()
            if run.name in names and (is_moved or registry.reader_for(run).joins_namesakes)
        }
        if (key := _clear_best(likeness)) is None:
            return None
        has_rival = any(_shared_end(key, other.output_folders) > likeness[key] for other in self.trainings)
        return None if has_rival else self.runs[key]

    def _by_values(self, training: Training) -> RunFiles | None:
        """The run whose `metrics.jsonl` starts with the same measurements."""
        own = _measurements(training.first.first_rows())
        shared = {key: len(own & logged) for key, logged in self._plain_starts.items()}
        key = _clear_best(shared)
        is_copy = key is not None and 2 * shared[key] > max(2, min(len(own), len(self._plain_starts[key])))
        return self.runs[key] if key and is_copy else None

    @cached_property
    def _plain_starts(self) -> dict[Path, set[float]]:
        logs = ((key, path) for key, run in self.runs.items() for path in run.of(PLAIN_LOG))
        return {key: _measurements(first_rows(path)) for key, path in logs if path.name.startswith("metrics")}

    def _enclosing(self, training: Training) -> RunFiles | None:
        """The run in whose folder the tracker wrote, unless another training may be that run's."""
        run = self.at(training.first.folder)
        rivals = (other for other, its in self._named.items() if (its or self.at(other.first.folder)) is run)
        return run if all(other is training for other in rivals) else None


def _clear_best(scores: Mapping[Path, int]) -> Path | None:
    best = [key for key, score in scores.items() if score == max(scores.values())]
    return best[0] if len(best) == 1 else None


def _shared_end(path: Path, others: Iterable[Path]) -> int:
    matches = (map(operator.eq, reversed(path.parts), reversed(other.parts)) for other in others)
    return max((sum(takewhile(bool, one)) for one in matches), default=0)


def _measurements(rows: Iterable[Row]) -> set[float]:
    """The fractions in a log's first rows, without the schedules that all runs of a sweep share."""
    cells = ((key, value) for row in list(rows)[:_COMPARED_ROWS] for key, value in row.items() if type(value) is float)
    return {value for key, value in cells if not value.is_integer() and not re.search(r"lr|learning_rate|epoch", key)}


def _new_run(training: Training, trainings: list[Training], taken: set[str]) -> RunFiles:
    first = training.first
    if training.is_console:
        is_alone = sum(other.first.folder == first.folder for other in trainings) == 1
        name = first.folder.resolve().name if is_alone else first.path.name.removesuffix(".gz").rsplit(".", 1)[0]
        return RunFiles(first.folder, name)
    # The folder gives the name that the run's checkpoints get, and that its logs will get once it has any.
    shared = [folder for other in trainings if other.name != training.name for folder in other.output_folders]
    own = [folder.name for folder in training.output_folders if is_here(folder) and folder not in shared]
    # The Trainer's default name is its `output_dir`.
    is_path = local_paths.is_rooted(training.name) or re.fullmatch(r"\S+[/\\]\S*", training.name)
    name = as_run_name(own[0] if own else local_paths.last_part(training.name) if is_path else training.name)
    return RunFiles(
        first.path.parent, f"{name}-{short_id(first)}" if name.lower() in taken else name or short_id(first)
    )


def short_id(launch: Launch) -> str:
    """trackio's ids have 32 digits."""
    return as_run_name(launch.id[:8] if len(launch.id) == 32 else launch.id)
