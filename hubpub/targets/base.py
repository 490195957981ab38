"""The `Target` and `Snapshot` interfaces, which both the Hub and a folder implement."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal

from hubpub.errors import InputError
from hubpub.runtime.blob import Blob
from hubpub.targets.plan import Plan

RepoType = Literal["dataset", "model", "space"]
DEFAULT_BRANCH = "main"
# The Hub writes this file itself: into a new repo, and whenever a commit brings a new kind of large file.
HUBS_OWN = ".gitattributes"
_TAG = re.compile(r"(?!.*(\.\.|//|\.lock$))\w([\w./+-]*\w)?")
_UNSTORABLE = re.compile(r"[\\\x00-\x1f\ud800-\udfff]")


class Conflict(Exception):
    """Another writer committed first, so our commit did not land."""


class OutcomeUnknown(Exception):
    """The reply to a commit was lost: it may have landed or not."""

    def __init__(self, cause: str = "no reply", wait_seconds: float | None = None) -> None:
        super().__init__(cause)
        self.wait_seconds = wait_seconds


class SourceChanged(InputError):
    """A source file changed or vanished after it was hashed. Nothing landed."""

    path: Path

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} changed or vanished while it was being published. Nothing was written. "
            "Run the command again once the file is complete."
        )
        self.path = path


def check_path(path: str) -> None:
    """Refuse a path that leaves the repo, or that one of the targets could not store."""
    parts = path.split("/")
    unstorable = _UNSTORABLE.search(path) or parts[0].startswith(".hubpub-")
    if unstorable or {"", ".", "..", ".git", ".cache"} & set(parts):
        raise InputError(f"{path!r} cannot be a path in a repo. Nothing was written. Rename it.")


def check_tag(tag: str, flag: str) -> None:
    if not _TAG.fullmatch(tag):
        raise InputError(
            f"{flag} {tag}: not a name that git accepts. Use letters, digits, dots and dashes, as in v1.0."
        )


@dataclass(frozen=True)
class FileInfo:
    size: int
    # Set if the target knows the hash without reading the file, as the Hub does for large files.
    sha256: str | None = None
    git_blob_id: str | None = None


@dataclass(frozen=True)
class Commit:
    id: str | None
    url: str
    notes: tuple[str, ...] = ()


class Snapshot(ABC):
    """A target's files at one commit. `files` is empty if the target or revision does not exist yet."""

    commit: str | None
    files: Mapping[str, FileInfo]
    exists: bool
    private: bool = False
    # Known only of a dataset on the Hub.
    gated: bool = False
    # True if a commit to a folder was interrupted and this snapshot is read-only, so it cannot roll the commit back.
    # `files` then shows the state before that commit, which the next writer restores.
    half_written: bool = False

    @property
    def own_files(self) -> frozenset[str]:
        """The files that someone put there."""
        return frozenset(self.files.keys() - {HUBS_OWN})

    @property
    def is_blank(self) -> bool:
        return not self.own_files

    @abstractmethod
    def read(self, path: str) -> bytes:
        """The whole content of a small file."""

    @abstractmethod
    def fetch(self, path: str) -> Path:
        """The path of a local file with this content, valid inside the snapshot's `with` block. Never write to it."""

    @abstractmethod
    def open(self, path: str) -> BinaryIO:
        """A seekable file that transfers only the ranges that are read."""

    def sha256(self, path: str) -> str:
        """The file's SHA-256. The file is read only if the target does not know the hash."""
        if known := self.files[path].sha256:
            return known
        return Blob.of_file(self.fetch(path)).sha256

    def release(self, path: str) -> None:  # noqa: B027 (a folder makes no copies)
        """Free the temporary space that `fetch` took for this file."""

    def as_blob(self, path: str, sha256: str) -> Blob:
        """The file as a blob, to give it another path without transferring it."""
        return Blob(self.fetch(path), self.files[path].size, sha256, ours=True)

    def holds(self, path: str, blob: Blob) -> bool:
        info = self.files.get(path)
        return info is not None and info.size == blob.size and self.sha256(path) == blob.sha256

    def shows(self, plan: Plan[Any]) -> bool:
        """Whether this snapshot already has all of the plan's writes and deletions."""
        return plan.deletes.isdisjoint(self.files) and all(self.holds(*write) for write in plan.writes.items())


class Target(ABC):
    """Somewhere to publish. Its failures are raised as `TargetError`."""

    # `NS/NAME`, or the folder as the user gave it. Use it only in messages: a local path must never be published.
    name: str
    url: str
    repo_id: str | None = None
    # The branch or revision that was asked for; None for the default one.
    revision: str | None = None

    @abstractmethod
    def check_writable(self) -> None:
        """Fail now, before any long work, if a commit could not be made. Creates nothing."""

    def check_card(self, card: bytes) -> None:  # noqa: B027 (a folder takes any card)
        """Raise `InputError` if the target would refuse this README.md. Creates nothing."""

    @abstractmethod
    def snapshot(self, *, writing: bool = False) -> AbstractContextManager[Snapshot]:
        """A snapshot of the current state, which stays readable and unchanged inside the `with` block.

        Pass `writing` if a commit may follow inside the block. A folder then locks other writers out, and first rolls
        back any interrupted commit.
        """

    def preview(self) -> AbstractContextManager[Snapshot]:
        """The snapshot that a real push would plan against, for a dry run."""
        return self.snapshot()

    @abstractmethod
    def commit(self, plan: Plan[Any], parent: Snapshot) -> Commit:
        """Apply all of the plan on top of `parent`, or none of it, creating the target if need be.

        Raises `Conflict` if `parent` is no longer the head, and `OutcomeUnknown` if the reply was lost.
        """

    @abstractmethod
    def send_ahead(self, blobs: Mapping[str, Blob]) -> dict[str, Blob]:
        """Take scratch files before their commit, where that is possible, and return the blobs to commit instead.

        Call it inside a writing snapshot of a target that exists. The files that were taken are deleted.
        """

    def send_early(self, blobs: Mapping[str, Blob]) -> dict[str, Blob]:
        """Like `send_ahead`, before any snapshot is taken. The Hub can do this, and creates the repo for it."""
        return dict(blobs)

    def visibility(self, head: Snapshot) -> str | None:
        """public or private: what the repo is, or would be created as."""
        return None

    def leave_unchanged(self, head: Snapshot, *, dry_run: bool) -> Commit:
        """Finish a push that makes no commit, and return the current head."""
        return Commit(head.commit, self.url)

    def find_commit(self, plan: Plan[Any], parent: Snapshot, head: Snapshot) -> Commit | None:
        """Look for a commit whose reply was lost. Returns None if it did not land."""
        return Commit(head.commit, self.url) if head.shows(plan) else None

    @abstractmethod
    def file_url(self, path: str) -> str:
        """The URL by which the root README.md should link to a file."""

    def with_links_to(self, revision: str, text: str) -> str:
        """The text with each `file_url` of any revision turned into that of this one."""
        return text

    @abstractmethod
    def tag(self, name: str, commit: str) -> None:
        """Tag a commit. Raises `InputError` if the tag already names another commit: a tag is never moved."""
