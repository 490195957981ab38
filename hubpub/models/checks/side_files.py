"""Read the files beside the weights: parse them, look for secrets, and rewrite those that need it."""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from hubpub.errors import InputError
from hubpub.formats import strict_json
from hubpub.formats.safetensors import LFS_POINTER, SLICE_BYTES
from hubpub.formats.text import byte_pieces, check_document, readable
from hubpub.models.checks.cleaning import clean, warn_of_paths
from hubpub.models.checks.selection import starts_as_pickle
from hubpub.privacy import secret_scan
from hubpub.privacy.secret_rules import GITHUB_TOKEN, HF_TOKEN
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


@dataclass(frozen=True)
class SideFile:
    blob: Blob
    source_sha256: str
    removed_keys: tuple[str, ...] = ()


def read_side_file(name: str, path: Path, shown: Path, edit: Edit | None, findings: Findings) -> SideFile:
    """Check a file, and return it as it will be published. `edit` changes a JSON object after it is cleaned.

    Findings name `shown`, which differs from `path` for a file that hubpub made.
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
        unchanged = SideFile(Blob(path, file.tell(), sha256), sha256)
    if is_needed(name) and starts_as_pickle(path):
        raise InputError(f"{path}: is a pickle, whatever its name says. Remove it from the folder.")
    secrets = [
        _secret_fault(f"{shown}, line {line}", kind) for kind, line in _secret_lines(path, is_vocabulary).items()
    ]
    findings.faults += secrets
    if content is None:
        return unchanged
    if is_vocabulary:
        parts = json_parts(path, content)
        for key in sorted(parts.keys() - _WORD_PIECE_KEYS) if name == "tokenizer.json" and not secrets else ():
            check_fixed_text(bytes(parts[key]).decode("utf-8", "replace"), f"{path}, under {key}", findings)
        return unchanged
    checked = _checked_json(name, path, content, unchanged, edit)
    published = checked.blob.content if isinstance(checked.blob.content, bytes) else content
    warn_of_paths(published.decode(), shown, findings)
    return checked


def check_fixed_text(text: str, place: str, findings: Findings) -> None:
    """Check text inside a file that is never rewritten."""
    findings.faults += [_secret_fault(place, kind) for kind, _ in secret_scan.find(text)]
    warn_of_paths(text, place, findings)


def _checked_json(name: str, path: Path, content: bytes, unchanged: SideFile, edit: Edit | None) -> SideFile:
    document = _parse(path, content)
    if TOKEN_LISTS.fullmatch(name):
        return unchanged
    if name.endswith("config.json") and not isinstance(document, dict):
        raise InputError(f"{path}: is not a JSON object. Restore the file.")
    before = json.dumps(document, sort_keys=True)
    removed = tuple(clean(name, document, path.parent))
    if edit and isinstance(document, dict):
        edit(document)
        removed = tuple(key for key in removed if key not in document)
    if not name.endswith("config.json"):
        rewritten = strict_json.dumps(document)
        is_same = json.dumps(json.loads(rewritten), sort_keys=True) == before
    else:
        # Some configs need their bare Infinity (Mamba's time_step_limit), so they are not made strict.
        rewritten = (json.dumps(document, indent=2, ensure_ascii=False) + "\n").encode("utf-8", "backslashreplace")
        is_same = json.dumps(document, sort_keys=True) == before
    return unchanged if is_same else SideFile(Blob.of_bytes(rewritten), unchanged.source_sha256, removed)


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


def _secret_lines(path: Path, is_vocabulary: bool) -> dict[str, int]:
    found: dict[str, int] = {}
    tail, line = b"", 1
    for piece in byte_pieces(path, SLICE_BYTES):
        # The file may be binary, so it is not decoded. Dropping zero bytes makes a secret in UTF-16 read as ASCII.
        data = tail + piece.replace(b"\0", b"")
        for offset in sorted(secret_scan.clue_search().find(data)[0]):
            start = max(offset - _AROUND_CLUE, 0)
            rest = _REST_OF_WORD.match(data, offset + _AROUND_CLUE)
            for kind, at in secret_scan.find(data[start : rest.end() if rest else None].decode("latin-1")):
                # A match at the very start of a window may be the middle of a longer word.
                if (at or not (start or tail)) and (not is_vocabulary or kind in _NEVER_A_WORD_PIECE):
                    found.setdefault(kind, line + data.count(b"\n", 0, start + at))
        tail = data[-2 * _AROUND_CLUE - _LONGEST_WORD :]
        line += data.count(b"\n", 0, len(data) - len(tail))
    return found


def _secret_fault(place: object, kind: str) -> str:
    return f"{place}: holds a secret ({kind}). Take it out of the file, and revoke it."
