"""Serve the loopback Hub until stopped. The only output is the URL."""

import argparse
import signal
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.loopback import Hub

parser = argparse.ArgumentParser(
    prog="python -m tests.loopback",
    description=__doc__,
    epilog="Set HF_ENDPOINT to the URL, and HF_TOKEN to WRITE_TOKEN of tests/loopback/routes.py.",
)
parser.add_argument("folder", nargs="?", help="where the repos' files are kept (default: a temporary folder)")
folder = parser.parse_args().folder

signal.signal(signal.SIGTERM, signal.default_int_handler)
with (
    suppress(KeyboardInterrupt),
    tempfile.TemporaryDirectory(prefix="loopback-hub-") as temporary,
    Hub(Path(folder or temporary)) as hub,
):
    print(hub.url, flush=True)  # noqa: T201
    signal.pause()
