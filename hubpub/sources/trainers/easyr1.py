"""EasyR1's `experiment_log.jsonl`. Its checkpoints are verl's."""

from collections.abc import Mapping
from pathlib import Path

from hubpub.formats.text import unzipped_name
from hubpub.run import JsonLines, Reading, Run
from hubpub.sources.claims import Claim, Role, RunFiles
from hubpub.sources.reader import Trainer

LOG = Role("easyr1", "log")


class EasyR1(Trainer):
    name = "easyr1"
    looks_for = "experiment_log.jsonl beside experiment_config.json"

    def claim(self, path: Path, named: bool) -> Claim | None:
        # A named file stays a table, which is how hubpub 0.1 published it.
        is_log = not named and unzipped_name(path) == "experiment_log.jsonl"
        return Claim(LOG) if is_log and path.with_name("experiment_config.json").is_file() else None

    def assume(self, path: Path, named: bool) -> Claim | None:
        return Claim(LOG) if named else None

    def inputs(self, files: RunFiles) -> list[Path]:
        return files.of(LOG)

    def revise_roles(self, files: RunFiles) -> None:
        """Leave the run to its TensorBoard events, which also have the steps from before a resume."""
        if any(role.is_tracked for role in files.roles.values()):
            files.roles = {path: role for path, role in files.roles.items() if role != LOG}

    def parts_of(self, run: RunFiles, inside: Mapping[Path, RunFiles], own: set[Path]) -> list[Path]:
        return []

    def read(self, files: RunFiles, reading: Reading) -> Run:
        # The log is emptied at every start, also on a resume.
        return Run(metrics=[JsonLines(path) for path in files.of(LOG)[:1]], rewrites_steps=True)
