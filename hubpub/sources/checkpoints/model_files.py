"""The files beside a model's weights that inference needs."""

import re
from contextlib import suppress
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats.text import read_json

STATE = "trainer_state.json"
# Where `HubpubCallback` saves the state when training ends.
FINAL_STATE = f"logs/{STATE}"
ARGUMENTS = "training_args.bin"
REWARD_STATE = "reward_state.json"
LICENSE = "LICENSE"
VALUE_HEAD = "value_head.safetensors"
GENERATION_CONFIG = "generation_config.json"
# Lists the modules of a sentence-transformers model.
MODULES = "modules.json"
SETTINGS = re.compile(
    r"((generation|tokenizer|processor|(video_|audio_)?preprocessor|quantize|quant|quantization|hf_quant)_)?config\.json"
    r"|chat_template\.jinja|additional_chat_templates/[^/]+\.jinja|reward_state\.json"
    r"|(modules|config_sentence_transformers|sentence_\w+_config)\.json"
)
VOCABULARY = re.compile(
    r"(tokenizer|tekken|vocab|vocab-src|vocab-tgt)\.json|(vocab|merges)\.txt|bpe\.codes|[^/]+\.(tiktoken|spm)"
    r"|(tokenizer|tiktoken|spiece|spm|sentencepiece(\.bpe)?)\.model(\.v\d+)?"
)
TOKEN_LISTS = re.compile(r"(added_tokens|special_tokens_map|chat_template|normalizer)\.json")
LICENCES = re.compile(r"(LICEN[CS]E|NOTICE|COPYING|USE_POLICY)([-_][\w-]+)?(\.(txt|md|rst))?", re.IGNORECASE)


def is_needed(name: str) -> bool:
    kinds = (SETTINGS, VOCABULARY, TOKEN_LISTS, LICENCES)
    return name == VALUE_HEAD or any(kind.fullmatch(name) for kind in kinds)


def module_folders(folder: Path) -> list[str]:
    """The subfolders that are parts of the sentence-transformers model in `folder`."""
    with suppress(InputError, TypeError, KeyError):
        return [str(module["path"]) for module in read_json(folder / MODULES) if module["path"]]
    return []
