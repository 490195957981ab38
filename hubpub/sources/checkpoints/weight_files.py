"""Which files of a folder are its weights, and whether they agree with their index."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats.safetensors import Header, read_header
from hubpub.formats.text import read_json
from hubpub.sources.checkpoints.findings import Findings
from hubpub.sources.folders import names_in
from hubpub.wording import count, some

CONFIG = "config.json"
SINGLE = "model.safetensors"
INDEX = "model.safetensors.index.json"
ADAPTER = "adapter_model.safetensors"
ADAPTER_CONFIG = "adapter_config.json"
_SHARD = re.compile(r"model(\.safetensors)?-\d+-of-(?P<total>\d+)\.safetensors")
# The names of all files that a loader might use as a repo's weights, in any format.
LOADABLE = re.compile(
    r"(adapter_|pytorch_)?model(\.safetensors)?(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?|adapter_config\.json"
)


@dataclass(frozen=True)
class WeightFiles:
    # The files of the full model. Empty for an adapter alone.
    model: tuple[str, ...] = ()
    has_adapter: bool = False
    # Tensor name -> shard file. Empty if there is no index.
    weight_map: Mapping[str, str] = field(default_factory=dict)
    # True if there is also a model.safetensors, which a loader would use instead of the shards.
    is_shadowed: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.model, ADAPTER) if self.has_adapter else self.model


def holds_weights(folder: Path) -> bool:
    return any(name in (SINGLE, INDEX, ADAPTER) or _SHARD.fullmatch(name) for name in names_in(folder))


def locate(folder: Path, findings: Findings) -> WeightFiles:
    present = set(names_in(folder))
    has_adapter = ADAPTER in present
    shards = sorted(filter(_SHARD.fullmatch, present))
    weight_map: dict[str, str] = {}
    if INDEX in present:
        with findings.collecting():
            weight_map = _read_index(folder / INDEX)
    elif shards:
        findings.faults.append(f"{folder / INDEX}: missing, so the shards cannot be loaded. Save or copy it again.")
    indexed = sorted(set(weight_map.values()))
    if SINGLE in present and not shards and present.isdisjoint(indexed):
        # transformers deletes old shards when it saves a single file, and leaves their index.
        return WeightFiles((SINGLE,), has_adapter)
    if not (weight_map or shards or has_adapter or INDEX in present):
        others = some(name for name in sorted(present) if name.endswith(".safetensors"))
        hint = f" Loaders do not look for {others}; rename the model's file." if others else " Check the folder."
        findings.faults.append(f"{folder}: no weights here ({SINGLE}, shards with an index, or {ADAPTER}).{hint}")
    for name in sorted(set(indexed or _expected_shards(shards)) - present):
        findings.faults.append(f"{folder / name}: this shard is missing. Save or copy the checkpoint again.")
    model = tuple(name for name in indexed or shards if name in present)
    return WeightFiles(model, has_adapter, weight_map, SINGLE in present and SINGLE not in model)


def read_headers(folder: Path, files: WeightFiles, findings: Findings) -> dict[str, Header]:
    """The header of each weights file that can be read. Faults are added to `findings`."""
    headers = {}
    for name in files.names:
        with findings.collecting():
            headers[name] = read_header(folder / name)
            if not headers[name].tensors:
                findings.faults.append(f"{folder / name}: holds no tensors. Save the model again.")
            if files.weight_map and name != ADAPTER:
                _check_against_index(folder / name, headers[name], files.weight_map, findings)
    return headers


def _read_index(path: Path) -> dict[str, str]:
    index = read_json(path)
    weight_map = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(weight_map, dict) or not weight_map:
        raise InputError(f"{path}: has no weight_map. Save the model again.")
    for name in weight_map.values():
        if not isinstance(name, str) or not re.fullmatch(r"[^/\\]+\.safetensors", name):
            raise InputError(f"{path}: names {name!r}, which is no safetensors file beside it. Save the model again.")
    return weight_map


def _expected_shards(shards: list[str]) -> list[str]:
    """All the shard names that should exist, going by a name such as `model-00001-of-00004.safetensors`."""
    match = _SHARD.fullmatch(shards[0]) if shards else None
    if not match or match[1] or "-00000-" in shards[0] or len(match["total"]) != 5:
        return shards
    return [f"model-{number:05}-of-{match['total']}.safetensors" for number in range(1, int(match["total"]) + 1)]


def _check_against_index(path: Path, header: Header, weight_map: Mapping[str, str], findings: Findings) -> None:
    lacking = [name for name, file in weight_map.items() if file == path.name and name not in header.tensors]
    misplaced = [name for name in header.tensors if weight_map.get(name, path.name) != path.name]
    unlisted = [name for name in header.tensors if name not in weight_map]
    remedy = "The shards and the index may come from different saves; save the model again."
    if lacking:
        what = count(len(lacking), "tensor")
        findings.faults.append(f"{path}: lacks {what} that the index puts there ({some(lacking)}). {remedy}")
    if misplaced:
        findings.faults.append(f"{path}: holds {some(misplaced)}, which the index puts in another shard. {remedy}")
    if unlisted:
        findings.notes.append(f"{path}: holds {some(unlisted)}, which the index does not list.")
