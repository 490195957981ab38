"""Find the results of the model that a checkpoint was trained from."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from hubpub.benchmark import COMMIT
from hubpub.models.benchmarks.found import FoundResult
from hubpub.models.checks.base_model import hub_id_in
from hubpub.sources.benchmarks.evaluated_model import typed_places


def baseline_results(bases: Sequence[str], near: Path, results: Sequence[FoundResult]) -> list[FoundResult]:
    """The results of the first of `bases` that has any. Empty if several models may be that one."""
    # A branch may hold any weights, and a table's run or step is no base.
    plain = [
        one
        for one in results
        if one.logged.model and not (one.logged.run_id or one.logged.step)
        if not one.model.revision or COMMIT.fullmatch(one.model.revision)
    ]
    for matching in _matches(bases, near, plain):
        if matching:
            places = {(one.model.folder and one.model.folder.resolve()) or _spelling(one) for one in matching}
            return matching if len(places) == 1 else []
    return []


def _matches(bases: Sequence[str], near: Path, results: Sequence[FoundResult]) -> Iterator[list[FoundResult]]:
    ids = {base: hub_id_in(base, near) for base in bases}
    paths = [base for base in bases if not ids[base] and len(_parts(base)) > 1]
    for base, hub_id in ids.items():
        if hub_id:
            yield [one for one in results if one.model.name.lower() == hub_id.lower()]
        if hub_id or base in paths:
            yield [one for one in results if _is_at(one, base, near)]
    # A download lies in a folder of the model's name, and some logs keep no more of a path than that.
    names = {_parts(hub_id or base)[-1:] for base, hub_id in ids.items()} if not paths else set()
    yield [one for one in results if (one.model.name,) in names and not one.model.looks_trained]


def _is_at(found: FoundResult, base: str, near: Path) -> bool:
    """A path is recorded as it was typed, so one may be the end of the other."""
    if (folder := next(filter(os.path.isdir, typed_places(base, near)), None)) and found.model.folder:
        return folder.resolve() == found.model.folder.resolve()
    short, long = sorted((_parts(base), _parts(f"{found.logged.model}/{found.logged.subfolder or ''}")), key=len)
    return len(short) > 1 and long[-len(short) :] == short


def _spelling(found: FoundResult) -> object:
    return hub_id_in(found.logged.model, found.file) or found.logged.model, found.model.revision


def _parts(path: str) -> tuple[str, ...]:
    return tuple(part for part in PurePosixPath(path.replace("\\", "/")).parts if part not in ("..", "~"))
