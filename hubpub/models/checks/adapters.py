"""Find faults that make a peft adapter change nothing, and what its base model needs in order to take it."""

import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hubpub.formats.safetensors import Tensor
from hubpub.models.checks import layout
from hubpub.models.checks.scan import Values
from hubpub.models.layouts.compare import Differences
from hubpub.models.manifests.release import AdapterNeeds
from hubpub.models.options import CheckpointOptions
from hubpub.sources.checkpoints.findings import Findings
from hubpub.sources.checkpoints.raw.lora import VOCABULARY_MATRIX
from hubpub.sources.checkpoints.weight_files import ADAPTER, ADAPTER_CONFIG
from hubpub.wording import some

# A second wrapper is left by DDP, or by calling get_peft_model twice.
_NAME_START = re.compile(r"base_model\.model\.(?!base_model\.model\.|module\.)")
_LORA_PART = re.compile(r"(?P<module>.+)\.lora_((?P<embedding>embedding_[AB])|[AB]\.weight)")
_LORA_PAIR = re.compile(r"\.lora_(embedding_)?[AB]\b")
# LoRA starts these at zero.
_ZERO_AT_START = re.compile(r"\.lora_(B\.weight|embedding_A)$")
_WITH_ADAPTER_NAME = re.compile(r"\.lora_[AB]\.\w+\.weight$")
_CLASSIFIER = re.compile(r"\.(score|classifier|classifier\.out_proj)\.weight$")
_MULTIMODAL = re.compile(r"\.(language_model|text_model|visual|vision_tower|vision_model)\.")
_MERGE_CODE = (
    "import sys; from peft import PeftModel; from transformers import AutoModelForCausalLM, AutoTokenizer; "
    'source, target = sys.argv[1:]; base = AutoModelForCausalLM.from_pretrained(source, dtype="auto"); '
    'PeftModel.from_pretrained(base, source + "/lora_adapter").merge_and_unload().save_pretrained(target); '
    "AutoTokenizer.from_pretrained(source).save_pretrained(target)"
)


def check_tensors(path: Path, tensors: Mapping[str, Tensor], values: Values, findings: Findings) -> None:
    if named := list(filter(_WITH_ADAPTER_NAME.search, tensors)):
        findings.faults.append(
            f"{path}: tensor names hold the adapter's own name ({some(named, 1)}), so peft would skip them. "
            "Save the adapter with save_pretrained."
        )
    updates = set(filter(_ZERO_AT_START.search, tensors))
    if updates and updates <= values.all_zero:
        findings.add(
            f"{path}: every LoRA B matrix is zero, as before training, so they change nothing in the base model. "
            "Check that the adapter was trained, and gathered before it was saved.",
            # Other tensors, such as a classifier's head, may have been trained.
            certain=all(map(_LORA_PAIR.search, tensors)),
        )


def check_layout(
    path: Path, config: Mapping[str, Any], tensors: Mapping[str, Tensor], options: CheckpointOptions, findings: Findings
) -> layout.Checked | None:
    """Compare a LoRA adapter's tensors with what its own config calls for. The base model is not at hand."""
    if not config:
        return None
    if options.no_layout_check or config.get("peft_type") != "LORA":
        why = "--no-layout-check was given" if options.no_layout_check else "it is not a LoRA adapter"
        layout.note_unchecked(path, why, findings)
        return None
    parts = {name: match for name in tensors if (match := _LORA_PART.fullmatch(name))}
    found = Differences(_lacking_parts(config, tensors), [name for name in tensors if not _NAME_START.match(name)])
    for module, is_embedding in dict.fromkeys((match["module"], bool(match["embedding"])) for match in parts.values()):
        pair = [f"{module}.lora_embedding_{one}" if is_embedding else f"{module}.lora_{one}.weight" for one in "AB"]
        magnitude = [f"{module}.lora_magnitude_vector"] if config.get("use_dora") else []
        found.missing += [name for name in pair + magnitude if name not in tensors and f"{name}.weight" not in tensors]
        # These two give modules a rank of their own.
        has_one_rank = not (config.get("rank_pattern") or config.get("target_parameters"))
        for axis, name in enumerate(pair if has_one_rank and type(rank := config.get("r")) is int else ()):
            shape = tensors[name].shape if name in tensors else ()
            if len(shape) > 1 and shape[axis] != rank:
                found.misshapen[name] = [rank if number == axis else size for number, size in enumerate(shape)]
    found.foreign += [name for name in tensors if ".lora_magnitude_vector" in name and not config.get("use_dora")]
    found.foreign += [name for name, match in parts.items() if not _is_target(match["module"], config)]
    found.foreign = [name for name in dict.fromkeys(found.foreign) if not layout.is_asked_for(name, options)]
    remedy = "Save the adapter again with save_pretrained, and use the config that is saved with it."
    layout.refuse(path, ADAPTER_CONFIG, found, tensors, remedy, findings)
    return layout.Checked(ADAPTER_CONFIG)


def _lacking_parts(config: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> list[str]:
    """What the config calls for, where only the base model could tell the tensors' names."""
    whole = [name for name in tensors if ".lora_" not in name and name.endswith(".weight")]
    base_class = str(config.get("auto_mapping"))
    is_classifier = config.get("task_type") in ("SEQ_CLS", "TOKEN_CLS") or "Classification'" in base_class
    has_head = not all(map(VOCABULARY_MATRIX.search, whole))
    has_tokens = any("trainable_tokens_delta" in name for name in tensors)
    is_lacking = {
        "the LoRA matrices": not any(map(_LORA_PAIR.search, tensors)),
        "the classifier's head, such as score.weight (modules_to_save must name it)": is_classifier and not has_head,
        "the modules_to_save": config.get("modules_to_save") and not (whole or is_classifier),
        "the trainable tokens": config.get("trainable_token_indices") and not has_tokens,
    }
    return [part for part in is_lacking if is_lacking[part]]


def _is_target(module: str, config: Mapping[str, Any]) -> bool:
    """False if peft would certainly not make a LoRA layer of the module."""
    targets, name = config.get("target_modules"), module.removeprefix("base_model.model.")
    # peft adds the targets that follow from these two.
    if config.get("target_parameters") or config.get("ensure_weight_tying") or targets == "all-linear":
        return True
    if isinstance(targets, str):
        with suppress(re.error):
            return bool(re.fullmatch(targets, name))
    return not isinstance(targets, list) or any(f".{name}".endswith(f".{target}") for target in targets)


def check_config(config: Mapping[str, object], path: Path, findings: Findings) -> None:
    if config.get("lora_alpha") == 0:
        findings.add(
            f"{path}: lora_alpha is 0, which scales the adapter to nothing. Set it to the value used in training.",
            certain=not config.get("alpha_pattern"),
        )


def check_unmerged(folder: Path, published: Mapping[str, Path], findings: Findings) -> None:
    """Catch a LoRA run from verl's merger, which writes untrained base weights and a separate `lora_adapter/`."""
    adapter = folder / "lora_adapter"
    if not (adapter / ADAPTER).exists():
        return
    problem = f"{adapter}: was never merged, so the weights beside it are the untrained base model."
    if f"lora_adapter/{ADAPTER}" in published:
        findings.notes.append(f"{problem} Users must load it with peft.")
        return
    command = shlex.join(["python", "-c", _MERGE_CODE, str(folder), f"{folder.absolute()}-merged"])
    findings.faults.append(
        f"{problem} Push that folder as an adapter, or both with --include lora_adapter, or merge them:\n    {command}"
    )


def needs(tensors: Mapping[str, Tensor]) -> AdapterNeeds | None:
    def rows(pattern: re.Pattern[str]) -> int | None:
        return next(
            (tensors[name].shape[0] for name in sorted(tensors) if pattern.search(name) and tensors[name].shape), None
        )

    found = AdapterNeeds(rows(_CLASSIFIER), rows(VOCABULARY_MATRIX), any(map(_MULTIMODAL.search, tensors)))
    return None if found == AdapterNeeds() else found
