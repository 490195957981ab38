"""Compare a checkpoint's tensors with those of another, however each is sharded."""

from collections.abc import Mapping
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats.safetensors import Header, Tensor
from hubpub.models.checks.scan import Scanner
from hubpub.models.checks.soundness import embeddings_and_heads
from hubpub.runtime import progress
from hubpub.runtime.parallel import ordered_map
from hubpub.runtime.scratch import Scratch
from hubpub.sources.checkpoints.findings import Findings
from hubpub.sources.checkpoints.weight_files import locate, read_headers
from hubpub.wording import some

Digests = Mapping[str, Mapping[str, bytes]]


def reference_headers(folder: Path) -> dict[Path, Header]:
    findings = Findings()
    headers = read_headers(folder, locate(folder, findings), findings)
    if findings.faults:
        raise InputError("\n- ".join(f"--compare-to {fault}" for fault in findings.faults))
    return {folder / name: header for name, header in headers.items()}


def differences(
    tensors: Mapping[str, Tensor], digests: Digests, reference: Mapping[Path, Header], scratch: Scratch
) -> str:
    """Describe how the reference differs, or return "". Values must match bit for bit, before or after --dtype."""
    theirs = {name: tensor for header in reference.values() for name, tensor in header.tensors.items()}
    with progress.task("Reading the reference", sum(header.file_size for header in reference.values())) as advance:
        scanner = Scanner(scratch, advance, digested=theirs)
        list(ordered_map(lambda path: scanner.scan(path, reference[path]), reference))
    their_digests = scanner.values.digests
    found: dict[str, list[str]] = {
        "only here": _absent(digests, their_digests),
        "only there": _absent(their_digests, digests),
    }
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
