"""A collection's `MANIFEST.json` and `SHA256SUMS`, both derived from its checkpoints' manifests."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import msgspec
from msgspec import UNSET, Struct, UnsetType

from hubpub.errors import newer_format
from hubpub.formats import strict_json
from hubpub.models.manifests.checksums import SUMS, format_sums
from hubpub.models.manifests.release import RELEASE, VERSION, Identity, Manifest, convert, parse_document
from hubpub.runtime.blob import Blob
from hubpub.sources.checkpoints.weight_files import ADAPTER, INDEX, SINGLE

T = TypeVar("T")
COLLECTION = "MANIFEST.json"
ARTIFACT_TYPE = "hubpub_checkpoint_collection"
ROOT = ""
PLACE = re.compile(r"(?P<run>[^/]+)/global_step_(?P<step>0|[1-9][0-9]*)")
MODEL_LAYOUTS = {
    INDEX: "sharded_safetensors_with_index",
    ADAPTER: "peft_adapter_safetensors",
    SINGLE: "single_safetensors_no_index",
}
COMMON_FILES = {
    "config_sha256": "config.json",
    "tokenizer_sha256": "tokenizer.json",
    "tokenizer_config_sha256": "tokenizer_config.json",
    "generation_config_sha256": "generation_config.json",
    "chat_template_sha256": "chat_template.jinja",
}


class CollectionEntry(Struct, frozen=True, kw_only=True):
    label: str | None = None
    run: str | None = None
    step: int | None = None
    relative_path: str
    file_count: int | None = None
    total_bytes: int | None = None
    model_sha256: str | None = None
    tree_sha256: str


class Collection(Struct, frozen=True, kw_only=True):
    schema_version: int = VERSION
    artifact_type: str = ""
    checkpoint_count: int | None = None
    file_count: int | None = None
    total_bytes: int | None = None
    checksum_algorithm: str = "sha256"
    validation: dict[str, object] = {}
    common_files: dict[str, str | None] = {}
    checkpoints: list[CollectionEntry]
    # Folders, and runs all of whose later checkpoints stay out too.
    removed: list[str] | UnsetType = UNSET
    # By folder. They recognise a removed checkpoint and its training under any name that they could get.
    removed_identities: dict[str, Identity] | UnsetType = UNSET

    @classmethod
    def parse(cls, content: bytes, name: str) -> Self:
        document = parse_document(content, name)
        if type(version := document.get("schema_version")) is int and version > VERSION:
            raise newer_format(name, version, VERSION)
        return convert(document, cls, name)


@dataclass(frozen=True)
class Member:
    """A checkpoint in the repo, at the root or in the collection."""

    place: str
    manifest: Manifest
    manifest_sha256: str

    @property
    def entry(self) -> CollectionEntry:
        match, weights = PLACE.fullmatch(self.place), self.manifest.weights
        return CollectionEntry(
            label=self.manifest.label or (match["run"] if match else None),
            run=match["run"] if match else None,
            step=int(match["step"]) if match else None,
            relative_path=self.place,
            file_count=len(self.manifest.files),
            total_bytes=sum(file.bytes for file in self.manifest.files),
            model_sha256=weights[0].sha256 if len(weights) == 1 else None,
            tree_sha256=self.manifest.tree_sha256,
        )


def place_of(run: str, step: int) -> str:
    return f"{run}/global_step_{step}"


def inside(place: str, name: str) -> str:
    return f"{place}/{name}" if place else name


def run_and_step(place: str) -> tuple[str, int]:
    match = PLACE.fullmatch(place)
    return (match["run"], int(match["step"])) if match else ("", 0)


def in_order(members: Iterable[Member]) -> list[Member]:
    return sorted(members, key=lambda member: run_and_step(member.place))


def _summary(members: Sequence[Member], removed: Mapping[str, Identity | None]) -> Collection:
    manifests = [member.manifest for member in members]
    is_compared = manifests and all(manifest.checks.equals_reference for manifest in manifests)
    return Collection(
        removed=sorted(removed) or UNSET,
        removed_identities={place: identity for place in sorted(removed) if (identity := removed[place])} or UNSET,
        artifact_type=ARTIFACT_TYPE,
        checkpoint_count=len(members),
        file_count=sum(len(manifest.files) for manifest in manifests),
        total_bytes=sum(file.bytes for manifest in manifests for file in manifest.files),
        validation={
            "source_tensor_comparison": "passed" if is_compared else None,
            "required_json_files": "parsed",
            "safetensors_open": "passed",
            "model_layout": shared(layout_of(manifest.hashes) for manifest in manifests),
            "tensor_count_per_checkpoint": shared(sum(file.tensors or 0 for file in m.weights) for m in manifests),
            "stable_before_manifest": True,
        },
        common_files={key: shared(m.hashes.get(name) for m in manifests) for key, name in COMMON_FILES.items()},
        checkpoints=[member.entry for member in members],
    )


def collection_files(
    members: Sequence[Member], removed: Mapping[str, Identity | None], more_hashes: Mapping[str, str]
) -> dict[str, Blob]:
    """`more_hashes` are of files at the root that `SHA256SUMS` covers too."""
    summary = Blob.of_bytes(strict_json.dumps(msgspec.to_builtins(_summary(members, removed))))
    hashes = {COLLECTION: summary.sha256, **more_hashes}
    for member in members:
        listed = member.manifest.hashes | {RELEASE: member.manifest_sha256}
        hashes |= {inside(member.place, name): sha256 for name, sha256 in listed.items()}
    return {COLLECTION: summary, SUMS: Blob.of_bytes(format_sums(hashes))}


def layout_of(files: Mapping[str, object]) -> str:
    return next((layout for sign, layout in MODEL_LAYOUTS.items() if sign in files), MODEL_LAYOUTS[SINGLE])


def shared(values: Iterable[T]) -> T | None:
    """The common value if all the values are equal, or else None."""
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None
