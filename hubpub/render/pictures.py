"""Draw figures in worker processes while the caller goes on. Drawing holds the GIL, so threads would not help."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib import import_module

from hubpub.render.plotting import load_matplotlib
from hubpub.runtime.parallel import allowed_cores

Drawing = Callable[[], bytes]
_WORKERS = min(allowed_cores() - 1, 3)
# For no more drawings than this, the caller would take longer to load matplotlib than to wait.
_FEW = 3
_pool: ProcessPoolExecutor | None = None


@contextmanager
def with_workers() -> Iterator[None]:
    """Fork the workers, which load matplotlib while the program starts.

    Only the CLI calls this, before it has a thread that would make forking unsafe, or a lock for a worker to inherit.
    """
    global _pool
    if sys.platform != "linux" or not _WORKERS:
        yield
        return
    try:
        # The workers inherit the mask, so only this process answers Ctrl-C.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        # A container may have no semaphores, or allow no more processes.
        with suppress(OSError, NotImplementedError):
            pool = ProcessPoolExecutor(_WORKERS, multiprocessing.get_context("fork"), _prepare_worker)
            # The first job forks them all.
            pool.submit(int)
            _pool = pool
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        yield
    finally:
        # A command with nothing to draw does not wait for matplotlib to load.
        for worker in multiprocessing.active_children():
            worker.kill()
        if _pool:
            _pool.shutdown()
        _pool = None


@contextmanager
def started(drawings: Sequence[Drawing]) -> Iterator[Callable[[], list[bytes]]]:
    """Start the drawings, which can be pickled, and yield a function that waits for their pictures."""
    if not _pool:
        yield lambda: [draw() for draw in drawings]
        return
    # Drawings queue for these threads, because Python 3.11's pool fails if a worker dies while it has a cancelled job.
    threads = ThreadPoolExecutor(_WORKERS)
    try:
        jobs = {threads.submit(_draw_in_worker, _pool, draw): draw for draw in drawings}
        yield lambda: _finish(jobs)
    finally:
        threads.shutdown(cancel_futures=True)


def _finish(jobs: dict[Future[bytes], Drawing]) -> list[bytes]:
    """Draw here, from the last backwards, whatever no worker has begun."""
    drawn_here = {job: jobs[job]() for job in reversed(jobs) if len(jobs) > _FEW and job.cancel()}
    return [drawn_here[job] if job in drawn_here else job.result() for job in jobs]


def _draw_in_worker(pool: ProcessPoolExecutor, draw: Drawing) -> bytes:
    try:
        return pool.submit(draw).result()
    except BrokenExecutor:
        return draw()


def _prepare_worker() -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    load_matplotlib()
    import_module("hubpub.render.curves")


def _exit_with_parent() -> None:
    """After `kill -9`, the pool's workers would wait for a job for ever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)
