"""Keep secrets out of published rows: scan whole columns quickly, then check suspect batches row by row."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hubpub.errors import InputError
from hubpub.privacy import private_keys, secret_scan
from hubpub.privacy.secret_rules import HOME_FOLDER
from hubpub.privacy.secret_scan import ClueSearch, Secret
from hubpub.run import Logged
from hubpub.tables.batch import Batch

Policy = Literal["refuse", "redact", "allow"]

_LISTED = 10
# Arrow compiles a pattern at each call, which takes longer than a full scan of this much text.
_CHEAPER_IN_PYTHON_BYTES = 2**13


def may_hold_secret(batch: Batch) -> bool:
    """Whether the batch needs a row-by-row check. Searches decoded text, so a JSON escape cannot hide a key."""
    if secret_scan.holds_secret("\n".join(batch.kinds), with_home=True):
        return True
    search = secret_scan.clue_search()
    columns = zip(batch.table.column_names, batch.table.columns, strict=True)
    return any(_may_hold_secret(name, chunk, search) for name, column in columns for chunk in column.chunks)


def _may_hold_secret(name: str, array: pa.Array, search: ClueSearch) -> bool:
    if array.null_count == len(array):
        return False
    if isinstance(array.type, pa.JsonType):
        return _may_hold_secret(name, array.storage, search)
    if pa.types.is_struct(array.type):
        return any(_may_hold_secret(name, child, search) for child in array.flatten())
    if pa.types.is_list(array.type) and not pa.types.is_string(array.type.value_type):
        return _may_hold_secret(name, array.flatten(), search)
    if pa.types.is_list(array.type):
        # Joined, because a name and its value may be two items, as in ["--wandb-key", "..."].
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        items = pa.ListArray.from_arrays(np.r_[0, lengths.cumsum()].astype(np.int32), array.flatten().fill_null(""))
        array = pc.binary_join(items, "\n")
    if not pa.types.is_string(array.type):
        return False
    if search.find(name.encode())[0]:
        # Some secrets are recognised only by the name that they are logged under.
        array = pc.binary_join_element_wise(name, array, "=")
    likely = _likely_cells(array, search)
    # A key's BEGIN line may be alone in its cell, with the rest in another message or column.
    return any(private_keys.has_mark(cell) or secret_scan.holds_secret(cell, with_home=True) for cell in likely)


def _likely_cells(array: pa.Array, search: ClueSearch) -> Iterable[str]:
    _, offsets, text = array.buffers()
    places, clues = search.find(memoryview(text).cast("B") if text else b"")
    if not places:
        return
    starts = np.frombuffer(offsets, np.int32, len(array), 4 * array.offset)
    cells = array.take(np.unique(np.searchsorted(starts, places, "right") - 1).clip(0))
    if cells.nbytes <= _CHEAPER_IN_PYTHON_BYTES:
        yield from cells.drop_null().to_pylist()
        return
    # Ordinary words can hold a clue ("sk-" in "task-specific") in every row, so filter in Arrow before the full scan.
    for pattern in search.patterns_for(clues):
        yield from pc.unique(cells.filter(pc.match_substring_regex(cells, pattern))).to_pylist()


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
        found = list(zip(placed, secret_scan.secrets_in_values([value for _, value in placed]), strict=True))
        secrets = [(place, secret) for (place, _), in_value in found for secret in in_value]
        if secrets and self.policy == "refuse" and all(secret.kind == HOME_FOLDER for _, secret in secrets):
            raise InputError(
                f"The logs name your home folder, which says who you are, so nothing was published:{_listed(secrets)}\n"
                "Mask it with --redact-secrets, or publish it as it is with --allow-secrets."
            )
        if secrets and self.policy == "refuse":
            raise InputError(
                f"The logs hold what looks like a secret, so nothing was published:{_listed(secrets)}\n"
                "Mask such text with --redact-secrets, and revoke any real key. "
                "If the model made it up, --allow-secrets publishes it as it is."
            )
        if parts := [(place, secret) for place, secret in secrets if not secret.is_whole]:
            raise InputError(
                f"The logs hold part of a secret, whose other parts cannot be masked for certain:{_listed(parts)}\n"
                "Nothing was published. Take the key out of the log, here and in the rows nearby, and revoke it."
            )
        self.masked.update(secret.kind for _, secret in secrets)
        return [secret_scan.redacted(value, in_value) if in_value else value for (_, value), in_value in found]


def _listed(secrets: list[tuple[str, Secret]]) -> str:
    lines = dict.fromkeys(f"\n  {place}: {secret.kind}" for place, secret in secrets)
    return "".join(list(lines)[:_LISTED])
