"""Run work that holds the GIL, such as drawing, in forked children while the parent continues.

Forking is safe only when we know all of the process's threads, so only the CLI calls `allow`. A library call never
forks.
"""

import io
import os
import pickle
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from typing import BinaryIO, NoReturn, TypeVar

from hubpub.runtime.parallel import allowed_cores

T = TypeVar("T")
_MOST_CHILDREN = 4
_is_allowed = False
# The pipes to and from a child that waits for a job.
_standby: tuple[io.FileIO, BinaryIO] | None = None


def allow() -> None:
    global _is_allowed
    _is_allowed = sys.platform == "linux"
    if _is_allowed:
        # SIGCHLD may be inherited as ignored, which would make `waitpid` fail.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)


@contextmanager
def standing_by(prepare: Callable[[], object]) -> Iterator[None]:
    """Fork a child that runs `prepare`, such as slow imports, while this process starts. It takes one lone job."""
    global _standby
    if not _is_allowed or allowed_cores() < 2:
        yield
        return
    reading, writing = os.pipe()

    def take_job() -> object:
        prepare()
        return pickle.load(os.fdopen(reading, "rb"))()

    with os.fdopen(writing, "wb", buffering=0) as jobs, _child([take_job], keep=reading) as results:
        os.close(reading)
        _standby = jobs, results
        try:
            yield
        finally:
            _standby = None


@contextmanager
def started(jobs: Sequence[Callable[[], T]]) -> Iterator[Callable[[], list[T]]]:
    """Start the jobs in child processes, and yield a function that waits for their results.

    If forking is off or a child fails, the yielded function runs the missing jobs in this process.
    """
    global _standby
    children = min(len(jobs), allowed_cores(), _MOST_CHILDREN) if _is_allowed and allowed_cores() > 1 else 0
    with ExitStack() as stack:
        if _standby and len(jobs) == 1:
            (inbox, results), _standby = _standby, None
            with suppress(BrokenPipeError), io.BufferedWriter(inbox) as buffered:
                pickle.dump(jobs[0], buffered)
            pipes = [results]
        else:
            pipes = [stack.enter_context(_child(jobs[number::children])) for number in range(children)]
        yield lambda: [_result(job, pipes[number % children] if pipes else None) for number, job in enumerate(jobs)]


def _result(job: Callable[[], T], pipe: BinaryIO | None) -> T:
    try:
        return pickle.load(pipe) if pipe else job()
    except (EOFError, pickle.UnpicklingError):
        # The child failed, so run the job here. A bug in the job then raises with its traceback.
        return job()


@contextmanager
def _child(jobs: Sequence[Callable[[], T]], keep: int | None = None) -> Iterator[BinaryIO]:
    reading, writing = os.pipe()
    process = None
    try:
        with _signals_deferred(), suppress(OSError):
            if (process := os.fork()) == 0:
                _serve(jobs, writing, keep)
        os.close(writing)
        with os.fdopen(reading, "rb") as pipe:
            yield pipe
    finally:
        if process:
            os.kill(process, signal.SIGKILL)
            os.waitpid(process, 0)


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """Python ignores an exception in a fork's hooks. Ctrl-C there would be lost, and leave `logging`'s lock held."""
    arrived: list[int] = []
    stopping = (signal.SIGINT, signal.SIGTERM)
    handlers = {number: signal.signal(number, lambda number, _: arrived.append(number)) for number in stopping}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for one in arrived:
            signal.raise_signal(one)


def _serve(jobs: Sequence[Callable[[], T]], writing: int, keep: int | None) -> NoReturn:
    try:
        # Close inherited descriptors, or the child would keep the parent's file locks held after the parent dies.
        for kept, next_kept in pairwise(sorted({2, writing, keep or 2, os.sysconf("SC_OPEN_MAX")})):
            os.closerange(kept + 1, next_kept)
        with os.fdopen(writing, "wb") as pipe:
            for job in jobs:
                pickle.dump(job(), pipe)
                pipe.flush()
    finally:
        os._exit(0)
