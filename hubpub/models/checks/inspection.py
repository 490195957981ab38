"""Inspect a checkpoint: build the files and the manifest to publish, or list all of its faults."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import UNSET

from hubpub.errors import InputError
from hubpub.formats.safetensors import changed_while_read, dtype_counts
from hubpub.models.checks import cleaning, earlier_checksums
from hubpub.models.checks.adapters import check_adapter_config
from hubpub.models.checks.scan import Scanned
from hubpub.models.checks.selection import select
from hubpub.models.checks.side_files import Edit, SideFile, read_side_file
from hubpub.models.checks.tokens import check_tokens
from hubpub.models.checks.weights import Weights, check_unmerged_adapter, inspect_included, inspect_weights
from hubpub.models.manifests.checksums import file_sha256
from hubpub.models.manifests.release import (
    FORMAT,
    Checks,
    FileEntry,
    Identity,
    Manifest,
    holds_optimizer,
    in_manifest_order,
)
from hubpub.models.options import CheckpointOptions
from hubpub.privacy import secret_scan
from hubpub.privacy.hub_ids import is_folder_near, is_hub_id
from hubpub.runtime import cache
from hubpub.runtime.blob import Blob
from hubpub.runtime.scratch import Scratch
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.converters import Converter
from hubpub.sources.checkpoints.findings import Findings
from hubpub.sources.checkpoints.fingerprint import fingerprint, stamp, weights_sample
from hubpub.sources.checkpoints.model_files import LICENSE, is_needed
from hubpub.sources.checkpoints.raw.merge import Merged, merge, side_folder
from hubpub.sources.checkpoints.raw.tensors import MissingSetting
from hubpub.sources.checkpoints.weight_files import ADAPTER_CONFIG, CONFIG, INDEX, SINGLE, WeightFiles, locate
from hubpub.sources.folders import json_object, names_in

_BASE_KEY = "base_model_name_or_path"


@dataclass(frozen=True)
class Release:
    files: Mapping[str, Blob]
    manifest: Manifest
    left_out: tuple[str, ...]


def inspect(checkpoint: Checkpoint, options: CheckpointOptions, scratch: Scratch, findings: Findings) -> Release | None:
    """Return the release, or None if the checkpoint has faults. All faults are added to `findings`."""
    with findings.collecting():
        if not checkpoint.converter:
            return _inspect(checkpoint, None, options, scratch, findings)
        return _inspect_raw(checkpoint, checkpoint.converter, options, scratch, findings)
    return None


def _inspect_raw(
    checkpoint: Checkpoint, converter: Converter, options: CheckpointOptions, scratch: Scratch, findings: Findings
) -> Release | None:
    advice, staged = converter.advice(checkpoint.folder, checkpoint.home), scratch.path("-merged")
    if not converter.layout:
        _refuse_raw(checkpoint, advice, options, scratch, findings)
        return None
    before, release = stamp(checkpoint), None
    try:
        merged = merge(checkpoint, converter.layout, staged)
    except MissingSetting as error:
        _refuse_raw(checkpoint, str(error), options, scratch, findings)
    except InputError as error:
        _refuse_raw(checkpoint, f"{error} {advice}", options, scratch, findings)
    else:
        findings.notes += merged.notes
        if not checkpoint.mirror and stamp(checkpoint) != before:
            findings.faults.append(changed_while_read(checkpoint.folder))
        release = _inspect(checkpoint, merged, options, scratch, findings)
    # With --dtype, the release holds cast copies in place of these files.
    for path in set(staged.glob("*")) - {blob.content for blob in (release.files.values() if release else ())}:
        path.unlink()
    return release


def _inspect(
    source: Checkpoint, merged: Merged | None, options: CheckpointOptions, scratch: Scratch, findings: Findings
) -> Release | None:
    checkpoint = replace(source, folder=side_folder(source)) if merged else source
    folder = checkpoint.folder
    weights_folder = merged.folder if merged else folder

    def shown(path: Path) -> Path:
        """What a message calls the file. A converted one is temporary, so its source stands for it."""
        return source.folder if merged and path.is_relative_to(merged.folder) else path

    located = locate(weights_folder, findings)
    selection = select(checkpoint, located, merged, options, findings)
    sources = [*selection.files.values(), *(weights_folder / name for name in located.names)]
    if checkpoint.mirror:
        checkpoint.mirror.fetch([*sources, folder / SINGLE] if located.is_shadowed else sources)
    stamps = {path: cache.stamp([path]) for path in sources}
    _check_names([*selection.files, *located.names], folder, findings)
    check_unmerged_adapter(folder, selection.files, findings)
    claims = earlier_checksums.earlier_claims(checkpoint, findings)
    claimed = {claim.name for claim in claims}
    weights = inspect_weights(checkpoint, weights_folder, shown, located, options, scratch, findings)
    config_name = ADAPTER_CONFIG if located.has_adapter else CONFIG
    config_path = selection.files.get(config_name, folder / config_name)
    config = json_object(config_path)
    if located.has_adapter:
        check_adapter_config(config, shown(config_path), findings)
    check_tokens(folder, weights.embedding_rows, findings)
    base_model = _base_model(checkpoint, config, shown(config_path), located, options, findings)
    edits = _edits(weights, located, options.dtype or (weights.stored_dtype if merged else None), options)
    side_files, included_finite = _read_side_files(selection.files, shown, edits, options, scratch, findings)
    source_hashes = {
        name: file.source_sha256 for name, file in side_files.items() if selection.files[name] == folder / name
    }
    if merged:
        raw_hashes = {file.path: file.sha256 for file in merged.sources}
        earlier_checksums.check_claims(
            earlier_checksums.earlier_claims(source, findings), source.folder, raw_hashes, findings
        )
    else:
        for name in claimed & weights.files.keys():
            # A blob of ours was cast by --dtype, so its hash is not the source's.
            blob = weights.files[name].blob
            source_hashes[name] = file_sha256(folder / name) if blob.ours else blob.sha256
    earlier_checksums.check_claims(claims, folder, source_hashes, findings)
    identity = None if findings.faults else Identity(fingerprint(source), weights_sample(source))
    findings.faults += [changed_while_read(path) for path in stamps if cache.stamp([path]) != stamps[path]]
    if findings.faults or identity is None:
        return None
    entries = [_side_entry(name, file) for name, file in side_files.items()]
    entries += [_weights_entry(name, file, checkpoint, name in claimed) for name, file in weights.files.items()]
    blobs = {name: file.blob for name, file in side_files.items()} | {n: file.blob for n, file in weights.files.items()}
    manifest = Manifest(
        format=FORMAT,
        files=in_manifest_order(entries),
        checks=Checks(all_finite=weights.all_finite and included_finite, equals_reference=bool(options.compare_to)),
        identity=identity,
        base_model=base_model,
        optimizer_states_included=holds_optimizer(entries),
        scale=weights.scale,
        source_training_view_sha256=options.training_view_sha256,
        stored_dtype=weights.stored_dtype,
        weight_bytes=sum(entry.bytes for entry in entries if entry.is_weights),
        weight_conversion=weights.conversion,
        adapter=weights.adapter or UNSET,
    )
    if merged:
        # They are in our scratch space, so a target may link them or take them early.
        blobs |= {name: replace(file.blob, ours=True) for name, file in weights.files.items()}
        manifest = manifest.converted(merged.layout, merged.sources)
    return Release(blobs, manifest, selection.left_out)


def _read_side_files(
    files: Mapping[str, Path],
    shown: Callable[[Path], Path],
    edits: Mapping[str, Edit],
    options: CheckpointOptions,
    scratch: Scratch,
    findings: Findings,
) -> tuple[dict[str, SideFile], bool]:
    """Return the side files that could be read, and whether all tensors in them are finite."""
    side_files, all_finite = {}, True
    for name, path in files.items():
        with findings.collecting():
            if name.endswith(".safetensors"):
                blob, is_finite = inspect_included(path, options, scratch, findings)
                side_files[name] = SideFile(blob, blob.sha256)
                all_finite &= is_finite
            else:
                side_files[name] = read_side_file(name, path, shown(path), edits.get(name), findings)
    return side_files, all_finite


def _refuse_raw(
    checkpoint: Checkpoint, fault: str, options: CheckpointOptions, scratch: Scratch, findings: Findings
) -> None:
    """Refuse weights that need converting. Check the side files too, since converting would not fix their faults."""
    folder = checkpoint.folder
    findings.faults.append(fault)
    if not checkpoint.mirror:
        files = {name: folder / name for name in names_in(folder) if is_needed(name) and (folder / name).is_file()}
        _read_side_files(files, lambda path: path, {}, options, scratch, findings)


def _side_entry(name: str, file: SideFile) -> FileEntry:
    if name == LICENSE:
        return FileEntry(name, file.blob.size, file.blob.sha256)
    return FileEntry(name, file.blob.size, file.blob.sha256, file.source_sha256, list(file.removed_keys))


def _weights_entry(name: str, file: Scanned, checkpoint: Checkpoint, was_listed: bool) -> FileEntry:
    return FileEntry(
        name,
        file.blob.size,
        file.blob.sha256,
        tensors=len(file.tensors),
        dtypes=dtype_counts(file.tensors.values()),
        gcs_crc32c_download_verified=checkpoint.mirror is not None,
        historical_manifest_sha256_checked=was_listed,
    )


def _check_names(names: list[str], folder: Path, findings: Findings) -> None:
    for name in names:
        if not name.isprintable() or "\\" in name or secret_scan.holds_secret(name):
            findings.faults.append(f"{folder / name}: this name cannot be published. Rename the file.")


def _base_model(
    checkpoint: Checkpoint,
    config: Mapping[str, Any],
    path: Path,
    located: WeightFiles,
    options: CheckpointOptions,
    findings: Findings,
) -> str | None:
    folder = checkpoint.folder
    if given := options.base_model:
        if is_folder_near(given, folder):
            # A download is often stored under its Hub id, as in ./Qwen/Qwen3-4B, so that case is only a warning. A name
            # that cannot be a Hub id, such as `outputs/x`, is a fault.
            advice = "Give the id that the model has on the Hub, if that is another."
            findings.add(f"--base-model {given} is a local folder. {advice}", certain=not is_hub_id(given))
        return given
    key = _BASE_KEY if located.has_adapter else "_name_or_path"
    if isinstance(name := config.get(key), str) and is_hub_id(name, folder):
        return name
    if located.has_adapter and checkpoint.raw_layout == "fsdp_shards":
        findings.notes.append(f"{path}: the shards do not name their base model. Name it with --base-model NS/NAME.")
    elif located.has_adapter and config:
        findings.faults.append(
            f"{path}: the base model is {config.get(key)!r}, which is no Hub id, so nobody else could load this "
            "adapter. Name it with --base-model NS/NAME."
        )
    return None


def _edits(weights: Weights, located: WeightFiles, dtype: str | None, options: CheckpointOptions) -> dict[str, Edit]:
    def set_total_size(index: dict[str, Any]) -> None:
        total = sum(
            t.size for name in located.model if name in weights.files for t in weights.files[name].tensors.values()
        )
        metadata = index.get("metadata")
        index["metadata"] = (metadata if isinstance(metadata, dict) else {}) | {"total_size": total}

    edits: dict[str, Edit] = {}
    if base_model := options.base_model:
        edits[ADAPTER_CONFIG] = lambda config: config.update({_BASE_KEY: base_model})
    if dtype and located.model:
        edits[CONFIG] = lambda config: cleaning.set_dtype(config, dtype)
    if weights.conversion != "none":
        edits[INDEX] = set_total_size
    return edits
