"""Read the files beside the weights: parse them, look for secrets, and take out training leftovers and local paths."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from hubpub.errors import InputError
from hubpub.formats import strict_json
from hubpub.formats.safetensors import LFS_POINTER, SLICE_BYTES
from hubpub.formats.text import byte_pieces, check_document, readable
from hubpub.models.checks.selection import starts_as_pickle
from hubpub.privacy import local_paths, secret_scan
from hubpub.privacy.hub_ids import is_hub_id
from hubpub.privacy.secret_rules import GITHUB_TOKEN, HF_TOKEN, HOME_FOLDER
from hubpub.runtime.blob import Blob
from hubpub.sources.checkpoints.findings import Findings
from hubpub.sources.checkpoints.model_files import TOKEN_LISTS, VOCABULARY, is_needed

# The only secrets looked for in a vocabulary. The other patterns can match by chance among so many word pieces.
_NEVER_A_WORD_PIECE = (HF_TOKEN, GITHUB_TOKEN)
_WORD_PIECE_KEYS = {"model", "normalizer"}
_AROUND_CLUE = 512
# A JWT may be longer than that, so a window goes on to the end of its last word.
_LONGEST_WORD = 2**14
_REST_OF_WORD = re.compile(rb"[\w.-]{0,%d}" % _LONGEST_WORD)
Edit = Callable[[dict[str, Any]], None]
_DTYPE_KEYS = ("dtype", "torch_dtype")
_PATH_KEY = re.compile(r"(^|_)(paths?|files?|dir|directory|folder|checkpoint)$")
# Values under these keys are the model's own text, and are kept even if they look like paths.
_VERBATIM_KEY = re.compile(r"tokens?$|tokens_decoder|2label|label2|stop_|pattern|regex|_modules$|weight_map")
# A prompt may mention a path, so under these keys a value is removed only if all of it is a personal path.
_PROSE_KEY = re.compile(r"template|prompt|label|message|instruction")


def read_side_file(
    name: str, path: Path, shown: Path, edit: Edit | None, findings: Findings
) -> tuple[Blob, str, list[str]]:
    """Check a file. Return it as it will be published, the source's SHA-256, and the keys that were removed.

    `edit` changes a JSON object after it is cleaned. Findings name `shown`, which differs for a file that hubpub made.
    """
    is_vocabulary = bool(VOCABULARY.fullmatch(name))
    if name.endswith(".json"):
        check_document(path)
    with readable(path), path.open("rb") as file:
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            raise InputError(f"{path}: is a Git LFS pointer, not the file. Run `git lfs pull` in its repo.")
        file.seek(0)
        content = file.read() if name.endswith(".json") else None
        sha256 = (hashlib.file_digest(file, "sha256") if content is None else hashlib.sha256(content)).hexdigest()
        blob, removed = Blob(path, file.tell(), sha256), list[str]()
    if is_needed(name) and starts_as_pickle(path):
        raise InputError(f"{path}: is a pickle, whatever its name says. Remove it from the folder.")
    secrets = [_secret_fault(f"{shown}, line {line}", kind) for kind, line in _secret_lines(name, path).items()]
    findings.faults += secrets
    if content is not None and is_vocabulary:
        parts = json_parts(path, content)
        for key in sorted(parts.keys() - _WORD_PIECE_KEYS) if name == "tokenizer.json" and not secrets else ():
            check_fixed_text(bytes(parts[key]).decode("utf-8", "replace"), f"{path}, under {key}", findings)
    elif content is not None:
        document = _parse(path, content)
        if not TOKEN_LISTS.fullmatch(name) and (changed := _rewritten(name, path, document, edit)):
            content, removed = changed
            blob = Blob.of_bytes(content)
        _check_paths(content.decode(), shown, findings)
    return blob, sha256, removed


def check_fixed_text(text: str, place: str, findings: Findings) -> None:
    """Check text inside a file that is never rewritten."""
    findings.faults += [_secret_fault(place, kind) for kind, _ in secret_scan.find(text)]
    _check_paths(text, place, findings)


def _rewritten(name: str, path: Path, document: Any, edit: Edit | None) -> tuple[bytes, list[str]] | None:
    """The cleaned file and the dotted keys that were removed, or None if it needs no change."""
    if name.endswith("config.json") and not isinstance(document, dict):
        raise InputError(f"{path}: is not a JSON object. Restore the file.")
    before = json.dumps(document, sort_keys=True)
    removed = list(_remove_paths(document, "", path.parent))
    for key in _leftovers(name, document) if isinstance(document, dict) else ():
        *outer, last = key.split(".")
        del (document[outer[0]] if outer else document)[last]
        removed.append(key)
    if edit and isinstance(document, dict):
        edit(document)
        removed = [key for key in removed if key not in document]
    if not name.endswith("config.json"):
        rewritten = strict_json.dumps(document)
        is_same = json.dumps(json.loads(rewritten), sort_keys=True) == before
    else:
        # Some configs need their bare Infinity (Mamba's time_step_limit), so they are not made strict.
        rewritten = (json.dumps(document, indent=2, ensure_ascii=False) + "\n").encode("utf-8", "backslashreplace")
        is_same = json.dumps(document, sort_keys=True) == before
    return None if is_same else (rewritten, sorted(removed))


def json_parts(path: Path | str, content: bytes) -> dict[str, msgspec.Raw]:
    """Split a JSON object into raw values. This checks the syntax, without the memory that a large tokenizer takes."""
    try:
        return msgspec.json.decode(content, type=dict[str, msgspec.Raw])
    except (msgspec.MsgspecError, ValueError, RecursionError):
        _parse(path, content)
        return {}


def _parse(path: Path | str, content: bytes) -> Any:
    """Parse JSON the way transformers does: as UTF-8 with no byte order mark."""
    try:
        return json.loads(content.decode())
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}). Mend the file.") from None
    except (ValueError, RecursionError):
        raise InputError(f"{path}: not valid JSON in UTF-8. Mend the file.") from None


def _secret_lines(name: str, path: Path) -> dict[str, int]:
    found: dict[str, int] = {}
    # A JSON file is checked for the home folder once its paths are taken out.
    is_vocabulary, with_home = VOCABULARY.fullmatch(name), not name.endswith(".json")
    tail, line = b"", 1
    for piece in byte_pieces(path, SLICE_BYTES):
        # The file may be binary, so it is not decoded. Dropping zero bytes makes a secret in UTF-16 read as ASCII.
        data = tail + piece.replace(b"\0", b"")
        for offset in sorted(secret_scan.clue_search().find(data)[0]):
            start = max(offset - _AROUND_CLUE, 0)
            rest = _REST_OF_WORD.match(data, offset + _AROUND_CLUE)
            window = data[start : rest.end() if rest else None].decode("latin-1")
            for kind, at in secret_scan.find(window, with_home=with_home):
                # A match at the very start of a window may be the middle of a longer word.
                if (at or not (start or tail)) and (not is_vocabulary or kind in _NEVER_A_WORD_PIECE):
                    found.setdefault(kind, line + data.count(b"\n", 0, start + at))
        tail = data[-2 * _AROUND_CLUE - _LONGEST_WORD :]
        line += data.count(b"\n", 0, len(data) - len(tail))
    return found


def _secret_fault(place: object, kind: str) -> str:
    if kind == HOME_FOLDER:
        return f"{place}: names your home folder, which says who you are. Take it out of the file."
    return f"{place}: holds a secret ({kind}). Take it out of the file, and revoke it."


def _check_paths(text: str, place: object, findings: Findings) -> None:
    """For text that cannot be cleaned without changing the model or its weights file."""
    if any(kind == HOME_FOLDER for kind, _ in secret_scan.find(text, with_home=True)):
        findings.faults.append(_secret_fault(place, HOME_FOLDER))
    elif local_paths.holds_personal_path(text):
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
