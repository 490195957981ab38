"""Tiny models of every text and vision-language architecture, made apart from the script that derives the table."""

import random
import re

TASKS = ("CAUSAL_LM", "IMAGE_TEXT_TO_TEXT", "SEQ_TO_SEQ_CAUSAL_LM", "SEQUENCE_CLASSIFICATION", "MASKED_LM")
MOST_PARAMETERS = 6_000_000
# The first pattern that a large number's key matches gives its choices.
SMALL = {
    r"_id$|token_index$": [1],
    r"vocab": [99, 128],
    r"per_tok|top_?k|n_group|topk_group": [1],
    r"(key_value|kv)_heads|head_kv|n_groups|query_groups": [2],
    r"head_dim|head_size|d_head|d_kv|kv_channels": [8, 16],
    r"heads?$": [2, 4],
    r"(?!.*(size|dim)).*experts?$": [3, 4, 6],
    r"(?!.*(size|dim|width)).*(layers?|depth|blocks)$": [2, 3, 5],
    r"intermediate|ffn|inner|d_ff|mlp|rank": [24, 40, 37],
    r"image_size": [64],
    r"position|max_|window": [64],
    r"hidden|emb|d_model|dim|width|channels|size": [32, 64],
}
# What some default configs leave unset, although their models need it.
UNSET = {
    "head_dim": 16,
    "num_key_value_heads": 2,
    "n_routed_experts": 4,
    "n_shared_experts": 1,
    "num_experts_per_tok": 1,
    "vocab_size": 99,
    "vocabulary_map": {"<image>": 1},
}
MAY_BE_ZERO = re.compile("dense|shared")


def class_names():
    from transformers.models.auto import modeling_auto

    mappings = [getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES") for task in TASKS]
    return sorted({name for mapping in mappings for name in mapping.values() if isinstance(name, str)})


def tiny_config(model_class, seed):
    """Small sizes and, but for seed 0, some other switches and counts. None if no such model can be built."""
    chance = random.Random(f"{model_class.__name__} {seed}")
    try:
        document = model_class.config_class().to_dict()
    except Exception:
        return None
    picks = {pattern: chance.choice(choices) for pattern, choices in SMALL.items()}
    if not _on_meta(model_class, document):
        document = _with(
            document, {key: UNSET[key[-1]] for key, old in _settings(document) if old is None and key[-1] in UNSET}
        )
    document = _accepted(model_class, document, dict(_smaller(document, picks)))
    flips = {
        key: not value for key, value in _settings(document) if type(value) is bool and "output_att" not in key[-1]
    }
    counts = {key: chance.randrange(4) for key, value in _settings(document) if type(value) is int and 0 <= value < 4}
    changes = {key: value for key, value in (counts | flips).items() if seed and chance.random() < 0.3}
    document = _accepted(
        model_class,
        document,
        {key: new for key, new in changes.items() if new != 0 or key in flips or MAY_BE_ZERO.search(key[-1])},
    )
    model = _on_meta(model_class, document)
    is_tiny = model and sum(tensor.numel() for tensor in model.state_dict().values()) < MOST_PARAMETERS
    return model_class.config_class(**document) if is_tiny else None


def _settings(document, path=()):
    for name, value in document.items():
        if isinstance(value, dict) and (name.endswith("config") or "model_type" in value):
            yield from _settings(value, (*path, name))
        else:
            yield (*path, name), value


def _smaller(document, picks):
    for key, value in _settings(document):
        pattern = next((pattern for pattern in picks if re.search(pattern, key[-1])), None)
        if pattern and type(value) is int and value > picks[pattern] and (value > 64 or picks[pattern] < 24):
            yield key, picks[pattern]


def _accepted(model_class, document, changes):
    """The document with all the changes, or else with as many as transformers accepts."""
    if not changes or _on_meta(model_class, whole := _with(document, changes)):
        return whole if changes else document
    keys = sorted(changes, key=lambda key: not re.search("layer|depth|expert|_id$|head", key[-1]))
    for half in (keys[: len(keys) // 2], keys[len(keys) // 2 :]) if len(keys) > 1 else ():
        document = _accepted(model_class, document, {key: changes[key] for key in half})
    return document


def _with(document, changes):
    own = {key[0]: value for key, value in changes.items() if len(key) == 1}
    lengths = {document[name]: value for name, value in own.items() if re.search("layers?$|depth$", name)}
    result = {}
    for name, value in document.items():
        if inner := {key[1:]: new for key, new in changes.items() if key[0] == name and key[1:]}:
            value = _with(value, inner)
        elif isinstance(value, list) and len(value) in lengths:
            value = value[-lengths[len(value)] :]
        if name != "per_layer_config":
            result[name] = own.get(name, value)
    return result


def _on_meta(model_class, document):
    import copy

    import torch
    from transformers.initialization import no_init_weights

    try:
        with torch.device("meta"), no_init_weights():
            return model_class(model_class.config_class(**copy.deepcopy(document)))
    except Exception:
        return None
