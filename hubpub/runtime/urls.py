"""Refuse a URL that was given in place of a path."""

import os
import re

from hubpub.errors import InputError

# `Path` turns the two slashes into one.
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):/")
_ADVICE = {
    "s3": "Copy the files to or from a local folder with `aws s3 sync`, or mount the bucket, and give that folder.",
    "gs": "Only checkpoints are read from GCS. Copy other files with `gcloud storage rsync`, and give a local folder.",
    "hf": "Give a Hub repo with --repo-id NS/NAME, or fetch a source with `hf download` and give its folder.",
}


def check_local(path: str | os.PathLike[str]) -> None:
    """The message leaves out the rest of the URL, which may hold a login or a signature."""
    if (match := _SCHEME.match(os.fspath(path))) and not os.path.lexists(path):
        advice = _ADVICE.get(match[1].lower(), "Download or mount the files, and give their local path.")
        raise InputError(f"{match[1]}:// paths are not supported here. {advice}")
