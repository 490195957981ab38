"""Survey an output folder for runs, evaluations and checkpoints, and build the config that publishes them."""

import glob
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hubpub.commands.sync.config import FORMAT_VERSION, toml
from hubpub.commands.sync.patterns import is_within, search_apart
from hubpub.commands.sync.tables import CHECKPOINTS, GENERATIONS
from hubpub.render.templates import render
from hubpub.run import Source
from hubpub.runtime.scratch import scratch_space
from hubpub.sources.benchmarks.among_runs import SeenEvaluations
from hubpub.sources.benchmarks.find import find_evaluations
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.converters import Converter
from hubpub.sources.checkpoints.discovery import discover
from hubpub.sources.find import find_sources
from hubpub.sources.folders import subfolders
from hubpub.wording import some


@dataclass(frozen=True)
class FolderSurvey:
    folder: Path
    runs: list[Source]
    checkpoints: list[Checkpoint]
    evaluations: list[Path]

    @property
    def notes(self) -> list[str]:
        notes = []
        if not (self.runs or self.checkpoints or self.evaluations):
            notes.append(f"{self.folder} holds no run or checkpoint yet. The config covers those that appear.")
        for holds, needs in dict.fromkeys(
            (merger.holds, merger.needs) for merger in map(_merger_for, self.checkpoints) if merger
        ):
            notes.append(f"The config's `prepare` converts {holds}, so its `python` must have {needs} installed.")
        if unmerged := [
            save.source for save in self.checkpoints if save.is_raw and not (save.raw_layout or _merger_for(save))
        ]:
            notes.append(f"These are not safetensors, and need a `prepare` command in the config: {some(unmerged)}.")
        return notes

    def config_text(self, config_folder: Path, repo_id: str | None, to_dir: Path) -> str:
        def target(kind: str) -> str:
            folder = toml(_spelt(to_dir / kind, config_folder))
            return f"to_dir = {folder}" if repo_id is None else f"repo_id = {toml(repo_id)}"

        everything = glob.escape(_spelt(self.folder, config_folder)) + ("/*" if self._holds_only_runs() else "")
        tables = [
            (
                toml([glob.escape(_spelt(run, config_folder)) for run in runs] or [everything]),
                merger and toml(list(merger.prepare)),
            )
            for merger, runs in self._checkpoint_tables().items()
        ]
        return render(
            "sync.toml.jinja",
            format_version=FORMAT_VERSION,
            paths=toml([everything]),
            has_evaluations=bool(self.evaluations),
            checkpoint_tables=tables,
            runs_target=target(GENERATIONS),
            checkpoints_target=target(CHECKPOINTS),
            to_hub=repo_id is not None,
        )

    def _holds_only_runs(self) -> bool:
        """Whether every run is in a subfolder. False if the folder is itself a run, holds loose logs, or is empty."""
        homes = [run.path if run.path.is_dir() else run.path.parent for run in self.runs]
        homes += [save.home.parent if save.run != self.folder.name else self.folder for save in self.checkpoints]
        return bool(homes) and all(home.resolve() != self.folder.resolve() for home in homes)

    def _checkpoint_tables(self) -> dict[Converter | None, list[Path]]:
        """The run folders for each converter. An empty list, always the last, stands for every remaining run."""
        mergers = {_merger_for(save) for save in self.checkpoints if save.is_raw or save.step is not None}
        if len(mergers) < 2:
            return {next(iter(mergers), None): []}
        tables: dict[Converter | None, list[Path]] = {
            merger: sorted({save.home.parent for save in self.checkpoints if _merger_for(save) == merger})
            for merger in sorted(filter(None, mergers), key=lambda merger: merger.name)
        }
        return tables | {None: []}


def survey(folder: Path, published: Path) -> FolderSurvey:
    excluded = [published / GENERATIONS, published / CHECKPOINTS]
    with scratch_space() as scratch:
        checkpoints = discover([folder], scratch).checkpoints
    runs = find_sources([folder], allow_none=True, seen=SeenEvaluations(is_covered=lambda _: True))
    # The other searches pass over a folder in a run that this user may not enter.
    evaluations = search_apart(partial(find_evaluations, allow_none=True), [folder], lambda *_: None, _inner_folders)
    return FolderSurvey(
        folder,
        [run for run in runs if not is_within(run.path, excluded)],
        [save for save in checkpoints if not is_within(save.folder, excluded)],
        [file.path for file in evaluations if not is_within(file.path, excluded)],
    )


def _inner_folders(folder: Path) -> list[Path]:
    return [inner for inner in subfolders(folder) if not inner.is_symlink()]


def _merger_for(checkpoint: Checkpoint) -> Converter | None:
    """The checkpoint's converter, if it needs a `prepare` command and has one that a scheduled job can run."""
    converter = checkpoint.converter
    return converter if converter and converter.prepare and not converter.layout else None


def _spelt(path: Path, config_folder: Path) -> str:
    """The path as the config spells it: relative if inside the config's folder, so that both can be moved together."""
    text = str(path.relative_to(config_folder) if path.is_relative_to(config_folder) else path)
    return f"./{text}" if text.startswith("~") else text
