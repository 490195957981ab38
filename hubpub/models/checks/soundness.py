"""Find faults that a model with the right tensors may still have, and those that need no knowledge of its layout.

A certain fault refuses the push. A fault that an unusual architecture could explain is only a warning.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hubpub.formats.floats import NAN, NEGATIVE_INFINITY
from hubpub.formats.safetensors import Tensor
from hubpub.models.checks.layout import Checked
from hubpub.models.checks.scan import Values
from hubpub.models.layouts.match import stated_ties
from hubpub.models.manifests.release import is_packed
from hubpub.sources.checkpoints.findings import Findings
from hubpub.wording import count, some

_OTHER_TOWER = re.compile(r"vision|visual|image|audio|speech|projector|mtp")
_WRAPPER = re.compile(r"(?:^|\.)(_orig_mod(?:ule)?|_(?:fsdp|checkpoint)_wrapped_module|_forward_module)\.")
_UNMERGED = re.compile(r"^(module|base_model\.model)\.|\.(base_layer|modules_to_save|original_module|lora_[AB])\b")
_MAIN_MATRIX = re.compile(
    r"(_proj|embed_tokens|wte|word_embeddings|embed_in|lm_head|c_attn|c_fc|fc[12]|(?<!norm\.)dense)\.weight$"
)
# Others, such as an output projection, start at zero in layers that are added to a trained model.
_NEVER_ZERO = re.compile(r"(self_attn\.[qkv]_proj|mlp\.(gate|up)_proj|embed_tokens|lm_head)\.weight$")
_MATRIX = re.compile(r"weight$|lora_(embedding_)?[AB]$|_proj$")
_BUFFER = re.compile(r"mask[^.]*$|[._](min|max)(_val)?$|(attn|attention)\.bias$|(clip|bound|threshold)[^.]*$")
_EMBEDDING = re.compile(
    r"(.*\.)?(embed_tokens|wte|word_embeddings|embed_in|tok_embeddings|additional_embedding)\.weight"
)
_HEAD = re.compile(r"(language_model\.)?(lm_head|embed_out)\.weight")


def tied_pair(tensors: Mapping[str, Tensor]) -> tuple[str, ...]:
    """The names of the input embedding and the head, or () unless there is exactly one of each."""
    embeddings, heads = embeddings_and_heads(tensors)
    return (*embeddings, *heads) if len(embeddings) == len(heads) == 1 else ()


def embeddings_and_heads(names: Mapping[str, object]) -> tuple[list[str], list[str]]:
    of_text = [name for name in names if not _OTHER_TOWER.search(name)]
    return list(filter(_EMBEDDING.fullmatch, of_text)), list(filter(_HEAD.fullmatch, of_text))


def embedding_rows(tensors: Mapping[str, Tensor]) -> int | None:
    shapes = [tensors[name].shape for name in embeddings_and_heads(tensors)[0]]
    return shapes[0][0] if len(shapes) == 1 and len(shapes[0]) == 2 else None


def parameters(tensors: Mapping[str, Tensor], values: Values) -> int:
    """The number of stored parameters. A head equal to the embedding is tied, and counts once."""
    pair = tied_pair(tensors)
    repeated = pair[1:] if pair and values.digests.get(pair[0]) == values.digests.get(pair[1]) else ()
    return sum(tensor.elements for name, tensor in tensors.items() if name not in repeated)


def check_tensors(path: Path, tensors: Mapping[str, Tensor], findings: Findings) -> None:
    empty = [name for name, tensor in tensors.items() if not tensor.elements]
    # ZeRO-3 leaves flat tensors. A matrix may have a size of 0, as for no shared experts.
    flat = [name for name in empty if _MATRIX.search(name) and len(tensors[name].shape) == 1]
    if matrices := (empty if len(empty) == len(tensors) else flat):
        findings.faults.append(
            f"{path}: {count(len(matrices), 'empty weight tensor')} ({some(matrices)}), as a DeepSpeed ZeRO-3 save "
            "leaves them. Save with stage3_gather_16bit_weights_on_model_save, or run zero_to_fp32.py."
        )
    elif empty:
        findings.notes.append(f"{path}: {some(empty)} is empty. Only a buffer or an unused module should be.")
    if wrapped := [match for match in map(_WRAPPER.search, tensors) if match]:
        findings.faults.append(
            f"{path}: tensor names hold the wrapper prefix `{wrapped[0][1]}.` ({some(m.string for m in wrapped)}), "
            "so a loader would skip them and start from random weights. Save the unwrapped model."
        )


def check_values(
    path: Path, tensors: Mapping[str, Tensor], values: Values, allow_non_finite: bool, findings: Findings
) -> None:
    # bitsandbytes may store packed 4-bit weights under a float dtype, where any bit pattern is valid. Such a tensor has
    # an `.absmax` companion, and is skipped.
    found = {name: values.non_finite[name] for name in tensors if name in values.non_finite}
    found = {name: kinds for name, kinds in found.items() if f"{name}.absmax" not in tensors}
    broken = [name for name, kinds in found.items() if not _may_be_deliberate(name, kinds)]
    if broken:
        remedy = "Published all the same." if allow_non_finite else "Take an earlier step, or pass --allow-non-finite."
        text = f"{path}: NaN or infinite values in {count(len(broken), 'tensor')} ({some(broken)}). {remedy}"
        findings.add(text, certain=not allow_non_finite)
    elif found:
        findings.notes.append(f"{path}: infinite values in {some(found)}, taken to be a mask or a bound.")
    if overflowed := [name for name in tensors if name in values.overflowed]:
        findings.add(
            f"{path}: values in {some(overflowed)} overflow the new dtype and would become infinite. "
            "Use --dtype bfloat16, which has the wider range, or leave --dtype out.",
            certain=not all(map(_BUFFER.search, overflowed)),
        )


def _may_be_deliberate(name: str, kinds: set[str]) -> bool:
    if NAN in kinds:
        return False
    is_parameter = _MATRIX.search(name) or name.endswith("bias")
    return bool(_BUFFER.search(name)) or (kinds == {NEGATIVE_INFINITY} and not is_parameter)


def check_model(
    path: Path,
    config: Mapping[str, Any],
    tensors: Mapping[str, Tensor],
    values: Values,
    layout: Checked | None,
    findings: Findings,
) -> None:
    """Check a full model, whose config is at `path`. Without a `layout`, its architecture may explain a finding."""
    is_quantised = bool(config.get("quantization_config")) or is_packed(tensors.values())
    zero = [name for name in tensors if name in values.all_zero and _MAIN_MATRIX.search(name)]
    if not is_quantised and (matrices := [name for name in zero if not _OTHER_TOWER.search(name)]):
        findings.add(
            f"{path.parent}: all values are zero in {count(len(matrices), 'weight tensor')} "
            f"({some(matrices)}), as when shards were not gathered before a save. Save the model again.",
            certain=bool(layout) and any(map(_NEVER_ZERO.search, matrices)),
        )
    names = tied_pair(tensors)
    pair = [values.digests[name] for name in names if name in values.digests]
    ties = set(stated_ties(config))
    is_tied = layout.repeats_head if layout else True in ties
    if is_tied and len(pair) == 2 and pair[0].items().isdisjoint(pair[1].items()):
        is_stated = ties == {True} and "tie_word_embeddings" in config
        is_comparable = not pair[0].keys().isdisjoint(pair[1])
        findings.add(
            f"{path}: {' and '.join(names)} differ, and a loader that ties them drops one of the two. "
            "If the head was trained apart, set tie_word_embeddings to false.",
            certain=bool(layout) and is_stated and not is_quantised and is_comparable,
        )
    if not layout and (wrapped := list(filter(_UNMERGED.search, tensors))):
        findings.notes.append(
            f"{path}: tensor names hold a wrapper or a LoRA layer ({some(wrapped, 3)}). Unless the architecture has "
            "those, a loader skips them. Save the unwrapped model (for peft, after merge_and_unload)."
        )
