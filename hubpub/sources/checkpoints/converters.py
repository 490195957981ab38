"""Weights that are not safetensors yet: how to recognise each format, and the command that converts it."""

import re
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hubpub.sources.checkpoints.weight_files import CONFIG
from hubpub.sources.folders import json_object

# The formats that hubpub reads itself. Manifests record these names.
RawLayout = Literal["fsdp_shards", "torch_distributed", "pytorch_bin", "adapter_bin"]


@dataclass(frozen=True)
class Converter:
    name: str
    # Completes "the folder holds only ...".
    holds: str
    # Matches a file's path within a checkpoint. The group `inner`, if any, is the subfolder that the command reads.
    sign: re.Pattern[str]
    # The command for a user to run, given the weights' folder and the step's folder.
    command: Callable[[Path, Path], list[str]]
    # The command template that `sync` can run, with {source} and {target}. Empty if `sync` cannot convert this format.
    # `needs` names the package that the command requires.
    prepare: tuple[str, ...] = ()
    needs: str = ""
    # Set if hubpub reads the format itself. The command is then for files that it refuses.
    layout: RawLayout | None = None

    def advice(self, weights: Path, step_folder: Path) -> str:
        command = shlex.join(self.command(weights, step_folder))
        if self.layout:
            return f"If the files are sound, convert them with torch, and push again:\n    {command}"
        return f"{weights}: holds only {self.holds}. Convert them, then push again:\n    {command}"


def filled(template: Iterable[str], source: Path, target: Path) -> list[str]:
    """Fill in {source} and {target}. Other braces are left alone, since an argument may be code or JSON."""
    values = {"{source}": str(source), "{target}": str(target)}
    return [re.sub(r"\{(source|target)\}", lambda name: values[name[0]], word) for word in template]


def _zero_to_fp32(weights: Path, step_folder: Path) -> list[str]:
    is_tag_folder = any(weights.glob("*_states.pt"))
    root, tag = (weights.parent, ["--tag", weights.name]) if is_tag_folder else (weights, [])
    # It writes .bin files, which hubpub reads. With --safe_serialization, older copies abort on tied embeddings.
    return ["python", str(root / "zero_to_fp32.py"), str(root), str(weights), *tag]


_ADAPTER_CODE = (
    "import sys, torch; from safetensors.torch import save_file; path = sys.argv[1] + "
    '"/adapter_model"; save_file(torch.load(path + ".bin", "cpu", weights_only=True), path + ".safetensors")'
)


def _model_code(folder: Path) -> str:
    config = json_object(folder / CONFIG)
    listed = config.get("architectures")
    name = str(listed[0]) if isinstance(listed, list) and listed else ""
    model = name if name.isidentifier() and "auto_map" not in config else "AutoModelForCausalLM"
    return (
        f"import sys; from transformers import {model}; "
        f'model, info = {model}.from_pretrained(sys.argv[1], dtype="auto", output_loading_info=True); '
        'assert not info["missing_keys"], "the file lacks weights"; model.save_pretrained(sys.argv[1])'
    )


_PICKLES = ".bin weights"
# Formats that many trainers write. A format specific to one trainer is in that trainer's `converters`.
COMMON_CONVERTERS = (
    Converter(
        "pickle",
        _PICKLES,
        re.compile(r"(?P<inner>.+/)?pytorch_model(-\d+-of-\d+|_fsdp)?\.bin"),
        lambda weights, _: ["python", "-c", _model_code(weights), str(weights)],
        layout="pytorch_bin",
    ),
    Converter(
        "adapter-pickle",
        _PICKLES,
        re.compile(r"adapter_model\.bin"),
        lambda weights, _: ["python", "-c", _ADAPTER_CODE, str(weights)],
        layout="adapter_bin",
    ),
    Converter(
        "deepspeed",
        "unmerged DeepSpeed shards",
        re.compile(r"(global_step\d+/)?\w*(model|optim)_states\.pt"),
        _zero_to_fp32,
    ),
    Converter(
        "distributed",
        "unmerged torch.distributed shards",
        re.compile(r"(?!(.*/)?optim[^/]*/[^/]+$)(?P<inner>.+/)?[^/]+\.distcp"),
        lambda weights, step_folder: ["accelerate", "merge-weights", str(weights), str(step_folder)],
        layout="torch_distributed",
    ),
)
