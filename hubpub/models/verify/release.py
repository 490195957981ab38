"""Check the claims of one `release_manifest.json`."""

from hubpub.formats.safetensors import Tensor, dtype_counts
from hubpub.models.checks.soundness import tied_pair
from hubpub.models.manifests.collection import inside
from hubpub.models.manifests.release import RELEASE, FileEntry, Manifest, holds_optimizer, scale, stored_dtype
from hubpub.models.verify.evidence import NEEDS_DEEP, PAST, Evidence

_PAST_KEYS = ("base_model", "source_training_view_sha256", "weight_conversion", "verification")
_PAST_FILE_KEYS = ("removed_non_inference_keys", "gcs_crc32c_download_verified", "historical_manifest_sha256_checked")


def check_manifest(evidence: Evidence, place: str, manifest: Manifest) -> None:
    name = inside(place, RELEASE)
    if not manifest.files:
        evidence.report(name, "invalid", "it lists no files")
    sound = [
        entry
        for entry in manifest.files
        if evidence.expect(inside(place, entry.path), entry.sha256, RELEASE, entry.bytes)
    ]
    if manifest.weights:
        evidence.compare(name, "weight_bytes", manifest.weight_bytes, sum(entry.bytes for entry in manifest.weights))
    evidence.compare(
        name, "optimizer_states_included", manifest.optimizer_states_included, holds_optimizer(manifest.files)
    )
    if not evidence.reads_weights:
        evidence.skip("tensors", "dtypes", "stored_dtype", "scale", because=NEEDS_DEEP)
    elif all(entry in sound for entry in manifest.weights):
        _check_headers(evidence, place, manifest)
    evidence.skip(*(key for key in _PAST_KEYS if getattr(manifest, key) not in (None, "none")), because=PAST)
    evidence.skip(*(key for entry in manifest.files for key in _past_claims(entry)), because=PAST)


def _past_claims(entry: FileEntry) -> list[str]:
    claims = [key for key in _PAST_FILE_KEYS if getattr(entry, key)]
    return [*claims, "source_sha256"] if entry.source_sha256 and entry.source_sha256 != entry.sha256 else claims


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
    if found := stored_dtype(tensors):
        evidence.compare(name, "stored_dtype", manifest.stored_dtype, found)
    elif manifest.stored_dtype:
        evidence.skip("stored_dtype", because="the weights have no single dtype")
    _check_scale(evidence, name, manifest, tensors)


def _check_scale(evidence: Evidence, name: str, manifest: Manifest, tensors: dict[str, Tensor]) -> None:
    stored = sum(tensor.elements for tensor in tensors.values())
    # A head tied to the embedding is not counted. Headers do not show whether it is tied, so accept both counts.
    head = sum(tensors[tensor].elements for tensor in tied_pair(tensors)[1:])
    if manifest.scale is None or manifest.scale.lower() in (scale(stored), scale(stored - head)):
        return
    if manifest.is_by_hubpub:
        evidence.compare(name, "scale", manifest.scale, scale(stored))
    else:
        evidence.skip("scale", because=f"writers round it in their own ways; the headers give {scale(stored)}")
