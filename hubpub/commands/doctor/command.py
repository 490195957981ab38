"""`doctor`: diagnose a dataset, and repair it on request."""

from dataclasses import dataclass, replace

from hubpub.commands.doctor.checks.examine import examine
from hubpub.commands.doctor.files.listing import quiet_libraries
from hubpub.commands.doctor.findings import Finding, faults
from hubpub.commands.doctor.repairs.plan import RepairOutcome, plan_repair
from hubpub.commands.doctor.repo import ExaminedRepo
from hubpub.commands.existing_repos import check_one_given, no_such
from hubpub.results import Changes
from hubpub.runtime.options import PathArg, checked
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
    # True if no fault remains. For a dry run or a pull request, true if none would remain after the repair.
    ok: bool
    findings: tuple[Finding, ...]
    # The findings after the repair. Equal to `findings` if there was no repair.
    remaining: tuple[Finding, ...]
    # What the owner has to decide before a repair can be made.
    decisions: tuple[str, ...] = ()
    changes: Changes | None = None


@checked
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

    Faults are not raised: they are listed in the result, whose `ok` is then false.
    Raises `InputError` if the folder or repo does not exist, and `TargetError` if it cannot be read or written.
    """
    check_one_given(folder, repo_id, "examine")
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
    # Checked first because `publish` creates a missing repo or branch, which a repair must not do.
    with target.snapshot() as snapshot:
        _check_exists(target, snapshot)
    if not dry_run:
        target.check_writable()

    def plan(head: Snapshot) -> Plan[RepairOutcome]:
        return plan_repair(ExaminedRepo(head, scratch, target.name), target)

    outcome, changes = publish(target, plan, dry_run=dry_run)
    result = DoctorResult(
        target=target.name,
        commit=snapshot.commit,
        ok=not faults(outcome.after) and not outcome.decisions,
        findings=outcome.before,
        remaining=outcome.after,
        decisions=outcome.decisions,
        changes=changes.with_notes(outcome.notes),
    )
    if dry_run or create_pr or not changes.changed:
        return result
    again = _diagnose(target, scratch)
    return replace(result, commit=again.commit, ok=again.ok, remaining=again.findings)


def _check_exists(target: Target, snapshot: Snapshot) -> None:
    if not snapshot.exists:
        raise no_such(target, "dataset")
