"""Check that quantised weights have their scales, and tell which tensor of the architecture each stands for."""

import re
from collections.abc import Mapping
from pathlib import Path

from hubpub.formats.safetensors import Tensor
from hubpub.models.layouts.compare import Shape
from hubpub.sources.checkpoints.findings import Findings
from hubpub.wording import some

KNOWN_METHODS = ("fp8", "fbgemm_fp8", "bitsandbytes", "gptq", "awq", "auto-round", "compressed-tensors", "mxfp4")
# What a method stores beside the weights. GPTQ gives a bias even to a layer that has none.
COMPANION = re.compile(
    r"(scale\w*|absmax|quant_map|quant_state\.\w+|SCB|zeros|zero_point|g_idx|_shape|_format|\.bias)$"
)
_WEIGHT = re.compile(r"(?P<stem>.+?)(?P<ending>\.weight|\.qweight|\.weight_packed|_blocks|(?<=_proj))")
_NARROW = re.compile(r"[IU]8|F[468].*")
_SCALE = (".weight_scale_inv", ".weight_scale", "_scale_inv", "_scale", ".scale", ".SCB", ".weight.absmax")
# By the ending of a weight's name: the companions that it needs, each under one of its names.
_NEEDED = {".qweight": [(".scales",), (".qzeros",)], "_blocks": [("_scales",)]}
_OF_4_BITS = [
    (".weight.absmax",),
    (".weight.quant_map",),
    (".weight.quant_state.bitsandbytes__nf4", ".weight.quant_state.bitsandbytes__fp4"),
]


def method_in(settings: object) -> str | None:
    """The method that a `quantization_config` names, or None if there is none."""
    if not settings or not isinstance(settings, dict):
        return None
    return str(settings.get("quant_method") or ("bitsandbytes" if "load_in_8bit" in settings else "unnamed")).lower()


def unquantised_shapes(
    path: Path, method: str | None, tensors: Mapping[str, Tensor], findings: Findings
) -> dict[str, Shape]:
    """The tensors, with each quantised weight under its plain name. `path` is the config's."""
    shapes: dict[str, Shape] = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    quantised = [match for match in map(_WEIGHT.fullmatch, tensors) if match and _is_quantised(match, tensors)]
    lacking = []
    for match in quantised:
        stem, ending, dtype = match["stem"], match["ending"], tensors[match.string].dtype
        is_4_bits = method == "bitsandbytes" and dtype != "I8"
        for names in _OF_4_BITS if is_4_bits else _NEEDED.get(ending, [_SCALE]):
            lacking += [] if any(stem + name in tensors for name in names) else [match.string]
        shape = shapes.pop(match.string)
        shapes[stem + ".weight" * ("weight" in ending)] = shape if dtype.startswith("F8") else None
    if quantised and not method:
        findings.faults.append(
            f"{path}: has no quantization_config, so the quantised weights would load as wrong values "
            f"({some((match.string for match in quantised), 3)}). Use the config that was saved with them. "
            "If they need no scales, pass --no-layout-check."
        )
    elif lacking:
        findings.faults.append(
            f"{path}: the quantised weights {some(dict.fromkeys(lacking), 3)} lack a scale or another part, so they "
            "would load as wrong values. Export the model again."
        )
    elif method and not quantised and not any(name.endswith("_scale") for name in tensors):
        findings.faults.append(
            f"{path}: its quantization_config says {method}, but no weight is quantised, so a loader would fail or "
            "misread them. If the model was dequantised for training, remove quantization_config."
        )
    return shapes


def _is_quantised(weight: re.Match[str], tensors: Mapping[str, Tensor]) -> bool:
    # bitsandbytes may store 4-bit weights under a float dtype.
    is_packed = weight["ending"] in (".qweight", ".weight_packed") or f"{weight.string}.absmax" in tensors
    return is_packed or bool(_NARROW.fullmatch(tensors[weight.string].dtype))
