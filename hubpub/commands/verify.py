"""`verify`: check a folder or a Hub repo against what was pushed."""

from dataclasses import replace

from hubpub.commands.existing_repos import check_one_given, existing_repos
from hubpub.results import Problem, VerifyResult
from hubpub.runtime.options import PathArg, checked
from hubpub.runtime.scratch import scratch_space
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
        repos = existing_repos(scratch, folder, repo_id, repo_type, revision)
        results = [audit(snapshot, target.name, deep, kind == "dataset") for kind, target, snapshot in repos]
        if len(results) > 1:
            return _one_of_both(*results)
        (result,) = results
        other: RepoType = "model" if result.repo_type == "dataset" else "dataset"
        if revision and not repo_type:
            with open_target(other, scratch, repo_id=repo_id, folder=None).snapshot() as head:
                if head.exists:
                    only = f"the {other} repo of this name. Only the {result.repo_type} has the revision {revision}."
                    return replace(result, unchecked=(only, *result.unchecked))
    return result


def audit(snapshot: Snapshot, name: str, deep: bool, is_dataset: bool) -> VerifyResult:
    if is_dataset:
        from hubpub.dataset.verify import audit as check
    else:
        from hubpub.models.verify import audit as check
    result = check(snapshot, name, deep)
    if not snapshot.half_written:
        return result
    interrupted = Problem(".", "invalid", "a push to this folder was interrupted; the next push puts it right")
    return replace(result, ok=False, problems=(interrupted, *result.problems))


def _one_of_both(model: VerifyResult, dataset: VerifyResult) -> VerifyResult:
    """One result for a model and a dataset that share a repo id. It is `ok` only if both are."""
    shown, other = (dataset, model) if model.ok and not dataset.ok else (model, dataset)
    note = (
        f"{other.target} is also a {other.repo_type} repo, which {'passed' if other.ok else 'failed too'}. "
        f"See it alone with --repo-type {other.repo_type}."
    )
    return replace(shown, notes=(*shown.notes, note))
