"""Compare a checkpoint's tensors with those of another, however each is sharded."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats.safetensors import Header, Tensor, read_header
from hubpub.models.checks.scan import Scanner
from hubpub.models.checks.soundness import embeddings_and_heads
from hubpub.sources.checkpoints.findings import Findings
from hubpub.sources.checkpoints.weight_files import locate, read_headers
from hubpub.wording import some

Digests = Mapping[str, Mapping[str, bytes]]


def check_shadow(path: Path, tensors: Mapping[str, Tensor], scanner: Scanner, findings: Findings) -> None:
    """Check that the single file at `path` holds the `tensors` that `scanner` read from the shards beside it."""
    with suppress(InputError):
        if not _differences(tensors, scanner, {path: read_header(path)}, findings):
            return
    findings.faults.append(
        f"{path}: differs from the shards beside it, and transformers would load it and ignore them. "
        "One of the two saves is stale; remove it."
    )


def check_reference(
    folder: Path, reference: Path, tensors: Mapping[str, Tensor], scanner: Scanner, findings: Findings
) -> None:
    there = Findings()
    with there.collecting():
        files = read_headers(reference, locate(reference, there), there)
        headers = {reference / name: header for name, header in files.items()}
        if not there.faults and (found := _differences(tensors, scanner, headers, there)):
            advice = "Check that --compare-to is the same step."
            findings.faults.append(f"{folder}: differs from {reference} ({found}). {advice}")
    findings.faults += [f"--compare-to {fault}" for fault in there.faults]


def _differences(
    tensors: Mapping[str, Tensor], scanner: Scanner, reference: Mapping[Path, Header], findings: Findings
) -> str:
    """Describe how the reference differs, or return "". Values must match bit for bit, before or after --dtype."""
    theirs = {name: tensor for header in reference.values() for name, tensor in header.tensors.items()}
    their_scanner = Scanner(scanner.scratch, digested=theirs)
    if len(their_scanner.scan(reference, "Reading the reference", findings)) < len(reference):
        return "it cannot be read"
    digests, their_digests = scanner.values.digests, their_scanner.values.digests
    found = {"only here": _absent(digests, their_digests), "only there": _absent(their_digests, digests)}
    for name in sorted(tensors.keys() & theirs.keys()):
        other = theirs[name]
        if tensors[name].shape != other.shape:
            found.setdefault("another shape", []).append(name)
        elif other.dtype not in digests[name]:
            found.setdefault("another dtype", []).append(name)
        elif digests[name][other.dtype] != their_digests[name][other.dtype]:
            found.setdefault("other values", []).append(name)
    return "; ".join(f"{kind}: {some(names)}" for kind, names in found.items() if names)


def _absent(digests: Digests, others: Digests) -> list[str]:
    """The tensors that `others` lacks. A head equal to the embedding is tied, so a save may omit it."""
    embeddings, heads = embeddings_and_heads(digests)
    tied = {head for head in heads if any(digests[head] == digests[name] for name in embeddings)}
    return sorted(digests.keys() - others.keys() - tied)
