"""All-or-nothing changes to a folder.

New files are staged in a work folder, the journal names their places, and then only renames follow: each old file
into the work folder, each new one into its place. Removing the journal is the commit. While it exists, `roll_back`
restores the old state, and may itself be interrupted at any point.
"""

import errno
import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from hubpub.errors import TargetError, newer_format
from hubpub.runtime import progress
from hubpub.runtime.blob import Blob
from hubpub.targets.base import SourceChanged, check_path
from hubpub.targets.blob_reading import chunks_of

WORK_FOLDER = ".hubpub-commit"
FORMAT_VERSION = 1


class _Versioned(msgspec.Struct):
    format_version: int


class _Record(_Versioned):
    deletes: list[str] = []
    writes: list[str] = []


class _Step(NamedTuple):
    path: str
    old: Path
    # None for a deletion.
    new: Path | None

    @property
    def installed(self) -> bool:
        return self.new is not None and not self.new.exists()


class Journal:
    """Only the holder of the folder's write lock may call the methods that write."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._work = root / WORK_FOLDER
        self._file = self._work / "journal.json"

    @property
    def interrupted(self) -> bool:
        return self._file.exists()

    def commit(self, writes: Mapping[str, Blob], deletes: Iterable[str]) -> None:
        record = _Record(FORMAT_VERSION, sorted(deletes), sorted(writes))
        steps = self._steps(record)
        try:
            self._stage({step.new: writes[step.path] for step in steps if step.new})
            draft = self._work / "draft"
            _write(draft, [msgspec.json.encode(record)])
            draft.replace(self._file)
            for step in steps:
                self._apply(step)
            self._file.unlink()
        except BaseException:
            self.roll_back()
            raise
        # The commit stands; the next writer clears whatever stays.
        shutil.rmtree(self._work, ignore_errors=True)

    def take(self, blob: Blob) -> Blob:
        """Move a scratch file into the work folder, where it waits for `commit`."""
        assert blob.ours and isinstance(blob.content, Path)
        self._work.mkdir(exist_ok=True)
        taken = Path(shutil.move(blob.content, self._work / f"taken-{blob.content.name}", shutil.copyfile))
        return replace(blob, content=taken)

    def drop_taken(self) -> None:
        """Delete the files that were taken for a commit that was never made."""
        if not self.interrupted:
            shutil.rmtree(self._work, ignore_errors=True)

    def roll_back(self) -> None:
        """Undo an unfinished commit, if there is one, and clear the work folder."""
        if self._work.is_symlink():
            raise OSError(errno.ELOOP, "it is a symbolic link", str(self._work))
        if self.interrupted:
            progress.status("Undoing an unfinished commit")
        for step in reversed(self._recorded_steps()):
            self._undo(step)
        self._file.unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            shutil.rmtree(self._work)

    def displaced(self) -> dict[str, Path | None]:
        """Where an interrupted commit left each old file that it moved; None for a path that it added."""
        places: dict[str, Path | None] = {}
        for step in self._recorded_steps():
            if step.old.exists():
                places[step.path] = step.old
            elif step.installed:
                places[step.path] = None
        return places

    def _recorded_steps(self) -> list[_Step]:
        if not self.interrupted:
            return []
        try:
            text = self._file.read_bytes()
            if (version := msgspec.json.decode(text, type=_Versioned).format_version) > FORMAT_VERSION:
                raise newer_format(str(self._file), version, FORMAT_VERSION)
            record = msgspec.json.decode(text, type=_Record)
        except msgspec.MsgspecError as error:
            raise TargetError(
                f"{self._file} is damaged ({error}). Delete {self._work}, then run `hubpub verify` on the folder."
            ) from error
        return self._steps(record)

    def _steps(self, record: _Record) -> list[_Step]:
        steps = []
        for number, path in enumerate(record.deletes + record.writes):
            check_path(path)
            new = self._work / f"new-{number}" if number >= len(record.deletes) else None
            steps.append(_Step(path, self._work / f"old-{number}", new))
        return steps

    def _stage(self, blobs: Mapping[Path, Blob]) -> None:
        self._work.mkdir(exist_ok=True)
        with progress.task("Writing files", sum(blob.size for blob in blobs.values())) as advance:
            for staged, blob in blobs.items():
                if _link(blob, staged):
                    advance(blob.size)
                else:
                    _write(staged, _checked_chunks(blob, advance))

    def _apply(self, step: _Step) -> None:
        place = self._place(step.path)
        if place.is_dir() and not place.is_symlink():
            place.rmdir()
        with suppress(FileNotFoundError):
            place.rename(step.old)
        if step.new:
            place.parent.mkdir(parents=True, exist_ok=True)
            step.new.rename(place)
        else:
            self._prune(step.path)

    def _undo(self, step: _Step) -> None:
        if step.new and step.installed:
            try:
                self._place(step.path).rename(step.new)
            except (FileNotFoundError, NotADirectoryError):
                step.new.touch()
        if os.path.lexists(step.old):
            place = self._place(step.path)
            place.parent.mkdir(parents=True, exist_ok=True)
            step.old.rename(place)
        self._prune(step.path)

    def _place(self, path: str) -> Path:
        if link := self._link_above(path):
            raise OSError(errno.ELOOP, "it is a symbolic link, and hubpub never writes through one", str(link))
        return self._root / path

    def _link_above(self, path: str) -> Path | None:
        return next((folder for folder in self._folders_above(path) if folder.is_symlink()), None)

    def _folders_above(self, path: str) -> list[Path]:
        return [self._root / parent for parent in Path(path).parents[:-1]]

    def _prune(self, path: str) -> None:
        if not self._link_above(path):
            for folder in self._folders_above(path):
                with suppress(OSError):
                    folder.rmdir()


def _link(blob: Blob, staged: Path) -> bool:
    """Share a scratch file's data, if the result cannot be told from a copy."""
    if blob.ours and isinstance(blob.content, Path):
        source, folder = blob.content.lstat(), staged.parent.stat()
        if source.st_nlink == 1 and source.st_gid == folder.st_gid and not blob.content.is_symlink():
            try:
                # The work folder is new, so its rights are those of the umask.
                blob.content.chmod(folder.st_mode & 0o666)
                staged.hardlink_to(blob.content)
            except OSError:
                return False
            with staged.open("rb") as file:
                os.fsync(file.fileno())
            return True
    return False


def _checked_chunks(blob: Blob, advance: progress.Advance) -> Iterator[bytes]:
    if isinstance(blob.content, bytes):
        yield blob.content
        advance(blob.size)
        return
    digest = hashlib.sha256()
    for chunk in chunks_of(blob.content):
        digest.update(chunk)
        yield chunk
        advance(len(chunk))
    if digest.hexdigest() != blob.sha256:
        raise SourceChanged(blob.content)


def _write(path: Path, chunks: Iterable[bytes]) -> None:
    with path.open("xb") as file:
        file.writelines(chunks)
        file.flush()
        os.fsync(file.fileno())
