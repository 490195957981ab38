"""Find faults that make a peft adapter change nothing, and what its base model needs in order to take it."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from hubpub.formats.safetensors import Tensor
from hubpub.models.checks.scan import Values
from hubpub.models.manifests.release import AdapterNeeds
from hubpub.sources.checkpoints.findings import Findings
from hubpub.sources.checkpoints.raw.lora import META, VOCABULARY_MATRIX
from hubpub.sources.checkpoints.weight_files import ADAPTER, ADAPTER_CONFIG
from hubpub.wording import some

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


def check_config(config: Mapping[str, object], path: Path, findings: Findings) -> None:
    if config.get("lora_alpha") == 0:
        findings.add(
            f"{path}: lora_alpha is 0, which scales the adapter to nothing. Set it to the value used in training.",
            certain=not config.get("alpha_pattern"),
        )


def check_unmerged(folder: Path, published: Mapping[str, Path], findings: Findings) -> None:
    """Catch a LoRA run from verl's merger, which writes untrained base weights and a separate `lora_adapter/`."""
    adapter = folder / "lora_adapter"
    is_of_lora_run = any((folder.parent / name).exists() for name in (META, "lora_adapter"))
    if folder.name == "huggingface" and is_of_lora_run and ADAPTER_CONFIG not in published:
        findings.notes.append(f"{folder}: is from a LoRA run. Check that it holds the merged model, and not the base.")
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
