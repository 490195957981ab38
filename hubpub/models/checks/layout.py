"""Refuse a model whose tensors are not those that its architecture needs."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from hubpub.formats.safetensors import Tensor
from hubpub.models.checks import quantisation
from hubpub.models.layouts import table
from hubpub.models.layouts.compare import Differences
from hubpub.models.layouts.match import Config, architectures, best_match
from hubpub.models.options import CheckpointOptions
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.converters import COMMON_CONVERTERS
from hubpub.sources.checkpoints.findings import Findings
from hubpub.wording import some

_SHOWN = 3
_OF_EXPERTS = re.compile(r"\.(experts|router)\.")
_FUSED_EXPERTS = re.compile(r"\.experts\.\w+$")
_EXPERT_MODULE = re.compile(r"\.experts\.(\w+\.)?\d+\.")


@dataclass(frozen=True)
class Checked:
    # What the tensors were compared with, as the manifest says it.
    against: str
    repeats_head: bool = False


def check(
    path: Path,
    config: Config,
    tensors: Mapping[str, Tensor],
    buffers: Collection[str],
    source: Checkpoint,
    options: CheckpointOptions,
    findings: Findings,
) -> Checked | None:
    """None if the layout cannot be checked. `path` is the config's."""
    if not config:
        return None
    method = quantisation.method_in(settings := config.get("quantization_config"))
    reason = _why_unchecked(path, config, method, options)
    # A method's scales are the same in any architecture.
    if not reason or (method in quantisation.METHODS and not options.no_layout_check):
        quantisation.check(path, settings, tensors, findings)
    if reason:
        note_unchecked(path.parent, reason, findings)
        return None

    def is_extra(name: str) -> bool:
        return is_asked_for(name, options) or bool(method and quantisation.COMPANION.search(name))

    match = best_match(config, architectures(config), quantisation.unquantised_shapes(tensors), is_extra)
    against = f"{match.architecture} of transformers {table.load().transformers_version}"
    found = match.differences
    # Trainers keep their counters in buffers. No gradient trained those, so the model is whole without them.
    if own := [name for name in found.foreign if name in buffers]:
        findings.notes.append(f"{source.folder}: loaders skip the trainer's own buffers {some(own, _SHOWN)}.")
        found = found.without(set(own).__contains__)
    reason = f"hubpub does not know the model in {some(match.unknown_parts)}" if match.unknown_parts else None
    if method and any(map(_EXPERT_MODULE.search, found.foreign)) and any(map(_FUSED_EXPERTS.search, found.missing)):
        found, reason = found.without(_OF_EXPERTS.search), "its experts were split up for the quantisation"
    refuse(path, against, found, tensors, _remedy(source), findings)
    if reason:
        note_unchecked(path.parent, reason, findings)
    return None if reason else Checked(against, match.repeats_head)


def is_asked_for(name: str, options: CheckpointOptions) -> bool:
    return any(fnmatchcase(name, glob) or name.startswith(f"{glob}.") for glob in options.extra_tensors)


def note_unchecked(folder: Path, reason: str, findings: Findings) -> None:
    findings.notes.append(f"{folder}: the layout of its tensors was not checked, as {reason}.")


def refuse(
    path: Path, against: str, found: Differences, tensors: Mapping[str, Tensor], remedy: str, findings: Findings
) -> None:
    """Add one fault that names all the differences, if there are any."""
    if not found:
        return
    lines = [f"{path}: the weights do not fit {against}."]
    if found.missing:
        lines.append(f"Missing, so they would load with random values: {some(found.missing, _SHOWN)}")
    if found.foreign:
        lines.append(f"Foreign, so a loader would skip them: {some(found.foreign, _SHOWN)}")
    for name, shape in list(found.misshapen.items())[:_SHOWN]:
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        lines.append(f"Misshapen: {name} is {list(tensors[name].shape)}, and the config makes it [{wanted}]")
    if len(found.foreign) == len(found):
        remedy = "Use the config that was saved with them. If they are meant to be there, pass --extra-tensors GLOB."
    else:
        lines.append("If you have loaded it with no missing or unexpected keys, pass --no-layout-check. Otherwise:")
    findings.faults.append("\n  ".join([*lines, remedy]))


def _remedy(source: Checkpoint) -> str:
    if source.converter and source.converter not in COMMON_CONVERTERS:
        return source.converter.advice(source.folder, source.home)
    return "Save the whole, unwrapped model again, or use the config that was saved with these weights."


def _why_unchecked(path: Path, config: Config, method: str | None, options: CheckpointOptions) -> str | None:
    if options.no_layout_check:
        return "--no-layout-check was given"
    if "AutoModel" in str(config.get("auto_map")):
        return "the model has remote code"
    if method not in (None, *quantisation.METHODS):
        return f"hubpub does not know the quantisation method {some([method])}"
    if not method and ("quantization" in config or path.with_name("hf_quant_config.json").exists()):
        return "it was quantised by MLX or ModelOpt"
    if not architectures(config):
        named = config.get("architectures") or config.get("model_type")
        return f"hubpub does not know the architecture {some(named if isinstance(named, list) else [named])}"
    return None
