"""A random key of this user's, for digests that nobody else can test a guess against."""

import os
import secrets
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path


def local_key() -> bytes:
    return _key_in(os.environ.get("XDG_CONFIG_HOME") or "~/.config")


@cache
def _key_in(config_home: str) -> bytes:
    """Where it cannot be stored, it lasts as long as the process."""
    key = secrets.token_hex(32).encode()
    with suppress(OSError, RuntimeError):
        path = Path(config_home, "hubpub", "fingerprint-key").expanduser()
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            # A link is made whole or not at all, so jobs that start together get one key.
            with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft, suppress(FileExistsError):
                draft.write(key)
                path.hardlink_to(draft.name)
        return path.read_bytes().strip() or key
    return key
