"""Write raw weights as safetensors, in the form that transformers or peft would have saved them."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from hubpub.formats import strict_json
from hubpub.formats.safetensors import Tensor, encode_header
from hubpub.run import Row
from hubpub.runtime import progress
from hubpub.runtime.parallel import ordered_map
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.converters import RawLayout
from hubpub.sources.checkpoints.fingerprint import weight_files
from hubpub.sources.checkpoints.model_files import GENERATION_CONFIG, VALUE_HEAD
from hubpub.sources.checkpoints.raw import distributed, lora, state_dicts
from hubpub.sources.checkpoints.raw.tensors import WIDTHS, MissingSetting, RawTensor, RawWeights, SourceFile
from hubpub.sources.checkpoints.weight_files import ADAPTER, ADAPTER_CONFIG, CONFIG, INDEX
from hubpub.sources.folders import json_object
from hubpub.wording import some

# A model is cut into about eight shards within these sizes, so that several cores can write and check it.
SHARD_BYTES = (500 * 10**6, 5 * 10**9)
_READERS = {
    "fsdp_shards": state_dicts.read_fsdp,
    "torch_distributed": distributed.read,
    "pytorch_bin": state_dicts.read_bin_model,
    "adapter_bin": state_dicts.read_bin_adapter,
}
_TIED_PAIR = ("model.embed_tokens.weight", "lm_head.weight")
# `save_pretrained` splits fused experts and renames the parts of multimodal models. A state dict has not had that done.
_IN_MEMORY_NAME = re.compile(r"\.experts\.(gate_up_proj|down_proj)$|^model\.(language_model|visual|vision_tower)\.")
_SAVED_WITH_FUSED_EXPERTS = ("gpt_oss", "llama4", "llama4_text")


@dataclass(frozen=True)
class Merged:
    # Holds the weights, and their index or the adapter's config.
    folder: Path
    layout: RawLayout
    sources: list[SourceFile]
    # The files that were used up, which are neither published nor listed as left out.
    source_paths: set[Path]
    # Files to publish that are not in the side folder: the index or the adapter's config, and a value head.
    more_files: dict[str, Path]
    notes: list[str]
    buffers: frozenset[str]


def side_folder(checkpoint: Checkpoint) -> Path:
    """The folder with the config and tokenizer. verl puts them below its shards, and the Trainer above them."""
    folder = checkpoint.folder
    full = Path(os.path.abspath(folder))  # noqa: PTH100 (`home` follows no link either)
    above = [parent for parent in full.parents if parent.is_relative_to(checkpoint.home)]
    candidates = [folder / "huggingface", folder, *above]
    has_config = (path for path in candidates if (path / CONFIG).exists() or (path / ADAPTER_CONFIG).exists())
    return next(has_config, folder / "huggingface" if (folder / "huggingface").is_dir() else candidates[-1])


def merge(checkpoint: Checkpoint, layout: RawLayout, run_settings: Callable[[], Row], target: Path) -> Merged:
    """Write the checkpoint's weights into the new folder `target`."""
    folder, beside, raw = checkpoint.folder, side_folder(checkpoint), _read(checkpoint, layout)
    config, notes = json_object(beside / CONFIG), list(raw.notes)
    documents: dict[str, object] = {}
    lora.refuse_prime_rl(raw.tensors, checkpoint)
    if is_adapter := lora.is_wrapped(raw.tensors) or layout == "adapter_bin":
        adapter, settings = lora.as_adapter(raw.tensors, config, run_settings, folder, beside)
        files, documents[ADAPTER_CONFIG] = {ADAPTER: adapter}, settings
    else:
        if not (beside / CONFIG).exists():
            raise MissingSetting(f"{beside / CONFIG}: missing. Copy it there from the base model, with the tokenizer.")
        tensors = _without_tied_head(raw.tensors) if config.get("tie_word_embeddings") is True else raw.tensors
        groups = list(_shards(tensors))
        files = {f"model-{n:05}-of-{len(groups):05}.safetensors": group for n, group in enumerate(groups, 1)}
        documents[INDEX] = {
            "metadata": {"total_size": sum(tensor.size for tensor in tensors.values())},
            "weight_map": dict(sorted((name, file) for file, group in files.items() for name in group)),
        }
        is_saved_so = config.get("model_type") in _SAVED_WITH_FUSED_EXPERTS
        if not is_saved_so and (odd := list(filter(_IN_MEMORY_NAME.search, tensors))):
            notes.append(
                f"{folder}: tensors keep the names that they had in training, such as {some(odd, 1)}. The transformers "
                "version that trained them loads these, but vLLM and other versions may not."
            )
    target.mkdir()
    for name, document in documents.items():
        (target / name).write_bytes(strict_json.dumps(document))
    total = sum(tensor.size for group in files.values() for tensor in group.values())
    with progress.task(f"Converting {checkpoint.source}", total) as advance:
        list(ordered_map(lambda name: _write(target / name, files[name], advance), files))
    paths = {folder / name for name in (state_dicts.BIN_INDEX, *(source.path for source in raw.sources))}
    # These describe the base model. Beside an adapter, transformers would look for that model's weights.
    paths |= {beside / CONFIG, beside / GENERATION_CONFIG} if is_adapter else set()
    more = {name: target / name for name in documents}
    more |= {VALUE_HEAD: folder / VALUE_HEAD} if (folder / VALUE_HEAD).exists() else {}
    return Merged(target, layout, raw.sources, paths, more, notes, raw.buffers)


def _read(checkpoint: Checkpoint, layout: RawLayout) -> RawWeights:
    folder = checkpoint.folder
    paths = [path for path in weight_files(checkpoint) if path.parent == folder]
    if checkpoint.mirror:
        checkpoint.mirror.fetch([*paths, folder / distributed.METADATA, folder / lora.META])
    total = sum(path.stat().st_size for path in paths if path.exists())
    with progress.task(f"Reading {checkpoint.source}", total) as advance:
        return _READERS[layout](folder, advance)


def _without_tied_head(tensors: dict[str, RawTensor]) -> dict[str, RawTensor]:
    """A head that differs from the embedding stays, for the checks to report."""
    embedding, head = map(tensors.get, _TIED_PAIR)
    if not embedding or not head or (embedding.dtype, embedding.shape) != (head.dtype, head.shape):
        return tensors
    if embedding == head or all(bytes(a) == bytes(b) for a, b in zip_longest(embedding.blocks(), head.blocks())):
        return {name: tensor for name, tensor in tensors.items() if name != _TIED_PAIR[1]}
    return tensors


def _shards(tensors: Mapping[str, RawTensor]) -> Iterator[dict[str, RawTensor]]:
    """Groups of tensors. They go by name, so that the same weights give the same files however they were saved."""
    limit = min(max(sum(tensor.size for tensor in tensors.values()) // 8, SHARD_BYTES[0]), SHARD_BYTES[1])
    group: dict[str, RawTensor] = {}
    size = 0
    for name in sorted(tensors):
        if group and size + tensors[name].size > limit:
            yield group
            group, size = {}, 0
        group[name] = tensors[name]
        size += tensors[name].size
    yield group


def _write(path: Path, tensors: Mapping[str, RawTensor], advance: progress.Advance) -> None:
    layout, offset = {}, 0
    # Wider dtypes come first, so that each tensor is aligned.
    for name, tensor in sorted(tensors.items(), key=lambda item: (-WIDTHS[item[1].dtype], item[0])):
        layout[name] = Tensor(tensor.dtype, tensor.shape, (offset, offset + tensor.size))
        offset += tensor.size
    with path.open("wb") as file:
        file.write(encode_header({"format": "pt"}, layout))
        for name in layout:
            for block in tensors[name].blocks():
                advance(file.write(block))
