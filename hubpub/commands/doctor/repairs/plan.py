"""Plan the repair of one snapshot of a repo. The plan has writes only if the repaired repo would have no faults."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa

from hubpub.commands.doctor.checks.examine import Examination, examine
from hubpub.commands.doctor.files.arrow_types import plain
from hubpub.commands.doctor.files.listing import PARQUET, format_of
from hubpub.commands.doctor.findings import RESTORE, Finding, NeedsDecision, faults
from hubpub.commands.doctor.repairs.adoption import adopt
from hubpub.commands.doctor.repairs.configs import Repair, repair_configs
from hubpub.commands.doctor.repo import ExaminedRepo, Unreadable
from hubpub.runtime.blob import Blob
from hubpub.staging.secrets import may_hold_secret
from hubpub.tables.batch import Batch
from hubpub.targets.base import Target
from hubpub.targets.plan import Plan
from hubpub.wording import some

MESSAGE = "Repair the dataset's configs, features and schemas"


@dataclass(frozen=True)
class RepairOutcome:
    before: tuple[Finding, ...]
    after: tuple[Finding, ...]
    decisions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def plan_repair(repo: ExaminedRepo, target: Target) -> Plan[RepairOutcome]:
    before = examine(repo)
    try:
        repair, after = _repaired(before, target)
    except (NeedsDecision, Unreadable) as error:
        decisions = (f"{error}. {RESTORE}",) if isinstance(error, Unreadable) else error.decisions
        return Plan(MESSAGE, RepairOutcome(before.findings, before.findings, decisions))
    notes = (*repair.notes, *_secret_warnings(after.repo, repair.writes))
    return Plan(MESSAGE, RepairOutcome(before.findings, after.findings, notes=notes), repair.writes, repair.deletes)


def _repaired(examined: Examination, target: Target) -> tuple[Repair, Examination]:
    repair = Repair()
    if examined.drift and examined.drift.needs_repair:
        repair = adopt(examined.repo, examined.drift, target)
        examined = examine(examined.repo.after(repair.writes, repair.deletes))
    if not (found := faults(examined.findings)):
        return repair, examined
    if blocking := [fault for fault in found if fault.needs_decision]:
        raise NeedsDecision(*map(_decision, blocking))
    tables = (path for resolved in examined.configs if resolved.is_tabular for path in resolved.files)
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
