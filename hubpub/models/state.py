"""The state of a model repo: the checkpoints that it holds, read from its manifests and never from its weights."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hubpub.errors import InputError
from hubpub.formats.text import object_or_empty
from hubpub.models import upgrade
from hubpub.models.manifests.checksums import BrokenManifest
from hubpub.models.manifests.collection import ARTIFACT_TYPE, COLLECTION, PLACE, ROOT, Collection, Member, inside
from hubpub.models.manifests.release import FORMAT, RELEASE, Identity, Manifest
from hubpub.runtime import cache
from hubpub.runtime.blob import Blob
from hubpub.runtime.parallel import ordered_map
from hubpub.targets.base import Snapshot
from hubpub.targets.blob_reading import reading
from hubpub.targets.rules import RepoRules, read_rules

ModelRules = RepoRules[Identity | None]


@dataclass(frozen=True)
class ModelRepo:
    snapshot: Snapshot
    members: Mapping[str, Member]
    # The `tree_sha256` that MANIFEST.json gives for each place.
    recorded: Mapping[str, str]
    has_foreign_collection: bool
    rules: ModelRules
    # Converted files that any commit must write, since it rewrites what they were converted from.
    upgrades: Mapping[str, Blob]

    @property
    def removed(self) -> Mapping[str, Identity | None]:
        """The folders and runs that stay out, each with the identity of the checkpoint that was there, if any."""
        return self.rules.removed

    @property
    def identities(self) -> dict[str, Identity]:
        """By place, for the collection's checkpoints and those that were removed from it."""
        removed = {place: identity for place, identity in self.removed.items() if identity}
        return removed | {place: member.manifest.identity for place, member in self.members.items() if place != ROOT}

    @property
    def is_collection(self) -> bool:
        return bool(self.recorded or self.removed or self.members.keys() - {ROOT})

    def names_in(self, place: str) -> list[str]:
        prefix = inside(place, "")
        return [path.removeprefix(prefix) for path in self.snapshot.files if path.startswith(prefix)]

    def check_collection(self, rewritten: set[str]) -> None:
        """Refuse to rewrite a `MANIFEST.json` that is not ours, or that no longer matches a checkpoint's manifest.

        New checksums would hide that someone altered the checkpoint. Places in `rewritten` are being replaced, so they
        are not checked.
        """
        if self.has_foreign_collection:
            raise InputError(f"{COLLECTION} in the target was not written by hubpub. Use another repo, or remove it.")
        for place in sorted(self.recorded.keys() - rewritten):
            member = self.members.get(place)
            if member.manifest.tree_sha256 != self.recorded[place] if member else self.names_in(place):
                raise InputError(
                    f"{inside(place, RELEASE)} in the target is missing or does not agree with {COLLECTION}. "
                    "Push that checkpoint again with --replace, or delete its folder."
                )


def read_repo(snapshot: Snapshot) -> ModelRepo:
    collection = _read_collection(snapshot)
    entries = {entry.relative_path: entry for entry in collection.checkpoints} if collection else {}
    places = [path.removesuffix(RELEASE).rstrip("/") for path in snapshot.files if path.rpartition("/")[2] == RELEASE]
    places = [place for place in places if place == ROOT or PLACE.fullmatch(place)]
    contents = ordered_map(lambda place: read_small(snapshot, inside(place, RELEASE)), places)
    members, upgrades = {}, {}
    for place, content in zip(places, contents, strict=True):
        try:
            manifest = Manifest.parse(content, f"{inside(place, RELEASE)} in the target")
        except BrokenManifest:
            continue
        if not manifest.is_by_hubpub:
            continue
        if manifest.format != FORMAT:
            label = (
                upgrade.label_at_root(snapshot) if place == ROOT else upgrade.label_in_collection(entries.get(place))
            )
            manifest = upgrade.upgraded(manifest, label)
            if label and place == ROOT:
                upgrades[RELEASE] = Blob.of_bytes(manifest.encode())
        members[place] = Member(place, manifest, hashlib.sha256(content).hexdigest())
    recorded = {place: entry.tree_sha256 for place, entry in entries.items()}
    removed = (
        {name: (collection.removed_identities or {}).get(name) for name in collection.removed or ()}
        if collection
        else {}
    )
    rules = read_rules(snapshot, ModelRules, RepoRules(removed=removed))
    is_foreign = COLLECTION in snapshot.files and collection is None
    return ModelRepo(snapshot, members, recorded, is_foreign, rules, upgrades)


def read_small(snapshot: Snapshot, path: str) -> bytes:
    """Read a small file, cached by its git blob id. Otherwise every push would make one request per checkpoint."""
    blob_id = snapshot.files[path].git_blob_id
    if blob_id is None:
        return snapshot.read(path)
    content = cache.recall(f"blob {blob_id}", blob_id, bytes)
    if content is None:
        content = snapshot.read(path)
        cache.remember(f"blob {blob_id}", blob_id, content)
    return content


def read_document(writes: Mapping[str, Blob], snapshot: Snapshot, member: Member, name: str) -> dict[str, Any]:
    """A checkpoint's JSON file as it will be after `writes`. Empty if there is none."""
    if name not in member.manifest.hashes:
        return {}
    path = inside(member.place, name)
    content = writes[path].content if path in writes else read_small(snapshot, path) if path in snapshot.files else b""
    if isinstance(content, Path):
        with reading(content):
            content = content.read_bytes()
    return object_or_empty(content)


def _read_collection(snapshot: Snapshot) -> Collection | None:
    if COLLECTION not in snapshot.files:
        return None
    content = snapshot.read(COLLECTION)
    if ARTIFACT_TYPE.encode() not in content:
        return None
    return Collection.parse(content, f"{COLLECTION} in the target")
