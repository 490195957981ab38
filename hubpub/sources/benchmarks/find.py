"""Find the evaluations under the paths that a user names."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from hubpub.errors import InputError
from hubpub.formats.text import readable
from hubpub.sources import registry
from hubpub.sources.benchmarks.files import EVALUATION_DEPTH
from hubpub.sources.benchmarks.harness import Harness
from hubpub.sources.walk import check_searchable, walk


class EvaluationFile(NamedTuple):
    path: Path
    harness: Harness
    # The user gave the file itself, or its own folder.
    is_named: bool


def find_evaluations(paths: Iterable[Path], *, allow_none: bool = False) -> list[EvaluationFile]:
    """Each evaluation once. With `allow_none`, a path that holds none yet is no error."""
    found: dict[Path, EvaluationFile] = {}
    for path in paths:
        if not (files := list(_files_at(path))) and not allow_none:
            looked_for = "".join(f"\n  {harness.name}: {harness.looks_for}" for harness in registry.HARNESSES)
            raise InputError(
                f"{path} holds no finished evaluation. Looked for:{looked_for}\n"
                "Give the harness's output folder, or one of these files, as the PATH. "
                "A trainer's logs, with its own evaluations, are for `hubpub push-generations`."
            )
        found |= {file.path.resolve(): file for file in files if file.is_named or file.path.resolve() not in found}
    return list(found.values())


def _files_at(path: Path) -> Iterator[EvaluationFile]:
    check_searchable(path)
    with readable(path):
        if path.is_dir():
            for visit in walk(path, EVALUATION_DEPTH):
                claimed = ((file, registry.harness_of(file, named=False)) for file in visit.files)
                yield from (EvaluationFile(file, harness, not visit.depth) for file, harness in claimed if harness)
        elif harness := registry.harness_of(path, named=True):
            yield EvaluationFile(path, harness, True)
