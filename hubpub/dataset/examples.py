"""Pick the best and the worst generations of a step, to show as examples."""

import math
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from hubpub.dataset import measures
from hubpub.metrics.names import assign_roles
from hubpub.privacy import secret_scan
from hubpub.privacy.prose import main_texts


def example_columns(names: Iterable[str]) -> tuple[str | None, str | None, str | None]:
    """The columns of the prompt, the completion and the total reward, of those that a run logged."""
    listed = list(names)
    totals = sorted((role.rank, name) for name, role in assign_roles(listed).items() if role.kind == "total")
    return *main_texts(listed), totals[0][1] if totals else None


def numbers_in(rows: pa.Table, name: str | None) -> list[float | None]:
    """A column as finite numbers, with None for every other cell."""
    numbers = measures.as_numbers(rows.select([name] if name in rows.column_names else []))
    values = numbers[0].to_pylist() if numbers.num_columns else [None] * len(rows)
    return [value if value is not None and math.isfinite(value) else None for value in values]


def extremes(rewards: list[float | None], each: int) -> list[int]:
    """The positions of the highest rewards and then of the lowest. Without any reward, the first positions."""
    ranked = sorted((at for at, reward in enumerate(rewards) if reward is not None), key=lambda at: -(rewards[at] or 0))
    return list(dict.fromkeys([*ranked[:each], *ranked[-each:]])) or list(range(min(each, len(rewards))))


def as_text(cell: Any, most: int) -> str:
    """A prompt or a completion as text of at most `most` characters. Its middle is cut, as the answer comes last."""
    if isinstance(cell, list) and all(isinstance(turn, dict) for turn in cell):
        cell = "\n".join(f"{turn.get('role')}: {turn.get('content')}" for turn in cell)
    text = secret_scan.mask("" if cell is None else str(cell))
    return text if len(text) <= most else f"{text[: most // 2]} […] {text[-most // 2 :]}"
