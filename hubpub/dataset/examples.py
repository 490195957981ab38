"""Pick the best and the worst generations of a step, to show as examples."""

from collections.abc import Collection, Mapping
from itertools import takewhile

import pyarrow as pa

from hubpub.dataset import measures
from hubpub.dataset.records import Example
from hubpub.metrics.names import assign_roles
from hubpub.privacy.prose import main_texts
from hubpub.render.turns import NOTE, Turn, shortened, turns_of
from hubpub.run import MODE, STEP, UNKNOWN, Row, is_image
from hubpub.tables import kinds as k
from hubpub.tables.batch import loaded_rows
from hubpub.wording import count

_EACH = 2
_CHAT_COLUMNS = ("messages", "conversation", "conversations", "transcript", "chat", "dialogue", "chat_history")
ASKING_ROLES = ("system", "developer", "user", "human")


def example_columns(names: Collection[str]) -> tuple[str | None, str | None, str | None]:
    """The columns of the prompt, the completion and the total reward, of those that a run logged."""
    totals = sorted((role.rank, name) for name, role in assign_roles(list(names)).items() if role.kind == "total")
    return *text_columns(names), totals[0][1] if totals else None


def text_columns(names: Collection[str]) -> tuple[str | None, str | None]:
    (prompt, completion), chat = main_texts(names), next((name for name in _CHAT_COLUMNS if name in names), None)
    return (prompt or chat, completion) if completion else (prompt, chat)


def image_columns(kinds: Mapping[str, str]) -> list[str]:
    return [name for name, kind in kinds.items() if kind in k.IMAGE_KINDS]


def best_and_worst(run_id: str, rows: pa.Table, reward: str | None, turns: int, characters: int) -> list[Example]:
    """`rows` are of one step and mode."""
    rewards, examples = measures.finite_numbers(rows, reward), []
    for at in extremes(rewards):
        (row,) = loaded_rows(rows.slice(at, 1))
        asked, answered = (shortened(side, turns, characters) for side in sides(row))
        asked += shortened(_image_notes(row), turns, characters)
        examples.append(Example(run_id, row[STEP], row[MODE] or UNKNOWN, rewards[at], asked, answered))
    return examples


def extremes(rewards: list[float | None]) -> list[int]:
    """The positions of the highest rewards and then of the lowest. Without any reward, the first positions."""
    ranked = sorted((at for at, reward in enumerate(rewards) if reward is not None), key=lambda at: -(rewards[at] or 0))
    return list(dict.fromkeys([*ranked[:_EACH], *ranked[-_EACH:]])) or list(range(min(_EACH, len(rewards))))


def sides(row: Row) -> tuple[list[Turn], list[Turn]]:
    """The prompt and the completion. A whole conversation opens with its prompt."""
    names = text_columns([name for name, value in row.items() if value is not None])
    asked, answered = (turns_of(name and row[name]) for name in names)
    opening = list(takewhile(lambda turn: turn.label in ASKING_ROLES, answered))
    return (asked, answered) if asked and asked != opening else (opening, answered[len(opening) :])


def _image_notes(row: Row) -> list[Turn]:
    images = {name: sum(map(is_image, cell if type(cell) is list else [cell])) for name, cell in row.items()}
    return [
        Turn(NOTE, "", f"{count(number, 'image')} in the column {name}") for name, number in images.items() if number
    ]
