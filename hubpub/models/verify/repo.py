"""Check a model repo against its manifests, whether hubpub or another tool wrote them in this format."""

from collections.abc import Callable
from typing import TypeVar

from hubpub.models.manifests.checksums import SUMS, BrokenManifest, parse_sums
from hubpub.models.manifests.collection import ARTIFACT_TYPE, COLLECTION, ROOT, Collection, inside
from hubpub.models.manifests.release import RELEASE, Manifest
from hubpub.models.reward_figure import COLLECTION_FIGURE
from hubpub.models.verify.collection import check_collection
from hubpub.models.verify.evidence import Evidence
from hubpub.models.verify.release import check_manifest
from hubpub.results import VerifyResult
from hubpub.targets.base import Snapshot

T = TypeVar("T")
MANIFESTS = (RELEASE, COLLECTION, SUMS)
_NEVER_LISTED = {"README.md", ".gitattributes", ".gitignore", COLLECTION_FIGURE, *MANIFESTS}


def audit(snapshot: Snapshot, name: str, deep: bool) -> VerifyResult:
    evidence = Evidence(snapshot, deep)
    sums = _parsed(evidence, SUMS, parse_sums) or {}
    collection = _parsed(evidence, COLLECTION, Collection.parse)
    places = [entry.relative_path for entry in collection.checkpoints] if collection else []
    found = {place: _parsed(evidence, inside(place, RELEASE), Manifest.parse) for place in [ROOT, *places]}
    manifests = {place: manifest for place, manifest in found.items() if manifest}
    listed = _listed_files(snapshot, places, manifests, sums)
    evidence.hash_files(listed)
    for place, manifest in manifests.items():
        check_manifest(evidence, place, manifest)
    for path, sha256 in sums.items():
        evidence.expect(path, sha256, SUMS)
    if collection:
        check_collection(evidence, collection, manifests, sums, listed)
    if snapshot.files.keys().isdisjoint(MANIFESTS):
        evidence.report(RELEASE, "missing", f"nothing to check against, as {COLLECTION} and {SUMS} are absent too")
    elif not evidence.has_unreadable_list:
        allowed = _NEVER_LISTED | {inside(place, RELEASE) for place in places}
        if collection and collection.artifact_type != ARTIFACT_TYPE:
            allowed.add("MANIFEST.csv")
        for path in snapshot.files.keys() - listed - allowed:
            evidence.report(path, "extra", "no manifest lists it")
    return evidence.result(name)


def _listed_files(
    snapshot: Snapshot, places: list[str], manifests: dict[str, Manifest], sums: dict[str, str]
) -> set[str]:
    listed = {inside(place, path) for place, manifest in manifests.items() for path in manifest.hashes} | sums.keys()
    # A collection that hubpub did not write may list no files. A checkpoint is then whatever its folder holds.
    unlisted = tuple(f"{place}/" for place in places if not any(path.startswith(f"{place}/") for path in listed))
    return listed | {path for path in snapshot.files if path.startswith(unlisted)}


def _parsed(evidence: Evidence, path: str, parse: Callable[[bytes, str], T]) -> T | None:
    try:
        return parse(evidence.snapshot.read(path), path) if path in evidence.snapshot.files else None
    except BrokenManifest as error:
        # Without the list, no file can be called extra.
        evidence.has_unreadable_list = True
        evidence.report(path, "invalid", error.cause)
        return None
