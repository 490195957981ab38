"""Tell Hub ids from local paths, which trainers record under the same keys."""

import os
import re
from pathlib import Path

_PART = r"\w(?:[\w.-]{0,94}\w)?"
_ID = re.compile(rf"(?!.*(?:--|\.\.))(?:{_PART}/)?{_PART}", re.ASCII)
# The Hub still resolves these names from before it had namespaces.
_WITHOUT_NAMESPACE = re.compile(
    r"(distil)?gpt2(-(medium|large|xl))?|t5-(small|base|large|3b|11b)"
    r"|(distil|xlm-|al)?(ro)?bert(a)?-(base|large)(-multilingual)?(-(un)?cased|-v[12])?"
)
_FOLDER_WORDS = re.compile(
    r"(models?|outputs?|out|checkpoints?|ckpts?|runs|results|saves|weights|tmp)/.*|.*/(checkpoint-|global_step_)\d+"
)


def is_well_formed(text: str) -> bool:
    return bool(_ID.fullmatch(text))


def is_hub_id(text: str, near: Path) -> bool:
    """Whether a name recorded in the folder `near` means a Hub repo, and no folder that the trainer could see."""
    if not is_well_formed(text) or _FOLDER_WORDS.fullmatch(text):
        return False
    if "/" not in text:
        return bool(_WITHOUT_NAMESPACE.fullmatch(text))
    return not any(os.path.isdir(base / text) for base in near.absolute().parents)  # noqa: PTH112 (never raises)
