"""Check the tokenizer against the model: its ids must have embeddings, and generation must stop where a turn ends."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from hubpub.errors import InputError
from hubpub.formats.text import open_text, read_document
from hubpub.privacy import secret_scan
from hubpub.sources.checkpoints.findings import Findings
from hubpub.sources.checkpoints.model_files import GENERATION_CONFIG
from hubpub.sources.checkpoints.weight_files import CONFIG
from hubpub.sources.folders import json_object
from hubpub.wording import count, some

# A text model may share its tokenizer with a multimodal one, as Gemma 3's does, and never see these tokens.
_MEDIA_TOKEN = re.compile(r"image|audio|video|vision", re.IGNORECASE)
_REPLY = "The reply."


class _Added(msgspec.Struct):
    id: int
    content: str


class _Model(msgspec.Struct):
    vocab: dict[str, int] | list[tuple[str, float]] = {}


class _Tokenizer(msgspec.Struct):
    model: _Model = msgspec.field(default_factory=_Model)
    added_tokens: list[_Added] = []


def check_tokens(folder: Path, embedding_rows: int | None, findings: Findings, *, is_known: bool) -> None:
    """Unless the architecture `is_known`, it may have other embeddings for the tokens that seem to lack one."""
    config, settings = json_object(folder / CONFIG), json_object(folder / "tokenizer_config.json")
    words, added = _vocabulary(folder, settings)
    template, eos = _chat_template(folder, settings), _text(settings.get("eos_token"))
    ids = words | added
    if embedding_rows and (past := [t for t in ids if ids[t] >= embedding_rows and not _MEDIA_TOKEN.search(t)]):
        findings.add(
            f"{folder}: the tokenizer has {count(len(past), 'token')} past the embedding's {embedding_rows:,} rows "
            f"({secret_scan.mask(some(map(repr, past)))}), on which the model would crash. "
            "Save the tokenizer that was used in training, or the model after resize_token_embeddings.",
            # An added token that no prompt holds does no harm.
            certain=is_known and any(token not in added or token == eos or token in template for token in past),
        )
    path = folder / (GENERATION_CONFIG if (folder / GENERATION_CONFIG).exists() else CONFIG)
    if path.name == CONFIG and "ForCausalLM" not in str(config.get("architectures")):
        return
    stop = json_object(path).get("eos_token_id")
    endings = _turn_endings(template, settings, added) or ([eos] if eos in ids else [])
    if (
        endings
        and stop is not None
        and not any(ids[end] in (stop if type(stop) is list else [stop]) for end in endings)
    ):
        findings.notes.append(
            f"{path}: eos_token_id is {stop}, but a reply ends with {endings[0]!r}, which is {ids[endings[0]]}. "
            "If the model was trained to end so, generation will not stop. Add that id to the list."
        )


def _vocabulary(folder: Path, settings: dict[str, Any]) -> tuple[dict[str, int], dict[str, int]]:
    """The ids of the ordinary tokens, and of the added ones. A file that does not parse is reported elsewhere."""
    tokenizer, added = _Tokenizer(), {}
    with suppress(InputError, msgspec.MsgspecError, ValueError, RecursionError):
        tokenizer = msgspec.json.decode(read_document(folder / "tokenizer.json"), type=_Tokenizer)
    with suppress(msgspec.MsgspecError):
        added = msgspec.convert(json_object(folder / "added_tokens.json"), dict[str, int])
        listed = msgspec.convert(settings.get("added_tokens_decoder", {}), dict[int, Any], str_keys=True)
        added |= {_text(token): number for number, token in listed.items()}
    vocab = tokenizer.model.vocab
    words = vocab if isinstance(vocab, dict) else {word: number for number, (word, _) in enumerate(vocab)}
    return words, added | {token.content: token.id for token in tokenizer.added_tokens}


def _text(token: object) -> str:
    """A token's text. Older configs store a token as an object."""
    return str((token.get("content") if isinstance(token, dict) else token) or "")


def _chat_template(folder: Path, settings: dict[str, Any]) -> str:
    with suppress(InputError), open_text(folder / "chat_template.jinja") as file:
        return file.read()
    return template if isinstance(template := settings.get("chat_template"), str) else ""


def _turn_endings(template: str, settings: dict[str, Any], added: dict[str, int]) -> list[str]:
    """The added tokens that the chat template puts after the model's reply."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    messages = [{"role": "user", "content": "A question."}, {"role": "assistant", "content": _REPLY}]
    tokens = {key: _text(value) for key, value in settings.items() if key.endswith("_token")}
    rendered = ""
    # A template may raise anything, and may use helpers that only transformers has.
    with suppress(Exception):
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        source = re.sub(r"\{%-?\s*(end)?generation\s*-?%\}", "", template)
        rendered = environment.from_string(source).render(messages=messages, strftime_now=str, **tokens)
    after = rendered.partition(_REPLY)[2]
    return sorted((token for token in added if token.strip() and token in after), key=after.index)
