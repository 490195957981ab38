"""A Trainer run's settings: its training arguments, and what its saved model and card say."""

import re
from pathlib import Path
from typing import Any

from hubpub.errors import InputError
from hubpub.formats import torch_save
from hubpub.formats.inert_pickle import GlobalName, PickledObject
from hubpub.formats.recording import ADAPTER_KEYS
from hubpub.formats.text import head, read_json
from hubpub.run import Reading, Row
from hubpub.sources.folders import json_object

_MAX_BYTES = 2**20
_MAX_DEPTH, _MAX_VALUES = 6, 50_000
_VERSION_LINE = re.compile(rb"(?m)^- (TRL|Transformers|Pytorch|Datasets|Tokenizers|PEFT):? ([\w.+]+)\r?$")
_DATASET_LINE = re.compile(rb"(?m)^datasets:\s*(?:- *)?['\"]?([\w./-]+)")
# The Trainer works these out at each launch, and a tracker's copy of the arguments lacks them.
_NO_SETTINGS = ("distributed_state", "mixed_precision")


def pickled_arguments(path: Path, reading: Reading) -> Row:
    """The training arguments as JSON values, with the Hub token among them. Empty if the file cannot be read."""
    try:
        # Early LLaMA-Factory wrote JSON under this name.
        is_json = head(path).lstrip().startswith(b"{")
        saved = read_json(path) if is_json else torch_save.read(path, _MAX_BYTES).value
        arguments = _Unpacker().plain(saved, _MAX_DEPTH)
    except InputError as error:
        if path.exists():
            reading.note(f"{error} Its hyperparameters are not published.")
        return {}
    return (
        {key: value for key, value in arguments.items() if key not in _NO_SETTINGS} if type(arguments) is dict else {}
    )


def model_settings(model_files: list[Path]) -> Row:
    """The library versions, the training data's name and the adapter's shape."""
    settings: Row = {}
    for path in model_files:
        if path.name == "config.json":
            settings.setdefault("transformers_version", json_object(path).get("transformers_version"))
        elif path.name == "adapter_config.json":
            settings["peft_config"] = {key: value for key, value in json_object(path).items() if key in ADAPTER_KEYS}
        else:
            card = head(path)
            settings |= {
                f"{name.decode().lower()}_version": text.decode() for name, text in _VERSION_LINE.findall(card)
            }
            if dataset := _DATASET_LINE.search(card):
                settings["dataset_name"] = dataset[1].decode()
    return settings


class _Unpacker:
    """Counts the values that it makes, since a pickle can refer to one list any number of times."""

    def __init__(self) -> None:
        self._left = _MAX_VALUES

    def plain(self, value: Any, depth: int) -> Any:
        self._left -= 1
        if isinstance(value, bool | int | float | str):
            return value
        if not depth or self._left < 0 or isinstance(value, GlobalName):
            return None
        if isinstance(value, PickledObject):
            return self.plain(_content(value), depth - 1)
        if isinstance(value, dict):
            public = ((key, item) for key, item in value.items() if type(key) is str and not key.startswith("_"))
            return {key: self.plain(item, depth - 1) for key, item in public}
        return [self.plain(item, depth - 1) for item in value] if isinstance(value, list | tuple) else None


def _content(pickled: PickledObject) -> Any:
    """A dataclass's fields, or an enum's value. Python 3.11 pickles some enums as `getattr(class, name)`."""
    match pickled.arguments:
        case (GlobalName(), str(name)):
            return name.lower()
        case (str() | int() as value,) if not pickled.state:
            return value
    return pickled.state if type(pickled.state) is dict else pickled.entries or pickled.items or None
