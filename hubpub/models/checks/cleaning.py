"""Take training leftovers and local paths out of JSON documents."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hubpub.privacy import local_paths
from hubpub.privacy.hub_ids import is_hub_id
from hubpub.sources.checkpoints.findings import Findings

_DTYPE_KEYS = ("dtype", "torch_dtype")
_PATH_KEY = re.compile(r"(^|_)(paths?|files?|dir|directory|folder|checkpoint)$")
# Values under these keys are the model's own text, and are kept even if they look like paths.
_VERBATIM_KEY = re.compile(r"tokens?$|tokens_decoder|2label|label2|stop_|pattern|regex|_modules$|weight_map")
# A prompt may mention a path, so under these keys a value is removed only if all of it is a personal path.
_PROSE_KEY = re.compile(r"template|prompt|label|message|instruction")


def clean(name: str, document: Any, folder: Path) -> list[str]:
    """Edit the document of the file `name` in place, and return the dotted keys that were removed."""
    removed = list(_remove_paths(document, "", folder))
    if isinstance(document, dict):
        for key in _leftovers(name, document):
            *outer, last = key.split(".")
            del (document[outer[0]] if outer else document)[last]
            removed.append(key)
    return sorted(removed)


def warn_of_paths(text: str, place: object, findings: Findings) -> None:
    """Warn of a personal path in text that cannot be cleaned without changing the model or its weights file."""
    if local_paths.holds_personal_path(text):
        findings.notes.append(f"{place}: seems to hold a local path, which is published as it is.")


def set_dtype(config: dict[str, Any], dtype: str) -> None:
    if config.keys().isdisjoint(_DTYPE_KEYS):
        # transformers 4 reads `torch_dtype`, which later versions call `dtype`.
        config["torch_dtype" if str(config.get("transformers_version")).startswith("4.") else "dtype"] = dtype
    _replace_dtype(config, dtype)


def _replace_dtype(config: dict[str, Any], dtype: str) -> None:
    """Set the dtype in nested configs too, because a multimodal model loads each part from its own config."""
    for key, value in config.items():
        if key in _DTYPE_KEYS:
            config[key] = dtype
        elif key.endswith(("config", "encoder", "decoder")) and isinstance(value, dict):
            _replace_dtype(value, dtype)


def _leftovers(name: str, document: dict[str, Any]) -> list[str]:
    if name == "tokenizer_config.json":
        keys: list[str] = [key for key in ("is_local", "local_files_only") if key in document]
        # TRL sets both sides to "left" for training. Left padding alone is kept, since many base models choose it.
        sides = ["padding_side", "truncation_side"]
        return keys + sides if all(document.get(side) == "left" for side in sides) else keys
    if name == "generation_config.json" and document.get("_from_model_config"):
        return ["use_cache"] if document.get("use_cache") is False else []
    if name != "config.json":
        return []
    keys = [key for key in ("gradient_checkpointing", "_gradient_checkpointing") if document.get(key) is True]
    parts = {"": document, "text_config.": document.get("text_config")}
    # A model with remote code (`auto_map`) may really not support a cache, so it keeps `use_cache: false`.
    for prefix, part in parts.items() if "auto_map" not in document else ():
        if isinstance(part, dict) and part.get("use_cache") is False:
            keys.append(f"{prefix}use_cache")
    return keys


def _remove_paths(value: Any, prefix: str, folder: Path) -> Iterator[str]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _remove_paths(item, f"{prefix}{index}.", folder)
    elif isinstance(value, dict):
        for key in [key for key in value if not _VERBATIM_KEY.search(key) or _PATH_KEY.search(key)]:
            if _is_local(prefix, key, value[key], folder) or local_paths.is_path(key):
                del value[key]
                yield prefix + ("<path>" if local_paths.is_path(key) else key)
            else:
                yield from _remove_paths(value[key], f"{prefix}{key}.", folder)


def _is_local(prefix: str, key: str, value: Any, folder: Path) -> bool:
    if isinstance(value, list):
        return any(_is_local(prefix, key, item, folder) for item in value)
    if not isinstance(value, str) or not value:
        return False
    if key.endswith("name_or_path"):
        return not is_hub_id(value, folder)
    if _PATH_KEY.search(key) and local_paths.is_rooted(value):
        return True
    if _PROSE_KEY.search(prefix + key):
        return local_paths.is_personal_path(value)
    return local_paths.is_path(value) or local_paths.holds_personal_path(value)
