"""Check a model repo against its manifests, whether hubpub or another tool wrote them in this format."""

import hashlib
from collections.abc import Callable, Iterable
from typing import TypeVar

from hubpub.errors import InputError
from hubpub.formats.safetensors import SLICE_BYTES, BadHeader, Header, Tensor, dtype_counts, parse_header
from hubpub.models.benchmarks.checks import faulty_scores
from hubpub.models.checks.side_files import json_parts
from hubpub.models.checks.soundness import tied_pair
from hubpub.models.manifests.checksums import SUMS, BrokenManifest, parse_sums, tree_sha256
from hubpub.models.manifests.collection import (
    ARTIFACT_TYPE,
    COLLECTION,
    COMMON_FILES,
    MODEL_LAYOUTS,
    ROOT,
    Collection,
    CollectionEntry,
    inside,
    layout_of,
    place_of,
)
from hubpub.models.manifests.release import RELEASE, Manifest, holds_optimizer, scale, stored_dtype
from hubpub.models.manifests.scores import is_owners_result
from hubpub.models.reward_figure import COLLECTION_FIGURE
from hubpub.results import Problem, VerifyResult
from hubpub.runtime import progress
from hubpub.runtime.parallel import ordered_map
from hubpub.sources.checkpoints.weight_files import ADAPTER, INDEX, SINGLE
from hubpub.targets.base import Snapshot
from hubpub.targets.rules import RULES
from hubpub.wording import some

T = TypeVar("T")
PAST = "records of the source or the push, which the files cannot show"
NEEDS_DEEP = "add --deep to read the large files"
# Each read from the Hub is an HTTP request, so read in large pieces.
_READ_BYTES = 2**25
MANIFESTS = (RELEASE, COLLECTION, SUMS)
_NEVER_LISTED = {RULES, "README.md", ".gitattributes", ".gitignore", COLLECTION_FIGURE, *MANIFESTS}
_PAST_KEYS = ("base_model", "source_training_view_sha256", "weight_conversion", "verification")
_PAST_FILE_KEYS = ("removed_non_inference_keys", "gcs_crc32c_download_verified", "historical_manifest_sha256_checked")


class Evidence:
    """What the repo really holds, and where that differs from its manifests."""

    def __init__(self, snapshot: Snapshot, deep: bool) -> None:
        self.snapshot = snapshot
        # A local folder has no stored hashes, unlike the Hub, so its weights are read even without --deep.
        self.reads_weights = deep or snapshot.commit is None
        self.hashes: dict[str, str] = {}
        self.has_unreadable_list = False
        self._problems: dict[object, Problem] = {}
        self._unchecked: dict[str, dict[str, None]] = {}
        self._valid_json: set[str] = set()

    def hash_files(self, paths: Iterable[str]) -> None:
        files = self.snapshot.files
        present = sorted(files.keys() & set(paths))
        self.hashes = {path: known for path in present if (known := files[path].sha256) and not self.reads_weights}
        # Files with the same blob id are identical, so hash only one of them. Checkpoints share most small files.
        identities = {path: files[path].git_blob_id or path for path in present if path not in self.hashes}
        distinct = {identity: path for path, identity in identities.items()}
        with progress.task("Hashing", sum(files[path].size for path in distinct.values())) as advance:
            hashes = ordered_map(lambda path: self._hash(path, advance), distinct.values())
            hashed = dict(zip(distinct, hashes, strict=True))
        self.hashes |= {path: hashed[identity] for path, identity in identities.items()}

    def expect(self, path: str, sha256: str, claimant: str, size: int | None = None) -> None:
        info = self.snapshot.files.get(path)
        if info is None or path not in self.hashes:
            self.report(path, "missing", f"{claimant} lists it")
        elif size not in (None, info.size):
            self.report(path, "altered", f"it has {info.size:,} bytes, and {claimant} says {size:,}")
        elif self.hashes[path] != sha256.lower():
            self.report(path, "altered", f"its SHA-256 is {self.hashes[path]}, and {claimant} says {sha256}")

    def compare(self, manifest: str, key: str, claimed: object, found: object) -> None:
        if claimed is not None and claimed != found:
            self._problems[manifest, key] = Problem(manifest, "invalid", f"{key} is {claimed}, but should be {found}")

    def parsed(self, path: str, parse: Callable[[bytes, str], T]) -> T | None:
        """The manifest or list of checksums, if it is there and can be read."""
        try:
            return parse(self.snapshot.read(path), path) if path in self.snapshot.files else None
        except BrokenManifest as error:
            # Without the list, no file can be called extra.
            self.has_unreadable_list = True
            self.report(path, "invalid", error.cause)
            return None

    def header(self, path: str) -> Header | None:
        try:
            with self.snapshot.open(path) as file:
                return parse_header(file, self.snapshot.files[path].size, path)
        except BadHeader as error:
            self.report(path, "invalid", error.cause)
            return None

    def check_json(self, path: str) -> None:
        if self.snapshot.files[path].sha256 and not self.reads_weights:
            self.skip("validation.required_json_files", because=NEEDS_DEEP)
        elif self.hashes[path] not in self._valid_json:
            try:
                json_parts(path, self.snapshot.read(path))
                self._valid_json.add(self.hashes[path])
            except InputError:
                self.report(path, "invalid", "not valid JSON")

    def is_faulty(self, path: str) -> bool:
        return path in self._problems

    def report(self, path: str, kind: str, detail: str) -> None:
        """Record a problem with a file. Only the first is kept, since several manifests may list the same file."""
        self._problems.setdefault(path, Problem(path, kind, detail))

    def skip(self, *claims: str, because: str) -> None:
        for claim in claims:
            self._unchecked.setdefault(because, {})[claim] = None

    def result(self, name: str) -> VerifyResult:
        return VerifyResult(
            target=name,
            repo_type="model",
            commit=self.snapshot.commit,
            ok=not self._problems,
            files_checked=len(self.hashes),
            problems=tuple(sorted(self._problems.values(), key=lambda problem: problem.path)),
            unchecked=tuple(f"{', '.join(claims)} ({reason})" for reason, claims in self._unchecked.items()),
        )

    def _hash(self, path: str, advance: progress.Advance) -> str:
        """Hash a file as a stream, so that verifying a release needs no disk space."""
        digest = hashlib.sha256()
        with self.snapshot.open(path) as file:
            while piece := file.read(_READ_BYTES if self.snapshot.commit else SLICE_BYTES):
                digest.update(piece)
                advance(len(piece))
        return digest.hexdigest()


def audit(snapshot: Snapshot, name: str, deep: bool) -> VerifyResult:
    evidence = Evidence(snapshot, deep)
    sums = evidence.parsed(SUMS, parse_sums) or {}
    collection = evidence.parsed(COLLECTION, Collection.parse)
    places = [entry.relative_path for entry in collection.checkpoints] if collection else []
    found = {place: evidence.parsed(inside(place, RELEASE), Manifest.parse) for place in [ROOT, *places]}
    manifests = {place: manifest for place, manifest in found.items() if manifest}
    listed = {inside(place, path) for place, manifest in manifests.items() for path in manifest.hashes} | sums.keys()
    # A collection that hubpub did not write may list no files. A checkpoint is then whatever its folder holds.
    unlisted = tuple(f"{place}/" for place in places if not any(path.startswith(f"{place}/") for path in listed))
    listed |= {path for path in snapshot.files if path.startswith(unlisted)}
    evidence.hash_files(listed)
    for place, manifest in manifests.items():
        _check_manifest(evidence, place, manifest)
    for path, sha256 in sums.items():
        evidence.expect(path, sha256, SUMS)
    if collection:
        _check_collection(evidence, collection, manifests, sums, listed)
    if snapshot.files.keys().isdisjoint(MANIFESTS):
        evidence.report(RELEASE, "missing", f"nothing to check against, as {COLLECTION} and {SUMS} are absent too")
    elif not evidence.has_unreadable_list:
        allowed = _NEVER_LISTED | {inside(place, RELEASE) for place in places}
        if collection and collection.artifact_type != ARTIFACT_TYPE:
            allowed.add("MANIFEST.csv")
        for path in sorted(snapshot.files.keys() - listed - allowed):
            if is_owners_result(path):
                evidence.skip(path, because="results that hubpub did not write")
            else:
                evidence.report(path, "extra", "no manifest lists it")
    return evidence.result(name)


def _check_manifest(evidence: Evidence, place: str, manifest: Manifest) -> None:
    name = inside(place, RELEASE)
    if not manifest.files:
        evidence.report(name, "invalid", "it lists no files")
    for entry in manifest.files:
        evidence.expect(inside(place, entry.path), entry.sha256, RELEASE, entry.bytes)
    if manifest.weights:
        evidence.compare(name, "weight_bytes", manifest.weight_bytes, sum(entry.bytes for entry in manifest.weights))
    for fault in faulty_scores(manifest):
        evidence.report(name, "invalid", fault)
    has_optimizer = holds_optimizer(manifest.files)
    evidence.compare(name, "optimizer_states_included", manifest.optimizer_states_included, has_optimizer)
    if not evidence.reads_weights:
        evidence.skip("tensors", "dtypes", "stored_dtype", "scale", because=NEEDS_DEEP)
    elif not any(evidence.is_faulty(inside(place, entry.path)) for entry in manifest.weights):
        _check_headers(evidence, place, manifest)
    evidence.skip(*(key for key in _PAST_KEYS if getattr(manifest, key) not in (None, "none")), because=PAST)
    for entry in manifest.files:
        evidence.skip(*(key for key in _PAST_FILE_KEYS if getattr(entry, key)), because=PAST)
        if entry.source_sha256 and entry.source_sha256 != entry.sha256:
            evidence.skip("source_sha256", because=PAST)


def _check_headers(evidence: Evidence, place: str, manifest: Manifest) -> None:
    name = inside(place, RELEASE)
    tensors: dict[str, Tensor] = {}
    for entry in manifest.weights:
        if header := evidence.header(inside(place, entry.path)):
            tensors |= header.tensors
            evidence.compare(name, f"tensors of {entry.path}", entry.tensors, len(header.tensors))
            evidence.compare(
                name, f"dtypes of {entry.path}", entry.dtypes or None, dtype_counts(header.tensors.values())
            )
    if found := stored_dtype(tensors.values()):
        evidence.compare(name, "stored_dtype", manifest.stored_dtype, found)
    elif manifest.stored_dtype:
        evidence.skip("stored_dtype", because="the weights have no single dtype")
    stored = sum(tensor.elements for tensor in tensors.values())
    # A head tied to the embedding is not counted. Headers do not show whether it is tied, so accept both counts.
    head = sum(tensors[tensor].elements for tensor in tied_pair(tensors)[1:])
    if manifest.scale is None or manifest.scale.lower() in (scale(stored), scale(stored - head)):
        return
    if manifest.is_by_hubpub:
        evidence.compare(name, "scale", manifest.scale, scale(stored))
    else:
        evidence.skip("scale", because=f"writers round it in their own ways; the headers give {scale(stored)}")


def _check_collection(
    evidence: Evidence, collection: Collection, manifests: dict[str, Manifest], sums: dict[str, str], listed: set[str]
) -> None:
    entries = collection.checkpoints
    if collection.artifact_type == ARTIFACT_TYPE:
        _check_sums_are_complete(evidence, [entry.relative_path for entry in entries], manifests, sums)
    if not entries and not collection.removed:
        evidence.report(COLLECTION, "invalid", "it lists no checkpoints")
    evidence.compare(COLLECTION, "checksum_algorithm", collection.checksum_algorithm, "sha256")
    evidence.compare(COLLECTION, "checkpoint_count", collection.checkpoint_count, len(entries))
    evidence.compare(COLLECTION, "file_count", collection.file_count, sum(entry.file_count or 0 for entry in entries))
    evidence.compare(
        COLLECTION, "total_bytes", collection.total_bytes, sum(entry.total_bytes or 0 for entry in entries)
    )
    for entry in entries:
        prefix = inside(entry.relative_path, "")
        names = [path.removeprefix(prefix) for path in listed if path.startswith(prefix) and path != prefix + RELEASE]
        _check_entry(evidence, collection, entry, sorted(names), manifests.get(entry.relative_path))
    checkable = {"required_json_files", "model_layout", "safetensors_open", "tensor_count_per_checkpoint"}
    for key, claim in collection.validation.items():
        if claim and key not in checkable:
            evidence.skip(f"validation.{key}", because=PAST)
    for key in collection.common_files.keys() - COMMON_FILES.keys():
        evidence.skip(f"common_files.{key}", because="not a file that hubpub knows")


def _check_sums_are_complete(
    evidence: Evidence, places: list[str], manifests: dict[str, Manifest], sums: dict[str, str]
) -> None:
    """Check that SHA256SUMS lists every file and manifest. `sha256sum -c` does not notice a deleted line."""
    needed = {COLLECTION, *(inside(place, RELEASE) for place in places)}
    for path in (needed | {SUMS}) - evidence.snapshot.files.keys():
        evidence.report(path, "missing", f"{COLLECTION} needs it")
    needed |= {inside(place, name) for place in manifests.keys() & places for name in manifests[place].hashes}
    if omitted := sorted(needed - sums.keys()):
        evidence.report(SUMS, "altered", f"it no longer lists {some(omitted)}")


def _check_entry(
    evidence: Evidence, collection: Collection, entry: CollectionEntry, names: list[str], manifest: Manifest | None
) -> None:
    place = entry.relative_path
    if not names:
        evidence.report(place, "missing", f"{COLLECTION} lists this checkpoint")
        return
    if collection.artifact_type == ARTIFACT_TYPE:
        evidence.compare(COLLECTION, "relative_path", place, place_of(entry.run or "", entry.step or 0))
    claimed = {name: collection.common_files.get(key) for key, name in COMMON_FILES.items()}
    claimed[ADAPTER if ADAPTER in names else SINGLE] = entry.model_sha256 if INDEX not in names else None
    for name, sha256 in claimed.items():
        if sha256:
            evidence.expect(inside(place, name), sha256, COLLECTION)
    paths = {name: inside(place, name) for name in names}
    # A file already reported as missing or altered makes every total wrong, so do not report the totals too.
    if any(evidence.is_faulty(inside(place, name)) for name in (*names, *claimed) if name in names or claimed[name]):
        return
    if tree_sha256({name: evidence.hashes[path] for name, path in paths.items()}) != entry.tree_sha256:
        evidence.report(place, "altered", f"its files ({some(names, 12)}) do not give the tree_sha256 in {COLLECTION}")
        return
    evidence.compare(COLLECTION, f"file_count of {place}", entry.file_count, len(names))
    size = sum(evidence.snapshot.files[path].size for path in paths.values())
    evidence.compare(COLLECTION, f"total_bytes of {place}", entry.total_bytes, size)
    weights = [file.path for file in manifest.weights] if manifest else [n for n in names if n.endswith(".safetensors")]
    _check_validation(evidence, collection, paths, weights)


def _check_validation(evidence: Evidence, collection: Collection, paths: dict[str, str], weights: list[str]) -> None:
    claims = collection.validation
    if claims.get("model_layout") in (None, *MODEL_LAYOUTS.values()):
        evidence.compare(COLLECTION, "validation.model_layout", claims.get("model_layout"), layout_of(paths))
    else:
        evidence.skip("validation.model_layout", because="not a layout that hubpub knows")
    if claims.get("required_json_files"):
        for name, path in paths.items():
            if name.endswith(".json"):
                evidence.check_json(path)
    if not evidence.reads_weights:
        evidence.skip("validation.safetensors_open", "validation.tensor_count_per_checkpoint", because=NEEDS_DEEP)
        return
    headers = [evidence.header(paths[name]) for name in weights]
    tensors = sum(len(header.tensors) for header in headers if header)
    evidence.compare(
        COLLECTION, "validation.tensor_count_per_checkpoint", claims.get("tensor_count_per_checkpoint"), tensors
    )
