"""A prompt or a completion as a few short turns to show, whichever form its conversation was logged in."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

from hubpub.privacy import secret_scan
from hubpub.privacy.prose import is_message
from hubpub.run import Row
from hubpub.tables.kinds import is_conversation
from hubpub.wording import count

MESSAGE, REASONING, CALL, RESULT, NOTE = "message", "reasoning step", "tool call", "tool result", "note"
# Each matches a message's role, or a block's type.
_KINDS = {
    REASONING: re.compile("reasoning|(redacted_)?thinking"),
    CALL: re.compile(r"\w*(tool|function)_(use|call)"),
    RESULT: re.compile(r"tool|function|observation|ipython|\w*(tool|function)_(result|response|call_output)"),
}
_MEDIUM = re.compile(r"(?:input_|output_)?(image|audio|video|file|document)(?:_url)?")
# A data URL, or bare base64. Hex digits and a repeated letter are not of mixed case.
_ENCODED = re.compile(
    r"data:(?P<kind>\w{1,20})/[\w.+-]{1,80};base64,[A-Za-z0-9+/=]*"
    r"|(?<![A-Za-z0-9+/])(?=[A-Za-z0-9+/]{400})(?=.{0,200}[A-Z])(?=.{0,200}[a-z])(?=.{0,200}\d)[A-Za-z0-9+/]+=*"
)
_LABEL_CHARACTERS = 80


class Turn(NamedTuple):
    kind: str
    # Who speaks, or which tool is meant. Empty for plain text.
    label: str
    text: str


def turns_of(cell: Any) -> list[Turn]:
    with suppress(RecursionError):
        # A model's answer in JSON may have a `role` too.
        if is_conversation(messages := _items(cell)) and any(map(is_message, messages)):
            tools: dict[str, str] = {}
            return [turn for message in messages for turn in _of_message(message, tools)]
    return [Turn(MESSAGE, "", _text(cell))] if cell not in (None, []) else []


def shortened(turns: list[Turn], most: int, characters: int) -> list[Turn]:
    """`most` turns from both ends, safe to publish. Together they have up to three times `characters`."""
    if len(turns) > most:
        kinds = Counter(turn.kind for turn in turns[most // 2 : -most // 2])
        gap = Turn(NOTE, "", "Left out: " + ", ".join(count(number, kind) for kind, number in kinds.items()))
        turns = [*turns[: most // 2], gap, *turns[-most // 2 :]]
    share = characters * 3 // max(3, len(turns))
    return [Turn(kind, _cut(label, _LABEL_CHARACTERS).strip(), _cut(text, share)) for kind, label, text in turns]


def _cut(text: str, most: int) -> str:
    """The middle goes, as the answer comes last."""
    text = secret_scan.mask(_ENCODED.sub(lambda found: f"[{found['kind'] or 'data'}]", text)).replace("\r\n", "\n")
    if len(text) > most:
        start, end = text[: most // 2 + 1], text[-most // 2 - 1 :]
        text = " […] ".join([re.sub(r"\s\S{0,30}\Z", "", start), re.sub(r"\A\S{0,30}\s", "", end)])
    # The index is UTF-8, which cannot hold a lone surrogate.
    return text.encode("utf-8", "backslashreplace").decode()


def _of_message(message: Row, tools: dict[str, str]) -> list[Turn]:
    """`tools` collects the name of each call by its id, which may be all that its result gives."""
    role = _text(_first(message, "role", "from") or "assistant")
    if _kind(message) != MESSAGE:
        return list(_of_block(message, role, tools))
    content, calls = (
        _first(message, "content", "value", "parts", "refusal"),
        _first(message, "tool_calls", "function_call"),
    )
    thought = _first(message, "reasoning_content", "reasoning", "thinking")
    turns = [Turn(REASONING, f"{role}, reasoning", _text(thought))] if thought else []
    for is_said, blocks in groupby(_listed(content), lambda block: _kind(block) == MESSAGE):
        if not is_said:
            turns += (turn for block in blocks for turn in _of_block(block, role, tools))
        elif text := "\n".join(filter(None, map(_block_text, blocks))):
            turns.append(Turn(MESSAGE, role, text))
    return [*turns, *_calls(calls, tools)] or [Turn(MESSAGE, role, "")]


def _of_block(block: Row, role: str, tools: dict[str, str]) -> Iterator[Turn]:
    kind, content = _kind(block), _first(block, "content", "value", "output", "thinking", "text", "summary")
    if kind == CALL:
        yield from _calls(content or block, tools)
    elif kind == REASONING:
        yield Turn(REASONING, f"{role}, reasoning", _text(content))
    else:
        name = block.get("name") or tools.get(_text(_first(block, "tool_call_id", "tool_use_id", "call_id")))
        yield Turn(RESULT, f"result of {name}" if name else RESULT, _text(content))


def _calls(calls: Any, tools: dict[str, str]) -> Iterator[Turn]:
    for call in _items(calls):
        function = call.get("function") or call if type(call) is dict else None
        if type(function) is not dict or not function.get("name"):
            yield Turn(CALL, CALL, _text(call))
            continue
        if call_id := _first(call, "call_id", "id"):
            tools[_text(call_id)] = _text(function["name"])
        yield Turn(
            CALL,
            f"call to {function['name']}",
            _arguments(_first(function, "arguments", "args", "input", "parameters")),
        )


def _arguments(logged: Any) -> str:
    """One to a line, so that code reads as code. Some secrets are known by their JSON key, so they are masked first."""
    text = secret_scan.mask(logged if type(logged) is str else _json(logged))
    if type(arguments := _parsed(text)) is not dict:
        return text
    texts = {
        name: value if type(value) is str and value else _json(value) or "null" for name, value in arguments.items()
    }
    return "\n".join(name + (":\n" if "\n" in value else ": ") + value for name, value in texts.items())


def _kind(item: Any) -> str:
    name = str(_first(item, "role", "from", "type")) if type(item) is dict else ""
    return next((kind for kind, pattern in _KINDS.items() if pattern.fullmatch(name)), MESSAGE)


def _text(content: Any) -> str:
    are_blocks = type(content) is list and any(type(item) is dict for item in content)
    return "\n".join(map(_block_text, content if are_blocks else [content]))


def _block_text(block: Any) -> str:
    if type(block) is not dict:
        return block if type(block) is str else _json(block)
    # Qwen's blocks have no type. A lone `file` or `document` is more likely a tool's own key.
    if medium := _MEDIUM.fullmatch(str(block.get("type") or "/".join(block.keys() - {"file", "document"}))):
        return f"[{medium[1]}]"
    is_text = type(block.get("text")) is str and ("type" in block or len(block) == 1)
    return block["text"] if is_text else _json(block)


def _json(value: Any) -> str:
    return "" if value is None else json.dumps(value, ensure_ascii=False, default=lambda _: "[data]")


def _parsed(value: Any) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(value) if type(value) is str else value
    return value


def _items(value: Any) -> list[Any]:
    """A table may hold the list as JSON text, or each of its items."""
    return list(map(_parsed, _listed(_parsed(value))))


def _listed(value: Any) -> list[Any]:
    return value if type(value) is list else [] if value is None else [value]


def _first(item: Row, *keys: str) -> Any:
    """Parquet pads a message with the keys of all the others."""
    return next((item[key] for key in keys if item.get(key) not in (None, "", [])), None)
