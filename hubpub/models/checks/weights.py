"""Inspect all the weights of one checkpoint."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats.floats import CASTABLE
from hubpub.formats.safetensors import Header, Tensor, read_header
from hubpub.models.checks import adapters, comparison, soundness
from hubpub.models.checks.scan import Scanned, Scanner, Values
from hubpub.models.checks.side_files import check_fixed_text
from hubpub.models.manifests import release
from hubpub.models.options import DTYPES, CheckpointOptions
from hubpub.runtime import progress
from hubpub.runtime.blob import Blob
from hubpub.runtime.parallel import ordered_map
from hubpub.runtime.scratch import Scratch
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.findings import Findings
from hubpub.sources.checkpoints.raw import lora
from hubpub.sources.checkpoints.weight_files import ADAPTER, ADAPTER_CONFIG, CONFIG, SINGLE, WeightFiles, read_headers
from hubpub.sources.folders import json_object

_MERGE_CODE = (
    "import sys; from peft import PeftModel; from transformers import AutoModelForCausalLM, AutoTokenizer; "
    'source, target = sys.argv[1:]; base = AutoModelForCausalLM.from_pretrained(source, dtype="auto"); '
    'PeftModel.from_pretrained(base, source + "/lora_adapter").merge_and_unload().save_pretrained(target); '
    "AutoTokenizer.from_pretrained(source).save_pretrained(target)"
)


@dataclass(frozen=True)
class Weights:
    files: dict[str, Scanned]
    conversion: str
    scale: str | None
    stored_dtype: str | None
    all_finite: bool
    embedding_rows: int | None
    adapter: release.AdapterNeeds | None


def inspect_weights(
    checkpoint: Checkpoint,
    folder: Path,
    shown: Callable[[Path], Path],
    files: WeightFiles,
    options: CheckpointOptions,
    scratch: Scratch,
    findings: Findings,
) -> Weights:
    """`folder` holds the weights. It is the checkpoint's own, unless they were converted. `shown` names files."""
    config = json_object(checkpoint.folder / CONFIG)
    headers = read_headers(folder, files, findings)
    tensors = {name: tensor for header in headers.values() for name, tensor in header.tensors.items()}
    is_packed = bool(config.get("quantization_config")) or release.is_packed(tensors.values())
    if options.dtype and is_packed and files.model:
        findings.faults.append(f"{shown(folder)}: is quantised, and --dtype would spoil its scales. Leave --dtype out.")
    digested = tensors if options.compare_to or files.is_shadowed else soundness.tied_pair(tensors)
    dtype = DTYPES.get(options.dtype or "")
    with progress.task(f"Checking {checkpoint.source}", sum(tensor.size for tensor in tensors.values())) as advance:
        scanner = Scanner(scratch, advance, digested, dtype)
        scanned = _scan_all(scanner, folder, headers, findings)
    for name, header in headers.items():
        _check_file(shown(folder / name), header, scanner.values, options, findings)
    if headers and scanned.keys() == {*files.names, *files.weight_map.values()}:
        if files.model:
            model = {name: tensor for file in files.model for name, tensor in headers[file].tensors.items()}
            soundness.check_model(checkpoint.folder / CONFIG, config, model, scanner.values, findings)
        if files.has_adapter:
            adapters.check_tensors(shown(folder / ADAPTER), headers[ADAPTER].tensors, scanner.values, findings)
        if files.is_shadowed:
            _check_shadow(folder / SINGLE, tensors, scanner.values, scratch, findings)
        if options.compare_to:
            _compare(shown(folder), options.compare_to, tensors, scanner.values, scratch, findings)
    converted = sorted({CASTABLE[t.dtype] for t in tensors.values() if dtype and t.dtype in CASTABLE.keys() - {dtype}})
    return Weights(
        files=scanned,
        conversion=f"{'_and_'.join(converted)}_to_{options.dtype}" if converted else "none",
        scale=None if release.is_packed(tensors.values()) else release.scale(_parameters(tensors, scanner.values)),
        stored_dtype=release.stored_dtype({name: t for file in scanned.values() for name, t in file.tensors.items()}),
        all_finite=not (scanner.values.non_finite or scanner.values.overflowed),
        embedding_rows=None if is_packed else soundness.embedding_rows(tensors),
        adapter=adapters.needs(headers[ADAPTER].tensors) if ADAPTER in headers else None,
    )


def inspect_included(path: Path, options: CheckpointOptions, scratch: Scratch, findings: Findings) -> tuple[Blob, bool]:
    """Check a safetensors file from --include, and return its blob and whether all its values are finite.

    The manifest's `all_finite` covers included files too, so they get the same checks as the weights.
    """
    header = read_header(path)
    with progress.task(f"Checking {path.name}", header.file_size - header.length) as advance:
        scanner = Scanner(scratch, advance)
        scanned = scanner.scan(path, header)
    _check_file(path, header, scanner.values, options, findings)
    return scanned.blob, not scanner.values.non_finite


def check_unmerged_adapter(folder: Path, published: Mapping[str, Path], findings: Findings) -> None:
    """Catch a LoRA run from verl's merger, which writes untrained base weights and a separate `lora_adapter/`."""
    adapter = folder / "lora_adapter"
    is_of_lora_run = any((folder.parent / name).exists() for name in (lora.META, "lora_adapter"))
    if folder.name == "huggingface" and is_of_lora_run and ADAPTER_CONFIG not in published:
        findings.notes.append(f"{folder}: is from a LoRA run. Check that it holds the merged model, and not the base.")
    if not (adapter / ADAPTER).exists():
        return
    problem = f"{adapter}: was never merged, so the weights beside it are the untrained base model."
    if f"lora_adapter/{ADAPTER}" in published:
        findings.notes.append(f"{problem} Users must load it with peft.")
        return
    command = shlex.join(["python", "-c", _MERGE_CODE, str(folder), f"{folder.absolute()}-merged"])
    findings.faults.append(
        f"{problem} Push that folder as an adapter, or both with --include lora_adapter, or merge them:\n    {command}"
    )


def _scan_all(scanner: Scanner, folder: Path, headers: Mapping[str, Header], findings: Findings) -> dict[str, Scanned]:
    def scan(name: str) -> Scanned | InputError:
        try:
            return scanner.scan(folder / name, headers[name])
        except InputError as error:
            return error

    results = dict(zip(headers, ordered_map(scan, headers), strict=True))
    findings.faults += [str(result) for result in results.values() if isinstance(result, InputError)]
    return {name: result for name, result in results.items() if isinstance(result, Scanned)}


def _check_file(path: Path, header: Header, values: Values, options: CheckpointOptions, findings: Findings) -> None:
    soundness.check_tensors(path, header.tensors, findings)
    soundness.check_values(path, header.tensors, values, options.allow_non_finite, findings)
    check_fixed_text(str(header.metadata), f"{path}, in its metadata", findings)


def _check_shadow(
    path: Path, tensors: Mapping[str, Tensor], values: Values, scratch: Scratch, findings: Findings
) -> None:
    try:
        differs = bool(comparison.differences(tensors, values.digests, {path: read_header(path)}, scratch))
    except InputError:
        differs = True
    if differs:
        findings.faults.append(
            f"{path}: differs from the shards beside it, and transformers would load it and ignore them. "
            "One of the two saves is stale; remove it."
        )


def _compare(
    folder: Path, reference: Path, tensors: Mapping[str, Tensor], values: Values, scratch: Scratch, findings: Findings
) -> None:
    with findings.collecting():
        if found := comparison.differences(tensors, values.digests, comparison.reference_headers(reference), scratch):
            raise InputError(f"{folder}: differs from {reference} ({found}). Check that --compare-to is the same step.")


def _parameters(tensors: Mapping[str, Tensor], values: Values) -> int:
    pair = soundness.tied_pair(tensors)
    repeated = pair[1:] if pair and values.digests.get(pair[0]) == values.digests.get(pair[1]) else ()
    return sum(tensor.elements for name, tensor in tensors.items() if name not in repeated)
