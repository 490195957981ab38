"""Name an evaluated model, with its run and step, by the rule that names checkpoints. No harness records those."""

import math
import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hubpub.benchmark import EvaluatedModel, LoggedResult
from hubpub.errors import InputError
from hubpub.naming import digest, longer_names, path_mark
from hubpub.privacy import local_paths
from hubpub.privacy.homes import HomePaths, names_a_person
from hubpub.privacy.hub_ids import is_hub_id, model_name
from hubpub.runtime.scratch import Scratch
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.discovery import RUN_AND_STEP, checkpoint_in, discover
from hubpub.sources.checkpoints.fingerprint import fingerprint, saved_at, state_opening, weights_sample
from hubpub.sources.checkpoints.model_files import ARGUMENTS, STATE
from hubpub.sources.checkpoints.save import STEP_FOLDER
from hubpub.sources.checkpoints.weight_files import ADAPTER_CONFIG
from hubpub.sources.folders import newest_change, subfolders
from hubpub.sources.run_names import LINEAGE

# A path of another machine is read as if it lay here, where nothing can exist.
_NOWHERE = Path(os.devnull)
_MOST_NAMES = 4
_SHARED_DISK = re.compile(r"(scratch|nfs|lustre|gpfs|raid)\d*")
_OUTPUTS = ("output", "outputs", "checkpoints", "runs", "saves")
_WRITING_SECONDS = 60
# A copy writes its files in any order.
_COPYING_SECONDS = 5
_EXPORT_WORDS = "merged|hf|huggingface|export(?:s|ed)?|converted|consolidated|ckpts?"
# Any run may have a folder of these words, so it names no model by itself.
_FOLDER_WORDS = f"last|latest|best|final|lora|adapter|actor|policy|model|checkpoints?|weights|saved?|{_EXPORT_WORDS}"
_SAYS_NOTHING, _HOLDS_EXPORTS = (re.compile(rf"(({words})[-_]?)+") for words in (_FOLDER_WORDS, _EXPORT_WORDS))
_SAME_WEIGHTS = re.compile(rf"(?:[\W\d_]|global|steps?|iter|epoch|default|models|safetensors|{_FOLDER_WORDS})*+")
_MODEL_FILE = re.compile(rf"(adapter_)?config\.json|params\.json|{STATE}|.+\.(safetensors|bin|pt|gguf)")
_OWN_BRANCH = re.compile(r".+-step-[0-9]+")
_SNAPSHOT = re.compile(r"/snapshots/([0-9a-f]{40})")


def evaluated_model(logged: LoggedResult, file: Path) -> EvaluatedModel | None:
    """`file` is the evaluation's. None if it names no model, or only a server's address."""
    if not logged.model or re.match("(?i)https?://", logged.model) or not (repo := _public_name(logged.model, file)):
        return None
    path = "/".join(filter(None, [logged.model, logged.subfolder])).replace("\\", "/").rstrip("/")
    model = _in_folder(path, file, latest_save(logged, file))
    # Only the folders that the user spelt out may be published.
    spelt = max(len(Path(path).parts) - model.tail.count("/"), 1)
    model = replace(model, public_names=min(model.public_names, spelt), looks_trained=_looks_trained(model, path))
    if " " in path and model.step is None and not (model.folder or local_paths.is_rooted(path) or "~" in path):
        # A table's label, such as `GRPO w/o KL`.
        return at_revision(EvaluatedModel(names=(local_paths.shortened(logged.model),)), logged.revision)
    is_on_hub = is_hub_id(repo) and not STEP_FOLDER.fullmatch(repo.rpartition("/")[2])
    if is_on_hub and not (model.folder and repo == logged.model):
        is_repos_own = not logged.subfolder and model.tail[:1] != "/"
        named = replace(
            model, names=(repo,), tail=f"/{logged.subfolder}" if logged.subfolder else "", looks_trained=False
        )
        model = replace(named, run_names=model.run_names[:1], needs_known_run=is_repos_own)
    else:
        model = replace(model, path_mark=path_mark(str(model.folder or path)))
    return at_revision(model, logged.revision or next(iter(_SNAPSHOT.findall(path)), None))


def at_revision(model: EvaluatedModel, revision: str | None) -> EvaluatedModel:
    if not revision or revision == "main":
        return model
    model = replace(model, revision=revision)
    if match := STEP_FOLDER.fullmatch(revision):
        return replace(model, step=int(match["step"]), run_names=(), needs_known_run=False)
    if match := RUN_AND_STEP.fullmatch(revision):
        needs_known_run = not _OWN_BRANCH.fullmatch(revision)
        return replace(model, step=int(match["step"]), run_names=(match["run"],), needs_known_run=needs_known_run)
    return model


def may_hold_other_weights(model: EvaluatedModel) -> bool:
    """Than its step's. `checkpoint-8-merged` does not, and `checkpoint-8-awq` may."""
    return not _SAME_WEIGHTS.fullmatch(model.tail.lower())


def is_common_name(name: str) -> bool:
    """Whether any run may have a folder of that name, as `final` or `checkpoint-500`."""
    return bool(_SAYS_NOTHING.fullmatch(name) or STEP_FOLDER.fullmatch(name))


def latest_save(logged: LoggedResult, file: Path) -> float:
    """Weights with a later time are not those that were evaluated.

    A file that is not dated as the harness wrote it is a copy. So may the weights be, and times then show nothing.
    """
    written = newest_change([file])
    is_copy = logged.finished_at is not None and abs(written - logged.finished_at) > _WRITING_SECONDS
    return math.inf if is_copy else written + _COPYING_SECONDS


def typed_places(path: str, file: Path) -> list[Path]:
    """Where a recorded path may lead. It is as it was typed, usually from a folder above the `file` that has it."""
    return [Path(os.path.normpath(base / path)) for base in (*file.absolute().parents, Path.cwd())]


def _public_name(given: str, file: Path) -> str | None:
    return model_name(given, file if any(map(_holds_model, typed_places(given, file))) else None)


def _looks_trained(model: EvaluatedModel, path: str) -> bool:
    signs = (model.folder / name for name in (STATE, ARGUMENTS, ADAPTER_CONFIG) if model.folder)
    return model.step is not None or Path(path).parent.name in _OUTPUTS or any(map(os.path.exists, signs))


def _holds_model(folder: Path) -> bool:
    """Output folders are often named after the model too, as lighteval's always are."""
    with suppress(OSError, ValueError):
        return any(_MODEL_FILE.fullmatch(path.name) for path in folder.iterdir())
    return False


def _in_folder(path: str, file: Path, latest: float) -> EvaluatedModel:
    places = typed_places(path, file)
    here = next(filter(_holds_model, places), None)
    folder = here or next(filter(_was_in_run, places if "/" in path else ()), None) or _elsewhere(path)
    checkpoint = _checkpoint_at(folder, is_here=bool(here))
    is_resaved = bool(here and checkpoint and _saved_at(checkpoint, here) > latest)
    # A folder such as `final` or `last` then says nothing of the evaluated step.
    if checkpoint and checkpoint.step is not None and (not is_resaved or STEP_FOLDER.search(path)):
        opening = None if is_resaved else state_opening(checkpoint)
        others = (state_opening(checkpoint_in(other, None)) for other in _saves_beside(folder) if not here)
        model = replace(_of_checkpoint(checkpoint, folder), folder=here, opening=opening, is_resaved=is_resaved)
        mark = _weights_mark(checkpoint) if here else None
        return replace(model, opening_of_folder=next(filter(None, others), None), weights_mark=mark)
    top = _above(folder, _SAYS_NOTHING)
    top = folder if local_paths.is_rooted(path) and _depth_of_names(top) == 0 else top
    return _named(top, _below(top, folder), folder=here)


def _was_in_run(place: Path) -> bool:
    """The trainer may have deleted the checkpoint since. Its run's folder still tells something."""
    return os.path.isfile(place.parent / LINEAGE) or bool(_saves_beside(place))  # noqa: PTH113 (never raises)


def _saves_beside(place: Path) -> list[Path]:
    with suppress(InputError, ValueError):
        siblings = subfolders(place.parent) if STEP_FOLDER.fullmatch(place.name) else []
        return [one for one in siblings if STEP_FOLDER.fullmatch(one.name) and _holds_model(one)]
    return []


def _elsewhere(path: str) -> Path:
    """Any kind of home folder becomes the usual one, whose name no rule takes."""
    below = HomePaths().below(path)
    parts = os.path.normpath(path if below is None else f"home/user{below}").split("/")
    return _NOWHERE.joinpath(*(part for part in parts if part not in ("", ".", "..") and not part.endswith(":")))


def _checkpoint_at(folder: Path, *, is_here: bool) -> Checkpoint | None:
    checkpoint = None
    with suppress(InputError, OSError):
        checkpoint = checkpoint_in(folder, None)
        if is_here and checkpoint.step is None:
            # A model that the script saved at the end gets its step as in `push-checkpoint`.
            found = discover([folder], Scratch(_NOWHERE), at_root=True).checkpoints
            return next((one for one in found if one.folder == checkpoint.folder), checkpoint)
    return checkpoint


def _saved_at(checkpoint: Checkpoint, folder: Path) -> float:
    linked_at = folder.lstat().st_mtime if folder.is_symlink() else 0
    return max(saved_at(checkpoint), newest_change([checkpoint.home / STATE]), linked_at)


def _weights_mark(checkpoint: Checkpoint) -> str | None:
    with suppress(InputError):
        return (weights_sample(checkpoint) or fingerprint(checkpoint))[:8]
    return None


def _of_checkpoint(checkpoint: Checkpoint, folder: Path) -> EvaluatedModel:
    run_folder = _above(checkpoint.run_folder, _HOLDS_EXPORTS)
    if _NOWHERE.is_relative_to(run_folder):
        return EvaluatedModel(names=("",), tail=str(folder.relative_to(_NOWHERE)), step=checkpoint.step)
    real = next((path for path in (folder, folder.resolve()) if path.is_relative_to(run_folder)), None)
    tail = _below(run_folder, real) if real else f"/{folder.name}"
    if real and run_folder.parent.parent == _NOWHERE and _SHARED_DISK.fullmatch(run_folder.parent.name):
        # On a cluster, that folder has its owner's name.
        return EvaluatedModel(names=(f"model-{digest(run_folder.name)[:4]}",), tail=tail, step=checkpoint.step)
    if not real and folder.name.startswith(checkpoint.run):
        tail = folder.name.removeprefix(checkpoint.run)
    is_named_after_folder = checkpoint.names and _has_name(run_folder)
    model = _named(run_folder, tail) if is_named_after_folder else EvaluatedModel(names=(checkpoint.run,), tail=tail)
    return replace(model, step=checkpoint.step, run_names=model.names)


def _named(top: Path, tail: str, folder: Path | None = None) -> EvaluatedModel:
    if not _has_name(top):
        return EvaluatedModel(names=("model",), tail=tail, folder=folder)
    names, depth = tuple(longer_names(top.name, _spelt(top))[:_MOST_NAMES]), _depth_of_names(top)
    return EvaluatedModel(names=names, tail=tail, folder=folder, public_names=depth if depth > 0 else _MOST_NAMES)


def _depth_of_names(folder: Path) -> int:
    """How far it lies below the second folder from the root, which is often someone's, as in /scratch/ada."""
    parts = _spelt(folder).parts[1:]
    return _MOST_NAMES if parts and parts[0] in _OUTPUTS else len(parts) - 2


def _spelt(folder: Path) -> Path:
    return Path("/", folder.relative_to(_NOWHERE)) if folder.is_relative_to(_NOWHERE) else folder


def _above(folder: Path, passed_over: re.Pattern[str]) -> Path:
    while passed_over.fullmatch(folder.name) and _has_name(folder.parent):
        folder = folder.parent
    return folder


def _has_name(folder: Path) -> bool:
    """One that may be published."""
    return not (_NOWHERE.is_relative_to(folder) or names_a_person(folder) or HomePaths().below(str(folder)) == "")


def _below(top: Path, folder: Path) -> str:
    return "".join(f"/{part}" for part in folder.relative_to(top).parts)
