"""Check a source against the checksums and manifests that came with it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats.text import read_document
from hubpub.models.manifests.checksums import SUMS, parse_sums
from hubpub.models.manifests.collection import COLLECTION, COMMON_FILES, Collection
from hubpub.models.manifests.release import RELEASE, Manifest
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.findings import Findings
from hubpub.sources.checkpoints.model_files import is_needed
from hubpub.sources.checkpoints.weight_files import ADAPTER, LOADABLE, SINGLE

# A collection's checksum files are two levels above each <run>/global_step_<N>.
_LEVELS_ABOVE = 2


@dataclass(frozen=True)
class ListedHash:
    name: str
    sha256: str
    made_by: Path


def earlier_claims(checkpoint: Checkpoint, findings: Findings) -> list[ListedHash]:
    folder, home = Path(os.path.abspath(checkpoint.folder)), Path(os.path.abspath(checkpoint.home))  # noqa: PTH100
    depth = len(folder.parts) - len(home.parts) if folder.is_relative_to(home) else 0
    claims: list[ListedHash] = []
    for base in [folder, *folder.parents][: depth + _LEVELS_ABOVE + 1]:
        prefix = "" if base == folder else f"{folder.relative_to(base).as_posix()}/"
        for path in filter(os.path.isfile, (base / name for name in (SUMS, f"{SUMS}.txt", RELEASE, COLLECTION))):
            # Ignore a file in a parent folder that does not parse: it may be unrelated to this checkpoint.
            with suppress(InputError) if prefix else findings.collecting():
                listed = list(_listed(path, findings if not prefix else Findings()))
                start = prefix or _own_prefix([name for name, _ in listed], folder)
                claims += [
                    ListedHash(name.removeprefix(start), sha256.lower(), path)
                    for name, sha256 in listed
                    if name.startswith(start)
                ]
    return claims


def _own_prefix(names: list[str], folder: Path) -> str:
    """The prefix to strip from listed names. `sha256sum ckpt/* > ckpt/SHA256SUMS` puts `ckpt/` before each one."""
    folders = {name[: name.rfind("/") + 1] for name in names}
    shared = min(folders, key=len, default="")
    is_this_folder = Path(shared).is_absolute() or (Path(shared).name == folder.name and not (folder / shared).exists())
    return shared if is_this_folder and all(name.startswith(shared) for name in names) else ""


def check_claims(claims: list[ListedHash], folder: Path, source_hashes: Mapping[str, str], findings: Findings) -> None:
    for claim in claims:
        path = folder / claim.name
        if source_hashes.get(claim.name, claim.sha256) != claim.sha256:
            findings.faults.append(
                f"{path}: its SHA-256 is not the one in {claim.made_by}. Copy the file again, "
                "or remove that list if the change was meant."
            )
        elif (is_needed(claim.name) or LOADABLE.fullmatch(claim.name)) and not os.path.lexists(path):
            findings.add(f"{path}: missing, though {claim.made_by} lists it.", certain=not claim.name.endswith(".bin"))


def _listed(path: Path, findings: Findings) -> Iterator[tuple[str, str]]:
    content = read_document(path)
    if path.name == RELEASE:
        yield from Manifest.parse(content, str(path)).hashes.items()
    elif path.name != COLLECTION:
        yield from parse_sums(content, str(path)).items()
    else:
        try:
            collection = Collection.parse(content, str(path))
        except InputError:
            findings.notes.append(f"{path}: not in a format that hubpub reads, so it was not checked.")
            return
        for entry in collection.checkpoints:
            weights = ADAPTER if (path.parent / entry.relative_path / ADAPTER).exists() else SINGLE
            hashes = {name: collection.common_files.get(key) for key, name in COMMON_FILES.items()}
            for name, sha256 in (hashes | {weights: entry.model_sha256}).items():
                if sha256:
                    yield (Path(entry.relative_path) / name).as_posix(), sha256
