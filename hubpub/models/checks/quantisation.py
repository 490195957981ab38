"""Check that quantised weights have their scales, and tell which tensor of the architecture each stands for."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hubpub.formats.safetensors import Tensor
from hubpub.models.layouts.compare import Shape
from hubpub.sources.checkpoints.findings import Findings
from hubpub.wording import some

# Each method, with the endings of the names under which it stores quantised weights. Fused experts have none.
METHODS = {
    **dict.fromkeys(("fp8", "fbgemm_fp8", "bitsandbytes"), (".weight", "")),
    **dict.fromkeys(("gptq", "awq"), (".qweight",)),
    **dict.fromkeys(("compressed-tensors", "auto-round"), (".weight", ".weight_packed", ".qweight", "")),
    "mxfp4": ("_blocks",),
}
# What a method stores beside the weights. GPTQ gives a bias even to a layer that has none.
COMPANION = re.compile(
    r"(scale\w*|absmax|quant_map|quant_state\.\w+|SCB|zeros|zero_point|g_idx|_shape|_format|\.bias)$"
)
_WEIGHT = re.compile(r"(?P<stem>.+?)(?P<ending>\.weight|\.qweight|\.weight_packed|_blocks|(?<=_proj))")
_NARROW = re.compile(r"[IU]8|F[468].*")
_SCALE = (".weight_scale_inv", ".weight_scale", "_scale_inv", "_scale", ".scale", ".SCB", ".weight.absmax")
# By the ending of a weight's name: the companions that it needs, each under one of its names.
_NEEDED: dict[str, list[tuple[str, ...]]] = {".qweight": [(".scales",), (".qzeros",)], "_blocks": [("_scales",)]}
_OF_4_BITS: list[tuple[str, ...]] = [
    (".weight.absmax",),
    (".weight.quant_map",),
    (".weight.quant_state.bitsandbytes__nf4", ".weight.quant_state.bitsandbytes__fp4"),
]
_OF_DOUBLE_QUANT: list[tuple[str, ...]] = [(".weight.nested_absmax",), (".weight.nested_quant_map",)]


def method_in(settings: object) -> str | None:
    """The method that a `quantization_config` names, or None if there is none."""
    if not settings or not isinstance(settings, dict):
        return None
    return str(settings.get("quant_method") or ("bitsandbytes" if "load_in_8bit" in settings else "unnamed")).lower()


def unquantised_shapes(tensors: Mapping[str, Tensor]) -> dict[str, Shape]:
    """The tensors, with each quantised weight under its plain name."""
    shapes: dict[str, Shape] = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    for weight in _quantised(tensors):
        shape, is_unpacked = shapes.pop(weight.string), tensors[weight.string].dtype.startswith("F8")
        shapes[weight["stem"] + ".weight" * ("weight" in weight["ending"])] = shape if is_unpacked else None
    return shapes


def check(path: Path, settings: Any, tensors: Mapping[str, Tensor], findings: Findings) -> None:
    """`settings` are the `quantization_config` of the config at `path`. Their method is known, or there are none."""
    method, quantised = method_in(settings), _quantised(tensors)
    names = [weight.string for weight in quantised]
    if not method:
        if names:
            findings.faults.append(
                f"{path}: has no quantization_config, so the quantised weights would load as wrong values "
                f"({some(names, 3)}). Use the config that was saved with them. "
                "If they need no scales, pass --no-layout-check."
            )
    elif other := [weight.string for weight in quantised if weight["ending"] not in METHODS[method]]:
        findings.faults.append(
            f"{path}: its quantization_config says {method}, but {some(other, 3)} were quantised in another way. "
            "Use the config that was saved with them."
        )
    elif lacking := [weight.string for weight in quantised if not _has_companions(weight, settings, tensors)]:
        findings.faults.append(
            f"{path}: the quantised weights {some(lacking, 3)} lack a scale or another part, so they would load as "
            "wrong values. Export the model again."
        )
    elif not quantised and not _keeps_plain_weights(settings):
        findings.faults.append(
            f"{path}: its quantization_config says {method}, but no weight is quantised, so a loader would fail or "
            "misread them. If the model was dequantised for training, remove quantization_config."
        )


def _quantised(tensors: Mapping[str, Tensor]) -> list[re.Match[str]]:
    return [match for match in map(_WEIGHT.fullmatch, tensors) if match and _is_quantised(match, tensors)]


def _has_companions(weight: re.Match[str], settings: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> bool:
    stem, needed = weight["stem"], _NEEDED.get(weight["ending"], [_SCALE])
    scale = tensors.get(f"{stem}.weight_scale")
    if method_in(settings) == "bitsandbytes" and tensors[weight.string].dtype != "I8":
        needed = _OF_4_BITS + (_OF_DOUBLE_QUANT if settings.get("bnb_4bit_use_double_quant") else [])
    elif weight["ending"] == ".weight_packed" and scale and scale.dtype == "F8_E4M3":
        # NVFP4 scales its scales.
        needed = [(".weight_global_scale",)]
    return all(any(stem + name in tensors for name in names) for names in needed)


def _keeps_plain_weights(settings: Mapping[str, Any]) -> bool:
    """compressed-tensors may quantise only the cache, or leave the weights for the loader to compress."""
    is_for_cache = bool(settings.get("kv_cache_scheme")) and not settings.get("config_groups")
    return is_for_cache or settings.get("format") == "dense" or settings.get("quantization_status") == "frozen"


def _is_quantised(weight: re.Match[str], tensors: Mapping[str, Tensor]) -> bool:
    # bitsandbytes may store 4-bit weights under a float dtype.
    is_packed = weight["ending"] in (".qweight", ".weight_packed") or f"{weight.string}.absmax" in tensors
    return is_packed or bool(_NARROW.fullmatch(tensors[weight.string].dtype))
