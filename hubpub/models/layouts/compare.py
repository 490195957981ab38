"""Find how a set of tensors differs from one form of a layout."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import filterfalse, islice

from hubpub.models.layouts.formulas import Settings, Unknown
from hubpub.models.layouts.table import ChildGroup, Node, Size

# None for a tensor whose stored shape says nothing, as a quantised one's.
Shape = tuple[int, ...] | None
# A config may declare any number of layers, and a message names only a few.
_MOST_ABSENT = 64
_MOST_DIGITS = 9


@dataclass
class Differences:
    missing: list[str] = field(default_factory=list)
    foreign: list[str] = field(default_factory=list)
    # The shape that each should have, with None for a size that is not known.
    misshapen: dict[str, list[int | None]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.missing) + len(self.foreign) + len(self.misshapen)

    def without(self, is_excused: Callable[[str], object]) -> "Differences":
        missing, foreign = (list(filterfalse(is_excused, names)) for names in (self.missing, self.foreign))
        return Differences(missing, foreign, {name: s for name, s in self.misshapen.items() if not is_excused(name)})

    def include(self, inner: "Differences", module: str) -> None:
        self.missing += [f"{module}.{name}" for name in inner.missing]
        self.foreign += [f"{module}.{name}" for name in inner.foreign]
        self.misshapen |= {f"{module}.{name}": shape for name, shape in inner.misshapen.items()}


def compare(form: Node, shapes: Mapping[str, Shape], settings: Settings) -> Differences:
    walk = _FormWalk(settings)
    walk.visit(form, "", {f".{name}": shape for name, shape in shapes.items()}, None)
    return walk.found


class _FormWalk:
    def __init__(self, settings: Settings) -> None:
        self._settings, self.found = settings, Differences()
        # By the node's id, since thousands of experts share one.
        self._shapes: dict[int, list[set[int]]] = {}

    def visit(self, node: Node, path: str, below: Mapping[str, Shape], index: int | None) -> None:
        """`below` has the rest of each name that starts with `path`. It is empty if a needed node is absent."""
        children: dict[str, dict[str, Shape]] = defaultdict(dict)
        for rest, shape in below.items():
            if rest:
                name, dot, further = rest[1:].partition(".")
                children[name][dot + further] = shape
            elif node.is_tensor:
                self._check_shape(node, path[1:], shape)
            else:
                self.found.foreign.append(path[1:])
        missing_before = len(self.found.missing)
        for group in node.groups:
            is_needed = self._is_needed(group, index)
            if is_needed or (is_needed is None and not children.keys().isdisjoint(group.children)):
                for name, child in group.children.items():
                    self.visit(child, f"{path}.{name}", children.pop(name, {}), index)
        for number in self._numbers(node, children) if node.each else ():
            assert node.each
            self.visit(node.each, f"{path}.{number}", children.pop(str(number), {}), number)
        self.found.foreign += [f"{path}.{name}{rest}"[1:] for name in children for rest in children[name]]
        is_absent = "" not in below if node.is_tensor and not node.groups else not below
        if is_absent and len(self.found.missing) == missing_before:
            self.found.missing.append(path[1:] if node.is_tensor else f"{path}.*"[1:])

    def _is_needed(self, group: ChildGroup, index: int | None) -> bool | None:
        """None if the config does not tell."""
        if group.is_always_there:
            return True
        outcomes = set()
        for condition in group.conditions:
            with suppress(Unknown):
                outcomes.add(condition.outcomes.get(str(self._settings.evaluate(condition.formula, index))))
        return outcomes.pop() if len(outcomes) == 1 else None

    def _numbers(self, node: Node, children: Mapping[str, object]) -> list[int]:
        """The numbered children that must be there."""
        stored = {int(name) for name in children if name.isascii() and name.isdigit() and len(name) <= _MOST_DIGITS}
        if node.has_gaps:
            return sorted(stored)
        count, counts = max(stored, default=-1) + 1, self._values(node.count)
        count = min(counts) if counts and count not in counts else count
        absent = islice((number for number in range(count) if number not in stored), _MOST_ABSENT)
        return sorted([*(number for number in stored if number < count), *absent])

    def _check_shape(self, node: Node, name: str, shape: Shape) -> None:
        if shape is None or node.shape is None:
            return
        if id(node) not in self._shapes:
            self._shapes[id(node)] = list(map(self._values, node.shape))
        wanted = self._shapes[id(node)]
        if len(shape) != len(wanted) or any(sizes and n not in sizes for n, sizes in zip(shape, wanted, strict=True)):
            self.found.misshapen[name] = [min(sizes, default=None) for sizes in wanted]

    def _values(self, size: Size) -> set[int]:
        """The values that a size may have. Empty if it is not known."""
        with suppress(Unknown):
            for formulas in size:
                values = list(map(self._settings.evaluate, formulas))
                if any(value is not None for value in values):
                    return set(values) if all(type(value) is int for value in values) else set()
        return set()
