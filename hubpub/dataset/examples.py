"""Pick the best and the worst generations of a step, to show as examples."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import pyarrow as pa

from hubpub.dataset import measures
from hubpub.dataset.records import Example
from hubpub.metrics.names import assign_roles
from hubpub.privacy import secret_scan
from hubpub.privacy.prose import main_texts
from hubpub.run import MODE, STEP, UNKNOWN
from hubpub.tables.batch import loaded_rows

_EACH = 2
# A data URL, or bare base64. Hex digits and a repeated letter are not of mixed case.
_ENCODED = re.compile(
    r"data:(?P<kind>\w{1,20})/[\w.+-]{1,80};base64,[A-Za-z0-9+/=]*"
    r"|(?<![A-Za-z0-9+/])(?=[A-Za-z0-9+/]{400})(?=.{0,200}[A-Z])(?=.{0,200}[a-z])(?=.{0,200}\d)[A-Za-z0-9+/]+=*"
)


def example_columns(names: Iterable[str]) -> tuple[str | None, str | None, str | None]:
    """The columns of the prompt, the completion and the total reward, of those that a run logged."""
    listed = list(names)
    totals = sorted((role.rank, name) for name, role in assign_roles(listed).items() if role.kind == "total")
    return *main_texts(listed), totals[0][1] if totals else None


def best_and_worst(run_id: str, rows: pa.Table, reward: str | None, characters: int) -> list[Example]:
    """`rows` are of one step and mode."""
    rewards, examples = measures.finite_numbers(rows, reward), []
    for at in extremes(rewards):
        (row,) = loaded_rows(rows.slice(at, 1))
        texts = main_texts([name for name, value in row.items() if value is not None])
        asked, answered = (as_text(name and row[name], characters) for name in texts)
        examples.append(Example(run_id, row[STEP], row[MODE] or UNKNOWN, rewards[at], asked, answered))
    return examples


def extremes(rewards: list[float | None]) -> list[int]:
    """The positions of the highest rewards and then of the lowest. Without any reward, the first positions."""
    ranked = sorted((at for at, reward in enumerate(rewards) if reward is not None), key=lambda at: -(rewards[at] or 0))
    return list(dict.fromkeys([*ranked[:_EACH], *ranked[-_EACH:]])) or list(range(min(_EACH, len(rewards))))


def as_text(cell: Any, most: int) -> str:
    """A prompt or a completion as text of at most `most` characters. Its middle is cut, as the answer comes last."""
    # A table holds messages as JSON text, unless they have only a role and a text.
    if isinstance(cell, str) and cell.startswith('[{"'):
        with suppress(ValueError, RecursionError):
            cell = turns if _are_objects(turns := json.loads(cell)) and all("role" in turn for turn in turns) else cell
    if _are_objects(cell):
        cell = "\n".join(map(_turn_as_text, cell))
    text = _ENCODED.sub(lambda found: f"[{found['kind'] or 'data'}]", "" if cell is None else str(cell))
    text = secret_scan.mask(text)
    return text if len(text) <= most else f"{text[: most // 2]} […] {text[-most // 2 :]}"


def _are_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _turn_as_text(turn: dict[str, Any]) -> str:
    content = turn.get("content")
    parts = list(map(_block_as_text, content)) if isinstance(content, list) else [content]
    calls = turn.get("tool_calls") and json.dumps(turn["tool_calls"], ensure_ascii=False)
    return f"{turn.get('role')}: {' '.join(str(part) for part in (*parts, calls) if part)}"


def _block_as_text(block: Any) -> str:
    if not isinstance(block, dict):
        return str(block)
    if medium := re.search("image|audio|video|file|document", str(block.get("type", list(block)))):
        return f"[{medium[0]}]"
    return block["text"] if type(block.get("text")) is str else json.dumps(block, ensure_ascii=False)
