"""A local folder as a target. After a commit it holds the same files as a Hub repo would, and nothing else."""

import errno
import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote

from hubpub.errors import InputError, TargetError
from hubpub.runtime import cache
from hubpub.runtime.blob import Blob
from hubpub.runtime.scratch import DISK_FULL
from hubpub.targets.base import Commit, Conflict, FileInfo, Snapshot, Target
from hubpub.targets.folder.journal import WORK_FOLDER, Journal
from hubpub.targets.folder.lock import LOCK_FILE, locked
from hubpub.targets.plan import Plan

NOT_CONTENT = {".git", ".cache", "lost+found", WORK_FOLDER, LOCK_FILE}
# Smaller files are hashed again rather than given an entry in the cache.
CACHED_HASH_BYTES = 2**20


class FolderSnapshot(Snapshot):
    def __init__(self, root: Path, *, exists: bool) -> None:
        self.commit = None
        self.exists = exists
        self.write_locked = False
        self._root = root
        self._places = dict(_walk(root)) if exists else {}
        journal = Journal(root)
        self.half_written = exists and journal.interrupted
        if self.half_written:
            self._places = {path: place for path, place in (self._places | journal.displaced()).items() if place}
        self.versions = {path: found for path, place in sorted(self._places.items()) if (found := _version(place))}
        self.files = {path: FileInfo(size) for path, (size, _, _) in self.versions.items()}
        self._hashes: dict[str, str] = {}

    def read(self, path: str) -> bytes:
        with _failures(self._root, "read"):
            return self._places[path].read_bytes()

    def fetch(self, path: str) -> Path:
        self.open(path).close()
        return self._places[path]

    def open(self, path: str) -> BinaryIO:
        with _failures(self._root, "read"):
            return self._places[path].open("rb")

    def sha256(self, path: str) -> str:
        if path not in self._hashes:
            with _failures(self._root, "read"), self._places[path].open("rb") as file:
                self._hashes[path] = hashlib.file_digest(file, "sha256").hexdigest()
        return self._hashes[path]

    def holds(self, path: str, blob: Blob) -> bool:
        """Whether the file equals the blob. Trusts cached hashes, so that a push with nothing new reads no weights."""
        if blob.size < CACHED_HASH_BYTES or self.files.get(path) != FileInfo(blob.size):
            return super().holds(path, blob)
        place = self._places[path]
        stamp = cache.stamp([place])
        known = cache.recall(_hash_key(place), stamp, str)
        if known is None:
            known = self.sha256(path)
            cache.remember(_hash_key(place), stamp, known)
        return known == blob.sha256


class FolderTarget(Target):
    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._root = path.absolute()
        self.url = os.path.normpath(self._root)

    def check_writable(self) -> None:
        with _failures(self._root, "write to"):
            nearest = next(path for path in (self._root, *self._root.parents) if os.path.lexists(path))
            if not nearest.is_dir():
                raise OSError(errno.ENOTDIR, "it is not a folder", str(nearest))
            if not os.access(nearest, os.W_OK | os.X_OK):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES), str(nearest))

    @contextmanager
    def snapshot(self, *, writing: bool = False) -> Iterator[Snapshot]:
        with ExitStack() as stack:
            with _failures(self._root, "write to" if writing else "read"):
                snapshot = self._locked_snapshot(stack, writing=writing)
            yield snapshot

    def commit(self, plan: Plan[Any], parent: Snapshot) -> Commit:
        assert isinstance(parent, FolderSnapshot)
        with _failures(self._root, "write to"), ExitStack() as stack:
            if not parent.write_locked:
                stack.enter_context(_created(self._root))
                head = self._locked_snapshot(stack, writing=True)
                if not head.exists or head.versions != parent.versions:
                    raise Conflict
            self._check_unchanged([*plan.writes, *plan.deletes], parent)
            Journal(self._root).commit(plan.writes, plan.deletes)
        for path, blob in plan.writes.items():
            if blob.size >= CACHED_HASH_BYTES:
                cache.remember(_hash_key(self._root / path), cache.stamp([self._root / path]), blob.sha256)
        return Commit(None, self.url)

    def send_ahead(self, blobs: Mapping[str, Blob]) -> dict[str, Blob]:
        with _failures(self._root, "write to"):
            return {path: Journal(self._root).take(blob) for path, blob in blobs.items()}

    def file_url(self, path: str) -> str:
        return quote(path)

    def tag(self, name: str, commit: str) -> None:
        raise InputError("A tag needs --repo-id: a folder has no history.")

    def _check_unchanged(self, paths: list[str], parent: FolderSnapshot) -> None:
        """Raise if a path changed since `parent`. The lock stops only hubpub, so an editor may have saved the card."""
        for path in paths:
            if _version(self._root / path) != parent.versions.get(path):
                if FolderSnapshot(self._root, exists=True).versions != parent.versions:
                    raise Conflict
                cause = "it leads to another file, through a symbolic link or a name that differs only by case"
                raise OSError(errno.EEXIST, cause, str(self._root / path))

    def _locked_snapshot(self, stack: ExitStack, *, writing: bool) -> FolderSnapshot:
        try:
            stack.enter_context(locked(self._root, writing=writing))
        except FileNotFoundError:
            return FolderSnapshot(self._root, exists=False)
        if writing:
            Journal(self._root).roll_back()
            stack.callback(Journal(self._root).drop_taken)
        snapshot = FolderSnapshot(self._root, exists=True)
        snapshot.write_locked = writing
        stack.callback(setattr, snapshot, "write_locked", False)
        return snapshot


def _walk(folder: Path, prefix: str = "") -> Iterator[tuple[str, Path]]:
    """Every file below the folder.

    Symlinks to files count, as in the Hub's cache; symlinks to folders are not followed.
    """
    with os.scandir(folder) as entries:
        for entry in entries:
            path = prefix + entry.name
            if entry.name in NOT_CONTENT:
                continue
            if entry.is_dir(follow_symlinks=False):
                yield from _walk(Path(entry), f"{path}/")
            else:
                yield path, Path(entry)


def _version(place: Path) -> tuple[int, int, int] | None:
    """The file's (size, mtime, inode), used to detect a change. None for anything that is not a file."""
    with suppress(FileNotFoundError):
        if place.is_file():
            stat = place.stat()
            return stat.st_size, stat.st_mtime_ns, stat.st_ino
    return None


def _hash_key(place: Path) -> str:
    return f"sha256 of {place}"


@contextmanager
def _created(root: Path) -> Iterator[None]:
    """Create the folder and its missing parents. On exit, remove any of them that are still empty."""
    missing = [path for path in (root, *root.parents) if not path.exists()]
    try:
        root.mkdir(parents=True, exist_ok=True)
        yield
    finally:
        for path in missing:
            with suppress(OSError):
                path.rmdir()


@contextmanager
def _failures(root: Path, verb: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in DISK_FULL:
            step = "Free some space there"
        elif error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            step = "Check its owner and rights"
        else:
            step = "Put that right or choose another folder"
        place = f" ({error.filename})" if error.filename and error.filename != str(root) else ""
        raise TargetError(
            f"Cannot {verb} {root}{place}: {error.strerror}. Nothing was changed. {step}, then run the command again."
        ) from error
