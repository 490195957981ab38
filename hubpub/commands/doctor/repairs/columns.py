"""Choose one schema for a set of files, by the same value rules as a push."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from datasets import ClassLabel, Features, Json, Value

from hubpub.commands.doctor.checks.viewer import feature_bytes
from hubpub.commands.doctor.files.column_types import (
    arrow_type_of,
    encodes,
    feature_for,
    has_fixed_length,
    has_json,
    holds,
    join_all,
    plain,
)
from hubpub.commands.doctor.findings import NeedsDecision
from hubpub.tables.batch import has_surrogate
from hubpub.tables.schema import JSON_FIELDS, OTHER_FIELDS
from hubpub.tables.viewer_limits import FIRST_PAGE_BYTES, MAX_COLUMNS, columns_that_fit

# For each file, the type of each column. None where only JSON text can hold it.
FileTypes = Mapping[str, Mapping[str, pa.DataType | None]]
ESCAPES = (JSON_FIELDS, OTHER_FIELDS)


@dataclass(frozen=True)
class Column:
    type: pa.DataType
    feature: Any
    # Text cells stay as they are, and every other cell holds JSON text.
    is_mixed: bool = False


TEXT = Column(pa.string(), Value("string"))
MIXED = Column(pa.string(), Value("string"), is_mixed=True)


@dataclass
class ColumnChoices:
    # For each column, the ways to store it, best first. A choice is dropped if it turns out to change a value.
    choices: dict[str, list[Column]]
    # Fields that cannot have their own column, and go into `other_fields`.
    stashed: list[str] = field(default_factory=list)

    @property
    def chosen(self) -> dict[str, Column]:
        chosen = {name: choices[0] for name, choices in self.choices.items()}
        if self.mixed:
            chosen[JSON_FIELDS] = TEXT
        return chosen | ({OTHER_FIELDS: TEXT} if self.stashed else {})

    @property
    def mixed(self) -> list[str]:
        return [name for name, choices in self.choices.items() if choices[0].is_mixed]

    @property
    def escaped(self) -> list[str]:
        return self.mixed + self.stashed

    @property
    def texts(self) -> set[str]:
        return {name for name, column in self.chosen.items() if plain(column.type) == pa.string()}

    @property
    def features(self) -> Features:
        return Features({name: column.feature for name, column in self.chosen.items()})

    @property
    def schema(self) -> pa.Schema:
        types = [(name, column.type) for name, column in self.chosen.items()]
        return pa.schema(types, self.features.arrow_schema.metadata)

    def fall_back(self, names: Iterable[str], path: str) -> None:
        for name in names:
            if len(self.choices.get(name, ())) < 2:
                raise NeedsDecision(f"{path}: no column can hold the values of {name} exactly. Choose a type for it.")
            del self.choices[name][0]


def plan_columns(
    files: FileTypes,
    known: Iterable[Features],
    disputed: Collection[str],
    *,
    text_only: Collection[str],
    reserved: Collection[str],
) -> ColumnChoices:
    """Choose how to store each column. Features in `known`, from the card or the files, are kept if the values fit."""
    observed: dict[str, list[pa.DataType | None]] = {}
    for types in files.values():
        for name, kind in types.items():
            observed.setdefault(name, []).append(kind)
    offered: dict[str, list[Any]] = {}
    for features in known:
        for name, feature in features.items():
            # A list's type does not show whether its values have the length that a feature demands.
            if feature not in offered.get(name, ()) and not (name in disputed and has_fixed_length(feature)):
                offered.setdefault(name, []).append(feature)
    # Keep the card's column order, if it declares features.
    names = [name for name in offered | observed if name in observed]
    choices = {name: _choices(observed[name], offered.get(name, []), name in text_only) for name in names}
    for name in names:
        _check_labels_stay(name, offered.get(name, []), observed[name], choices[name][0])
    kept = _names_with_a_column(choices, reserved)
    return ColumnChoices({name: choices[name] for name in names if name in kept}, [n for n in names if n not in kept])


def _choices(kinds: list[pa.DataType | None], offered: list[Any], text_only: bool) -> list[Column]:
    kind, last = join_all(kinds), TEXT if text_only else MIXED
    # `Json` holds any other value too, so conversations need not become text.
    if any(map(has_json, kinds)) and not has_json(kind):
        return [Column(pa.json_(), Json()), last]
    if kind is None:
        return [last]
    choices = []
    for feature in offered:
        if encodes(feature, kind):
            choices.append(Column(kind, feature))
        elif holds(stored := arrow_type_of(feature), kind) and (stored == kind or not isinstance(feature, Json)):
            choices.append(Column(stored, feature))
    if (inferred := feature_for(kind)) is not None:
        choices.append(Column(arrow_type_of(inferred), inferred))
    return [*(choice for at, choice in enumerate(choices) if choice not in choices[:at]), last]


def _check_labels_stay(name: str, offered: list[Any], kinds: list[pa.DataType | None], chosen: Column) -> None:
    """Refuse to store numbered class labels as JSON text, where the numbers would lose their names."""
    has_numbers = any(kind is not None and pa.types.is_integer(kind) for kind in kinds)
    if has_numbers and chosen.is_mixed and any(isinstance(feature, ClassLabel) for feature in offered):
        raise NeedsDecision(
            f"The class labels in {name} are numbers in some files and not in others. Write them all in one way."
        )


def _names_with_a_column(choices: Mapping[str, list[Column]], reserved: Collection[str]) -> set[str]:
    """Room is kept for `json_fields` and `other_fields` only if one of them is needed."""
    allowed = {name: ways[0].feature for name, ways in choices.items() if not (name in reserved or has_surrogate(name))}
    sizes = feature_bytes(Features(allowed))
    all_fit = len(columns_that_fit(sizes, MAX_COLUMNS, FIRST_PAGE_BYTES)) == len(choices)
    if all_fit and not any(ways[0].is_mixed for ways in choices.values()):
        return set(choices)
    rest = {name: size for name, size in sizes.items() if name.lower() not in ESCAPES}
    room = FIRST_PAGE_BYTES - sum(feature_bytes(Features(dict.fromkeys(ESCAPES, TEXT.feature))).values())
    return {*columns_that_fit(rest, MAX_COLUMNS - len(ESCAPES), room), *ESCAPES}
