"""Repos as chains of commits over one folder of blobs, each named by its SHA-256."""

import hashlib
import secrets
import shutil
import threading
from dataclasses import dataclass

GITATTRIBUTES = b"*.parquet filter=lfs diff=lfs merge=lfs -text\n*.safetensors filter=lfs diff=lfs merge=lfs -text\n"
NEW_SPACE = {
    "README.md": b"---\ntitle: New\ncolorFrom: red\ncolorTo: blue\nsdk: static\npinned: false\n---\n\n"
    b"Check out the configuration reference at https://huggingface.co/docs/hub/spaces-config-reference\n",
    "index.html": b'<!doctype html>\n<link rel="stylesheet" href="style.css" /><h1>Welcome to your static Space!</h1>',
    "style.css": b"body { padding: 2rem; }\n",
}
LARGE_SUFFIXES = (".parquet", ".safetensors", ".bin", ".pt", ".png", ".model", ".gz")
LARGE_BYTES = 10_000_000


class Refusal(Exception):
    def __init__(self, status, message, code=None, **body):
        self.status = status
        self.headers = {"X-Error-Message": ascii(message)[1:-1]} | ({"X-Error-Code": code} if code else {})
        self.body = {"error": message, **body}


def is_large(path, size):
    return size > LARGE_BYTES or path.endswith(LARGE_SUFFIXES)


def git_id(content):
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()


@dataclass(frozen=True)
class File:
    sha256: str
    size: int
    git_id: str
    pointer_size: int | None = None

    @property
    def oid(self):
        return self.sha256 if self.pointer_size else self.git_id


@dataclass(frozen=True)
class Commit:
    id: str
    parent: "Commit | None"
    message: str
    files: dict


class Blobs:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def path(self, sha256):
        return self.folder / sha256

    def add(self, chunks, expected=None):
        draft, digest = self.folder / f"draft-{secrets.token_hex(8)}", hashlib.sha256()
        try:
            with draft.open("wb") as file:
                for chunk in chunks:
                    digest.update(chunk)
                    file.write(chunk)
            if expected not in (None, digest.hexdigest()):
                raise Refusal(400, "The content does not match its sha256")
            draft.replace(self.path(digest.hexdigest()))
        finally:
            draft.unlink(missing_ok=True)
        return digest.hexdigest()

    def regular(self, content):
        return File(self.add([content]), len(content), git_id(content))

    def large(self, sha256):
        size = self.path(sha256).stat().st_size
        pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {size}\n".encode()
        return File(sha256, size, git_id(pointer), len(pointer))

    def file(self, path, content):
        return self.large(self.add([content])) if is_large(path, len(content)) else self.regular(content)


class Repo:
    def __init__(self, repo_id, repo_type, blobs, private):
        self.id, self.type, self.private = repo_id, repo_type, private
        self.prefix = repo_id if repo_type == "model" else f"{repo_type}s/{repo_id}"
        self.branches, self.tags, self.pull_requests = {}, {}, {}
        # The large blobs that were uploaded to this repo, committed or not.
        self.held = set()
        self.lock = threading.RLock()
        self.initial = None
        # If gated, only the tokens in `accepted` may read the files. Anyone may list them.
        self.gated, self.accepted = False, set()
        # A private Space whose site anyone may open.
        self.protected = False
        self._blobs = blobs
        self._commits = {}

    def at(self, revision="main"):
        if isinstance(revision, Commit):
            return revision
        for names in (self.branches, self.tags, self.pull_requests, self._commits):
            if revision in names:
                return names[revision]
        raise Refusal(404, f"Invalid rev id: {revision}", "RevisionNotFound")

    def history(self, revision="main"):
        """Oldest first."""
        commits = [self.at(revision)]
        while commits[-1].parent:
            commits.append(commits[-1].parent)
        return commits[::-1]

    def pushes(self, revision="main"):
        return [commit for commit in self.history(revision) if commit is not self.initial]

    def files(self, revision="main"):
        return sorted(self.at(revision).files)

    def read(self, path, revision="main"):
        return self._blobs.path(self.at(revision).files[path].sha256).read_bytes()

    def materialise(self, folder, revision="main"):
        folder.mkdir(parents=True, exist_ok=True)
        for path, file in self.at(revision).files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self._blobs.path(file.sha256), folder / path)
        return folder

    def commit(self, contents, branch="main", message="Edit by hand"):
        """Write bytes to each path, or delete it for None."""
        changes = {path: None if data is None else self._blobs.file(path, data) for path, data in contents.items()}
        with self.lock:
            self.branches[branch] = self.child(self.branches.get(branch), changes, message)
            return self.branches[branch]

    def squash(self, branch="main"):
        """As `super_squash_history` does."""
        self.branches[branch] = self.child(None, self.at(branch).files, "Super-squash branch")

    def child(self, parent, changes, message):
        files = {path: file for path, file in ((parent.files if parent else {}) | changes).items() if file}
        commit = Commit(secrets.token_hex(20), parent, message, files)
        self._commits[commit.id] = commit
        self.held.update(file.sha256 for file in changes.values() if file and file.pointer_size)
        return commit
