"""Tell Hub ids from local paths, which trainers record under the same keys."""

import os
import re
from pathlib import Path

from hubpub.privacy.local_paths import last_part

_PART = r"\w(?:[\w.-]{0,94}\w)?"
_ID = re.compile(rf"(?!.*(?:--|\.\.))(?:{_PART}/)?{_PART}", re.ASCII)
# The Hub still resolves these names from before it had namespaces.
_WITHOUT_NAMESPACE = re.compile(
    r"(distil)?gpt2(-(medium|large|xl))?|t5-(small|base|large|3b|11b)"
    r"|(distil|xlm-|al)?(ro)?bert(a)?-(base|large)(-multilingual)?(-(un)?cased|-v[12])?"
)
_FOLDER_WORDS = re.compile(
    r"((\w+_)?models?|outputs?|out|checkpoints?|ckpts?|runs|results|saves|weights|tmp)/.*|.*/(checkpoint-|global_step_)\d+"
)
_IN_CACHE = re.compile(r"models--([\w.-]+?)--([\w.-]+)|modelscope/hub/(?:models/)?([\w.-]+)/([\w.-]+)$")


def is_well_formed(text: str) -> bool:
    return bool(_ID.fullmatch(text))


def is_hub_id(text: str, near: Path | None = None) -> bool:
    """Whether `text` names a Hub repo and not a local path.

    `near` is the folder where the name was recorded. If the name also resolves to a folder from there (see
    `is_folder_near`), it is taken as a path.
    """
    if not is_well_formed(text) or _FOLDER_WORDS.fullmatch(text):
        return False
    if "/" not in text:
        return bool(_WITHOUT_NAMESPACE.fullmatch(text))
    return near is None or not is_folder_near(text, near)


def is_folder_near(text: str, near: Path) -> bool:
    """Whether `text` is a folder relative to the working directory, or to a parent of `near`.

    A trainer records paths relative to where it ran, which is usually above its output folder.
    """
    return any(os.path.isdir(base / text) for base in (Path(), *near.absolute().parents))  # noqa: PTH112 (never raises)


def logged_model(logged: object) -> str | None:
    """The id or the whole path, if it names a model. Only its `model_name` may be published."""
    return str(logged) if model_name(logged) else None


def model_name(logged: object, near: Path | None = None) -> str | None:
    """A model name that is safe to publish.

    A Hub id is kept. A path in a download cache gives its id (`models--Qwen--Qwen3-4B` gives `Qwen/Qwen3-4B`), and any
    other path gives only its last part.
    """
    if not isinstance(logged, str) or logged in ("", "None"):
        return None
    path = logged.replace("\\", "/").rstrip("/").encode(errors="replace").decode()
    if is_hub_id(path, near):
        return path
    if cached := _IN_CACHE.search(path):
        return "/".join(filter(None, cached.groups()))
    return last_part(path).strip(".~") or None
