"""torch.distributed checkpoints. `.metadata` names a byte range for each chunk, which holds a whole `torch.save`."""

from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from typing import Any

from hubpub.errors import InputError
from hubpub.formats import inert_pickle
from hubpub.formats.text import readable
from hubpub.formats.torch_save import ZipEntry
from hubpub.runtime.parallel import ordered_map
from hubpub.runtime.progress import Advance
from hubpub.sources.checkpoints.raw import objects
from hubpub.sources.checkpoints.raw.objects import attributes, kind_of, shape_of
from hubpub.sources.checkpoints.raw.tensors import RawWeights, TensorPiece, assembled, checked_source
from hubpub.wording import some

METADATA = ".metadata"
_TENSOR = "TensorStorageMetadata"


def read(folder: Path, advance: Advance) -> RawWeights:
    members: dict[Path, list[ZipEntry]] = defaultdict(list, {folder / METADATA: []})
    pieces: dict[str, list[TensorPiece]] = defaultdict(list)
    tensors = {}
    with objects.expecting_weights(folder / METADATA):
        metadata = _metadata(folder / METADATA)
        names, others = _weight_names(metadata)
        for index, path, part in _chunks(metadata, folder):
            if index["fqn"] in names:
                save = objects.read_save(path, part)
                members[path] += [save.pickle, *save.storages.values()]
                pieces[index["fqn"]].append(objects.piece_of(save.value, save, shape_of(index["offset"])))
        for key, name in names.items():
            entry = attributes(metadata["state_dict_metadata"][key].state)
            dtype = objects.dtype_of(entry["properties"].state[0])
            tensors[name] = assembled(name, dtype, shape_of(entry["size"]), pieces[key], folder)
    sources = ordered_map(lambda path: checked_source(path, members[path], advance), sorted(members))
    notes = [f"{folder}: {some(others)} lie outside the model, and are left out."] if others else []
    return RawWeights(tensors, list(sources), notes)


def _metadata(path: Path) -> Any:
    with readable(path), path.open("rb") as file:
        try:
            return inert_pickle.load(file.read(objects.MAX_PICKLE_BYTES), objects.is_known).state
        except inert_pickle.BadPickle as error:
            raise InputError(f"{path}: {error}.") from None


def _weight_names(metadata: Any) -> tuple[dict[str, str], list[str]]:
    """The model's name for each of its tensors, by the checkpoint's key, and the keys of other weights.

    accelerate saves `{"model": weights}`, and others nest that deeper, beside the optimizer's state.
    """
    entries, nesting = metadata["state_dict_metadata"], metadata["planner_data"]
    paths = {key: nesting[key] if nesting else (key,) for key in entries if kind_of(entries[key]) == _TENSOR}
    # `.metadata` has no CRC, but it spells each name twice.
    if any(".".join(map(str, path)) != key for key, path in paths.items()):
        raise ValueError
    parents = {path[:-1] for path in paths.values()}
    (parent,) = [one for one in parents if one[-1:] == ("model",)] or [one for one in parents if parents == {()}]
    names = {key: str(path[-1]) for key, path in paths.items() if path[:-1] == parent}
    return names, [key for key in paths if key not in names and key.endswith(".weight")]


def _chunks(metadata: Any, folder: Path) -> list[tuple[Any, Path, range]]:
    """Each chunk's index, file and bytes. `.metadata` has no CRC, so its parts are checked against each other."""
    chunks = [(index.state, *_byte_range(folder, stored.state)) for index, stored in metadata["storage_data"].items()]
    # A damaged range may hold another chunk of the same shape, such as the optimizer's, whose own CRC is sound.
    ranges = sorted((path.name, part.start, part.stop) for _, path, part in chunks if part)
    for (name, _, stop), (next_name, next_start, _) in pairwise(ranges):
        if name == next_name and next_start < stop:
            raise InputError(f"{folder / METADATA}: is damaged, as it puts two chunks in the same bytes of {name}.")
    # Only a tensor's chunk has an offset. A tensor that lost its entry would be left out in silence.
    for index, _, _ in chunks:
        if index.get("offset") is not None and kind_of(metadata["state_dict_metadata"][index["fqn"]]) != _TENSOR:
            raise ValueError
    return chunks


def _byte_range(folder: Path, stored: dict[str, Any]) -> tuple[Path, range]:
    name, (start, size) = stored["relative_path"], shape_of([stored["offset"], stored["length"]])
    if stored.get("transform_descriptors") or Path(name).name != name or not name.endswith(".distcp"):
        raise InputError(f"{folder}: its chunks are compressed, or lie outside the folder.")
    return folder / name, range(start, start + size)
