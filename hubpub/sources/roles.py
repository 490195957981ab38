"""The kinds of file that readers declare, and the set of files that makes one run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hubpub.runtime.ordering import natural_order
from hubpub.sources import run_names
from hubpub.sources.launches import Launch


@dataclass(frozen=True, eq=False)
class Role:
    """A kind of file, such as verl's rollout dump. It has all that grouping needs to know of such a file."""

    reader: str
    name: str
    # A certain claim wins over an earlier reader's. For example, `metrics.jsonl` is normally a plain log, but verl is
    # certain of it if the first line is from its file logger.
    is_certain: bool = False
    # The run's folder, from the folder that the file lies in.
    run_folder: Callable[[Path], Path] = run_names.run_folder
    # The run's name, from the real path of its folder.
    run_name: Callable[[Path], str] = lambda folder: folder.name
    # The file names its run instead, as `<experiment>.jsonl` does.
    names_run: bool = False
    # Set for a tracker's file or a console log. Each of its launches finds its own run.
    launches: Callable[[Path], list[Launch]] | None = None
    # The file is written by an experiment tracker, so it joins the run that it is found in, whatever the trainer.
    is_tracked: bool = False
    # A folder with such a file is a whole run, and no other run is looked for below it.
    ends_search: bool = False
    holds_generations: bool = False
    # A harness wrote the file, so it is better published as an evaluation.
    is_evaluation: bool = False
    # Set if a file holds one step. A shorter training in the same folder does not overwrite them all.
    step: Callable[[Path], int | None] | None = None


# A table that no trainer recognises. It is added to the run that it is found in.
TABLE = Role("table", "table", ends_search=True)
# A script's own logs, in the folder of a run that a trainer's reader reads.
OWN_METRICS = Role("table", "own metrics")
OWN_GENERATIONS = Role("table", "own generations", holds_generations=True)
# Such as `generations/generations.0001.jsonl`.
MORE_GENERATIONS = Role("table", "more generations", holds_generations=True)

# The log's own folder is the run's, whatever its name, unless it is a checkpoint.
PLAIN_LOG = Role(
    "plain",
    "log",
    ends_search=True,
    run_folder=lambda folder: folder if run_names.checkpoint_step(folder) is None else run_names.run_folder(folder),
)
PLAIN_METRICS = ("metrics.jsonl", "metrics.jsonl.gz")
PLAIN_GENERATIONS = ("all_generations.jsonl", "all_generations.jsonl.gz", "generations.jsonl", "generations.jsonl.gz")


@dataclass(eq=False)
class RunFiles:
    folder: Path
    name: str
    roles: dict[Path, Role] = field(default_factory=dict)
    # The user named only a part of the run's folder.
    partial: bool = True
    # As in `Source`. By default the folder gave the name.
    named_after: Path | None = None
    other_names: Sequence[str] = ()
    # Which of the runs in its file this is, if the file holds several.
    part: str | None = None
    launches: list[Launch] = field(default_factory=list)
    # An earlier training, which is a run of its own, wrote to the same folder.
    was_retrained: bool = False

    def of(self, *roles: Role) -> list[Path]:
        return sorted((path for path, role in self.roles.items() if role in roles), key=natural_order)

    def steps(self) -> dict[Path, int]:
        """The step of each file that holds just one."""
        steps = ((path, role.step(path)) for path, role in self.roles.items() if role.step)
        return {path: step for path, step in steps if step is not None}

    def plain_logs(self, names: Sequence[str]) -> list[Path]:
        """The plain logs that have one of these names and are not empty, in the order of the names."""
        return [log for name in names for log in self.of(PLAIN_LOG) if log.name == name and log.stat().st_size]

    def named_after_file(self, name: str, roles: dict[Path, Role]) -> "RunFiles":
        """One of several runs that share this folder. Alone there, it would have the folder's name."""
        return RunFiles(self.folder, name, roles, named_after=next(iter(roles)), other_names=[self.name])

    @property
    def is_only_tracked(self) -> bool:
        return all(role.is_tracked for role in self.roles.values())
