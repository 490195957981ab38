"""Inspect a checkpoint: build the files and the manifest to publish, or list all of its faults."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import UNSET, structs

from hubpub.errors import InputError
from hubpub.formats.floats import CASTABLE
from hubpub.formats.safetensors import Header, changed_while_read, dtype_counts, read_header
from hubpub.models.checks import adapters, base_model, comparison, layout, soundness
from hubpub.models.checks.earlier_checksums import check_claims, earlier_claims
from hubpub.models.checks.scan import Scanned, Scanner
from hubpub.models.checks.selection import select
from hubpub.models.checks.side_files import Edit, check_fixed_text, read_side_file, set_dtype
from hubpub.models.checks.tokens import check_tokens
from hubpub.models.manifests import release
from hubpub.models.manifests.checksums import file_sha256
from hubpub.models.manifests.release import FORMAT, Checks, FileEntry, Identity, Manifest
from hubpub.models.options import DTYPES, CheckpointOptions
from hubpub.privacy import secret_scan
from hubpub.run import Row
from hubpub.runtime import cache
from hubpub.runtime.blob import Blob
from hubpub.runtime.scratch import Scratch
from hubpub.sources.checkpoints import weight_files
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.converters import Converter
from hubpub.sources.checkpoints.findings import Findings
from hubpub.sources.checkpoints.fingerprint import fingerprint, stamp, weights_sample
from hubpub.sources.checkpoints.model_files import LICENSE, is_needed
from hubpub.sources.checkpoints.raw.merge import Merged, merge, side_folder
from hubpub.sources.checkpoints.raw.tensors import MissingSetting
from hubpub.sources.checkpoints.run_settings import trained_from
from hubpub.sources.checkpoints.weight_files import ADAPTER, ADAPTER_CONFIG, CONFIG, INDEX, SINGLE, WeightFiles
from hubpub.sources.folders import json_object, names_in


@dataclass(frozen=True)
class Release:
    files: Mapping[str, Blob]
    manifest: Manifest
    left_out: tuple[str, ...]


def inspect(
    checkpoint: Checkpoint,
    options: CheckpointOptions,
    run_settings: Callable[[], Row],
    scratch: Scratch,
    findings: Findings,
) -> Release | None:
    """Return the release, or None if there are faults in `findings`. One that ends the inspection is raised."""
    inspection = _Inspection(checkpoint, options, run_settings, scratch, findings)
    return inspection.release_of_raw(checkpoint.converter) if checkpoint.converter else inspection.release()


class _Inspection:
    def __init__(
        self,
        source: Checkpoint,
        options: CheckpointOptions,
        run_settings: Callable[[], Row],
        scratch: Scratch,
        findings: Findings,
    ) -> None:
        self._source, self._options, self._scratch, self._findings = source, options, scratch, findings
        self._run_settings = run_settings
        self._merged: Merged | None = None
        # The config and the tokenizer are in `_folder`. So are the weights, unless they were converted.
        self._folder = self._weights_folder = source.folder
        self._blobs: dict[str, Blob] = {}
        self._entries: list[FileEntry] = []
        # The hashes of the files of `_folder` as they lie there.
        self._source_hashes: dict[str, str] = {}
        self._all_finite = True
        self._layout: layout.Checked | None = None

    def release_of_raw(self, converter: Converter) -> Release | None:
        source, staged, result = self._source, self._scratch.path("-merged"), None
        advice = converter.advice(source.folder, source.home)
        if not converter.layout:
            self._refuse_raw(advice)
            return None
        before = stamp(source)
        try:
            self._merged = merge(source, converter.layout, self._run_settings, staged)
        except InputError as error:
            self._refuse_raw(str(error) if isinstance(error, MissingSetting) else f"{error} {advice}")
        else:
            self._findings.notes += self._merged.notes
            if not source.mirror and stamp(source) != before:
                self._findings.faults.append(changed_while_read(source.folder))
            self._folder, self._weights_folder = side_folder(source), staged
            raw_hashes = {file.path: file.sha256 for file in self._merged.sources}
            check_claims(earlier_claims(source, self._findings), source.folder, raw_hashes, self._findings)
            result = self.release()
        # With --dtype, the release holds cast copies in place of these files.
        for path in set(staged.glob("*")) - {blob.content for blob in (result.files.values() if result else ())}:
            path.unlink()
        return result

    def _refuse_raw(self, fault: str) -> None:
        """Refuse weights that need converting. Check the side files too, since converting would not mend them."""
        self._findings.faults.append(fault)
        for name in filter(is_needed, [] if self._source.mirror else names_in(self._folder)):
            if (self._folder / name).is_file():
                self._add_side_file(name, self._folder / name, None)

    def release(self) -> Release | None:
        folder, merged, options, findings = self._folder, self._merged, self._options, self._findings
        checkpoint = replace(self._source, folder=folder)
        weights = weight_files.locate(self._weights_folder, findings)
        side_files, left_out = select(checkpoint, weights, merged, options, findings)
        sources = [*side_files.values(), *(self._weights_folder / name for name in weights.names)]
        if checkpoint.mirror:
            checkpoint.mirror.fetch([*sources, folder / SINGLE] if weights.is_shadowed else sources)
        stamps = {path: cache.stamp([path]) for path in sources}
        for name in (*side_files, *weights.names):
            if not name.isprintable() or "\\" in name or secret_scan.holds_secret(name):
                findings.faults.append(f"{folder / name}: this name cannot be published. Rename the file.")
        adapters.check_unmerged(folder, side_files, findings)
        claims = earlier_claims(checkpoint, findings)
        manifest, edits = self._add_weights(weights, {claim.name for claim in claims})
        config_name = ADAPTER_CONFIG if weights.has_adapter else CONFIG
        config_path = side_files.get(config_name, folder / config_name)
        config = json_object(config_path)
        if weights.has_adapter:
            adapters.check_config(config, self._shown(config_path), findings)
        if base := self._base_model(config, self._shown(config_path), weights.has_adapter):
            edits[ADAPTER_CONFIG] = lambda config: config.update({base_model.ADAPTER_KEY: base})
        for name, path in side_files.items():
            self._add_side_file(name, path, edits.get(name))
        check_claims(claims, folder, self._source_hashes, findings)
        identity = None if findings.faults else Identity(fingerprint(self._source), weights_sample(self._source))
        findings.faults += [changed_while_read(path) for path in stamps if cache.stamp([path]) != stamps[path]]
        if findings.faults or identity is None:
            return None
        manifest = structs.replace(
            manifest.with_files(self._entries),
            format=FORMAT,
            checks=Checks(self._all_finite, bool(options.compare_to), self._layout.against if self._layout else None),
            identity=identity,
            base_model=base,
            source_training_view_sha256=options.training_view_sha256,
        )
        return Release(self._blobs, manifest.converted(merged.layout, merged.sources) if merged else manifest, left_out)

    def _add_weights(self, files: WeightFiles, claimed: set[str]) -> tuple[Manifest, dict[str, Edit]]:
        """Check the weights. Return what the manifest says of them, and the edits that they call for in JSON files."""
        folder, options, findings = self._weights_folder, self._options, self._findings
        config, headers = json_object(self._folder / CONFIG), weight_files.read_headers(folder, files, findings)
        tensors = {name: tensor for header in headers.values() for name, tensor in header.tensors.items()}
        is_quantised = bool(config.get("quantization_config")) or release.is_packed(tensors.values())
        if options.dtype and is_quantised and files.model:
            findings.faults.append(
                f"{self._shown(folder)}: is quantised, and --dtype would spoil its scales. Leave --dtype out."
            )
        digested = tensors if options.compare_to or files.is_shadowed else soundness.tied_pair(tensors)
        scanner = Scanner(self._scratch, digested, DTYPES.get(options.dtype or ""))
        scanned = self._scan(scanner, {folder / name: header for name, header in headers.items()}, self._source.source)
        if headers and {path.name for path in scanned} == {*files.names, *files.weight_map.values()}:
            if files.model:
                model = {name: tensor for file in files.model for name, tensor in headers[file].tensors.items()}
                path, buffers = self._folder / CONFIG, self._merged.buffers if self._merged else frozenset()
                self._layout = layout.check(path, config, model, buffers, self._source, options, findings)
                soundness.check_model(path, config, model, scanner.values, self._layout, findings)
            if files.has_adapter:
                adapter = headers[ADAPTER].tensors
                adapters.check_tensors(self._shown(folder / ADAPTER), adapter, scanner.values, findings)
                settings = json_object(folder / ADAPTER_CONFIG)
                fit = adapters.check_layout(self._shown(folder / ADAPTER), settings, adapter, options, findings)
                self._layout = self._layout if files.model else fit
            if files.is_shadowed:
                comparison.check_shadow(folder / SINGLE, tensors, scanner, findings)
            if options.compare_to:
                comparison.check_reference(self._shown(folder), options.compare_to, tensors, scanner, findings)
        rows = None if is_quantised else soundness.embedding_rows(tensors)
        check_tokens(self._folder, rows, findings, is_known=bool(files.model and self._layout))
        for path, file in scanned.items():
            self._add_weights_file(path, file, was_listed=path.name in claimed)
        cast = sorted({CASTABLE[tensor.dtype] for tensor in tensors.values() if scanner.casts(tensor)})
        parameters = soundness.parameters(tensors, scanner.values)
        manifest = Manifest(
            files=[],
            scale=None if release.is_packed(tensors.values()) else release.scale(parameters),
            stored_dtype=release.stored_dtype([t for file in scanned.values() for t in file.tensors.values()]),
            weight_bytes=sum(file.blob.size for file in scanned.values()),
            weight_conversion=f"{'_and_'.join(cast)}_to_{options.dtype}" if cast else "none",
            adapter=(adapters.needs(headers[ADAPTER].tensors) if ADAPTER in headers else None) or UNSET,
        )
        edits: dict[str, Edit] = {}
        if files.model and (dtype := options.dtype or (manifest.stored_dtype if self._merged else None)):
            edits[CONFIG] = lambda config: set_dtype(config, dtype)
        if cast:
            shards = [file for path, file in scanned.items() if path.name in files.model]
            total = sum(tensor.size for shard in shards for tensor in shard.tensors.values())
            edits[INDEX] = lambda index: _set_total_size(index, total)
        return manifest, edits

    def _add_weights_file(self, path: Path, file: Scanned, *, was_listed: bool) -> None:
        # Converted weights are in our scratch space, so a target may link them or take them early.
        self._blobs[path.name] = replace(file.blob, ours=True) if self._merged else file.blob
        if was_listed and not self._merged:
            # A blob of ours was cast by --dtype, so its hash is not the source's.
            self._source_hashes[path.name] = file_sha256(path) if file.blob.ours else file.blob.sha256
        entry = FileEntry(
            path.name,
            file.blob.size,
            file.blob.sha256,
            tensors=len(file.tensors),
            dtypes=dtype_counts(file.tensors.values()),
            gcs_crc32c_download_verified=self._source.mirror is not None,
            historical_manifest_sha256_checked=was_listed,
        )
        self._entries.append(entry)

    def _scan(self, scanner: Scanner, headers: Mapping[Path, Header], label: str) -> dict[Path, Scanned]:
        """Scan the files, and make the checks that need only one file. Return those that could be read."""
        scanned = scanner.scan(headers, f"Checking {label}", self._findings)
        for path, header in headers.items():
            shown = self._shown(path)
            soundness.check_tensors(shown, header.tensors, self._findings)
            soundness.check_values(
                shown, header.tensors, scanner.values, self._options.allow_non_finite, self._findings
            )
            check_fixed_text(str(header.metadata), f"{shown}, in its metadata", self._findings)
        self._all_finite &= not (scanner.values.non_finite or scanner.values.overflowed)
        return scanned

    def _add_side_file(self, name: str, path: Path, edit: Edit | None) -> None:
        with self._findings.collecting():
            if name.endswith(".safetensors"):
                # The manifest's `all_finite` covers included tensors too, so they get the checks of the weights.
                if not (scanned := self._scan(Scanner(self._scratch), {path: read_header(path)}, path.name)):
                    return
                blob, source_sha256, removed = scanned[path].blob, scanned[path].blob.sha256, list[str]()
            else:
                blob, source_sha256, removed = read_side_file(name, path, self._shown(path), edit, self._findings)
            self._blobs[name] = blob
            history = () if name == LICENSE else (source_sha256, removed)
            self._entries.append(FileEntry(name, blob.size, blob.sha256, *history))
            if path == self._folder / name:
                self._source_hashes[name] = source_sha256

    def _shown(self, path: Path) -> Path:
        """What a message calls the file. A converted one is temporary, so its source stands for it."""
        return self._source.folder if self._merged and path.is_relative_to(self._weights_folder) else path

    def _base_model(self, config: dict[str, Any], path: Path, is_adapter: bool) -> str | None:
        if given := self._options.base_model:
            base_model.check_given(given, self._folder, self._findings)
            return given
        if recorded := trained_from(self._source):
            config = config | dict.fromkeys((base_model.ADAPTER_KEY, "_name_or_path"), recorded)
        if is_adapter and config:
            return base_model.of_adapter(config, path, self._folder, self._run_settings, self._findings)
        return base_model.hub_id_in(config.get("_name_or_path"), self._folder)


def _set_total_size(index: dict[str, Any], total: int) -> None:
    metadata = index.get("metadata")
    index["metadata"] = (metadata if isinstance(metadata, dict) else {}) | {"total_size": total}
