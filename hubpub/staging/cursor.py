"""Go on reading a run's generations from where an earlier pass stopped.

Everything is still hashed, so a change to what was read before is always noticed. Only the parsing is skipped.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

import xxhash
from msgspec import Struct

from hubpub.errors import InputError
from hubpub.formats.jsonl import Block, blocks_in
from hubpub.formats.text import UnfinishedGzip, utf8_pieces
from hubpub.run import STEP, Columns, JsonLines, Log, Reading, StepLog


class CannotContinue(Exception):
    """The published rows plus the unread rows might not be the rows of a whole reading."""


class Prefix(Struct, frozen=True, array_like=True):
    """The start of a log's text, in whole lines."""

    size: int = 0
    lines: int = 0
    digest: str = ""


class Cursor(Struct, frozen=True, omit_defaults=True):
    """What has been read of a run's generations. It is published, so it holds no path and no file name."""

    # Digests of hubpub's version and options, and of the rules that the rows' lineage called for.
    options: str = ""
    rules: str = ""
    # What was read of each log that is only appended to.
    prefixes: list[Prefix] = []
    # For a trainer that rewrites steps: a digest of each step's inputs, separated by spaces.
    steps: str = ""
    # The distinct lineage fields of the rows, as in `Staged`.
    lineages: list[str] = []
    last_lineage: str | None = None
    masked: dict[str, int] = {}


class Follower:
    """Passes on what `after` does not cover, and records what a later pass may skip. This one reads everything."""

    def __init__(self, after: Cursor | None = None) -> None:
        self._after = after or Cursor()
        self.has_skipped = False
        self.skipped_steps: set[int] = set()

    def logs(self, logs: Sequence[Log]) -> Iterator[Log]:
        return iter(logs)

    def blocks(self, log: JsonLines, pieces: Iterator[bytes], reading: Reading) -> Iterator[Block]:
        return blocks_in(pieces, log.path, 1, reading)

    def steps(self, log: StepLog) -> Iterator[Columns]:
        return chain.from_iterable(step.read() for step in log.steps())

    def cursor(self, staged_steps: Callable[[], set[int | None]]) -> Cursor | None:
        """Call it once everything is read."""
        return None


class AppendFollower(Follower):
    """For logs that only grow."""

    def __init__(self, after: Cursor | None) -> None:
        super().__init__(after)
        self._prefixes: list[Prefix] = []

    def blocks(self, log: JsonLines, pieces: Iterator[bytes], reading: Reading) -> Iterator[Block]:
        known = next(iter(self._after.prefixes[len(self._prefixes) :]), Prefix())
        digest, size, lines = xxhash.xxh3_64(_rules_of(log)), known.size, known.lines
        if known.size:
            pieces, self.has_skipped = _text_after(known, digest, pieces), True
        for block in blocks_in(pieces, log.path, lines + 1, reading):
            digest.update(block.data)
            size, lines = size + len(block.data), lines + block.line_count
            yield block
        self._prefixes.append(Prefix(size, lines, digest.hexdigest()))

    def cursor(self, staged_steps: Callable[[], set[int | None]]) -> Cursor | None:
        if len(self._prefixes) < len(self._after.prefixes):
            raise CannotContinue
        return Cursor(prefixes=self._prefixes)


class StepFollower(Follower):
    """For a trainer that may write a step again. A step is parsed whole, or not at all."""

    def __init__(self, after: Cursor | None) -> None:
        super().__init__(after)
        # Counted, because a trainer that restarts may log the very same step twice.
        self._known = Counter(self._after.steps.split())
        self._digests: list[str] = []
        self._step_digest = xxhash.xxh3_64()
        self._has_strays = False

    def logs(self, logs: Sequence[Log]) -> Iterator[Log]:
        files: defaultdict[int, list[JsonLines]] = defaultdict(list)
        for log in logs:
            if isinstance(log, JsonLines):
                files[log.defaults[STEP]].append(log)
            else:
                yield log
        for step, own in files.items():
            # A file that cannot be read is reported when it is parsed.
            with suppress(InputError):
                texts = (chain([_rules_of(log)], utf8_pieces(log.path)) for log in own)
                if self._known and self._skips(step, _digest(step, chain.from_iterable(texts))):
                    continue
            # Hash the bytes that are parsed, since the files may have changed by then.
            self._step_digest = _digest(step, [])
            yield from own
            self._digests.append(self._step_digest.hexdigest())

    def blocks(self, log: JsonLines, pieces: Iterator[bytes], reading: Reading) -> Iterator[Block]:
        def hashed() -> Iterator[bytes]:
            self._step_digest.update(_rules_of(log))
            for piece in pieces:
                self._step_digest.update(piece)
                yield piece

        return super().blocks(log, hashed(), reading)

    def steps(self, log: StepLog) -> Iterator[Columns]:
        for step in log.steps():
            if step.number is not None:
                if self._skips(step.number, digest := _digest(step.number, step.inputs)):
                    continue
                self._digests.append(digest.hexdigest())
            for rows in step.read():
                self._has_strays |= rows.logged_steps().count(step.number) < len(rows)
                yield rows

    def cursor(self, staged_steps: Callable[[], set[int | None]]) -> Cursor | None:
        # The rows that were parsed would replace all of their step's published rows, also those that were skipped.
        if self.has_skipped and not staged_steps().isdisjoint(self.skipped_steps):
            raise CannotContinue
        return None if self._has_strays else Cursor(steps=" ".join(self._digests))

    def _skips(self, step: int, inputs: xxhash.xxh3_64) -> bool:
        if not self._known[digest := inputs.hexdigest()]:
            return False
        self._known[digest] -= 1
        self._digests.append(digest)
        self.skipped_steps.add(step)
        self.has_skipped = True
        return True


def _text_after(prefix: Prefix, digest: xxhash.xxh3_64, pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Hash the prefix, and return the text that follows it."""
    left, rest = prefix.size, b""
    with suppress(UnfinishedGzip):
        while left and (piece := next(pieces, None)) is not None:
            digest.update(memoryview(piece)[:left])
            left, rest = max(left - len(piece), 0), piece[left:]
    if left == 1:
        # A last line was given its line end when it was read.
        digest.update(b"\n")
    if digest.hexdigest() != prefix.digest:
        raise CannotContinue
    return chain([rest], pieces)


def _rules_of(log: JsonLines) -> bytes:
    return ascii((log.rename, log.defaults)).encode()


def _digest(step: int, inputs: Iterable[bytes]) -> xxhash.xxh3_64:
    digest = xxhash.xxh3_64(b"%d" % step)
    for data in inputs:
        digest.update(data)
    return digest
