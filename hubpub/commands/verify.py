"""`verify`: check a folder or a Hub repo against what was pushed."""

from contextlib import suppress
from dataclasses import replace

from hubpub.commands.existing_repos import check_one_given, existing_repos
from hubpub.dataset import layout
from hubpub.errors import InputError
from hubpub.render import citation
from hubpub.render.card import Card
from hubpub.results import Problem, VerifyResult
from hubpub.runtime.options import PathArg, checked
from hubpub.runtime.scratch import Scratch, scratch_space
from hubpub.targets import open_target
from hubpub.targets.base import RepoType, Snapshot


@checked
def verify(
    folder: PathArg | None = None,
    *,
    repo_id: str | None = None,
    repo_type: str | None = None,
    revision: str | None = None,
    deep: bool = False,
) -> VerifyResult:
    """Check a model or dataset repo. Faults are not raised: they are listed in the result, whose `ok` is then false.

    Raises `InputError` if there is nothing to check in the folder or repo, and `TargetError` if it cannot be read.
    """
    check_one_given(folder, repo_id, "verify")
    with scratch_space() as scratch:
        results: list[VerifyResult] = []
        partners: dict[str, str] = {}
        for kind, target, snapshot in existing_repos(scratch, folder, repo_id, repo_type, revision):
            result = audit(snapshot, target.name, deep, kind == "dataset")
            if kind == "model":
                from hubpub.models.verify_branches import with_branches

                result = with_branches(result, snapshot, target, scratch)
            results.append(result)
            partners |= _released_with(snapshot, revision) if repo_id and revision else {}
        result = _one_of_both(*results) if len(results) > 1 else results[0]
        if not revision or len(results) > 1:
            return result
        other: RepoType = "model" if result.repo_type == "dataset" else "dataset"
        if other in partners:
            return _with_partner(result, other, partners[other], revision, scratch)
        if not repo_type and _exists(other, str(repo_id), None, scratch):
            only = f"the {other} repo of this name. Only the {result.repo_type} has the revision {revision}."
            return replace(result, unchecked=(only, *result.unchecked))
    return result


def audit(snapshot: Snapshot, name: str, deep: bool, is_dataset: bool, *, with_report: bool = True) -> VerifyResult:
    if is_dataset:
        from hubpub.dataset.verify import audit as check
    else:
        from hubpub.models.verify import audit as check
    result = check(snapshot, name, deep)
    if snapshot.half_written:
        interrupted = Problem(".", "invalid", "a push to this folder was interrupted; the next push puts it right")
        return replace(result, ok=False, problems=(interrupted, *result.problems))
    if not (result.ok and is_dataset and with_report and layout.REPORT_RECORD in snapshot.files):
        return result
    from hubpub.commands.report.released import check_published

    problems, unchecked = check_published(snapshot, name)
    result = replace(result, unchecked=(*result.unchecked, *unchecked))
    return replace(result, ok=not problems, problems=tuple(problems), report_recomputed=not problems)


def _released_with(snapshot: Snapshot, revision: str) -> dict[str, str]:
    """By their type, the repos of the release that this revision is."""
    with suppress(InputError):
        if citation.tag_in(card := Card.read(snapshot)) == revision:
            return citation.repos_in(card)
    return {}


def _exists(kind: RepoType, repo_id: str, revision: str | None, scratch: Scratch) -> bool:
    with open_target(kind, scratch, repo_id=repo_id, folder=None, revision=revision).snapshot() as snapshot:
        return snapshot.exists


def _with_partner(result: VerifyResult, kind: RepoType, repo_id: str, tag: str, scratch: Scratch) -> VerifyResult:
    """The card cites both repos, so a release with only one tag is no release."""
    if _exists(kind, repo_id, tag, scratch):
        return result
    if not _exists(kind, repo_id, None, scratch):
        unread = f"whether the {kind} {repo_id} has the tag {tag}, as there is no such repo that you may read."
        return replace(result, unchecked=(unread, *result.unchecked))
    half = Problem(f"{repo_id} ({kind})", "missing", f"it lacks the tag {tag}; run `hubpub release` again to finish")
    return replace(result, ok=False, problems=(half, *result.problems))


def _one_of_both(model: VerifyResult, dataset: VerifyResult) -> VerifyResult:
    """One result for a model and a dataset that share a repo id. It is `ok` only if both are."""
    shown, other = (dataset, model) if model.ok and not dataset.ok else (model, dataset)
    note = (
        f"{other.target} is also a {other.repo_type} repo, which {'passed' if other.ok else 'failed too'}. "
        f"See it alone with --repo-type {other.repo_type}."
    )
    unchecked = (*shown.unchecked, *other.unchecked)
    return replace(shown, notes=(*shown.notes, note), unchecked=unchecked, report_recomputed=dataset.report_recomputed)
