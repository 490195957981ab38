"""Find faults that let a checkpoint load without an error but give the wrong model.

A certain fault refuses the push. A fault that an unusual architecture could explain is only a warning.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hubpub.formats.floats import NAN, NEGATIVE_INFINITY
from hubpub.formats.safetensors import Tensor
from hubpub.models.checks.scan import Values
from hubpub.models.manifests.release import is_packed
from hubpub.sources.checkpoints.findings import Findings
from hubpub.wording import count, some

ModelConfig = Mapping[str, Any]
# Families that store one numbered block for each declared layer, and tie nothing but the head.
_PLAIN_FAMILY = re.compile(
    r"(llama|mistral|ministral|mixtral|qwen|gemma|phi|phimoe|gpt2|gptj|gpt_neox?|gpt_oss|gpt_bigcode|olmoe?|smollm"
    r"|deepseek|glm|granite|falcon|opt|bloom|starcoder|cohere|stablelm|bert|roberta)([\d_].*)?"
)
# The plain families in which every layer holds the same tensors.
_UNIFORM_FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "phi3", "olmo2", "smollm3")
_LAYER_COUNTS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
_SHARED_LAYERS = re.compile(r"num_hidden_groups|(?!.*(kv|expert))(.*shar.*layer|.*layer.*shar|.*recur|.*loop).*")
_BLOCK = re.compile(r"(?P<stack>.*?)(?:^|\.)(?P<number>[0-9]{1,9})\.")
_LAYER_WEIGHT = re.compile(
    r"(?P<layer>model\.layers\.\d+\.)(?P<part>((self_attn|mlp)\.(\w+_proj|[qk]_norm)|\w+_layernorm)\.weight)"
)
_OTHER_TOWER = re.compile(r"vision|visual|image|audio|speech|projector|mtp")
_WRAPPER = re.compile(r"(?:^|\.)(_orig_mod(?:ule)?|_(?:fsdp|checkpoint)_wrapped_module|_forward_module)\.")
_BEFORE_LAYERS = re.compile(r"((?:\w+\.)*?)(?:model\.)*layers\.\d+\.")
_BUILTIN_CLASS = re.compile(r"'(Llama|Mistral|Qwen|Gemma|Phi|Olmo|SmolLM)\d?For(CausalLM|SequenceClassification)'")
_PEFT_WRAPPER = re.compile(r"\.(base_layer|modules_to_save|original_module)\.")
_MAIN_MATRIX = re.compile(
    r"(_proj|embed_tokens|wte|word_embeddings|embed_in|lm_head|c_attn|c_fc|fc[12]|(?<!norm\.)dense)\.weight$"
)
# Zero is a known way to start these, in layers that are added to a trained model.
_RESIDUAL_MATRIX = re.compile(r"(o|out|down|c)_proj\.weight$")
_MATRIX = re.compile(r"weight$|lora_(embedding_)?[AB]$|_proj$")
_BUFFER = re.compile(r"mask[^.]*$|[._](min|max)(_val)?$|(attn|attention)\.bias$|(clip|bound|threshold)[^.]*$")
_EMBEDDING = re.compile(r"(.*\.)?(embed_tokens|wte|word_embeddings|embed_in|tok_embeddings)\.weight")
_HEAD = re.compile(r"(language_model\.)?(lm_head|embed_out)\.weight")
_LAYER_PART = re.compile(r"(model\.)?layers\.\d+\.(self_attn\.|mlp\.)?(?P<part>\w+)\.weight")
# The config keys whose product gives each dimension.
_Rule = tuple[tuple[str, ...], ...]
_HIDDEN, _INNER = ("hidden_size",), ("intermediate_size",)
_QUERIES, _KEYS = ("num_attention_heads", "head_dim"), ("num_key_value_heads", "head_dim")
_LAYER_RULES: dict[str, _Rule] = {
    "q_proj": (_QUERIES, _HIDDEN),
    "k_proj": (_KEYS, _HIDDEN),
    "v_proj": (_KEYS, _HIDDEN),
    "o_proj": (_HIDDEN, _QUERIES),
    "gate_proj": (_INNER, _HIDDEN),
    "up_proj": (_INNER, _HIDDEN),
    "down_proj": (_HIDDEN, _INNER),
    "input_layernorm": (_HIDDEN,),
}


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
    if matrices := (empty if len(empty) == len(tensors) else list(filter(_MATRIX.search, empty))):
        findings.faults.append(
            f"{path}: {count(len(matrices), 'empty weight tensor')} ({some(matrices)}), as a DeepSpeed ZeRO-3 save "
            "leaves them. Save with stage3_gather_16bit_weights_on_model_save, or run zero_to_fp32.py."
        )
    elif empty:
        findings.notes.append(f"{path}: {some(empty)} is empty. That is fine for a buffer, and wrong for a parameter.")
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


def is_plain(config: ModelConfig) -> bool:
    """Whether the architecture is known well enough for a finding to be certain."""
    family = str(_text_config(config).get("model_type") or config.get("model_type"))
    return bool(_PLAIN_FAMILY.fullmatch(family)) and "auto_map" not in config and not config.get("is_encoder_decoder")


def _text_config(config: ModelConfig) -> ModelConfig:
    nested = config.get("text_config")
    return nested if isinstance(nested, dict) else config


@dataclass
class FullModel:
    """Checks all tensors of a full model (not an adapter) against its config, which is at `path`."""

    path: Path
    config: ModelConfig
    tensors: Mapping[str, Tensor]
    values: Values
    findings: Findings

    def __post_init__(self) -> None:
        self._text, self._is_plain = _text_config(self.config), is_plain(self.config)
        self._is_uniform = self._is_plain and self._text.get("model_type") in _UNIFORM_FAMILIES
        self._is_quantised = bool(self.config.get("quantization_config"))
        self._embeddings, self._heads = embeddings_and_heads(self.tensors)

    def check(self) -> None:
        self._check_layers()
        if self._is_uniform and not self._is_quantised:
            self._check_holes()
        if not self._is_quantised and not is_packed(self.tensors.values()):
            self._check_shapes()
            self._check_zeros()
        self._check_tie()
        self._check_names()

    def _check_layers(self) -> None:
        key = next((key for key in _LAYER_COUNTS if type(self._text.get(key)) is int), None)
        if key is None:
            return
        declared, stacks = self._text[key], dict[str, set[int]]()
        for match in filter(None, map(_BLOCK.match, self.tensors)):
            stacks.setdefault(match["stack"], set()).add(int(match["number"]))
        of_text = [numbers for stack, numbers in stacks.items() if not _OTHER_TOWER.search(stack)] or stacks.values()
        stored = max((sum(number < declared for number in numbers) for numbers in of_text), default=0)
        # DeepSeek and GLM store their multi-token prediction layers after the declared ones.
        extra = self._text.get("num_nextn_predict_layers")
        allowed = declared + extra if isinstance(extra, int) else declared
        if stored < declared:
            shares = any(value and _SHARED_LAYERS.fullmatch(name) for name, value in self._text.items())
            self.findings.add(
                f"{self.path}: {key} is {declared}, but the weights hold {count(stored, 'layer')}. Unless layers are "
                "shared, the rest would load with random values. Save the whole model, or correct the config.",
                certain=self._is_plain and not shares,
            )
        elif self._is_plain and (most := max(map(len, of_text), default=0)) > allowed:
            text = f"{self.path}: {key} is {declared}, but the weights hold {most}. Loaders drop the rest."
            self.findings.notes.append(text)

    def _check_holes(self) -> None:
        """Find missing tensors by comparing the layers with each other, which works even without an index."""
        layers: dict[str, set[str]] = {}
        for match in filter(None, map(_LAYER_WEIGHT.fullmatch, self.tensors)):
            layers.setdefault(match["layer"], set()).add(match["part"])
        parts = set().union(*layers.values())
        lost = [layer + part for layer, present in layers.items() for part in sorted(parts - present)]
        # When the embedding and the head are tied, safetensors may keep either one, so a head alone is enough.
        if layers and not self._embeddings and not (self._heads and self._text.get("tie_word_embeddings", True)):
            lost.insert(0, "embed_tokens.weight")
        if layers and "model.norm.weight" not in self.tensors:
            lost.append("model.norm.weight")
        if lost:
            problem = f"{self.path}: the weights lack {some(lost)}, which would load with random values."
            self.findings.faults.append(f"{problem} Save the whole model.")

    def _check_shapes(self) -> None:
        # In another architecture the sizes may mean something else, so only flat matrices are found there.
        sizes = self._text if self._is_plain and len(self._embeddings) < 2 else {}
        # OPT's embedding may be narrower than its layers.
        width = ("word_embed_proj_dim",) if "word_embed_proj_dim" in sizes else _HIDDEN
        rules: dict[str, _Rule] = dict.fromkeys([*self._embeddings, *self._heads], (("vocab_size",), width))
        for match in filter(None, map(_LAYER_PART.fullmatch, self.tensors)) if self._is_uniform else ():
            if match["part"] in _LAYER_RULES:
                rules[match.string] = _LAYER_RULES[match["part"]]
        if wrong := [
            fault for name, rule in rules.items() if (fault := _misfit(name, self.tensors[name], rule, sizes))
        ]:
            self.findings.add(
                f"{self.path}: the weights do not fit it: {some(wrong, 3)}. "
                "Use the config that was saved with them, or gather the shards and save the model again.",
                certain=bool(sizes),
            )

    def _check_zeros(self) -> None:
        zero = (name for name in self.tensors if name in self.values.all_zero)
        if matrices := [name for name in zero if _MAIN_MATRIX.search(name) and not _OTHER_TOWER.search(name)]:
            self.findings.add(
                f"{self.path.parent}: all values are zero in {count(len(matrices), 'weight tensor')} "
                f"({some(matrices)}), as when shards were not gathered before a save. Save the model again.",
                certain=self._is_uniform and not all(map(_RESIDUAL_MATRIX.search, matrices)),
            )

    def _check_tie(self) -> None:
        config, names = self.config, tied_pair(self.tensors)
        ties = {part["tie_word_embeddings"] is True for part in (config, self._text) if "tie_word_embeddings" in part}
        pair = [self.values.digests[name] for name in names if name in self.values.digests]
        # transformers 4 ties embeddings by default, and omits `tie_word_embeddings` when it is true.
        is_tied = True in ties or (not ties and str(config.get("transformers_version")).startswith("4."))
        if is_tied and len(pair) == 2 and pair[0].items().isdisjoint(pair[1].items()):
            is_comparable = not pair[0].keys().isdisjoint(pair[1])
            self.findings.add(
                f"{self.path}: {' and '.join(names)} differ, and a loader that ties them drops one of the two. "
                "If the head was trained apart, set tie_word_embeddings to false.",
                certain=self._is_plain and ties == {True} and not self._is_quantised and is_comparable,
            )
        if ties == {False} and "ForCausalLM" in str(config.get("architectures")) and self._is_plain and not self._heads:
            text = f"{self.path}: the embeddings are not tied and no lm_head is stored, so it may load random."
            self.findings.notes.append(text)

    def _check_names(self) -> None:
        config, names = self.config, self.tensors.keys()
        # Some models with remote code keep peft's layers as part of their architecture.
        if "auto_map" not in config and (wrapped := list(filter(None, map(_PEFT_WRAPPER.search, names)))):
            self.findings.add(
                f"{self.path}: tensor names hold peft's `.{wrapped[0][1]}.` ({some(m.string for m in wrapped)}), so a "
                "loader would skip them and start from random weights. Save the model after merge_and_unload.",
                certain=self._is_plain,
            )
        prefixes = [start for start in ("base_model.model.", "module.") if all(n.startswith(start) for n in names)]
        is_builtin_class = _BUILTIN_CLASS.search(str(config.get("architectures")))
        if self._is_plain and config.get("model_type") in _UNIFORM_FAMILIES and is_builtin_class:
            found = {match[1] for match in map(_BEFORE_LAYERS.match, names) if match}
            prefixes += sorted(found) if "" not in found else []
        if prefixes:
            self.findings.add(
                f"{self.path}: the tensor names start with the wrapper prefix `{prefixes[0]}`, so a loader would skip "
                "them. Save the unwrapped model (for peft, after merge_and_unload).",
                certain=self._is_plain,
            )


def _misfit(name: str, tensor: Tensor, rule: _Rule, config: ModelConfig) -> str | None:
    """How the tensor's shape differs from the config's sizes. An empty tensor is reported elsewhere."""
    if not tensor.elements:
        return None
    if len(tensor.shape) != len(rule):
        return f"{name} has the shape {list(tensor.shape)}, and should have {len(rule)} dimensions"
    for size, keys in zip(tensor.shape, rule, strict=True):
        factors = [config[key] for key in keys if type(config.get(key)) is int]
        if len(factors) == len(keys) and size != math.prod(factors):
            return f"{name} has the shape {list(tensor.shape)}, but {' times '.join(keys)} is {math.prod(factors)}"
    return None
