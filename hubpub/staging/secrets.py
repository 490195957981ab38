"""Keep secrets out of published rows: scan whole columns quickly, then check suspect batches row by row."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hubpub.errors import InputError
from hubpub.privacy import secret_scan
from hubpub.run import Logged
from hubpub.tables.batch import Batch

Policy = Literal["refuse", "redact", "allow"]
_LISTED = 10


def may_hold_secret(batch: Batch) -> bool:
    """Whether the batch needs a row-by-row check. Searches decoded text, so a JSON escape cannot hide a key."""
    names = "\n".join(f"{name}={'A' * 40}" for name in batch.kinds)
    if any(secret_scan.find(names)):
        return True
    return any(_holds_secret(chunk) for column in batch.table.columns for chunk in column.chunks)


def _holds_secret(array: pa.Array) -> bool:
    if pa.types.is_list(array.type):
        return _holds_secret(array.flatten())
    if pa.types.is_struct(array.type):
        return any(map(_holds_secret, array.flatten()))
    if not pa.types.is_string(array.type) or array.null_count == len(array):
        return False
    _, offsets, text = array.buffers()
    clues = secret_scan.clue_offsets(memoryview(text).cast("B")) if text else []
    if not clues:
        return False
    starts = np.frombuffer(offsets, np.int32, len(array), 4 * array.offset)
    cells = array.take(np.unique(np.searchsorted(starts, clues, "right") - 1).clip(0))
    # Ordinary words can hold a clue ("sk-" in "task-specific") in every row, so filter in Arrow before the full scan.
    likely = cells.filter(pc.match_substring_regex(cells, secret_scan.rough_pattern()))
    return any(any(secret_scan.find(cell)) for cell in likely.to_pylist())


@dataclass
class Redactor:
    """Applies the user's policy, and counts what it masked by kind."""

    policy: Policy
    masked: Counter[str] = field(default_factory=Counter)

    def rows(self, rows: Sequence[Logged]) -> list[Logged]:
        cleaned = self.values([(f"{logged.file}, line {logged.line}", logged.row) for logged in rows])
        return [logged._replace(row=row) for logged, row in zip(rows, cleaned, strict=True)]

    def values(self, placed: Sequence[tuple[str, Any]]) -> list[Any]:
        """Mask the secrets in (place, value) pairs and return the values. Under `refuse`, raise and name the places."""
        if self.policy == "allow":
            return [value for _, value in placed]
        found = [(place, kind) for place, value in placed for kind in _kinds_in(value)]
        if found and self.policy == "refuse":
            lines = [f"  {place}: {kind}" for place, kind in list(dict.fromkeys(found))[:_LISTED]]
            raise InputError(
                "\n".join(["The logs hold what looks like a secret, so nothing was published:", *lines])
                + "\nMask such text with --redact-secrets, and revoke any real key. "
                "If the model made it up, --allow-secrets publishes it as it is."
            )
        self.masked.update(kind for _, kind in found)
        places = {place for place, _ in found}
        return [_masked(value) if place in places else value for place, value in placed]


def _kinds_in(value: Any) -> Iterator[str]:
    if type(value) is str:
        yield from (kind for kind, _ in secret_scan.find(value))
    elif type(value) is list:
        for item in value:
            yield from _kinds_in(item)
    elif type(value) is dict:
        for key, item in value.items():
            # Scan the field's name with its value: some secrets are recognised only by the name they are logged under.
            yield from _kinds_in(f"{key}={item}" if type(item) is str else [key, item])


def _masked(value: Any) -> Any:
    if type(value) is str:
        return secret_scan.mask(value)
    if type(value) is list:
        return list(map(_masked, value))
    if type(value) is not dict:
        return value
    masked: dict[str, Any] = {}
    for key, item in value.items():
        name = secret_scan.mask(key)
        while name != key and (name in masked or name in value):
            name += "+"
        is_named_text = type(item) is str and name == key
        masked[name] = secret_scan.mask(f"{key}={item}").removeprefix(f"{key}=") if is_named_text else _masked(item)
    return masked
