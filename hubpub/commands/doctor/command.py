"""`doctor`."""

from dataclasses import dataclass, replace

from hubpub.commands.doctor.checks.examine import examine
from hubpub.commands.doctor.files.listing import quiet_libraries
from hubpub.commands.doctor.findings import Finding, faults
from hubpub.commands.doctor.repairs.plan import RepairOutcome, plan_repair
from hubpub.commands.doctor.repo import ExaminedRepo
from hubpub.errors import InputError
from hubpub.results import Changes
from hubpub.runtime.options import PathArg
from hubpub.runtime.scratch import Scratch, scratch_space
from hubpub.targets import open_target
from hubpub.targets.base import Snapshot, Target
from hubpub.targets.plan import Plan
from hubpub.targets.publish import publish


@dataclass(frozen=True, kw_only=True)
class DoctorResult:
    target: str
    # The Hub commit that was examined last. None for a folder.
    commit: str | None
    # No fault is left, or none would be after the dry run's or the pull request's repair.
    ok: bool
    findings: tuple[Finding, ...]
    # What is still found after the repair. Without one, the same as `findings`.
    remaining: tuple[Finding, ...]
    # What the owner has to settle before a repair can be made.
    decisions: tuple[str, ...] = ()
    changes: Changes | None = None


def doctor(
    folder: PathArg | None = None,
    *,
    repo_id: str | None = None,
    revision: str | None = None,
    fix: bool = False,
    dry_run: bool = False,
    create_pr: bool = False,
) -> DoctorResult:
    """Diagnose a dataset, and with `fix` repair it in one commit. `dry_run` and `create_pr` each imply `fix`.

    A fault is in the result, whose `ok` is then false, and is not raised.
    Raises `InputError` if there is nothing to examine there, and `TargetError` if it cannot be read or written.
    """
    if (folder is None) == (repo_id is None):
        raise InputError("Give exactly one thing to examine: a folder, or --repo-id NS/NAME.")
    with scratch_space() as scratch, quiet_libraries():
        target = open_target("dataset", scratch, repo_id=repo_id, folder=folder, revision=revision, create_pr=create_pr)
        if fix or dry_run or create_pr:
            return _fix(target, scratch, dry_run=dry_run, create_pr=create_pr)
        return _diagnose(target, scratch)


def _diagnose(target: Target, scratch: Scratch) -> DoctorResult:
    with target.snapshot() as snapshot:
        _check_exists(target, snapshot)
        found = examine(ExaminedRepo(snapshot, scratch, target.name)).findings
    return DoctorResult(
        target=target.name, commit=snapshot.commit, ok=not faults(found), findings=found, remaining=found
    )


def _fix(target: Target, scratch: Scratch, *, dry_run: bool, create_pr: bool) -> DoctorResult:
    # A push creates a repo or a branch that is missing, and a repair must not.
    with target.snapshot() as snapshot:
        _check_exists(target, snapshot)
    if not dry_run:
        target.check_writable()

    def plan(head: Snapshot) -> Plan[RepairOutcome]:
        return plan_repair(ExaminedRepo(head, scratch, target.name), target)

    treatment, changes = publish(target, plan, dry_run=dry_run)
    result = DoctorResult(
        target=target.name,
        commit=snapshot.commit,
        ok=not faults(treatment.after) and not treatment.decisions,
        findings=treatment.before,
        remaining=treatment.after,
        decisions=treatment.decisions,
        changes=changes.with_notes(treatment.notes),
    )
    if dry_run or create_pr or not changes.changed:
        return result
    again = _diagnose(target, scratch)
    return replace(result, commit=again.commit, ok=again.ok, remaining=again.findings)


def _check_exists(target: Target, snapshot: Snapshot) -> None:
    if not snapshot.exists:
        revision = f" with the revision {target.revision}" if target.revision else ""
        what = f"dataset repo{revision} that you may read" if target.repo_id else "folder"
        raise InputError(f"{target.name}: no such {what}. Check the name.")
