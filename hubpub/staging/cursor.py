"""Go on reading a run's generations from where an earlier pass stopped.

Everything is still hashed, so a change to what was read before is always noticed. Only the parsing is skipped.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

import xxhash
from msgspec import Struct

from hubpub.formats.jsonl import Block, count_lines
from hubpub.run import STEP, Columns, JsonLines, Log, StepLog, StepRows

_READ_BYTES = 2**20


class CannotContinue(Exception):
    """The published rows plus the unread rows might not be the rows of a whole reading."""


class Cursor(Struct, frozen=True, omit_defaults=True):
    """What has been read of a run's generations. It is published, so it holds no path and no file name."""

    # Digests of hubpub's version and options, and of the rules that the rows' lineage called for.
    options: str = ""
    rules: str = ""
    # For each log that is only appended to: how many bytes were read, and their digest.
    prefixes: list[tuple[int, str]] = []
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

    def blocks(self, log: JsonLines, blocks: Iterator[Block]) -> Iterator[Block]:
        return blocks

    def steps(self, log: StepLog) -> Iterator[Columns]:
        return chain.from_iterable(step.read() for step in log.steps())

    def cursor(self, staged_steps: Callable[[], set[int | None]]) -> Cursor | None:
        """Call it once everything is read."""
        return None


class AppendFollower(Follower):
    """For logs that only grow."""

    def __init__(self, after: Cursor | None) -> None:
        super().__init__(after)
        self._prefixes: list[tuple[int, str]] = []

    def blocks(self, log: JsonLines, blocks: Iterator[Block]) -> Iterator[Block]:
        earlier = self._after.prefixes[len(self._prefixes) :]
        known, expected = earlier[0] if earlier else (0, "")
        digest, position = xxhash.xxh3_64(_rules_of(log)), 0
        for block in blocks:
            old = max(0, min(known - position, len(block.data)))
            digest.update(memoryview(block.data)[:old])
            if old and position + old == known and digest.hexdigest() != expected:
                raise CannotContinue
            digest.update(memoryview(block.data)[old:])
            position += len(block.data)
            self.has_skipped |= bool(old)
            if old < len(block.data):
                lines = count_lines(block.data[:old])
                yield Block(block.file, block.first_line + lines, block.line_count - lines, block.data[old:])
        if position < known:
            raise CannotContinue
        self._prefixes.append((position, digest.hexdigest()))

    def cursor(self, staged_steps: Callable[[], set[int | None]]) -> Cursor | None:
        if len(self._prefixes) < len(self._after.prefixes):
            raise CannotContinue
        return Cursor(prefixes=self._prefixes)


class StepFollower(Follower):
    """For a trainer that may write a step again. A step is read whole, or not at all."""

    def __init__(self, after: Cursor | None) -> None:
        super().__init__(after)
        # Counted, because a trainer that restarts may log the very same step twice.
        self._known = Counter(self._after.steps.split())
        self._digests: list[tuple[int | None, str]] = []
        self._has_strays = False

    def logs(self, logs: Sequence[Log]) -> Iterator[Log]:
        files: defaultdict[int, list[JsonLines]] = defaultdict(list)
        for log in logs:
            if isinstance(log, JsonLines):
                files[log.defaults[STEP]].append(log)
            else:
                yield log
        for step, own in files.items():
            inputs = [one for log in own for one in (log.path, _rules_of(log))]
            for _ in self._unless_known(step, inputs):
                yield from own

    def steps(self, log: StepLog) -> Iterator[Columns]:
        for step in log.steps():
            for _ in self._unless_known(step.number, step.inputs):
                yield from self._checked(step)

    def cursor(self, staged_steps: Callable[[], set[int | None]]) -> Cursor | None:
        staged = staged_steps()
        # The rows that were read would replace all of their step's published rows, also those that were skipped.
        if not staged.isdisjoint(self.skipped_steps):
            raise CannotContinue
        if self._has_strays:
            return None
        # A step that gave no rows may have been half-written.
        done = (digest for step, digest in self._digests if step in staged or step in self.skipped_steps)
        return Cursor(steps=" ".join(done))

    def _unless_known(self, step: int | None, inputs: Sequence[Path | bytes]) -> Iterator[None]:
        """Yield once if the step must be read. If its files change meanwhile, the next pass reads it again."""
        before, digest = _versions(inputs), _digest(step, inputs)
        if step is not None and digest and self._known[digest]:
            self._known[digest] -= 1
            self.has_skipped = True
            self.skipped_steps.add(step)
        else:
            yield
            digest = digest if _versions(inputs) == before else None
        if step is not None and digest:
            self._digests.append((step, digest))

    def _checked(self, step: StepRows) -> Iterator[Columns]:
        for rows in step.read():
            steps = rows.values(STEP if STEP in rows.cells else "step")
            self._has_strays |= steps.count(step.number) < len(steps)
            yield rows


def _rules_of(log: JsonLines) -> bytes:
    return ascii((log.rename, log.defaults)).encode()


def _digest(step: int | None, inputs: Iterable[Path | bytes]) -> str | None:
    """None if a file cannot be read. The step's reader then says why."""
    digest = xxhash.xxh3_64(str(step).encode())
    with suppress(OSError):
        for one in inputs:
            if isinstance(one, bytes):
                digest.update(one)
                continue
            with one.open("rb", buffering=0) as file:
                while data := file.read(_READ_BYTES):
                    digest.update(data)
        return digest.hexdigest()
    return None


def _versions(inputs: Iterable[Path | bytes]) -> list[tuple[int, int]] | None:
    with suppress(OSError):
        statuses = (path.stat() for path in inputs if isinstance(path, Path))
        return [(status.st_size, status.st_ctime_ns) for status in statuses]
    return None
