"""The table of layouts, which `scripts/derive-layouts` writes from transformers."""

import lzma
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from hubpub.models.layouts.formulas import Formula

PATH = Path(__file__).with_name("table.json.xz")
# The first list whose formulas have a value counts, and the size must be one of those values. Empty if it is not known.
Size = list[list[Formula]]


class Condition(Struct, frozen=True, array_like=True):
    formula: Formula
    # Whether the group is there, by the formula's value as text. Any other value tells nothing.
    outcomes: dict[str, bool]


class ChildGroup(Struct, frozen=True, omit_defaults=True):
    """Children of a module that are all there or all absent."""

    children: dict[str, "Node"]
    is_always_there: bool = False
    # Each explains when the group is there. They count only if they agree.
    conditions: list[Condition] = []


class Node(Struct, frozen=True, omit_defaults=True):
    """A tensor, or a module with named children, numbered children or both."""

    is_tensor: bool = False
    shape: list[Size] | None = None
    groups: list[ChildGroup] = []
    each: "Node | None" = None
    count: Size = []
    # True if a number may be skipped, as for a module that has no weights.
    has_gaps: bool = False


class Rename(Struct, frozen=True, array_like=True):
    """An older spelling of names, which transformers accepts when it loads."""

    # The pattern is looked for after the first of these that a name starts with.
    scopes: list[str]
    pattern: str
    replacement: str

    def applied(self, name: str) -> str:
        scope = next(filter(name.startswith, self.scopes), None)
        match = scope is not None and re.search(self.pattern, rest := name.removeprefix(scope))
        if not match:
            return name
        # Each alternative of the pattern is a group, and \1 is the first group inside it.
        text = re.sub(r"\\1", lambda _: match[(match.lastindex or 0) + 1], self.replacement)
        return f"{scope}{rest[: match.start()]}{text}{rest[match.end() :]}"


class InnerModel(NamedTuple):
    """An inner model that the config may swap for another, as LLaVA's language model."""

    section: str
    model_type: str
    prefix: str


class TensorLayout(Struct, frozen=True, omit_defaults=True):
    # As in memory, and as saved if that differs by more than `renames`: with experts split, say.
    forms: list[Node]
    renames: list[Rename] = []
    # transformers adds it to the names of a file that lacks it.
    base_prefix: str = ""
    # Names that share one tensor, so that a file needs only one of them.
    ties: list[list[str]] = []
    # The output head, which is in a tie only under `tie_word_embeddings`.
    head: str = ""
    ties_head_by_default: bool = False
    # True if the setting has no effect in an inner section, once the outer one turns it off.
    is_outer_tie_final: bool = False
    # Patterns of names that transformers expects to lack, and expects to find without a use.
    may_lack: list[str] = []
    may_hold: list[str] = []
    parts: list[InnerModel] = []
    aliases: dict[str, list[str]] = {}
    unset: list[str] = []
    overridden_by: dict[str, list[str]] = {}

    def renamed(self, name: str) -> str:
        for rename in self.renames:
            name = rename.applied(name)
        return name


class LayoutTable(Struct, frozen=True):
    transformers_version: str
    # By model type, and then by class. A layout is parsed only when it is needed.
    layouts: dict[str, dict[str, msgspec.Raw]]

    def layout(self, model_type: str, architecture: str) -> TensorLayout:
        return msgspec.json.decode(self.layouts[model_type][architecture], type=TensorLayout)


@cache
def load() -> LayoutTable:
    return msgspec.json.decode(lzma.decompress(PATH.read_bytes()), type=LayoutTable)
