"""The commit that puts an exported site into a folder or a Space."""

from collections.abc import Mapping

from hubpub.errors import InputError
from hubpub.explorer.documents import OVERVIEW, is_document
from hubpub.explorer.page_files import INDEX
from hubpub.runtime.blob import Blob
from hubpub.targets.base import Snapshot
from hubpub.targets.plan import Plan
from hubpub.wording import some


def site_plan(snapshot: Snapshot, name: str, files: Mapping[str, Blob], message: str) -> Plan[None]:
    """Replace an earlier export, or the files that a new Space starts with. Nobody else's file is touched."""
    replaced = set(filter(is_document, snapshot.files))
    if OVERVIEW not in snapshot.files:
        is_new_space = INDEX in snapshot.files and b"Welcome to your static Space" in snapshot.read(INDEX)
        replaced = {INDEX, "style.css"} if is_new_space else set()
        if others := sorted(path for path in snapshot.own_files - replaced - {"README.md"} if path[0] != "."):
            raise InputError(f"{name} has {some(others)}, which no export wrote. Nothing was written. Give a new one.")
    return Plan(message, None, files, frozenset(replaced))
