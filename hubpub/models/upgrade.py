"""The only file that knows model formats 1 and 2. It converts a checkpoint's manifest as it is read.

Their `MANIFEST.json` needs no converting, as format 3 only added keys to it.
"""

import re

from msgspec.structs import replace

from hubpub.models.manifests.collection import CollectionEntry
from hubpub.models.manifests.release import FORMAT, Checks, Identity, Manifest
from hubpub.render import card
from hubpub.render.templates import plain_text
from hubpub.targets.base import Snapshot

_ROOT_ROW = re.compile(r"^\| \(root\) \| (?!- \|)((?:\\.|[^|\\])+) \|.*\| `[0-9a-f]{64}` \|", re.MULTILINE)


def upgraded(manifest: Manifest, label: str | None) -> Manifest:
    """The old formats kept the checks and the source's hashes in the sentence under `verification`."""
    sentence = manifest.verification or ""
    hashes = dict(re.findall(r"(source fingerprint|weights sample) ([0-9a-f]+)", sentence))
    checks = Checks("all values finite" in sentence, "tensors equal to a reference checkpoint" in sentence)
    identity = Identity(hashes.get("source fingerprint"), hashes.get("weights sample"))
    return replace(manifest, format=FORMAT, checks=checks, identity=identity, label=label)


def label_in_collection(entry: CollectionEntry | None) -> str | None:
    return entry.label if entry and entry.label != entry.run else None


def label_at_root(snapshot: Snapshot) -> str | None:
    """Only the card's table held it."""
    row = _ROOT_ROW.search(snapshot.read(card.PATH).decode(errors="replace")) if card.PATH in snapshot.files else None
    return plain_text(row[1]) if row else None
