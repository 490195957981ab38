"""Where a checkpoint goes, and what happens to whatever is there already."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from hubpub.errors import InputError
from hubpub.models import reward_figure
from hubpub.models.checks.inspection import Release
from hubpub.models.checks.selection import matches
from hubpub.models.manifests.checksums import SUMS, file_sha256
from hubpub.models.manifests.collection import COLLECTION, Member, inside, place_of, run_and_step
from hubpub.models.manifests.release import RELEASE, FileEntry, Manifest, TrainingRecord
from hubpub.models.options import CheckpointOptions
from hubpub.models.reward_figure import COLLECTION_FIGURE, ROOT_FIGURE
from hubpub.models.state import ModelRepo
from hubpub.privacy import secret_scan
from hubpub.render import card
from hubpub.runtime.blob import Blob
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.model_files import LICENCES, LICENSE, is_needed
from hubpub.sources.checkpoints.weight_files import LOADABLE
from hubpub.targets.planner import Replace
from hubpub.targets.rules import RULES
from hubpub.version import __version__

_RESERVED = {
    name.lower() for name in (card.PATH, COLLECTION, SUMS, RELEASE, RULES, LICENSE, ROOT_FIGURE, COLLECTION_FIGURE)
}
_LONGEST_NAME_BYTES = 200


@dataclass(frozen=True)
class Placed:
    member: Member
    writes: Mapping[str, Blob]
    deletes: frozenset[str]


def place_in_collection(checkpoint: Checkpoint, run: str) -> str:
    if checkpoint.step is None:
        raise InputError(
            f"{checkpoint.source}: neither its name nor a trainer state gives a step, which a collection needs. "
            "Push it by itself with --step N, or with --layout root."
        )
    is_plain = run.isprintable() and run == run.strip() and not set(run) & set("/\\") and not run.startswith(".")
    if not (run and is_plain) or len(run.encode()) > _LONGEST_NAME_BYTES or run.lower() in _RESERVED:
        raise InputError(f"{checkpoint.source}: {run!r} cannot name a run's folder. Give a name with --run-id.")
    if secret_scan.holds_secret(run):
        raise InputError(f"{checkpoint.source}: the run's name holds a secret. Give another with --run-id.")
    return place_of(run, checkpoint.step)


def with_training(release: Release, record: TrainingRecord | None, place: str) -> Release:
    """The release with its training record, and at the root with the figure of it."""
    if not record:
        return release
    # A name with a slash is a Hub id. Of a local path, only the last part was kept.
    model = record.source_model if record.source_model and "/" in record.source_model else None
    record = replace(record, run=run_and_step(place)[0] or record.run)
    manifest = replace(release.manifest, training=record, base_model=release.manifest.base_model or model)
    if place or not record.curves or ROOT_FIGURE in release.files:
        return Release(release.files, manifest, release.left_out)
    figure = reward_figure.draw([(record.run or "", record, [record.step or 0])])
    manifest = manifest.with_files([FileEntry(ROOT_FIGURE, figure.size, figure.sha256)])
    return Release({**release.files, ROOT_FIGURE: figure}, manifest, release.left_out)


def put(
    release: Release, place: str, options: CheckpointOptions, when: Replace, repo: ModelRepo, source: str
) -> Placed:
    earlier = repo.members.get(place)
    same = _has_same_weights(release, place, repo)
    replaces = when is Replace.ALWAYS or (when is Replace.ON_CONFLICT and not same)
    if same is False and not replaces:
        raise InputError(
            f"{source}: the target already has other weights {f'in {place}' if place else 'at its root'}. "
            f"Pass --replace to overwrite them, or {'--run-id NAME' if place else '--layout collection'} to keep both."
        )
    manifest = replace(release.manifest, label=options.label or (earlier.manifest.label if earlier else None))
    present = set(repo.names_in(place))
    if earlier:
        # Earlier files stay listed, so that a flag such as --include need not be repeated.
        kept = {name for name in present - manifest.hashes.keys() if not replaces or name == LICENSE}
        manifest = manifest.with_files(
            entry for entry in earlier.manifest.files if entry.path in kept and not LOADABLE.fullmatch(entry.path)
        )
        if same:
            manifest = _with_claims_of(earlier.manifest, manifest)
    stale = set(earlier.manifest.hashes) if earlier else set()
    if replaces:
        stale |= {n for n in present if LOADABLE.fullmatch(n) or (is_needed(n) and not LICENCES.fullmatch(n))}
    return with_manifest(place, manifest, earlier, release.files, stale - manifest.hashes.keys())


def with_manifest(
    place: str, manifest: Manifest, earlier: Member | None, files: Mapping[str, Blob], deletes: Iterable[str]
) -> Placed:
    """Place the files and their manifest. Another version of hubpub is by itself no reason to change that."""
    for version in (earlier.manifest.hubpub_version if earlier else None, __version__):
        manifest = replace(manifest, hubpub_version=version)
        encoded = Blob.of_bytes(manifest.encode())
        if earlier and encoded.sha256 == earlier.manifest_sha256:
            break
    return Placed(
        Member(place, manifest, encoded.sha256),
        {inside(place, name): blob for name, blob in {**files, RELEASE: encoded}.items()},
        frozenset(inside(place, name) for name in deletes),
    )


def without_settings(members: Iterable[Member]) -> list[Placed]:
    """New manifests for those that have settings, or facts that came from them."""
    placed = []
    for member in members:
        training = member.manifest.training
        bare = training and replace(training, hyperparameters={}, versions={}, method=None, dataset=None)
        if bare != training:
            placed.append(with_manifest(member.place, replace(member.manifest, training=bare), member, {}, ()))
    return placed


def satisfies(member: Member, options: CheckpointOptions, repo: ModelRepo) -> bool:
    """Whether a published checkpoint has all its files, and pushing it with these options would change nothing."""
    manifest, files = member.manifest, repo.snapshot.files
    infos = [(entry, files.get(inside(member.place, entry.path))) for entry in manifest.files]
    licence = options.license_file and file_sha256(options.license_file)
    return (
        all(info and info.size == entry.bytes and info.sha256 in (None, entry.sha256) for entry, info in infos)
        and options.base_model in (None, manifest.base_model)
        and (manifest.stored_dtype == options.dtype if options.dtype else not manifest.was_cast)
        and options.training_view_sha256 in (None, manifest.source_training_view_sha256)
        and licence in (None, manifest.hashes.get(LICENSE))
        and (manifest.checks.equals_reference or not options.compare_to)
        and all(_is_included(pattern, manifest) for pattern in options.include)
    )


def _is_included(pattern: str, manifest: Manifest) -> bool:
    return any(matches(name, pattern) or name == Path(pattern).name for name in manifest.hashes)


def _has_same_weights(release: Release, place: str, repo: ModelRepo) -> bool | None:
    """Whether the weights at `place` are the same as the release's. None if there are no weights there."""
    ours = release.manifest.weight_hashes
    if earlier := repo.members.get(place):
        return ours == earlier.manifest.weight_hashes
    theirs = [name for name in repo.names_in(place) if LOADABLE.fullmatch(name) and not name.endswith(".json")]
    if not theirs:
        return None
    return all(name in ours and repo.snapshot.holds(inside(place, name), release.files[name]) for name in theirs)


def _with_claims_of(earlier: Manifest, manifest: Manifest) -> Manifest:
    """Carry over the earlier manifest's claims, such as the base model. They still hold, as the weights are equal."""
    before = {entry.path: entry for entry in earlier.weights}
    flags = ("gcs_crc32c_download_verified", "historical_manifest_sha256_checked")
    files = [
        replace(entry, **{flag: True for flag in flags if getattr(before[entry.path], flag)})
        if entry.is_weights
        else entry
        for entry in manifest.files
    ]
    is_compared = manifest.checks.equals_reference or earlier.checks.equals_reference
    return replace(
        manifest,
        files=files,
        base_model=manifest.base_model or earlier.base_model,
        source_training_view_sha256=manifest.source_training_view_sha256 or earlier.source_training_view_sha256,
        checks=replace(manifest.checks, equals_reference=is_compared),
        identity=replace(manifest.identity, opening=earlier.identity.opening or manifest.identity.opening),
        training=manifest.training or earlier.training,
    )
