"""Formulas over a model's config.json, in which the table of layouts states sizes, counts and conditions."""

import operator
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

# A number, a dotted key of the config, `INDEX`, or a list of an operator and its operands.
Formula = int | str | list[Any]
# The number of the layer, or of whatever else is the nearest numbered module.
INDEX = "#"
_OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": lambda left, right: operator.index(left) * operator.index(right),
    "//": operator.floordiv,
    "%": lambda left, right: operator.index(left) % operator.index(right),
    "==": operator.eq,
    "<": operator.lt,
    "at": operator.getitem,
    "has": operator.contains,
    "len": len,
    "true": bool,
    "unset": lambda value: value is None,
}


class Unknown(Exception):
    """The config does not state a value that the formula needs."""


@dataclass(frozen=True)
class Settings:
    config: Mapping[str, Any]
    # The other names of a key.
    aliases: Mapping[str, list[str]]
    # The keys that mean None if they are absent. Any other may have a default that is computed, so it is unknown.
    unset: Collection[str]
    # By key, the names in its section from which transformers computes another value for it.
    overridden_by: Mapping[str, list[str]]

    def evaluate(self, formula: Formula, index: int | None = None) -> Any:
        """The value, which is None if an operand is None or of the wrong type. Raises `Unknown`."""
        if isinstance(formula, int):
            return formula
        if isinstance(formula, str):
            return index if formula == INDEX else self._value(formula)
        operands = [self.evaluate(operand, index) for operand in formula[1:]]
        try:
            return _OPERATORS[formula[0]](*operands)
        except (TypeError, LookupError, ArithmeticError):
            return None

    def _value(self, key: str) -> Any:
        *path, name = key.split(".")
        section: Any = self.config
        for part in path:
            # transformers 4 kept the text model's settings at the top.
            section = section.get(part, section if part == "text_config" else None)
            if not isinstance(section, dict):
                raise Unknown
        per_layer = section.get("per_layer_config")
        if isinstance(per_layer, dict) and any(name in layer for layer in per_layer.values() if type(layer) is dict):
            raise Unknown
        if not section.keys().isdisjoint(self.overridden_by.get(key, ())):
            raise Unknown
        if name == "num_labels" and name not in section:
            return len(labels) if isinstance(labels := section.get("id2label"), dict) else 2
        stated = [section[spelling] for spelling in (name, *self.aliases.get(key, ())) if spelling in section]
        if any(value != stated[0] for value in stated) or not (stated or key in self.unset):
            raise Unknown
        return stated[0] if stated else None
