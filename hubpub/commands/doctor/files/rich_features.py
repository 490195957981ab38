"""Features that say more than an Arrow type does: labels, images, audio."""

from typing import Any

import pyarrow as pa
from datasets import Features, Json, Value

from hubpub.commands.doctor.datasets_internals import generate_from_arrow_type
from hubpub.commands.doctor.files.arrow_types import is_list, plain


def feature_for(kind: pa.DataType) -> Any:
    """The feature for an Arrow type, or None if `datasets` does not know the type."""
    try:
        return generate_from_arrow_type(kind)
    except (ValueError, TypeError):
        return None


def unsupported_columns(schema: pa.Schema) -> list[str]:
    return [column.name for column in schema if feature_for(column.type) is None]


def features_of(schema: pa.Schema) -> Features:
    """The features that `datasets` infers from a file's schema, including any embedded in its metadata."""
    try:
        return Features.from_arrow_schema(schema)
    except (ValueError, TypeError, LookupError, AttributeError):
        return Features({column.name: feature_for(column.type) or Value("string") for column in schema})


def arrow_type_of(feature: Any) -> pa.DataType:
    return Features({"column": feature}).type.field(0).type


def has_fixed_length(feature: Any) -> bool:
    return bool(getattr(feature, "length", -1) >= 0)


def encodes(feature: Any, stored: pa.DataType | None) -> bool:
    """Whether the feature can build its values from the `stored` type: a label from its name, an image from a path."""
    if stored is None:
        return False
    stored = plain(stored)
    if is_list(stored) and hasattr(feature, "feature"):
        return encodes(feature.feature, stored.value_type)
    is_rich = hasattr(feature, "cast_storage") and not isinstance(feature, Json)
    return is_rich and stored in (pa.string(), pa.binary())
