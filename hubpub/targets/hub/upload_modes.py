"""Ask the Hub which files of a commit are large, and so are uploaded ahead of it."""

import base64
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from hubpub import wording
from hubpub.errors import InputError
from hubpub.targets.blob_reading import CheckedBlob
from hubpub.targets.hub.client import HubClient

SAMPLE_BYTES = 512
FILES_A_REQUEST = 256


def large_paths(client: HubClient, sources: Mapping[str, CheckedBlob], branch: str, *, create_pr: bool) -> set[str]:
    """Raises `InputError` if the Hub would leave a file out of the commit."""
    url = f"{client.api_url}/preupload/{quote(branch, safe='')}{'?create_pr=1' * create_pr}"
    files, answers = [_described(path, source) for path, source in sources.items()], []
    with client.calling():
        for start in range(0, len(files), FILES_A_REQUEST):
            reply = client.request("POST", url, json={"files": files[start : start + FILES_A_REQUEST]})
            answers += reply.json()["files"]
    if ignored := sorted(answer["path"] for answer in answers if answer.get("shouldIgnore")):
        raise InputError(
            f"{client.repo_id}: its .gitignore would drop {wording.some(ignored)} from the commit. "
            "Nothing was written. Remove the matching lines from the repo's .gitignore."
        )
    # Storage refuses an empty file.
    return {answer["path"] for answer in answers if answer["uploadMode"] == "lfs" and sources[answer["path"]].blob.size}


def _described(path: str, source: CheckedBlob) -> dict[str, Any]:
    with source.open() as file:
        return {"path": path, "size": source.blob.size, "sample": base64.b64encode(file.read(SAMPLE_BYTES)).decode()}
