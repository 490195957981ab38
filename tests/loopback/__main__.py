"""Serve until stopped, keeping files in FOLDER or in a temporary one. The only output is the URL."""

import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.loopback import Hub

signal.signal(signal.SIGTERM, signal.default_int_handler)
with (
    suppress(KeyboardInterrupt),
    tempfile.TemporaryDirectory(prefix="loopback-hub-") as temporary,
    Hub(Path(sys.argv[1] if sys.argv[1:] else temporary)) as hub,
):
    print(hub.url, flush=True)  # noqa: T201
    signal.pause()
