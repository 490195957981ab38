"""Turn the state dict of a model that peft wrapped into an adapter as peft saves it."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from hubpub.errors import InputError
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.raw.tensors import MissingSetting, RawTensor
from hubpub.sources.checkpoints.weight_files import ADAPTER_CONFIG
from hubpub.sources.folders import json_object
from hubpub.wording import some

# verl records the rank and alpha in this file. Its older versions only save a `lora_adapter` folder.
META = "lora_train_meta.json"
VOCABULARY_MATRIX = re.compile(
    r"\.(embed_tokens|wte|word_embeddings|lm_head)\.(token_adapter\.)?(base_layer\.)?weight$"
)
_Tensors = Mapping[str, RawTensor]
_Config = dict[str, Any]
_PREFIX = "base_model.model."
_LORA_A = re.compile(r"(?P<module>.+)\.lora_(embedding_A|A\.weight)")
# In memory, the adapter's name follows each of peft's containers.
_ADAPTER_NAME = re.compile(r"(?<=\.lora_[AB])\.default|(?<=\.lora_embedding_[AB])\.default|\.modules_to_save\.default")
# verl's, EasyR1's and SkyRL's. verl logs both spellings, and the one for its other engine has the rank 0.
_LOGGED_RANK = re.compile(r"(actor_rollout_ref|worker\.actor|trainer\.policy)\.model\.lora[._]rank")
# prime-rl numbers its adapters, and does not use peft.
_PRIME_RL_NAME = re.compile(r"\.lora_A\.\d+$")


def is_wrapped(tensors: _Tensors) -> bool:
    return all(name.startswith(_PREFIX) for name in tensors) and any(".lora_" in name for name in tensors)


def refuse_prime_rl(tensors: _Tensors, checkpoint: Checkpoint) -> None:
    if names := list(filter(_PRIME_RL_NAME.search, tensors)):
        raise MissingSetting(
            f"{checkpoint.folder}: holds prime-rl's own LoRA layers ({some(names, 1)}), which no loader applies and "
            "prime-rl does not export from here. Push the adapter that it saved for its inference server instead: "
            f"{checkpoint.run_folder / 'broadcasts' / checkpoint.home.name}"
        )


def as_adapter(
    tensors: _Tensors, model_config: _Config, run_settings: Callable[[], _Config], folder: Path, side_folder: Path
) -> tuple[_Tensors, _Config]:
    """The adapter's tensors and its config. The frozen base weights are left out."""
    saved = json_object(side_folder / ADAPTER_CONFIG) or json_object(folder / "lora_adapter" / ADAPTER_CONFIG)
    adapter = _trained(tensors, saved.get("bias"), model_config.get("vocab_size"), folder)
    base = saved.get("base_model_name_or_path") or model_config.get("_name_or_path") or None
    config = saved or _inferred_config(tensors, adapter, run_settings, folder)
    return adapter, config | {"base_model_name_or_path": base}


def logged_shapes(settings: _Config) -> list[tuple[Any, Any]]:
    """Each rank and alpha that a run's settings give the policy's adapter."""
    # verl then continues that adapter, with the adapter's own settings.
    if settings.get("actor_rollout_ref.model.lora_adapter_path"):
        return []
    ranks = filter(_LOGGED_RANK.fullmatch, sorted(settings, reverse=True))
    return [(settings[key], settings.get(key.removesuffix("rank") + "alpha")) for key in ranks]


def _trained(tensors: _Tensors, bias: object, vocabulary_size: object, folder: Path) -> _Tensors:
    own = {_ADAPTER_NAME.sub("", name): tensor for name, tensor in tensors.items() if _ADAPTER_NAME.search(name)}
    if not own:
        return tensors  # peft has already picked and renamed them.
    rest = {name: tensor for name, tensor in tensors.items() if not _ADAPTER_NAME.search(name)}
    if unknown := [name for name in rest if re.search(r"\.(lora_|modules_to_save|default)", name)]:
        raise InputError(f"{folder}: holds a kind of adapter that hubpub does not convert ({some(unknown)}).")
    trained_bias = {"all": ".bias", "lora_only": ".base_layer.bias"}.get(str(bias))
    for name, tensor in rest.items():
        is_resized = VOCABULARY_MATRIX.search(name) and vocabulary_size not in (None, *tensor.shape[:1])
        if is_resized or (trained_bias and name.endswith(trained_bias)):
            own[name] = tensor
    return own


def _inferred_config(
    tensors: _Tensors, adapter: _Tensors, run_settings: Callable[[], _Config], folder: Path
) -> _Config:
    meta = json_object(folder / META)
    lora_a = {match["module"]: adapter[match.string] for match in filter(None, map(_LORA_A.fullmatch, adapter))}
    ranks = sorted({tensor.shape[0] for tensor in lora_a.values() if tensor.shape})
    if len(ranks) != 1:
        raise MissingSetting(
            f"{folder}: its LoRA matrices have the ranks {some(ranks)}, so their settings cannot be inferred. "
            f"Save peft's config as lora_adapter/{ADAPTER_CONFIG} there."
        )
    if meta.get("lora_alpha") is None:
        meta["lora_alpha"] = next((alpha for rank, alpha in logged_shapes(run_settings()) if rank == ranks[0]), None)
    if type(meta["lora_alpha"]) not in (int, float):
        raise MissingSetting(
            f"{folder}: holds a LoRA adapter, but its alpha is not recorded. Write the run's settings to {META} there, "
            f'as in {{"r": {ranks[0]}, "lora_alpha": 16}}.'
        )
    if meta.get("r", ranks[0]) != ranks[0]:
        raise MissingSetting(f"{folder / META}: gives the rank {meta['r']}, but the weights have {ranks[0]}. Mend it.")
    # Short names, such as q_proj, are usual. They would also match modules that had no adapter, as in a vision tower.
    short = {module.rpartition(".")[2] for module in lora_a}
    is_ambiguous = any(name.split(".")[-2] in short for name in tensors if ".modules_to_save." not in name)
    whole = {name.partition(".modules_to_save.")[0] for name in tensors if ".modules_to_save." in name}
    return {
        "peft_type": "LORA",
        "task_type": meta.get("task_type") or ("SEQ_CLS" if f"{_PREFIX}score" in whole else "CAUSAL_LM"),
        "r": ranks[0],
        "lora_alpha": meta["lora_alpha"],
        "target_modules": sorted(module.removeprefix(_PREFIX) for module in lora_a) if is_ambiguous else sorted(short),
        "modules_to_save": sorted(module.removeprefix(_PREFIX) for module in whole) or None,
        "inference_mode": True,
        **({"lora_bias": True} if any(name.endswith(".lora_B.bias") for name in adapter) else {}),
    }
