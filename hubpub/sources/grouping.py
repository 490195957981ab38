"""Sort files into runs."""

from collections import defaultdict
from pathlib import Path

from hubpub.formats import events
from hubpub.sources import run_names
from hubpub.sources.claims import Kind, RunFiles, unzipped_name
from hubpub.sources.registry import reader_for
from hubpub.sources.trainers.verl import trainer as verl

# How many folders below a run's own its loggers may write, as in tensorboard_log/<project>/<experiment>.
_LOGGER_DEPTH = 3


class Grouping:
    """Collects files under the real path of their run's folder, so that a run reached twice is one run."""

    def __init__(self) -> None:
        self._runs: dict[Path, RunFiles] = {}
        self._seen: set[Path] = set()
        self._places: dict[tuple[Path, Kind], tuple[Path, Path, Path]] = {}

    def add(self, path: Path, kind: Kind, root: Path) -> None:
        """`root` is the real path of the PATH under which the file was found."""
        if (path.parent, kind) not in self._places:
            is_run = kind is Kind.PLAIN and run_names.checkpoint_step(path.parent) is None
            folder = path.parent if is_run else run_names.run_folder(path.parent, holds_dumps=kind is Kind.VERL_DUMP)
            self._places[path.parent, kind] = folder, folder.resolve(), path.parent.resolve()
        folder, key, real_parent = self._places[path.parent, kind]
        stem = Path(unzipped_name(path)).stem
        if kind is Kind.VERL_FILE_LOG and not run_names.names_no_run(stem):
            key = real_parent / stem
        elif kind is Kind.VERL_FILE_LOG and run_names.names_no_run(key.name):
            folder = run_names.run_folder(key.parent)
            key = folder.resolve()
        run = self._runs.setdefault(key, RunFiles(folder, key.name))
        if run.partial and root.is_dir() and (key.is_relative_to(root) or not real_parent.is_relative_to(root)):
            run.partial = False
        if real_parent / path.name not in self._seen:
            self._seen.add(real_parent / path.name)
            run.kinds[path] = kind

    def runs(self) -> list[RunFiles]:
        runs = {key: run for key, run in self._runs.items() if run.partial or not _is_empty(run)}
        for run in runs.values():
            if run.partial and run.of(Kind.PLAIN) and len(run.of(Kind.PLAIN)) < len(run.kinds):
                # Named beside a trainer's file, a plain log adds to it and does not hide it.
                run.kinds.update(dict.fromkeys(run.of(Kind.PLAIN), Kind.TABLE))
        _join_loggers(runs)
        _join_namesakes(runs)
        return list(runs.values())


def _is_empty(run: RunFiles) -> bool:
    return all(kind is Kind.EVENTS and events.is_bare(path) for path, kind in run.kinds.items())


def _join_loggers(runs: dict[Path, RunFiles]) -> None:
    """Events and verl's logs may lie in folders of their own inside the run's."""
    below: defaultdict[Path, list[Path]] = defaultdict(list)
    for key in runs:
        if owner := next((parent for parent in key.parents[:_LOGGER_DEPTH] if parent in runs), None):
            below[owner].append(key)
    parts = {owner: _parts_below(owner, keys, runs) for owner, keys in below.items()}
    for owner in sorted(parts, reverse=True):
        members = [runs[key] for key in parts[owner]]
        # Two file logs under one folder are two experiments.
        if not _is_verl(runs[owner]) or _are_distinct([runs[owner], *members]):
            for key in parts[owner]:
                runs[owner].kinds.update(runs.pop(key).kinds)


def _parts_below(owner: Path, keys: list[Path], runs: dict[Path, RunFiles]) -> list[Path]:
    """With a verl experiment's logs go its dumps, as under checkpoints/<project>/<experiment>."""
    loggers = {key for key in keys if _may_belong(runs[key], key.relative_to(owner), runs[owner])}
    names = {key.name for key in loggers} if _is_verl(runs[owner]) else set()
    return [key for key in keys if key in loggers or (key.name in names and _is_verl(runs[key]))]


def _may_belong(run: RunFiles, inside: Path, owner: RunFiles) -> bool:
    kinds = set(run.kinds.values())
    if _is_verl(owner):
        is_dump_folder = any(path.parent == run.folder for path in run.of(Kind.VERL_DUMP))
        return _is_verl(run) and (is_dump_folder or kinds <= {Kind.EVENTS, Kind.VERL_FILE_LOG})
    has_own_launches = any(run_names.LAUNCH.fullmatch(path.parent.name) for path in run.kinds)
    is_trainer = set(owner.kinds.values()) != {Kind.EVENTS}
    return (
        is_trainer
        and kinds == {Kind.EVENTS}
        and bool(run_names.LOGS.fullmatch(inside.parts[0]))
        and not has_own_launches
    )


def _join_namesakes(runs: dict[Path, RunFiles]) -> None:
    """verl spreads a run over several trees, each with a folder or file named after the experiment."""
    namesakes: defaultdict[str, list[Path]] = defaultdict(list)
    for key, run in runs.items():
        namesakes[run.name].append(key)
    for first, *others in namesakes.values():
        members = [runs[key] for key in (first, *others)]
        if others and all(map(_is_verl, members)) and _are_distinct(members):
            for key in others:
                runs[first].kinds.update(runs.pop(key).kinds)


def _is_verl(run: RunFiles) -> bool:
    return reader_for(run).FORMAT == verl.FORMAT


def _are_distinct(runs: list[RunFiles]) -> bool:
    """Whether no two of them have the same part of a run."""
    parts = [part for run in runs for part in _parts(run)]
    return len(parts) == len(set(parts))


def _parts(run: RunFiles) -> set[tuple[Kind, str | None]]:
    places = {(kind, path.parent) for path, kind in run.kinds.items()}
    return {(kind, run_names.dump_mode(folder) if kind is Kind.VERL_DUMP else None) for kind, folder in places}
