"""What the Hub's dataset viewer accepts. A push stays within these limits, and `doctor` reports what does not."""

from collections.abc import Mapping

MAX_COLUMNS = 1000
MAX_NAME_LENGTH = 500
# The size of the viewer's first page, in which the list of features alone must fit.
FIRST_PAGE_BYTES = 200_000
# The names of a class label count towards that page. Two labels of this size fit in the margin that a schema leaves.
MAX_CLASS_NAMES = 1000
# Arrow's Parquet scanner adds columns of these names to every file, and the viewer adds its own.
SCANNER_COLUMNS = ("__filename", "__fragment_index", "__batch_index", "__last_in_fragment")
VIEWER_COLUMNS = ("__hf_index_id", "__hf_fts_score")


def columns_that_fit(feature_bytes: Mapping[str, int], most: int, room: int) -> list[str]:
    """The first names that the viewer can take together, with `room` bytes for their features."""
    kept: dict[str, str] = {}
    for name, size in feature_bytes.items():
        # DuckDB cannot tell apart names that differ only by case.
        if len(name) <= MAX_NAME_LENGTH and name.lower() not in kept and size <= room and len(kept) < most:
            kept[name.lower()] = name
            room -= size
    return list(kept.values())
