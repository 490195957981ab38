"""A repo on the Hub as a target."""

import random
import re
import time
import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any
from urllib.parse import quote

from huggingface_hub import CommitInfo, CommitOperationDelete
from huggingface_hub.errors import BadRequestError, HfHubHTTPError, HFValidationError
from huggingface_hub.utils import validate_repo_id

from hubpub import wording
from hubpub.errors import InputError, TargetError
from hubpub.runtime import parallel
from hubpub.runtime.blob import Blob
from hubpub.runtime.scratch import Scratch
from hubpub.targets.base import DEFAULT_BRANCH, HUBS_OWN, Commit, Conflict, RepoType, Snapshot, Target
from hubpub.targets.blob_reading import CheckedBlob
from hubpub.targets.hub import failures
from hubpub.targets.hub.client import HubClient
from hubpub.targets.hub.repo import HubRepo
from hubpub.targets.hub.snapshot import HubSnapshot
from hubpub.targets.hub.upload import Addition, Uploads
from hubpub.targets.plan import Plan

CREATORS_HEAD_START_SECONDS = 3.0
_NOT_A_REF = re.compile(r"[\x00-\x20\x7f~^:?*\[\\\ud800-\udfff]|\.\.|@\{|//|^[-/.]|[/.]$|\.lock$|^$")
_NOT_A_NEW_BRANCH = re.compile(r"refs/.*|[0-9a-f]{40}")


class HubTarget(Target):
    repo_id: str
    # The snapshot that the next commit is being planned against.
    _writing: HubSnapshot
    # Where large files are copied from, if not from the parent of their commit.
    origin: Snapshot | None = None

    def __init__(
        self,
        repo_id: str,
        repo_type: RepoType,
        scratch: Scratch,
        *,
        revision: str | None = None,
        public: bool = False,
        create_pr: bool = False,
        client: HubClient | None = None,
    ) -> None:
        _check_repo_id(repo_id)
        if revision:
            _check_ref("revision", revision)
        self.name = self.repo_id = repo_id
        self.revision = revision or None
        self._branch = revision or DEFAULT_BRANCH
        self._type, self._public, self._create_pr, self._started = repo_type, public, create_pr, scratch.started
        self.client = client or HubClient(repo_id, repo_type)
        self._repo = HubRepo(self.client, scratch)
        self._uploads = Uploads(self.client, self._branch, create_pr=create_pr)
        self._home = self.client.repo_url
        self.url = f"{self._home}/tree/{quote(revision, safe='')}" if revision else self._home
        self._created = False
        self._notes: list[str] = []

    def check_writable(self) -> None:
        if not self.client.token.value:
            raise self.client.failure(f"no Hub token was found. {failures.LOG_IN}.")
        with self.client.calling() as api:
            try:
                api.auth_check(self.repo_id, repo_type=self._type, write=not self._create_pr)
            except HfHubHTTPError as error:
                if not failures.is_missing_repo(error):
                    raise
                self._check_may_create()

    def _check_may_create(self) -> None:
        """Refuse a read-only token. Other missing rights show when the repo is created, still before any upload."""
        try:
            account = self.client.request("GET", f"{self.client.endpoint}/api/whoami-v2").json()
        except (HfHubHTTPError, ValueError):
            # Mirrors and proxies often lack this route.
            return
        match account:
            case {"auth": {"accessToken": {"role": "read"}}}:
                raise self.client.failure(failures.refusal(403, "it is a read token"))

    def check_card(self, card: bytes) -> None:
        asked = {"content": card.decode(errors="replace"), "repoType": self._type}
        with self.client.calling():
            try:
                self.client.request("POST", f"{self.client.endpoint}/api/validate-yaml", json=asked)
            except BadRequestError as error:
                raise self._card_refused(error) from error

    def snapshot(self, *, writing: bool = False) -> AbstractContextManager[Snapshot]:
        if not writing:
            return nullcontext(self._repo.head(self.revision) or self._repo.nothing())
        self._writing = self._base()
        return nullcontext(self._writing)

    def preview(self) -> AbstractContextManager[Snapshot]:
        return nullcontext(self._base())

    def commit(self, plan: Plan[Any], parent: Snapshot) -> Commit:
        assert isinstance(parent, HubSnapshot)
        checked = parallel.ordered_map(lambda blob: CheckedBlob(blob, self._started), plan.writes.values())
        sources = dict(zip(plan.writes, checked, strict=True))
        if not parent.exists:
            self._create_repo(parent)
        self._create_branch(parent)
        additions = self._uploads.additions(sources, self.origin or parent)
        self._check_turn(parent)
        made = self._send_commit(plan, additions, parent.commit)
        notes = (*self._take_notes(parent), *self._check_landed(plan, made.oid))
        return Commit(made.oid, made.pr_url or self.url, notes)

    def send_ahead(self, blobs: Mapping[str, Blob]) -> dict[str, Blob]:
        self._create_branch(self._writing)
        sent = self._uploads.send_ahead({path: CheckedBlob(blob, self._started) for path, blob in blobs.items()})
        return {path: blob.discarded() if path in sent else blob for path, blob in blobs.items()}

    def send_early(self, blobs: Mapping[str, Blob]) -> dict[str, Blob]:
        self._writing = self._base()
        if not self._writing.exists:
            # Another writer's commit does not matter yet, as nothing is planned.
            with suppress(Conflict):
                self._create_repo(self._writing)
        return self.send_ahead(blobs)

    def visibility(self, head: Snapshot) -> str:
        return "private" if (head.private if head.exists or head.commit else not self._public) else "public"

    def leave_unchanged(self, head: Snapshot, *, dry_run: bool) -> Commit:
        assert isinstance(head, HubSnapshot)
        if not dry_run:
            self._create_branch(head)
        elif not head.exists:
            self._notes.append(self._new_repo_note("would be"))
        return Commit(head.commit, self.url, self._take_notes(head))

    def find_commit(self, plan: Plan[Any], parent: Snapshot, head: Snapshot) -> Commit | None:
        for commit, url in self._candidates(parent, head):
            if self._repo.part_of(commit, [*plan.writes, *plan.deletes]).shows(plan):
                return Commit(commit, url, self._take_notes(head))
        return None

    def file_url(self, path: str) -> str:
        return f"{self._home}/resolve/{quote(self._branch, safe='')}/{quote(path)}"

    def with_links_to(self, revision: str, text: str) -> str:
        start = f"{self._home}/resolve/"
        return re.sub(rf"{re.escape(start)}[^/\s]+/", lambda _: f"{start}{quote(revision, safe='')}/", text)

    def tag(self, name: str, commit: str) -> None:
        _check_ref("tag", name)
        with self.client.calling() as api:
            try:
                api.create_tag(self.repo_id, repo_type=self._type, tag=name, revision=commit)
            except HfHubHTTPError as error:
                if error.response.status_code != 409:
                    raise
                # For an annotated tag, the refs listing may give the tag object's id, so resolve the name to its
                # commit.
                if (tagged := api.repo_info(self.repo_id, repo_type=self._type, revision=name).sha) != commit:
                    raise InputError(
                        f"{self.name}: the tag {name} already names commit {tagged}, and hubpub never moves a tag. "
                        "Choose another name."
                    ) from error

    def descends_from(self, commit: str, ancestor: str) -> bool:
        return ancestor in self._repo.history(commit, ancestor)

    def _base(self) -> HubSnapshot:
        """The branch's head or, if the branch does not exist yet, the commit that it will start from."""
        if head := self._repo.head(self.revision):
            return head
        if self._create_pr or _NOT_A_NEW_BRANCH.fullmatch(self._branch):
            raise InputError(f"{self.name} has no revision {self._branch}. Give --revision an existing branch.")
        start = self._repo.head(None) or self._repo.nothing()
        start.branch_is_missing = self._branch != DEFAULT_BRANCH and start.commit is not None
        return start

    def _card_refused(self, error: BadRequestError) -> InputError:
        return InputError(
            f"{self.name}: the Hub refuses the metadata of README.md ({failures.quoted(error.server_message)}). "
            "Nothing was written. Correct the option or the line of the card that it names."
        )

    def _create_repo(self, parent: HubSnapshot) -> None:
        """Create the repo, and point `parent` at its initial commit, so that the Hub can detect a conflict."""
        with self.client.calling() as api:
            try:
                sdk = "static" if self._type == "space" else None
                api.create_repo(self.repo_id, repo_type=self._type, private=not self._public, space_sdk=sdk)
                self._created = True
            except HfHubHTTPError as error:
                if error.response.status_code != 409:
                    raise
        head = self._base()
        if not head.exists:
            raise self.client.failure(f"the repo exists, and this token cannot see it. {failures.LOG_IN}.")
        # The repo is new even after a 409: another writer just created it, or we did and the reply was lost.
        if self._created or head.private != self._public:
            self._notes.append(self._new_repo_note("was"))
        if not head.is_blank:
            raise Conflict
        parent.commit, parent.branch_is_missing = head.commit, head.branch_is_missing
        parent.private = head.private

    def _create_branch(self, start: HubSnapshot) -> None:
        if start.branch_is_missing:
            with self.client.calling() as api:
                api.create_branch(
                    self.repo_id, repo_type=self._type, branch=self._branch, revision=start.commit, exist_ok=True
                )
            start.branch_is_missing = False
            self._notes.append(f"The branch {self._branch} was created.")

    def _check_turn(self, parent: Snapshot) -> None:
        """Raise `Conflict` if the head has moved, as the Hub cannot always tell.

        The client drops the files that the head has already, and sends no commit if that leaves none.
        """
        if parent.commit is None and not self._created:
            # Some servers create repos with no commit to name as a parent, so let the creator commit first.
            time.sleep(CREATORS_HEAD_START_SECONDS * random.uniform(1, 2))
        if self._base().commit != parent.commit:
            raise Conflict

    def _send_commit(self, plan: Plan[Any], additions: list[Addition], parent: str | None) -> CommitInfo:
        deletions = [CommitOperationDelete(path, is_folder=False) for path in sorted(plan.deletes)]
        with self.client.calling() as api, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="huggingface_hub")
            try:
                return api.create_commit(
                    self.repo_id,
                    [*deletions, *additions],
                    commit_message=plan.message,
                    repo_type=self._type,
                    revision=self._branch,
                    create_pr=self._create_pr,
                    parent_commit=parent,
                )
            except HfHubHTTPError as error:
                if error.response.status_code in (409, 412):
                    raise Conflict from error
                raise
            except ValueError as error:
                if isinstance(error.__cause__, BadRequestError):
                    raise self._card_refused(error.__cause__) from error
                raise

    def _check_landed(self, plan: Plan[Any], commit: str) -> list[str]:
        """Compare the commit's hashes on the Hub with the plan's. Returns a note if the Hub cannot list them."""
        try:
            landed = self._repo.part_of(commit, [*plan.writes, *plan.deletes])
        except TargetError:
            return ["The commit landed, but the Hub did not then list its hashes. Run `hubpub verify` to check them."]
        wrong = {path for path, blob in plan.writes.items() if path != HUBS_OWN and not _arrived(landed, path, blob)}
        if wrong := wrong | (plan.deletes & landed.files.keys()):
            raise self.client.failure(
                f"commit {commit} landed, but differs from what was sent in {wording.some(sorted(wrong))}. "
                "Run the command again."
            )
        return []

    def _candidates(self, parent: Snapshot, head: Snapshot) -> list[tuple[str, str]]:
        """The (commit id, URL) pairs that could be our commit on top of `parent`, if it landed."""
        if not self._create_pr:
            child = head.commit and head.commit != parent.commit and self._repo.child_of(parent.commit, head.commit)
            return [(child, self.url)] if child else []
        if (opened := self._repo.newest_pull_requests()) is None:
            raise self.client.failure(
                f"the pull request was not confirmed. Look for it at {self._home}/discussions before trying again."
            )
        return [(commit, f"{self._home}/discussions/{number}") for number, commit in opened.items()]

    def _new_repo_note(self, verb: str) -> str:
        created = f"The {self._type} {self.name} {verb} created"
        if self._public:
            return f"{created} as a public repo."
        if self._type == "space":
            return f"{created} as a private repo, since its dataset is private or gated."
        viewer = " The viewer of a private dataset needs a paid plan." if self._type == "dataset" else ""
        return f"{created} as a private repo (--public makes a new repo public).{viewer}"

    def _take_notes(self, head: Snapshot) -> tuple[str, ...]:
        notes, self._notes = self._notes, []
        if self._public and head.private and self._type != "space":
            notes.append(f"{self.name} stays private: --public is for new repos. Change it at {self._home}/settings.")
        return tuple(dict.fromkeys(notes))


def _arrived(landed: HubSnapshot, path: str, blob: Blob) -> bool:
    """Whether the commit has the blob. A small file is downloaded and hashed if its source has changed or gone."""
    try:
        if landed.holds(path, blob):
            return True
    except InputError:
        pass
    return Snapshot.holds(landed, path, blob)


def _check_repo_id(repo_id: str) -> None:
    try:
        validate_repo_id(repo_id)
        valid = repo_id.isascii() and "/" in repo_id and repo_id == repo_id.strip()
    except HFValidationError:
        valid = False
    if not valid:
        raise InputError(
            f"{repo_id!r} is not a repo id. Give NS/NAME, such as lab/grpo-runs: "
            "ASCII letters, digits, '_', '-' and '.', at most 96 in each part."
        )


def _check_ref(kind: str, name: str) -> None:
    if _NOT_A_REF.search(name):
        raise InputError(f"{name!r} cannot name a {kind} in git. Use letters, digits, '_', '-' and '.'.")
