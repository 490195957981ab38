"""`release_manifest.json`: the files of one checkpoint, and what was checked."""

import json
import re
from collections.abc import Collection, Iterable
from typing import Any, Literal, Self, TypeVar

import msgspec
from msgspec import UNSET, Struct, UnsetType

from hubpub.errors import newer_format
from hubpub.formats import strict_json
from hubpub.formats.floats import CASTABLE
from hubpub.formats.safetensors import Tensor
from hubpub.models.manifests.checksums import BrokenManifest, tree_sha256
from hubpub.models.manifests.scores import Choice, StoredScores
from hubpub.naming import Opening, digest
from hubpub.run import Sketch
from hubpub.sources.checkpoints.raw.tensors import SourceFile

T = TypeVar("T")
RELEASE = "release_manifest.json"
VERSION = 3
FORMAT = f"hubpub_checkpoint_release_v{VERSION}"
_ANY_VERSION = re.compile(r"hubpub_checkpoint_release_v([0-9]{1,9})")
_OPTIMIZER = re.compile(r"(^|[/_])optim")
# With a reward function's name, the key of its weight among the hyperparameters.
REWARD_WEIGHT = "reward_weights."
_MERGED = "_to_safetensors"
_DTYPE_NAMES = CASTABLE | {"F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"}
# If non-float tensors take more than this share of the bytes, they are quantised weights and not just index buffers.
_PACKED_SHARE = 0.25


class FileEntry(Struct, frozen=True):
    path: str
    bytes: int
    sha256: str
    source_sha256: str | UnsetType | None = UNSET
    removed_non_inference_keys: list[str] | UnsetType | None = UNSET
    tensors: int | UnsetType = UNSET
    dtypes: dict[str, int] | UnsetType = UNSET
    gcs_crc32c_download_verified: bool | UnsetType | None = UNSET
    historical_manifest_sha256_checked: bool | UnsetType | None = UNSET

    @property
    def is_weights(self) -> bool:
        return self.tensors is not UNSET


class Score(Struct, frozen=True):
    mode: str
    column: str
    value: float


class TrainingRecord(Struct, frozen=True, omit_defaults=True):
    """What the logs beside a checkpoint said when it was published. The card is written from it."""

    run: str | None = None
    step: int | None = None
    trainer: str | None = None
    method: str | None = None
    source_model: str | None = None
    dataset: str | None = None
    # The rewards at the checkpoint's step, the evaluation's first.
    scores: list[Score] = []
    chosen_by: Choice | None = None
    # Their weights are among the hyperparameters, so that they are withheld with those.
    reward_functions: list[str] = []
    hyperparameters: dict[str, Any] = {}
    versions: dict[str, str] = {}
    curves: dict[str, Sketch] = {}
    # Some logged `step:value` pairs of a train curve that was averaged. They show where two runs part.
    samples: str = ""


class AdapterNeeds(Struct, frozen=True, omit_defaults=True):
    """How an adapter's base model must be loaded, as the adapter's tensors show."""

    num_labels: int | None = None
    embedding_rows: int | None = None
    is_multimodal: bool = False


class Checks(Struct, frozen=True):
    """The checks that a published checkpoint need not have passed."""

    all_finite: bool = False
    equals_reference: bool = False
    # What the tensors' names and shapes were compared with. None if they were not.
    layout: str | None = None

    @property
    def sentence(self) -> str:
        return (
            "Computed SHA-256; safetensors headers checked; JSON files parsed; files stable while read; "
            + (f"tensors fit {self.layout}; " if self.layout else "layout not checked; ")
            + ("all values finite" if self.all_finite else "non-finite values present")
            + ("; tensors equal to a reference checkpoint." if self.equals_reference else ".")
        )


class RecordedOpening(Struct, frozen=True):
    """How the checkpoint's training began."""

    measure: str
    values: str
    read_from: Literal["trainer_state", "logs"]

    @property
    def digests(self) -> Opening:
        return Opening(self.measure, self.values)

    def rules_out(self, other: "RecordedOpening") -> bool:
        """Whether the two are of different trainings. A Trainer's state keeps its first row through every resume."""
        is_comparable = self.measure == other.measure or self.read_from == other.read_from == "trainer_state"
        return is_comparable and self.digests != other.digests


class Identity(Struct, frozen=True):
    """What recognises the checkpoint's source and its training, without reading all the weights."""

    fingerprint: str | None = None
    weights_sample: str | None = None
    opening: RecordedOpening | None = None


class Manifest(Struct, frozen=True, kw_only=True):
    format: str = ""
    hubpub_version: str | None = None
    files: list[FileEntry]
    label: str | None = None
    checks: Checks = Checks()
    identity: Identity = Identity()
    base_model: str | None = None
    optimizer_states_included: bool | None = None
    scale: str | None = None
    source_training_view_sha256: str | None = None
    stored_dtype: str | None = None
    # `checks` in words, for people.
    verification: str | None = None
    weight_bytes: int | None = None
    weight_conversion: str | None = None
    # The raw files that the weights were made from.
    source_files: list[SourceFile] | UnsetType = UNSET
    adapter: AdapterNeeds | UnsetType = UNSET
    training: TrainingRecord | UnsetType = UNSET
    # The branch that has this checkpoint at its root.
    branch: str | UnsetType = UNSET
    benchmarks: StoredScores | UnsetType = UNSET
    # Set once the place has had other weights: the ids of their results, each with their `source_mark`.
    former_results: dict[str, str] | UnsetType = UNSET

    @classmethod
    def parse(cls, content: bytes, name: str) -> Self:
        document = parse_document(content, name)
        version = _ANY_VERSION.fullmatch(str(document.get("format")))
        if version and int(version[1]) > VERSION:
            raise newer_format(name, version[1], VERSION)
        return convert(document, cls, name)

    def encode(self) -> bytes:
        return strict_json.dumps(msgspec.to_builtins(self) | {"verification": self.checks.sentence}, sort_keys=True)

    @property
    def is_by_hubpub(self) -> bool:
        return bool(_ANY_VERSION.fullmatch(self.format))

    def with_files(self, more: Iterable[FileEntry]) -> Self:
        """The manifest with more files. The weights come after the others, and the licence last."""
        files = sorted([*self.files, *more], key=lambda entry: (entry.path == "LICENSE", entry.is_weights, entry.path))
        return msgspec.structs.replace(self, files=files, optimizer_states_included=holds_optimizer(files))

    def chosen(self, choice: Choice | None) -> Self:
        """The manifest of a step that was picked, perhaps again. A pick among fewer steps says nothing new."""
        record = self.training or TrainingRecord()
        old = record.chosen_by
        if not choice or (old and old.covers(choice)):
            return self
        return msgspec.structs.replace(self, training=msgspec.structs.replace(record, chosen_by=choice))

    def converted(self, layout: str, sources: list[SourceFile]) -> Self:
        cast = f"_and_{self.weight_conversion}" if self.was_cast else ""
        return msgspec.structs.replace(self, weight_conversion=f"{layout}{_MERGED}{cast}", source_files=sources)

    @property
    def was_cast(self) -> bool:
        return self.weight_conversion != "none" and not str(self.weight_conversion).endswith(_MERGED)

    @property
    def scores(self) -> StoredScores:
        return self.benchmarks or StoredScores()

    @property
    def hashes(self) -> dict[str, str]:
        return {entry.path: entry.sha256 for entry in self.files}

    @property
    def weights(self) -> list[FileEntry]:
        return [entry for entry in self.files if entry.is_weights]

    @property
    def weight_hashes(self) -> dict[str, str]:
        return {entry.path: entry.sha256 for entry in self.weights}

    @property
    def source_mark(self) -> str:
        """Tells the source's weights from others, whatever --dtype made of them."""
        return digest(self.identity.weights_sample or self.identity.fingerprint)[:8]

    @property
    def tree_sha256(self) -> str:
        return tree_sha256(self.hashes)


def parse_document(content: bytes, name: str) -> dict[str, Any]:
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise BrokenManifest(name, f"not valid JSON ({error})") from None
    if not isinstance(document, dict):
        raise BrokenManifest(name, "not a JSON object")
    return document


def convert(document: object, kind: type[T], name: str) -> T:
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        raise BrokenManifest(name, f"not a manifest that hubpub can read ({error})") from None


def holds_optimizer(entries: list[FileEntry]) -> bool:
    return any(_OPTIMIZER.search(entry.path) and not entry.path.endswith((".json", ".py")) for entry in entries)


def scale(parameters: int) -> str:
    """A parameter count, rounded down as in model names: 14.8 billion is `14b`, and 1.54 billion is `1.5b`."""
    for unit, size in (("t", 10**12), ("b", 10**9), ("m", 10**6), ("k", 10**3)):
        if parameters >= size:
            tenths = parameters * 10 // size
            return f"{tenths // 10 if tenths >= 100 else tenths / 10:g}{unit}"
    return str(parameters)


def is_packed(tensors: Iterable[Tensor]) -> bool:
    sizes = [(tensor.size, tensor.dtype in _DTYPE_NAMES) for tensor in tensors]
    return sum(size for size, is_float in sizes if not is_float) > _PACKED_SHARE * sum(size for size, _ in sizes)


def stored_dtype(tensors: Collection[Tensor]) -> str | None:
    names = {_DTYPE_NAMES[tensor.dtype] for tensor in tensors if tensor.dtype in _DTYPE_NAMES}
    return names.pop() if len(names) == 1 and not is_packed(tensors) else None
