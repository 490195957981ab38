"""The claims that readers make on files, the role of each file, and the set of files that makes one run."""

from dataclasses import dataclass, field
from pathlib import Path

from hubpub.runtime.ordering import natural_order


@dataclass(frozen=True)
class Role:
    """A kind of file, such as verl's rollout dump. Each reader declares its own."""

    reader: str
    name: str
    # The file is written by an experiment tracker, so it joins the run that it is found in, whatever the trainer.
    is_tracked: bool = False
    # A folder with such a file is a whole run, and no other run is looked for below it.
    ends_search: bool = False
    holds_generations: bool = False


# A table that no trainer recognises. It is added to the run that it is found in.
TABLE = Role("table", "table", ends_search=True)
# A script's own logs, in the folder of a run that a trainer's reader reads.
OWN_METRICS = Role("table", "own metrics")
OWN_GENERATIONS = Role("table", "own generations", holds_generations=True)


@dataclass(frozen=True)
class Claim:
    """A reader's statement that it recognises a file."""

    role: Role
    # A certain claim wins over an earlier reader's claim. For example, `metrics.jsonl` is normally a plain log, but
    # verl is certain of it if the first line is from its file logger.
    is_certain: bool = False
    # Set if the file names its run, as `<experiment>.jsonl` does. By default the run's folder names it.
    run_name: str | None = None


@dataclass
class RunFiles:
    folder: Path
    name: str
    roles: dict[Path, Role] = field(default_factory=dict)
    # The user named only a part of the run's folder.
    partial: bool = True
    # Which of the runs in its file this is, if the file holds several.
    part: str | None = None

    def of(self, *roles: Role) -> list[Path]:
        return sorted((path for path, role in self.roles.items() if role in roles), key=natural_order)

    @property
    def is_only_tracked(self) -> bool:
        return all(role.is_tracked for role in self.roles.values())
