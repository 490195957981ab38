"""`doctor`: diagnose a dataset, and repair it on request."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import pyarrow as pa

from hubpub.commands.doctor.checks.examine import Examination, examine
from hubpub.commands.doctor.files.column_types import plain
from hubpub.commands.doctor.files.listing import PARQUET, format_of, quiet_libraries
from hubpub.commands.doctor.findings import RESTORE, Finding, NeedsDecision, faults
from hubpub.commands.doctor.repairs.adoption import adopt
from hubpub.commands.doctor.repairs.configs import Repair, repair_configs
from hubpub.commands.doctor.repo import ExaminedRepo, Unreadable
from hubpub.commands.existing_repos import check_one_given, no_such
from hubpub.results import Changes
from hubpub.runtime.blob import Blob
from hubpub.runtime.options import PathArg, checked
from hubpub.runtime.scratch import scratch_space
from hubpub.staging.secrets import may_hold_secret
from hubpub.tables.batch import Batch
from hubpub.targets import open_target
from hubpub.targets.base import Target
from hubpub.targets.plan import Plan
from hubpub.targets.publish import publish
from hubpub.wording import some

_MESSAGE = "Repair the dataset's configs, features and schemas"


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
        # Checked first because `publish` creates a missing repo or branch, which a repair must not do.
        with target.snapshot() as snapshot:
            if not snapshot.exists:
                raise no_such(target, "dataset")
            if not (fix or dry_run or create_pr):
                return _result_of(examine(ExaminedRepo(snapshot, scratch, target.name)))
        if not dry_run:
            target.check_writable()
        (result, notes), changes = publish(
            target, lambda head: _plan_repair(ExaminedRepo(head, scratch, target.name), target), dry_run=dry_run
        )
        if changes.changed and not (dry_run or create_pr):
            with target.snapshot() as snapshot:
                repaired = _result_of(examine(ExaminedRepo(snapshot, scratch, target.name)))
            result = replace(repaired, findings=result.findings)
        return replace(result, changes=changes.with_notes(notes))


def _result_of(examined: Examination) -> DoctorResult:
    repo, found = examined.repo, examined.findings
    return DoctorResult(
        target=repo.name, commit=repo.snapshot.commit, ok=not faults(found), findings=found, remaining=found
    )


def _plan_repair(repo: ExaminedRepo, target: Target) -> Plan[tuple[DoctorResult, list[str]]]:
    """The outcome is the result and its notes. The plan has writes only if the repaired repo would have no faults."""
    before = examine(repo)
    result = _result_of(before)
    try:
        repair, after = _repaired(before, target)
    except (NeedsDecision, Unreadable) as error:
        decisions = (f"{error}. {RESTORE}",) if isinstance(error, Unreadable) else error.args
        return Plan(_MESSAGE, (replace(result, ok=False, decisions=decisions), []))
    notes = [*repair.notes, *_secret_warnings(after.repo, repair.writes)]
    return Plan(_MESSAGE, (replace(result, ok=True, remaining=after.findings), notes), repair.writes, repair.deletes)


def _repaired(examined: Examination, target: Target) -> tuple[Repair, Examination]:
    repair = Repair()
    if examined.drift and examined.drift.needs_repair:
        repair = adopt(examined.repo, examined.drift, target)
        examined = examine(examined.repo.after(repair.writes, repair.deletes))
    if not (found := faults(examined.findings)):
        return repair, examined
    if blocking := [fault for fault in found if fault.needs_decision]:
        raise NeedsDecision(*map(_decision, blocking))
    tables = (path for config in examined.configs if config.is_tabular for path in config.files)
    has_text_tables = any(format_of(path) != PARQUET for path in tables)
    # First try only declaring features, so that JSON and CSV files are converted to Parquet only if necessary.
    for convert in (False, True) if has_text_tables else (False,):
        config_repair = repair_configs(examined, convert=convert)
        after = examine(examined.repo.after(config_repair.writes))
        if not faults(after.findings):
            writes, notes = repair.writes | config_repair.writes, repair.notes + config_repair.notes
            return Repair(writes, notes, repair.deletes), after
    raise NeedsDecision(*map(_decision, faults(after.findings)))


def _decision(fault: Finding) -> str:
    step = fault.remedy if fault.needs_decision else "No safe repair is known: change this by hand."
    columns = f" ({some(fault.columns)})" if fault.columns else ""
    return f"{fault.detail} {step}" + (f" See {some(fault.files)}{columns}." if fault.files else "")


def _secret_warnings(repo: ExaminedRepo, writes: Mapping[str, Blob]) -> Iterator[str]:
    if leaky := [path for path in writes if path.endswith(".parquet") and _holds_secret(repo, path)]:
        yield f"{some(leaky)}: some text looks like a secret. It was in the repo already, and stays. Revoke it."


def _holds_secret(repo: ExaminedRepo, path: str) -> bool:
    try:
        for batch in repo.batches(path):
            texts = [column.cast(plain(column.type)) for column in batch.columns if "string" in str(column.type)]
            if may_hold_secret(Batch(pa.table(texts, list(map(str, range(len(texts))))), {})):
                return True
    except Unreadable:
        # This is the backup that adoption keeps of a damaged chain table.
        return False
    return False
