"""The files beside a model's weights that inference needs."""

import re

STATE = "trainer_state.json"
REWARD_STATE = "reward_state.json"
LICENSE = "LICENSE"
SETTINGS = re.compile(
    r"((generation|tokenizer|processor|(video_|audio_)?preprocessor|quantize|quant|quantization|hf_quant)_)?config\.json"
    r"|chat_template\.jinja|additional_chat_templates/[^/]+\.jinja|reward_state\.json"
)
VOCABULARY = re.compile(
    r"(tokenizer|tekken|vocab|vocab-src|vocab-tgt)\.json|(vocab|merges)\.txt|bpe\.codes|[^/]+\.(tiktoken|spm)"
    r"|(tokenizer|tiktoken|spiece|spm|sentencepiece(\.bpe)?)\.model(\.v\d+)?"
)
TOKEN_LISTS = re.compile(r"(added_tokens|special_tokens_map|chat_template|normalizer)\.json")
LICENCES = re.compile(r"(LICEN[CS]E|NOTICE|COPYING|USE_POLICY)([-_][\w-]+)?(\.(txt|md|rst))?", re.IGNORECASE)


def is_needed(name: str) -> bool:
    return any(kind.fullmatch(name) for kind in (SETTINGS, VOCABULARY, TOKEN_LISTS, LICENCES))
