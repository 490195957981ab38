"""Which fields hold what a model read or wrote. Their paths and addresses are the task's own, and are never cut."""

import re
from collections.abc import Collection

PROMPT_COLUMNS = ("prompt", "prompt_text", "question", "input", "query", "prompt_preview")
_COMPLETION_COLUMNS = ("completion", "completion_text", "response", "output", "generation", "text", "trajectory")
_OTHER_TEXTS = ("generated_text", "model_output", "outputs", "tool_output", "reasoning", "action", "observation")
_PROSE_COLUMNS = frozenset({*PROMPT_COLUMNS, *_COMPLETION_COLUMNS, *_OTHER_TEXTS, "chosen", "rejected"})
_PROSE = re.compile(
    r"(.*[_/. ])?((prompt|completion|response|conversation|transcript|tool_call)s?|messages|turns|content"
    r"|trajector(y|ies))(_(text|preview|str))?",
    re.IGNORECASE | re.DOTALL,
)


def is_prose(name: str) -> bool:
    return bool(_PROSE.fullmatch(name))


def is_generations_prose(name: str) -> bool:
    """More names count in generations. In a metrics row or an object, `output` may well be a folder."""
    return name in _PROSE_COLUMNS or is_prose(name)


def is_message(keys: Collection[str]) -> bool:
    """In OpenAI's, Gemini's or ShareGPT's form."""
    if "role" in keys:
        return any(key in keys for key in ("content", "tool_calls", "parts"))
    return "from" in keys and "value" in keys


def main_texts(columns: Collection[str]) -> tuple[str | None, str | None]:
    """The columns of the generations' prompt and completion. A name such as `output` counts if there is no better."""
    prompt, completion = (
        next((name for name in one if name in columns), None) for one in (PROMPT_COLUMNS, _COMPLETION_COLUMNS)
    )
    return prompt, completion
