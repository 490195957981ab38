"""Weights that are not safetensors yet: how to know them, and the command that converts each kind."""

import re
import shlex
from pathlib import Path

from hubpub.sources.checkpoints.weight_files import CONFIG
from hubpub.sources.folders import files_under, json_object

# Each pattern matches a path inside the folder that the converter takes.
_SIGNS = {
    "verl-fsdp": re.compile(r"(?P<inner>actor/|policy/)?model_world_size_\d+_rank_\d+\.pt"),
    "verl-megatron": re.compile(r"(?P<inner>actor/)?(model/)?dist_ckpt/.+"),
    "deepspeed": re.compile(r"(global_step\d+/)?\w*(model|optim)_states\.pt"),
    "pickle": re.compile(r"(?P<inner>.+/)?pytorch_model(-\d+-of-\d+)?\.bin"),
    "adapter-pickle": re.compile(r"adapter_model\.bin"),
    "distributed": re.compile(r"(?P<inner>.+/)?[^/]+\.distcp"),
}


def find_raw(folder: Path, depth: int) -> tuple[str, Path] | None:
    """The kind of raw weights in a checkpoint's folder, and the folder that their converter takes."""
    files = [name for name in files_under(folder, depth) if not name.startswith("critic/")]
    for kind, sign in _SIGNS.items():
        for match in filter(None, map(sign.fullmatch, files)):
            return kind, folder / (match.groupdict().get("inner") or "")
    return None


def how_to_convert(kind: str, folder: Path, home: Path) -> str:
    if kind.startswith("verl-"):
        backend = kind.removeprefix("verl-")
        command = ["python", "-m", "verl.model_merger", "merge", "--backend", backend, "--local_dir", str(folder)]
        return _advice(folder, "unmerged verl shards", [*command, "--target_dir", str(home / "merged")])
    if kind == "deepspeed":
        inside = any(folder.glob("*_states.pt"))
        root, tag = (folder.parent, ["--tag", folder.name]) if inside else (folder, [])
        command = ["python", str(root / "zero_to_fp32.py"), str(root), str(folder), "--safe_serialization", *tag]
        return _advice(folder, "unmerged DeepSpeed shards", command)
    if kind == "distributed":
        command = ["accelerate", "merge-weights", str(folder), str(home)]
        return _advice(folder, "unmerged torch.distributed shards", command)
    code = _ADAPTER_CODE if kind == "adapter-pickle" else _model_code(folder)
    return _advice(folder, ".bin weights, which are pickles and not safetensors", ["python", "-c", code, str(folder)])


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
        f'{model}.from_pretrained(sys.argv[1], dtype="auto").save_pretrained(sys.argv[1])'
    )


def _advice(folder: Path, what: str, command: list[str]) -> str:
    return f"{folder}: holds only {what}. Convert them, then push again:\n    {shlex.join(command)}"
