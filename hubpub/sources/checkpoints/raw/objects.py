"""The meaning of the objects in torch's pickles. They are inert records here: nothing is imported or called."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from hubpub.errors import InputError
from hubpub.formats import torch_save
from hubpub.formats.inert_pickle import GlobalName, PickledObject
from hubpub.formats.torch_save import TorchSave
from hubpub.sources.checkpoints.raw.tensors import WIDTHS, Shape, TensorPiece

MAX_PICKLE_BYTES = 256 * 2**20
_DTYPES = {
    name: dtype
    for dtype, names in {
        "F64": ("float64", "DoubleStorage"),
        "F32": ("float32", "FloatStorage"),
        "F16": ("float16", "HalfStorage"),
        "BF16": ("bfloat16", "BFloat16Storage"),
        "F8_E4M3": ("float8_e4m3fn",),
        "F8_E5M2": ("float8_e5m2",),
        "I64": ("int64", "LongStorage"),
        "I32": ("int32", "IntStorage"),
        "I16": ("int16", "ShortStorage"),
        "I8": ("int8", "CharStorage"),
        "U8": ("uint8", "ByteStorage"),
        "BOOL": ("bool", "BoolStorage"),
    }.items()
    for name in names
}
# By top-level package, because torch moves classes between modules. Any other name may change what the bytes mean.
_KNOWN = {
    "collections": {"OrderedDict"},
    "pathlib": {"PosixPath"},
    "__builtin__": {"getattr"},
    "torch": {
        *_DTYPES,
        *("Size", "device", "Tensor", "UntypedStorage", "_get_layout", "_rebuild_from_type_v2", "_rebuild_parameter"),
        *("_rebuild_tensor_v2", "_rebuild_tensor_v3", "_rebuild_wrapper_subclass"),
        *("DeviceMesh", "_MeshLayout", "_FlatLayout", "DTensor", "DTensorSpec", "TensorMeta", "ShardOrderEntry"),
        *("Shard", "Replicate", "ShardedTensor", "ShardedTensorMetadata", "ShardMetadata", "ChunkShardingSpec"),
        *("TensorProperties", "MEM_FORMAT_ENCODING", "_MEM_FORMAT_ENCODING", "_remote_device"),
        *("Metadata", "MetadataIndex", "StorageMeta", "_StorageInfo"),
        *("TensorStorageMetadata", "BytesStorageMetadata", "ChunkStorageMetadata"),
    },
}


def is_known(name: GlobalName) -> bool:
    return name.name in _KNOWN.get(name.module.partition(".")[0], ())


def read_save(path: Path, part: range | None = None) -> TorchSave:
    return torch_save.read(path, MAX_PICKLE_BYTES, part=part, is_known=is_known)


@contextmanager
def expecting_weights(path: Path) -> Iterator[None]:
    """Readers index into the records freely. A record of another form than they expect ends here."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError):
        raise InputError(f"{path}: does not hold tensors in a layout that hubpub knows.") from None


def kind_of(value: Any) -> str | None:
    return value.kind.name if isinstance(value, PickledObject) and isinstance(value.kind, GlobalName) else None


def attributes(state: Any) -> Any:
    """An object's state. A class with `__slots__` pickles it as a pair, with the slots second."""
    return (state[0] or {}) | state[1] if type(state) is tuple else state


def dtype_of(name: GlobalName) -> str:
    return _DTYPES[name.name]


def shape_of(value: Any) -> Shape:
    numbers = tuple(value.arguments[0] if kind_of(value) == "Size" else value)
    if not all(type(number) is int and 0 <= number < 2**48 for number in numbers) or len(numbers) > 16:
        raise ValueError
    return _interned(numbers)


@lru_cache(4096)
def _interned(shape: Shape) -> Shape:
    return shape


def piece_of(value: Any, save: TorchSave, corner: Shape | None = None) -> TensorPiece:
    """Where a plain tensor's bytes are. `corner` is its place in a larger tensor."""
    if kind_of(value) == "_rebuild_parameter":
        value = value.arguments[0]
    function, arguments = value.kind, value.arguments
    if function.name == "_rebuild_from_type_v2":
        function, _, arguments, _ = arguments
    storage, offset, shape, strides, _, _, *more = arguments
    _, storage_type, key, _, _ = storage.arguments[0]
    dtype = dtype_of({"_rebuild_tensor_v2": [storage_type], "_rebuild_tensor_v3": more}[function.name][0])
    member, width, (offset,) = save.storages[key], WIDTHS[dtype], shape_of([offset])
    shape, strides = shape_of(shape), shape_of(strides)
    size, last = math.prod(shape) * width, offset + sum((n - 1) * by for n, by in zip(shape, strides, strict=True))
    # A dict among the last arguments marks a negated view. With strides of 0, a small file could declare any size.
    if any(type(flags) is dict and flags for flags in more) or (size and (last + 1) * width > member.size):
        raise ValueError
    if size > max(member.size, 2**26):
        raise ValueError
    crc32 = member.crc32 if size == member.size and member.crc32 else None
    return TensorPiece(
        save.path, member.start + offset * width, dtype, shape, strides, corner or shape_of([0] * len(shape)), crc32
    )
