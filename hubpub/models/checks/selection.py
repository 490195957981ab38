"""Select the checkpoint files to publish: an allow-list of what inference needs, plus --include."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from hubpub.formats.text import readable
from hubpub.models.manifests.checksums import SUMS
from hubpub.models.manifests.collection import COLLECTION
from hubpub.models.manifests.release import RELEASE
from hubpub.models.options import CheckpointOptions
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.findings import Findings
from hubpub.sources.checkpoints.model_files import (
    LICENSE,
    REWARD_STATE,
    SETTINGS,
    VOCABULARY,
    is_needed,
    module_folders,
)
from hubpub.sources.checkpoints.raw.merge import Merged
from hubpub.sources.checkpoints.weight_files import ADAPTER_CONFIG, CONFIG, INDEX, LOADABLE, SINGLE, WeightFiles
from hubpub.sources.folders import files_under, json_object

_OURS = {name.lower() for name in ("README.md", RELEASE, COLLECTION, SUMS, ".gitattributes", ".gitignore")}
_PICKLE_SUFFIXES = (".bin", ".pt", ".pth", ".pkl", ".pickle", ".ckpt", ".joblib", ".dill", ".npy", ".npz", ".distcp")
_PICKLE_START = re.compile(rb"\x80[\x02-\x05]|PK\x03\x04.*data\.pkl", re.DOTALL)
_RELATIVE_IMPORT = re.compile(r"^\s*from\s+\.([\w.]*)\s+import\s+\(?([\w\s,]*)", re.MULTILINE)


def select(
    checkpoint: Checkpoint, weights: WeightFiles, merged: Merged | None, options: CheckpointOptions, findings: Findings
) -> tuple[dict[str, Path], tuple[str, ...]]:
    """Everything to publish but the weights, by published name, and the names that are left out."""
    folder = checkpoint.folder
    present = list(files_under(folder))
    names = set(filter(is_needed, present)) | set(_model_code(checkpoint, present, findings))
    names |= _sentence_modules(checkpoint, present, findings)
    made, used_up = (merged.more_files, merged.source_paths) if merged else ({}, set())
    names = {name for name in names if folder / name not in used_up}
    if weights.weight_map:
        names.add(INDEX)
    for config, is_required in ((CONFIG, bool(weights.model)), (ADAPTER_CONFIG, weights.has_adapter)):
        if is_required and (config in present or config in made):
            names.add(config)
        elif is_required:
            findings.faults.append(f"{folder / config}: missing, and the weights cannot load without it. Copy it in.")
    files = {name: folder / name for name in names} | made
    # A callback writes the reward state into the trainer's step folder, which for verl is above the weights' folder.
    if (checkpoint.home / REWARD_STATE).is_file():
        files.setdefault(REWARD_STATE, checkpoint.home / REWARD_STATE)
    for pattern in options.include:
        files |= _included(checkpoint, pattern, present, findings)
    if options.license_file:
        files[LICENSE] = options.license_file
    files = {name: path for name, path in sorted(files.items()) if name not in weights.names}
    if not any(map(VOCABULARY.fullmatch, files)):
        findings.notes.append(f"{folder}: has no tokenizer, so users must take it from the base model.")
    used = {folder / name for name in (*files, *weights.names)} | used_up
    return files, tuple(name for name in present if folder / name not in used)


def _sentence_modules(checkpoint: Checkpoint, present: list[str], findings: Findings) -> set[str]:
    """The files of a sentence-transformers model's modules, such as `1_Pooling/config.json`."""
    names = set()
    for module in module_folders(checkpoint.folder):
        files = [name for name in present if name.startswith(f"{module}/")]
        names |= {name for name in files if is_needed(Path(name).name) or name.endswith(".safetensors")}
        if f"{module}/pytorch_model.bin" in files and f"{module}/{SINGLE}" not in files:
            findings.faults.append(
                f"{checkpoint.folder / module}: holds only .bin weights. Save the model with safe_serialization=True."
            )
    return names


def matches(name: str, pattern: str) -> bool:
    """Whether an --include pattern matches this file, as a glob or as a folder that contains the file."""
    wanted = pattern.removeprefix("./").rstrip("/")
    return name == wanted or fnmatchcase(name, wanted) or name.startswith(f"{wanted}/")


def _included(checkpoint: Checkpoint, pattern: str, present: list[str], findings: Findings) -> dict[str, Path]:
    folder, wanted = checkpoint.folder, pattern.removeprefix("./")
    found = [name for name in present if matches(name, pattern)]
    if wanted in present or (not found and os.path.isfile(pattern)):  # noqa: PTH113 (never raises)
        name, path = (wanted, folder / wanted) if wanted in present else (Path(pattern).name, Path(pattern))
        if name.lower() in _OURS:
            findings.faults.append(f"--include {pattern}: hubpub keeps that name for itself. Rename the file.")
        return {name: path}
    if not found:
        findings.faults.append(f"--include {pattern}: matches no file in {folder}. Check the pattern.")
    # A glob or folder never includes pickles, hidden files or stale weights: the user must name each such file. It also
    # skips earlier releases, which --to-dir may have put inside the source.
    releases = tuple(name.removesuffix(RELEASE) for name in present if name.endswith(f"/{RELEASE}"))
    plain = [
        name
        for name in found
        if not (name.lower() in _OURS or name.endswith(_PICKLE_SUFFIXES) or LOADABLE.fullmatch(name))
        and not Path(name).name.startswith(".")
        and Path(name).name not in ("README.md", COLLECTION, SUMS)
        and not name.startswith(releases)
    ]
    if checkpoint.mirror:
        checkpoint.mirror.fetch(folder / name for name in plain)
    return {name: folder / name for name in plain if not starts_as_pickle(folder / name)}


def starts_as_pickle(path: Path) -> bool:
    with readable(path), path.open("rb") as file:
        return path.suffix != ".safetensors" and bool(_PICKLE_START.match(file.read(512)))


def _model_code(checkpoint: Checkpoint, present: list[str], findings: Findings) -> Iterator[str]:
    """Yield the Python files that an `auto_map` names, and the files that they reach through relative imports."""
    pending = sorted(set(_named_modules(checkpoint.folder, present)))
    for name in pending:
        path = checkpoint.folder / name
        if name not in present:
            findings.add(
                f"{path}: missing, though the config's auto_map names it. Copy it from the base model.",
                # Only a warning: many models keep their `auto_map` after transformers gains built-in support for them.
                certain=False,
            )
            continue
        if checkpoint.mirror:
            checkpoint.mirror.fetch([path])
        with readable(path):
            code = path.read_text("utf-8", "replace")
        for module, members in _RELATIVE_IMPORT.findall(code):
            for imported in [module] if module else re.findall(r"\w+", members):
                file = (Path(name).parent / f"{imported.replace('.', '/')}.py").as_posix()
                if file in present and file not in pending:
                    pending.append(file)
        yield name


def _named_modules(folder: Path, present: list[str]) -> Iterator[str]:
    for name in present:
        if name.endswith("config.json") and SETTINGS.fullmatch(name):
            auto_map = json_object(folder / name).get("auto_map")
            # `other/repo--module.Class` is code that lives in another repo.
            yield from (f"{module}.py" for module in re.findall(r"'(\w+)\.\w+'", repr(auto_map)))
