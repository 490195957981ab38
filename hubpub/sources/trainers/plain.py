"""A plain run folder: `metrics.jsonl` and `generations.jsonl`, published under their own column names."""

from pathlib import Path

from hubpub.run import JsonLines, Reading, Run
from hubpub.sources import run_names
from hubpub.sources.claims import TABLE, Claim, Role, RunFiles
from hubpub.sources.reader import Trainer

LOG = Role("plain", "log", ends_search=True)

_METRICS = ("metrics.jsonl", "metrics.jsonl.gz")
_GENERATIONS = ("all_generations.jsonl", "all_generations.jsonl.gz", "generations.jsonl", "generations.jsonl.gz")


class Plain(Trainer):
    name = "plain"
    looks_for = "metrics.jsonl, generations.jsonl or all_generations.jsonl (each may be gzipped)"

    def claim(self, path: Path, named: bool) -> Claim | None:
        return Claim(LOG) if path.name in _METRICS + _GENERATIONS else None

    def assume(self, path: Path, named: bool) -> Claim | None:
        return Claim(TABLE) if named else None

    def inputs(self, files: RunFiles) -> list[Path]:
        return files.of(LOG)

    def run_folder(self, folder: Path, claim: Claim) -> Path:
        """The log's own folder, whatever its name. A log inside a checkpoint belongs to the checkpoint's run."""
        return folder if run_names.checkpoint_step(folder) is None else run_names.run_folder(folder)

    def revise_roles(self, files: RunFiles) -> None:
        """Treat a plain log as an extra table if the user named it along with a trainer's file.

        Otherwise this reader, which comes first in the registry, would read the run and ignore the trainer's file.
        """
        if files.partial and len(files.of(LOG)) < len(files.roles):
            files.roles.update(dict.fromkeys(files.of(LOG), TABLE))

    def read(self, files: RunFiles, reading: Reading) -> Run:
        return Run(metrics=_first(files, _METRICS, reading), generations=_first(files, _GENERATIONS, reading))


def _first(files: RunFiles, names: tuple[str, ...], reading: Reading) -> list[JsonLines]:
    logs = [log for name in names for log in files.of(LOG) if log.name == name and log.stat().st_size]
    for other in logs[1:]:
        reading.note(f"{other} is not published: {logs[0].name} beside it holds the same table, and comes first.")
    return [JsonLines(log) for log in logs[:1]]
