"""Stage one table's logs: parse, scan, sort and compress chunk by chunk, on every core."""

from collections.abc import Callable, Sequence

from hubpub.formats.limits import Keys
from hubpub.run import Log, Reading
from hubpub.runtime.parallel import ordered_map
from hubpub.runtime.scratch import Scratch
from hubpub.staging.chunk_stager import ChunkStager
from hubpub.staging.chunks import Piece, chunks
from hubpub.staging.rules import Rules
from hubpub.staging.secrets import Policy, Redactor
from hubpub.staging.segments import Segments
from hubpub.staging.staged import Staged
from hubpub.tables.sorting import merged

# Each worker holds about 60 MB, and the single thread that reads the file cannot keep many more workers busy.
MOST_WORKERS = 8


def stage_logs(
    logs: Sequence[Log],
    rules: Rules,
    reading: Reading,
    secrets: Policy,
    scratch: Scratch,
    on_read: Callable[[int], None] = lambda _: None,
    segments: Segments | None = None,
) -> Staged:
    keys = Keys()

    def stage_chunk(pieces: list[Piece]) -> Staged:
        return ChunkStager(reading, Redactor(secrets), keys).stage(pieces, scratch)

    staged = Staged()
    for done in ordered_map(stage_chunk, chunks(logs, rules, reading, segments or Segments(), on_read), MOST_WORKERS):
        staged.add(done)
    if not rules.is_metrics:
        staged.parts = list(merged(staged.table, scratch).parts)
    return staged
