"""verl never merges a LoRA adapter when it saves, so the whole weights in such a step are the untrained base."""

from pathlib import Path

from hubpub.sources.checkpoints.weight_files import ADAPTER, holds_weights

_SIGNS = ("lora_train_meta.json", "lora_adapter", "huggingface/adapter")
# A shard begins with its tensors' names.
_NAMES_BYTES = 2**20


def holds_lora_base(folder: Path) -> bool:
    return any(map(_is_lora_base, {folder.absolute(), folder.resolve()}))


def _is_lora_base(folder: Path) -> bool:
    if folder.name != "huggingface" or not holds_weights(folder) or (folder / ADAPTER).exists():
        return False
    has_sign = any((folder.parent / name).exists() for name in _SIGNS)
    return has_sign or any(map(_names_lora, folder.parent.glob("model_world_size_*_rank_0.pt")))


def _names_lora(shard: Path) -> bool:
    try:
        with shard.open("rb") as file:
            return b".lora_A." in file.read(_NAMES_BYTES)
    except OSError:
        return False
