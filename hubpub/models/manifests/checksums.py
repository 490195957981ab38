"""SHA-256 checksums: hash a file, read and write the `sha256sum` format, and compute a checkpoint's tree hash."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats.text import readable
from hubpub.runtime.blob import Blob

SUMS = "SHA256SUMS"
_LINE = re.compile(r"(?P<sha256>[0-9a-fA-F]{64}) [ *]?(?P<path>.+)")
_BSD_LINE = re.compile(r"SHA256 \((?P<path>.+)\) = (?P<sha256>[0-9a-fA-F]{64})")


class BrokenManifest(InputError):
    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"{name}: {cause}. Restore the file.")
        self.cause = cause


def file_sha256(source: Path) -> str:
    with readable(source):
        return Blob.of_file(source).sha256


def format_sums(hashes: Mapping[str, str]) -> bytes:
    """The hashes in `sha256sum` format: one line per file, sorted by the bytes of the path."""
    paths = {path.encode("utf-8", "surrogateescape"): sha256 for path, sha256 in hashes.items()}
    return b"".join(b"%s  %s\n" % (sha256.encode(), path) for path, sha256 in sorted(paths.items()))


def tree_sha256(hashes: Mapping[str, str]) -> str:
    return hashlib.sha256(format_sums(hashes)).hexdigest()


def parse_sums(content: bytes, name: str) -> dict[str, str]:
    hashes = {}
    for number, line in enumerate(re.split(r"\r?\n", content.decode("utf-8-sig", "surrogateescape")), 1):
        if match := _LINE.fullmatch(line) or _BSD_LINE.fullmatch(line):
            hashes[match["path"].removeprefix("./")] = match["sha256"].lower()
        elif line.strip() and not line.startswith("#"):
            raise BrokenManifest(name, f"line {number} is not a SHA-256 and a file name")
    return hashes
