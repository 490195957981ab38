"""`release`: verify a dataset and a model repo, link and cite them in their cards, and tag both."""

import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from urllib.parse import quote

from hubpub.commands.release_space import Space
from hubpub.commands.report.released import LocalReport, published_record
from hubpub.commands.verify import audit
from hubpub.dataset.card_metadata import CardOptions
from hubpub.dataset.dataset import Dataset
from hubpub.dataset.finishing import plan_finishing
from hubpub.dataset.records import screening_id
from hubpub.errors import HubpubError, InputError
from hubpub.flags import ReleaseFlags
from hubpub.models.planner import plan_card
from hubpub.models.verify_branches import with_branches
from hubpub.render import card, citation
from hubpub.render.card import Card, check_card_text
from hubpub.render.citation import Citation
from hubpub.results import Problem
from hubpub.runtime.blob import Blob
from hubpub.runtime.options import PathArg, checked
from hubpub.runtime.scratch import Scratch, scratch_space
from hubpub.targets import open_target
from hubpub.targets.base import RepoType, Snapshot, check_tag
from hubpub.targets.overlay import Overlay
from hubpub.targets.plan import Plan
from hubpub.targets.publish import offload_to, publish
from hubpub.targets.removal import recording_space

TAGGED, ALREADY_TAGGED, NOT_TAGGED, FAILED = "tagged", "already tagged", "not tagged", "failed"
_ARXIV = re.compile(r"(?:arxiv:|https?://arxiv\.org/(?:abs|pdf)/)?(\d{4}\.\d{4,5}(?:v\d+)?)(?:\.pdf)?", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class ReleaseOptions(ReleaseFlags):
    def __post_init__(self) -> None:
        check_tag(self.tag, "TAG")
        if self.dataset is None and self.model is None:
            raise InputError("Give the repos to release: --dataset NS/NAME, --model NS/NAME, or both.")
        if self.report and self.dataset is None:
            raise InputError("--report is computed from a dataset, and published there. Give --dataset too.")
        if self.space is not None and self.dataset is None:
            raise InputError("--space shows a dataset. Give --dataset too.")
        for flag, text in (("--title", self.title), *(("--author", name) for name in self.author)):
            check_card_text(flag, text)
        citation.authors_in(self.author)
        if self.arxiv is not None and not _ARXIV.fullmatch(self.arxiv):
            raise InputError(f"--arxiv {self.arxiv}: not an arXiv id. Give one such as 2601.01234.")

    @property
    def citation(self) -> Citation:
        return Citation(self.title, citation.authors_in(self.author), self.arxiv and _ARXIV.sub(r"\1", self.arxiv))


@dataclass(frozen=True, kw_only=True)
class ReleasedRepo:
    repo_id: str
    repo_type: str
    # tagged or already tagged; failed if the repo did not pass `verify`, and not tagged if the other did not
    status: str
    # The commit that the tag names. None in a dry run, or after a failed check.
    commit: str | None = None
    url: str
    verify_command: str
    problems: tuple[Problem, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ReleasedSpace:
    repo_id: str
    # tagged or already tagged
    status: str
    # The commit that the tag names. None in a dry run, unless it is already tagged.
    commit: str | None
    url: str
    # public or private
    visibility: str


@dataclass(frozen=True, kw_only=True)
class ReleaseResult:
    tag: str
    ok: bool
    dry_run: bool
    repos: tuple[ReleasedRepo, ...]
    bibtex: str | None
    notes: tuple[str, ...]
    space: ReleasedSpace | None = None


@checked
def release(
    tag: str,
    *,
    dataset: str | None = None,
    model: str | None = None,
    space: str | None = None,
    title: str | None = None,
    author: str | Iterable[str] = (),
    arxiv: str | None = None,
    report: PathArg | None = None,
    revision: str | None = None,
    dry_run: bool = False,
) -> ReleaseResult:
    """Verify both repos, put their links and a citation into both cards, and tag both. It can be run again.

    `space` gets the explorer's site of the tagged data, and the tag.

    If a repo fails its check, or `report` is not what the dataset gives, nothing is changed and the result's `ok` is
    false. Raises `InputError` if the tag is taken or the Space is too public, and `TargetError` if the Hub fails.
    """
    options = ReleaseOptions(**locals())
    wanted: dict[RepoType, str | None] = {"dataset": dataset, "model": model}
    with scratch_space() as scratch:
        repos = [_Repo(kind, name, options, scratch) for kind, name in wanted.items() if name is not None]
        for repo in repos:
            repo.check(dry_run)
        if any(repo.result.problems for repo in repos):
            failed = tuple(repo.result for repo in repos)
            return ReleaseResult(tag=tag, ok=False, dry_run=dry_run, repos=failed, bibtex=None, notes=())
        bibtex = _bibtex(repos, options)
        shown = [repo.result for repo in repos]
        cite = partial(citation.with_release, tag=tag, repos=shown, bibtex=bibtex, arxiv=options.citation.arxiv)
        site = None if space is None else Space(space, options, scratch)
        if site:
            site.check()
        site_status = ALREADY_TAGGED if site and site.commit else TAGGED
        try:
            for repo in repos:
                if repo.result.status != ALREADY_TAGGED:
                    repo.release(cite, dry_run)
                elif site:
                    repo.link_space(dry_run)
            # Last, so that no Space has data unless the dataset records it.
            if site:
                site.release(options.title or repos[0].title)
        except HubpubError as error:
            done = "".join(f"The {other.kind} is tagged {tag}. " for other in repos if other.result.commit)
            raise type(error)(f"{error} {done}Run the same command again to finish the release.") from error
    notes = (*(note for repo in repos for note in repo.notes), *(site.notes if site else ()))
    released = tuple(repo.result for repo in repos)
    result = ReleaseResult(tag=tag, ok=True, dry_run=dry_run, repos=released, bibtex=bibtex, notes=notes)
    return replace(result, space=_released_space(site, site_status)) if site else result


def _released_space(site: Space, status: str) -> ReleasedSpace:
    url, visibility = f"https://huggingface.co/spaces/{site.name}", "private" if site.is_private else "public"
    return ReleasedSpace(repo_id=site.name, status=status, commit=site.commit, url=url, visibility=visibility)


class _Repo:
    def __init__(self, kind: RepoType, name: str, options: ReleaseOptions, scratch: Scratch) -> None:
        self.kind, self._options, self._scratch = kind, options, scratch
        self._branch = open_target(kind, scratch, repo_id=name, folder=None, revision=options.revision)
        self._tagged = open_target(kind, scratch, repo_id=name, folder=None, revision=options.tag)
        command = shlex.join(["hubpub", "verify", "--repo-id", name, "--repo-type", kind, "--revision", options.tag])
        page = f"datasets/{name}" if kind == "dataset" else name
        url = f"https://huggingface.co/{page}/tree/{quote(options.tag, safe='')}"
        self.result = ReleasedRepo(repo_id=name, repo_type=kind, status=NOT_TAGGED, url=url, verify_command=command)
        self.notes: list[str] = []
        # Set if an earlier attempt tagged this repo.
        self.bibtex: str | None = None
        self.title: str | None = None
        self._checked_commit: str | None = None
        self._report = LocalReport.read(Path(options.report)) if options.report and kind == "dataset" else None
        self._report_files: dict[str, bytes] | None = None

    def check(self, dry_run: bool) -> None:
        """Verify what the tag names, or will name."""
        name, tag = self._branch.name, self._options.tag
        with self._tagged.snapshot() as tagged, self._branch.snapshot() as head:
            if not head.exists:
                raise InputError(f"{name}: no such {self.kind} repo or branch that you may read. Check --{self.kind}.")
            snapshot = tagged if tagged.exists else head
            current = Card.read(snapshot)
            if tagged.exists:
                self.bibtex = citation.bibtex_in(current, tag)
                if not self.bibtex or tag == (self._options.revision or "main"):
                    raise InputError(
                        f"{name} ({self.kind}): {tag} already names commit {tagged.commit}, and hubpub never moves a "
                        "tag. Nothing was changed. Choose another name."
                    )
                self._check_partner(citation.repos_in(current))
                self._check_same_report(tagged)
                self.result = replace(self.result, status=ALREADY_TAGGED, commit=tagged.commit)
                if head.commit != tagged.commit:
                    self.notes.append(f"{name} ({self.kind}) has changed since {tag}, which stays where it is.")
            elif not dry_run:
                self._branch.check_writable()
            self.title, self._checked_commit = current.title, snapshot.commit
            if problems := self._problems(snapshot):
                self.result = replace(self.result, status=FAILED, problems=problems)
            if head.private:
                self.notes.append(
                    f"{name} ({self.kind}) is private, so a reviewer cannot open it until you make it public."
                )

    def _problems(self, snapshot: Snapshot) -> tuple[Problem, ...]:
        """A new report replaces the published one, which then need not hold."""
        name, is_dataset = self._branch.name, self.kind == "dataset"
        result = audit(snapshot, name, deep=False, is_dataset=is_dataset, with_report=not self._report)
        result = result if is_dataset else with_branches(result, snapshot, self._branch, self._scratch)
        if result.problems or not self._report:
            return result.problems
        data, remark = snapshot, ""
        if (index := Dataset.open(snapshot).index).screened_by != screening_id(index.rules.withheld):
            # The release's own commit applies the repo's rules, and the report must be of what they leave.
            plan = plan_finishing(snapshot, self._branch, self._scratch, CardOptions(), dict, None)
            data = Overlay(snapshot, self._scratch, plan.writes, plan.deletes)
            remark = " once this repo of an older format is migrated, which the next push does"
        self._report_files, differences, notes = self._report.recomputed(data, name, published_record(snapshot))
        self.notes += [note for note in notes if note not in self.notes]
        return tuple(replace(problem, detail=problem.detail + remark) for problem in differences)

    def _check_same_report(self, tagged: Snapshot) -> None:
        if self._report and not self._report.is_same_as(published_record(tagged)):
            raise InputError(
                f"{self._branch.name} is already released as {self._options.tag} without this report, and hubpub "
                "never moves a tag. Nothing was changed. Take a new tag."
            )

    def _check_partner(self, released: Mapping[str, str]) -> None:
        """A repo that is tagged already keeps the links that it was released with."""
        kind, asked = ("model", self._options.model) if self.kind == "dataset" else ("dataset", self._options.dataset)
        start = f"{self._branch.name} ({self.kind}) is already released as {self._options.tag}"
        if asked and kind not in released:
            self.notes.append(f"{start} by itself, so its card there does not link to {asked}.")
        elif asked and released[kind] != asked:
            raise InputError(f"{start}, with the {kind} {released[kind]}. Nothing was changed. Take a new tag.")

    def release(self, cite: Callable[[bytes], bytes], dry_run: bool) -> None:
        target, options = self._branch, self._options

        def planner(snapshot: Snapshot) -> Plan[list[str]]:
            if snapshot.commit != self._checked_commit and self._problems(snapshot):
                raise InputError(f"{target.name} changed after it was verified, and now fails the checks.")
            if self.kind == "dataset":
                linked = CardOptions(models=tuple(filter(None, [options.model])))
                offload = offload_to(target, dry_run=dry_run)
                plan = plan_finishing(snapshot, target, self._scratch, linked, offload, self._report_files)
            else:
                plan = plan_card(snapshot, target, tuple(filter(None, [options.dataset])))
            content = plan.writes[card.PATH].content
            assert isinstance(content, bytes)
            # The branch's figures change with the next push.
            content = card.with_block_changed(content, partial(target.with_links_to, options.tag))
            writes = {**plan.writes, **self._with_space(snapshot, cite(content))}
            return replace(plan, message=f"Release {options.tag}", writes=writes)

        notes, changes = publish(target, planner, dry_run=dry_run)
        self.notes += [*notes, *changes.notes]
        if changes.commit and not dry_run:
            target.tag(options.tag, changes.commit)
        self.result = replace(self.result, status=TAGGED, commit=None if dry_run else changes.commit)

    def link_space(self, dry_run: bool) -> None:
        """The tag stays where it is, so only the branch can learn of a Space that is added later."""

        def planner(snapshot: Snapshot) -> Plan[None]:
            content = snapshot.read(card.PATH) if card.PATH in snapshot.files else b""
            return Plan(f"Link the Space {self._options.space}", None, self._with_space(snapshot, content))

        _, changes = publish(self._branch, planner, dry_run=dry_run)
        if changes.changed:
            start = f"{self._branch.name} ({self.kind}) is already released as {self._options.tag}"
            self.notes.append(f"{start}, so only the card of its branch links to {self._options.space}.")

    def _with_space(self, snapshot: Snapshot, content: bytes) -> dict[str, Blob]:
        """The card, and the dataset's record of the Space if there is one."""
        if not (space := self._options.space):
            return {card.PATH: Blob.of_bytes(content)}
        record = recording_space(snapshot, space) if self.kind == "dataset" else {}
        return {card.PATH: Blob.of_bytes(citation.with_space(content, space)), **record}


def _bibtex(repos: list[_Repo], options: ReleaseOptions) -> str:
    """The entry of an earlier attempt, so that both cards have the same, or else a new one."""
    asked, first = options.citation, repos[0].result
    if earlier := next((repo for repo in repos if repo.bibtex), None):
        if not set(asked.fields()) <= set(str(earlier.bibtex).splitlines()):
            raise InputError(
                f"{earlier.result.repo_id} is already released as {options.tag} with another citation, and hubpub "
                "never moves a tag. Nothing was changed. Leave out --title, --author and --arxiv, or take a new tag."
            )
        return str(earlier.bibtex)
    titled = replace(asked, title=asked.title or repos[0].title or first.repo_id.partition("/")[2])
    return titled.bibtex(first.repo_id, options.tag, first.url, datetime.now(UTC).year)
