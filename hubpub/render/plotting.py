"""Load and style matplotlib, isolated from the user's own matplotlib settings."""

import io
import logging
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

# matplotlib's settings and font objects are shared by the whole process.
_LOCK = threading.RLock()
_HOUSE_STYLE = {
    # Users' names may hold dollar signs.
    "text.parse_math": False,
    "agg.path.chunksize": 10_000,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#e5e5e5",
    "grid.linewidth": 0.5,
    "legend.frameon": False,
    "legend.borderpad": 0,
}


def load_matplotlib() -> None:
    """Import matplotlib safely. A plain import fails on a bad MPLBACKEND, and logs about rc files and fonts."""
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
def house_style(settings: Mapping[str, Any]) -> Iterator[None]:
    """Apply hubpub's style and `settings` over matplotlib's defaults, and restore the caller's own afterwards."""
    load_matplotlib()
    from matplotlib import rc_context, rcParamsDefault

    style: dict[Any, Any] = {**rcParamsDefault, **_HOUSE_STYLE, **settings}
    del style["backend"]
    with _LOCK, rc_context(style):
        yield


def saved(figure: Any, format: str, **options: Any) -> bytes:
    """Without a date or a version, so that the same data gives the same bytes."""
    content = io.BytesIO()
    blank = {"Software": None} if format == "png" else {"CreationDate": None, "Producer": None, "Creator": None}
    figure.savefig(content, format=format, metadata=blank, **options)
    return content.getvalue()
