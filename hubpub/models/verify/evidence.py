"""Gather evidence of what a model repo really holds, and record where that differs from its manifests."""

import hashlib
from collections.abc import Iterable

from hubpub.errors import InputError
from hubpub.formats.safetensors import SLICE_BYTES, BadHeader, Header, parse_header
from hubpub.models.checks.side_files import json_parts
from hubpub.results import Problem, VerifyResult
from hubpub.runtime import progress
from hubpub.runtime.parallel import ordered_map
from hubpub.targets.base import Snapshot

PAST = "records of the source or the push, which the files cannot show"
NEEDS_DEEP = "add --deep to read the large files"
# Each read from the Hub is an HTTP request, so read in large pieces.
_READ_BYTES = 2**25


class Evidence:
    def __init__(self, snapshot: Snapshot, deep: bool) -> None:
        self.snapshot = snapshot
        # A local folder has no stored hashes, unlike the Hub, so its weights are read even without --deep.
        self.reads_weights = deep or snapshot.commit is None
        self.hashes: dict[str, str] = {}
        self.has_unreadable_list = False
        self._problems: dict[object, Problem] = {}
        self._unchecked: dict[str, dict[str, None]] = {}
        self._parsed: set[str] = set()

    def hash_files(self, paths: Iterable[str]) -> None:
        files = self.snapshot.files
        present = sorted(files.keys() & set(paths))
        self.hashes = {path: known for path in present if (known := files[path].sha256) and not self.reads_weights}
        # Files with the same blob id are identical, so hash only one of them. Checkpoints share most small files.
        identities = {path: files[path].git_blob_id or path for path in present if path not in self.hashes}
        distinct = {identity: path for path, identity in identities.items()}
        with progress.task("Hashing", sum(files[path].size for path in distinct.values())) as advance:
            hashed = dict(
                zip(distinct, ordered_map(lambda path: self._hash(path, advance), distinct.values()), strict=True)
            )
        self.hashes |= {path: hashed[identity] for path, identity in identities.items()}

    def expect(self, path: str, sha256: str, claimant: str, size: int | None = None) -> bool:
        info = self.snapshot.files.get(path)
        if info is None or path not in self.hashes:
            self.report(path, "missing", f"{claimant} lists it")
        elif size not in (None, info.size):
            self.report(path, "altered", f"it has {info.size:,} bytes, and {claimant} says {size:,}")
        elif self.hashes[path] != sha256.lower():
            self.report(path, "altered", f"its SHA-256 is {self.hashes[path]}, and {claimant} says {sha256}")
        return not self.is_faulty(path)

    def compare(self, manifest: str, key: str, claimed: object, found: object) -> None:
        if claimed is not None and claimed != found:
            self._problems[manifest, key] = Problem(manifest, "invalid", f"{key} is {claimed}, but should be {found}")

    def header(self, path: str) -> Header | None:
        try:
            with self.snapshot.open(path) as file:
                return parse_header(file, self.snapshot.files[path].size, path)
        except BadHeader as error:
            self.report(path, "invalid", error.cause)
            return None

    def check_json(self, path: str) -> None:
        if self.snapshot.files[path].sha256 and not self.reads_weights:
            self.skip("validation.required_json_files", because=NEEDS_DEEP)
        elif self.hashes[path] not in self._parsed:
            try:
                json_parts(path, self.snapshot.read(path))
                self._parsed.add(self.hashes[path])
            except InputError:
                self.report(path, "invalid", "not valid JSON")

    def is_faulty(self, path: str) -> bool:
        return path in self._problems

    def report(self, path: str, kind: str, detail: str) -> None:
        """Record a problem with a file. Only the first is kept, since several manifests may list the same file."""
        self._problems.setdefault(path, Problem(path, kind, detail))

    def skip(self, *claims: str, because: str) -> None:
        for claim in claims:
            self._unchecked.setdefault(because, {})[claim] = None

    def result(self, name: str) -> VerifyResult:
        return VerifyResult(
            target=name,
            repo_type="model",
            commit=self.snapshot.commit,
            ok=not self._problems,
            files_checked=len(self.hashes),
            problems=tuple(sorted(self._problems.values(), key=lambda problem: problem.path)),
            unchecked=tuple(f"{', '.join(claims)} ({reason})" for reason, claims in self._unchecked.items()),
        )

    def _hash(self, path: str, advance: progress.Advance) -> str:
        """Hash a file as a stream, so that verifying a release needs no disk space."""
        digest = hashlib.sha256()
        with self.snapshot.open(path) as file:
            while piece := file.read(_READ_BYTES if self.snapshot.commit else SLICE_BYTES):
                digest.update(piece)
                advance(len(piece))
        return digest.hexdigest()
