"""Keep harnesses' files out of runs, as their samples are a benchmark's text, and name the command that takes them."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hubpub.errors import InputError
from hubpub.sources import registry
from hubpub.sources.benchmarks.files import COMMAND, EVALUATION_DEPTH, HARNESS_FILE, holds_samples
from hubpub.sources.roles import PLAIN_LOG, TABLE, Role
from hubpub.sources.walk import walk
from hubpub.wording import some

_SAYS_EVALUATION = re.compile("eval|bench|harness|inspect|^(results|details|logs)$", re.I)


@dataclass
class SeenEvaluations:
    """The harnesses' files that a search for runs came across."""

    # Whether the file is published as an evaluation anyway, as by another table of a config.
    is_covered: Callable[[Path], bool] = lambda _: False
    left_out: set[Path] = field(default_factory=set)
    # verifiers' results, which are runs too.
    taken: set[Path] = field(default_factory=set)

    def look(self, files: Iterable[Path], skipped_folders: Iterable[Path]) -> None:
        """Of the folders that the search does not enter, only those with a telling name, or in one, are listed."""
        self.left_out.update(path for path in files if HARNESS_FILE.fullmatch(path.name))
        for folder in (folder for folder in skipped_folders if any(map(_SAYS_EVALUATION.search, folder.parts[-2:]))):
            with suppress(InputError):
                for visit in walk(folder, EVALUATION_DEPTH):
                    self.look(visit.files, ())

    @property
    def notes(self) -> Iterator[str]:
        if folders := sorted({path.parent for path in self.left_out if not self.is_covered(path)}):
            yield f"Benchmark results are left out of runs: {some(folders, 3)}. Publish them with {COMMAND}."
        if folders := sorted(path.parent for path in self.taken):
            yield (
                f"Evaluations by verifiers are published as generations, with their text: {some(folders, 3)}. "
                f"For their scores under the model's name, use {COMMAND}."
            )


def is_of_run(path: Path, role: Role, seen: SeenEvaluations) -> bool:
    # Most files have a role by their trainer's names, and need not be opened.
    may_be_any_file = role in (TABLE, PLAIN_LOG) or HARNESS_FILE.fullmatch(path.name)
    if role.is_evaluation and not (seen.is_covered(path) and _is_by_harness(path)):
        seen.taken.add(path)
    elif role.is_evaluation or (may_be_any_file and holds_samples(path)) or (role == TABLE and _is_result(path)):
        seen.left_out.add(path)
        return False
    return True


def holds_evaluations(path: Path) -> bool:
    if path.is_file():
        return holds_samples(path) or _is_result(path)
    files = (file for visit in walk(path, EVALUATION_DEPTH) for file in visit.files)
    return any(HARNESS_FILE.fullmatch(file.name) or registry.harness_of(file, named=False) for file in files)


def _is_result(path: Path) -> bool:
    """Whether it is a harness's main file. verifiers' rows are a table too."""
    return ".jsonl" not in path.suffixes and _is_by_harness(path)


def _is_by_harness(path: Path) -> bool:
    """For a file that was named. Any file may be a plain table, which is the last harness."""
    return registry.harness_of(path, named=True) not in (None, registry.HARNESSES[-1])
