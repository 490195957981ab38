"""Name an evaluated model, with its run and step, by the rule that names checkpoints. No harness records those."""

import math
import os
import re
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from hubpub.benchmark import EvaluatedModel, LoggedResult
from hubpub.errors import InputError
from hubpub.naming import longer_names
from hubpub.privacy.homes import names_a_person
from hubpub.privacy.hub_ids import is_hub_id, model_name
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.discovery import RUN_AND_STEP, checkpoint_in
from hubpub.sources.checkpoints.fingerprint import saved_at, state_opening
from hubpub.sources.checkpoints.model_files import STATE
from hubpub.sources.checkpoints.save import STEP_FOLDER
from hubpub.sources.folders import newest_change
from hubpub.sources.run_names import LINEAGE

# A path of another machine is read as if it lay here, where nothing can exist.
_NOWHERE = Path(os.devnull)
_MOST_NAMES = 4
_LONGEST_EVALUATION_SECONDS = 86_400
# A copy writes its files in any order.
_COPYING_SECONDS = 5
# Any run may have a folder of these words, so it names no model by itself.
FOLDER_WORDS = (
    "last|latest|best|final|merged|hf|huggingface|lora|adapter|actor|policy|model|checkpoints?|weights|export"
    "|converted|consolidated|saved?"
)
_SAYS_NOTHING = re.compile(rf"(({FOLDER_WORDS})[-_]?)+")
_MODEL_FILE = re.compile(rf"(adapter_)?config\.json|params\.json|{STATE}|.+\.(safetensors|bin|pt|gguf)")
_OWN_BRANCH = re.compile(r".+-step-[0-9]+")


def evaluated_model(logged: LoggedResult, file: Path) -> EvaluatedModel | None:
    """`file` is the evaluation's. None if it names no model."""
    if not (repo := public_name(logged.model, file)) or not logged.model:
        return None
    path = "/".join(filter(None, [logged.model, logged.subfolder])).replace("\\", "/").rstrip("/")
    is_on_hub = is_hub_id(repo) and not STEP_FOLDER.fullmatch(repo.rpartition("/")[2])
    model = _in_folder(path, file, latest_save(logged, file))
    if is_on_hub and model.folder and repo == logged.model:
        is_on_hub = False
    if is_on_hub:
        is_repos_own = not logged.subfolder and model.tail[:1] != "/"
        named = replace(model, names=(repo,), tail=f"/{logged.subfolder}" if logged.subfolder else "")
        model = replace(named, run_names=model.run_names[:1], needs_known_run=is_repos_own)
    return _at_revision(model, logged.revision)


def latest_save(logged: LoggedResult, file: Path) -> float:
    """Weights with a later time are not those that were evaluated.

    A file that is dated long after its evaluation was copied. So may the weights have been, and times show nothing.
    """
    written = newest_change([file])
    with suppress(TypeError, ValueError, OverflowError):
        if written - datetime.fromisoformat(logged.result.evaluated_at or "").timestamp() > _LONGEST_EVALUATION_SECONDS:
            return math.inf
    return written + _COPYING_SECONDS


def public_name(given: str | None, file: Path) -> str | None:
    is_local = given and any(map(_holds_model, typed_places(given, file)))
    return model_name(given, file if is_local else None)


def typed_places(path: str, file: Path) -> list[Path]:
    """Where a recorded path may lead. It is as it was typed, usually from a folder above the `file` that has it."""
    return [Path(os.path.normpath(base / path)) for base in (*file.absolute().parents, Path.cwd())]


def _holds_model(folder: Path) -> bool:
    """Output folders are often named after the model too, as lighteval's always are."""
    with suppress(OSError, ValueError):
        return any(_MODEL_FILE.fullmatch(path.name) for path in folder.iterdir())
    return False


def _at_revision(model: EvaluatedModel, revision: str | None) -> EvaluatedModel:
    if not revision or revision == "main":
        return model
    model = replace(model, revision=revision)
    if match := STEP_FOLDER.fullmatch(revision):
        return replace(model, step=int(match["step"]), run_names=(), needs_known_run=False)
    if match := RUN_AND_STEP.fullmatch(revision):
        needs_known_run = not _OWN_BRANCH.fullmatch(revision)
        return replace(model, step=int(match["step"]), run_names=(match["run"],), needs_known_run=needs_known_run)
    return model


def _in_folder(path: str, file: Path, latest: float) -> EvaluatedModel:
    places = typed_places(path, file)
    here = next(filter(_holds_model, places), None)
    # The trainer may have deleted the checkpoint since. Its run's folder still gives the id.
    beside = next((place for place in places if "/" in path and os.path.isfile(place.parent / LINEAGE)), None)  # noqa: PTH113 (never raises)
    parts = [part for part in os.path.normpath(path).split("/") if part not in ("", ".", "..", "~")]
    parts[:1] = [part for part in parts[:1] if not part.endswith(":")]
    folder = here or beside or _NOWHERE.joinpath(*parts)
    checkpoint = None
    with suppress(InputError):
        checkpoint = checkpoint_in(folder, None)
    is_resaved = bool(here and checkpoint and _saved_at(checkpoint, here) > latest)
    # A folder such as `final` or `last` then says nothing of the evaluated step.
    if checkpoint and checkpoint.step is not None and (not is_resaved or any(map(STEP_FOLDER.search, parts))):
        model = _of_checkpoint(checkpoint, folder)
        opening = None if is_resaved else state_opening(checkpoint)
        return replace(model, folder=here, opening=opening and (*opening,), is_resaved=is_resaved)
    top = folder
    while _SAYS_NOTHING.fullmatch(top.name) and _names_of(top.parent):
        top = top.parent
    return EvaluatedModel(names=_names_of(top) or ("model",), tail=_below(top, folder), folder=here)


def _saved_at(checkpoint: Checkpoint, folder: Path) -> float:
    linked_at = folder.lstat().st_mtime if folder.is_symlink() else 0
    return max(saved_at(checkpoint), newest_change([checkpoint.home / STATE]), linked_at)


def _of_checkpoint(checkpoint: Checkpoint, folder: Path) -> EvaluatedModel:
    run_folder = checkpoint.run_folder
    if _NOWHERE.is_relative_to(run_folder):
        return EvaluatedModel(names=("",), tail=str(folder.relative_to(_NOWHERE)), step=checkpoint.step)
    names = (_names_of(run_folder) if checkpoint.names else ()) or (checkpoint.run,)
    real = next((path for path in (folder, folder.resolve()) if path.is_relative_to(run_folder)), None)
    tail = _below(run_folder, real) if real else f"/{folder.name}"
    if not real and folder.name.startswith(checkpoint.run):
        tail = folder.name.removeprefix(checkpoint.run)
    return EvaluatedModel(names=names, tail=tail, step=checkpoint.step, run_names=names)


def _names_of(folder: Path) -> tuple[str, ...]:
    """Empty if the folder has no name that may be published."""
    if _NOWHERE.is_relative_to(folder) or names_a_person(folder):
        return ()
    spelt = Path("/", folder.relative_to(_NOWHERE)) if folder.is_relative_to(_NOWHERE) else folder
    return tuple(longer_names(folder.name, spelt)[:_MOST_NAMES])


def _below(top: Path, folder: Path) -> str:
    return "".join(f"/{part}" for part in folder.relative_to(top).parts)
