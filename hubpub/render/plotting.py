"""Load and style matplotlib, isolated from the user's own matplotlib settings."""

import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

# matplotlib's settings and font objects are shared by the whole process.
_LOCK = threading.RLock()
_STYLE: dict[Any, Any] = {"text.parse_math": False, "agg.path.chunksize": 10_000}


def load_matplotlib() -> None:
    """Import matplotlib safely.

    A plain import fails on a bad MPLBACKEND, and logs about rc files and the font cache.
    """
    with _LOCK:
        if "matplotlib.figure" in sys.modules:
            return
        first_import = "matplotlib" not in sys.modules
        logger = logging.getLogger("matplotlib")
        level, backend = logger.level, os.environ.pop("MPLBACKEND", None)
        logger.setLevel(logging.CRITICAL)
        try:
            import_module("matplotlib.figure")
        finally:
            logger.setLevel(level)
            if backend is not None:
                os.environ["MPLBACKEND"] = backend
        if backend and first_import:
            # The caller's own plots still get the backend that they asked for.
            with suppress(ValueError):
                sys.modules["matplotlib"].rcParams["backend"] = backend


@contextmanager
def house_style() -> Iterator[None]:
    """Apply hubpub's style over matplotlib's defaults, and restore the caller's settings afterwards."""
    load_matplotlib()
    import matplotlib

    with _LOCK, matplotlib.rc_context():
        # `dict` methods bypass rcParams' validation, which the defaults do not need and which would load the backend.
        defaults: dict[Any, Any] = {
            key: value for key, value in dict.items(matplotlib.rcParamsDefault) if key != "backend"
        }
        dict.update(matplotlib.rcParams, defaults | _STYLE)
        yield
