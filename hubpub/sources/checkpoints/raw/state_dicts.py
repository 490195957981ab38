"""Pickled state dicts: `.bin` files of whole tensors, and the FSDP saves of verl and EasyR1, with one for each rank."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from hubpub.errors import InputError
from hubpub.formats.torch_save import TorchSave
from hubpub.runtime.parallel import ordered_map
from hubpub.runtime.progress import Advance
from hubpub.sources.checkpoints.raw import objects
from hubpub.sources.checkpoints.raw.objects import attributes, kind_of, piece_of, shape_of
from hubpub.sources.checkpoints.raw.tensors import (
    RawTensor,
    RawWeights,
    Shape,
    SourceFile,
    TensorPiece,
    assembled,
    checked_source,
)
from hubpub.sources.folders import json_object, names_in
from hubpub.wording import some

T = TypeVar("T")
BIN_INDEX = "pytorch_model.bin.index.json"
_BIN_FILE = re.compile(r"pytorch_model(-(?P<number>[0-9]{1,6})-of-(?P<total>[0-9]{1,6}))?\.bin")
_RANK_FILE = re.compile(r"model_world_size_(?P<total>[0-9]{1,6})_rank_(?P<number>[0-9]{1,6})\.pt")


def read_bin_model(folder: Path, advance: Advance) -> RawWeights:
    has_usual_names = any(map(_BIN_FILE.fullmatch, names_in(folder)))
    paths = _complete_set(folder, _BIN_FILE, 1, "shard") if has_usual_names else [folder / "pytorch_model_fsdp.bin"]
    tensors: dict[str, RawTensor] = {}
    sources = []
    for shard, source in ordered_map(lambda path: _read_file(path, _whole, advance), paths):
        if repeated := sorted(shard.keys() & tensors.keys()):
            raise InputError(f"{folder / source.path}: holds {some(repeated)}, which an earlier shard holds too.")
        tensors |= shard
        sources.append(source)
    listed = json_object(folder / BIN_INDEX).get("weight_map") if len(paths) > 1 else None
    if isinstance(listed, dict) and (lacking := sorted(listed.keys() - tensors.keys())):
        raise InputError(f"{folder / BIN_INDEX}: lists {some(lacking)}, which no shard holds.")
    return RawWeights(tensors, sources)


def read_bin_adapter(folder: Path, advance: Advance) -> RawWeights:
    tensors, source = _read_file(folder / "adapter_model.bin", _whole, advance)
    return RawWeights(tensors, [source])


def _read_file(
    path: Path, interpret: Callable[[Any, TorchSave], T], advance: Advance
) -> tuple[dict[str, T], SourceFile]:
    save = objects.read_save(path)
    source = checked_source(path, [save.pickle, *save.storages.values()], advance)
    with objects.expecting_weights(path):
        entries = save.value.entries if kind_of(save.value) == "OrderedDict" else save.value
        if not entries or not all(type(name) is str for name in entries):
            raise ValueError
        return {name: interpret(value, save) for name, value in dict(entries).items()}, source


def _whole(value: Any, save: TorchSave) -> RawTensor:
    piece = piece_of(value, save)
    return RawTensor(piece.dtype, piece.shape, [piece])


class _Local(NamedTuple):
    """What one rank holds of a tensor."""

    dtype: str
    whole_shape: Shape
    pieces: tuple[TensorPiece, ...]
    # For a DTensor: the rank's place in the device mesh, and the tensor's axis that each mesh dimension splits, if any.
    coordinate: Shape = ()
    split_axes: tuple[int | None, ...] = ()
    is_plain: bool = False


def read_fsdp(folder: Path, advance: Advance) -> RawWeights:
    paths = _complete_set(folder, _RANK_FILE, 0, "rank")
    states, sources = zip(*ordered_map(lambda path: _read_file(path, _local, advance), paths), strict=True)
    for path, state in zip(paths, states, strict=True):
        if odd := sorted(state.keys() ^ states[0].keys()):
            raise InputError(f"{path}: does not hold the same tensors as rank 0 ({some(odd)}).")
    # FSDP shards the parameters and leaves buffers plain, except with one rank or in a module that it ignores.
    plain = {name for name, local in states[0].items() if local.is_plain}
    buffers = [name for name in plain if len(plain) < len(states[0]) and not name.endswith((".weight", ".bias"))]
    tensors, differing = {}, []
    for name in list(states[0]):
        ranks: list[_Local] = [state.pop(name) for state in states]
        if len({(rank.dtype, rank.whole_shape, rank.split_axes) for rank in ranks}) > 1:
            raise InputError(f"{folder}: the ranks disagree on the shape, dtype or placement of {name}.")
        pieces = _placed(ranks, paths) if ranks[0].split_axes else [piece for rank in ranks for piece in rank.pieces]
        first: dict[Shape, TensorPiece] = {}
        for piece in filter(lambda piece: math.prod(piece.shape), pieces):
            crcs = {first.setdefault(piece.corner, piece).crc32, piece.crc32}
            differing += [name] if len(crcs - {None}) > 1 else []
        tensors[name] = assembled(name, ranks[0].dtype, ranks[0].whole_shape, first.values(), folder)
    differing = list(dict.fromkeys(differing))
    # Each rank may keep its own counters and statistics, but copies of a parameter are equal.
    if parameters := [name for name in differing if name.endswith(".weight")]:
        raise InputError(f"{folder}: the ranks' copies of {some(parameters)} differ. They may be from different saves.")
    notes = [f"{folder}: the ranks' copies of {some(differing)} differ. The first is published."] if differing else []
    return RawWeights(tensors, list(sources), notes, frozenset(buffers))


def _local(value: Any, save: TorchSave) -> _Local:
    if kind_of(value) != "_rebuild_from_type_v2" or value.arguments[1].name == "Tensor":
        piece = piece_of(value, save)
        return _Local(piece.dtype, piece.shape, (piece,), is_plain=True)
    _, subclass, (_, dtype_name, size, *_), state = value.arguments
    dtype, shape = objects.dtype_of(dtype_name), shape_of(size)
    if subclass.name == "ShardedTensor":
        shards = [attributes(shard.state) for shard in state[0]]
        corners = [shape_of(attributes(shard["metadata"].state)["shard_offsets"]) for shard in shards]
        pieces = (piece_of(shard["tensor"], save, corner) for shard, corner in zip(shards, corners, strict=True))
        return _Local(dtype, shape, tuple(pieces))
    piece, spec = piece_of(attributes(state)["_local_tensor"], save), attributes(state)["_spec"].state
    coordinate = shape_of(spec["mesh"].state["_coordinate_on_dim"])
    axes = tuple(
        None if kind_of(placement) == "Replicate" else range(len(shape))[placement.state["dim"]]
        for placement, _ in zip(spec["placements"], coordinate, strict=True)
    )
    return _Local(dtype, shape, (piece,), coordinate, axes)


def _placed(ranks: list[_Local], paths: list[Path]) -> list[TensorPiece]:
    """Give each rank's piece of a DTensor its corner. torch versions store the mesh differently, so it is inferred."""
    holders: dict[Shape, Path] = {}
    for rank, path in zip(ranks, paths, strict=True):
        if (earlier := holders.setdefault(rank.coordinate, path)) != path:
            raise InputError(f"{path}: has the same place in the device mesh as {earlier.name}, so a rank is repeated.")
    mesh = [max(places) + 1 for places in zip(*holders, strict=True)]
    pieces = []
    for rank in ranks:
        corner, size = [0] * len(rank.whole_shape), list(rank.whole_shape)
        for axis, place, parts in zip(rank.split_axes, rank.coordinate, mesh, strict=True):
            if axis is not None:
                # As `torch.chunk` does: 4 rows over 3 ranks are 2, 2 and 0.
                rows = -(-size[axis] // parts)
                skipped = min(rows * place, size[axis])
                corner[axis], size[axis] = corner[axis] + skipped, min(rows, size[axis] - skipped)
        pieces.append(replace(rank.pieces[0], corner=shape_of(corner)))
    return pieces


def _complete_set(folder: Path, pattern: re.Pattern[str], first: int, noun: str) -> list[Path]:
    """The files in order. `pattern` has the groups `number` and `total`, which a lone file's name may leave empty."""
    found = list(filter(None, map(pattern.fullmatch, names_in(folder))))
    totals = {match["total"]: match.string for match in found}
    if len(totals) > 1:
        raise InputError(
            f"{folder}: mixes the files of different saves ({some(totals.values())}). Remove the stale ones."
        )
    by_number = {int(match["number"] or first): folder / match.string for match in found}
    expected = range(first, first + int(next(iter(totals), None) or 1))
    if missing := [number for number in expected if number not in by_number]:
        raise InputError(
            f"{folder}: {noun} {some(missing)} of {len(expected)} is missing. Copy it here from where it was saved."
        )
    if len(found) > len(expected):
        raise InputError(f"{folder}: has {len(found)} files for {len(expected)} {noun}s. Remove the stale ones.")
    return [by_number[number] for number in expected]
