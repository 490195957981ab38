"""The program's entry point. It tunes process-wide settings, which a library call must leave alone."""

import atexit
import gc
import os
import signal
import sys
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_STAGING_COMMANDS = ("push-generations", "sync")


class _NoPandas:
    """An import hook that blocks pandas, which Arrow would import just to check whether a list is a Series."""

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> None:
        if fullname == "pandas":
            raise ModuleNotFoundError("this command does without pandas", name=fullname)


def run() -> None:
    # Xet holds each block of 64 MB that it is sending, and on a slow network it would send up to 64 at once.
    os.environ.setdefault("HF_XET_CLIENT_AC_MAX_UPLOAD_CONCURRENCY", "4")
    if sys.argv[1:2] and sys.argv[1] in _STAGING_COMMANDS:
        from hubpub.render import pictures

        _tune_for_staging()
        # A scheduler may leave SIGCHLD ignored, which would lose the exit codes of child processes.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        with pictures.with_workers():
            _main()
    elif sys.argv[1:2] == ["push-checkpoint"]:
        # Xet frees large buffers on many threads, and glibc would keep a pool of freed memory for each thread.
        _tune_glibc({_M_MMAP_THRESHOLD: 4 * 2**20, _M_TRIM_THRESHOLD: 8 * 2**20, _M_ARENA_MAX: 1})
        _main()
    else:
        if sys.argv[1:2] == ["explore"]:
            sys.meta_path.insert(0, _NoPandas())
        _main()


def _main() -> None:
    exit_code: object = None

    # Registered before the libraries' handlers, so that it runs after them.
    @atexit.register
    def skip_teardown_after_a_failure() -> None:
        # An upload that was given up leaves threads in native code, which can abort an interpreter that is closing.
        if exit_code and isinstance(exit_code, int):
            for stream in filter(None, (sys.stdout, sys.stderr)):
                with suppress(OSError, ValueError):
                    stream.flush()
            os._exit(exit_code)

    from hubpub.cli.app import main

    try:
        main()
    except SystemExit as stop:
        exit_code = stop.code
        raise
    finally:
        # Skip the garbage collection at exit, which would walk every imported module for nothing.
        gc.freeze()


def _tune_for_staging() -> None:
    sys.meta_path.insert(0, _NoPandas())
    # Collect rarely: millions of rows are parsed, and they hold no reference cycles.
    gc.set_threshold(200_000)
    # A thread that comes back from Arrow would otherwise wait up to 5 ms for the GIL, with its core idle.
    sys.setswitchinterval(0.0005)
    # glibc would hand each block's buffers back to the kernel, and fault them in again for the next block.
    if _tune_glibc({_M_MMAP_THRESHOLD: 16 * 2**20, _M_TRIM_THRESHOLD: 64 * 2**20}):
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def _tune_glibc(settings: dict[int, int]) -> bool:
    if "CS_GNU_LIBC_VERSION" not in getattr(os, "confstr_names", ()):
        return False
    import ctypes

    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    return bool(mallopt and all(mallopt(*setting) for setting in settings.items()))
