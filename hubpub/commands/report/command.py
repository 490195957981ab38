"""`report`: compare a published dataset's runs, and write what a paper needs."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from hubpub.commands.existing_repos import check_one_given, no_such
from hubpub.commands.report.compute import compute_report
from hubpub.commands.report.folder import write_report
from hubpub.commands.report.options import ReportOptions
from hubpub.commands.report.record import with_record
from hubpub.commands.report.results import ReportGroup
from hubpub.dataset.dataset import Dataset
from hubpub.flags import ReportFlags
from hubpub.metrics.benchmark_table import BenchmarkRow
from hubpub.naming import name_from_folder
from hubpub.runtime import progress
from hubpub.runtime.options import PathArg, checked
from hubpub.runtime.scratch import scratch_space
from hubpub.targets import open_target


@dataclass(frozen=True, kw_only=True)
class ReportResult:
    target: str
    # The Hub commit that was read. None for a folder.
    commit: str | None
    dry_run: bool
    files: tuple[str, ...]
    groups: tuple[ReportGroup, ...]
    benchmarks: tuple[BenchmarkRow, ...]
    notes: tuple[str, ...]


@checked
def report(
    folder: PathArg | None = None,
    *,
    out: PathArg,
    repo_id: str | None = None,
    revision: str | None = None,
    group_by: str | Iterable[str] = (),
    metric: str | Iterable[str] = (),
    runs: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    rename: str | Iterable[str] = (),
    step: int | None = None,
    pass_at: str | int | Iterable[int] = (),
    correct: str | None = None,
    problem: str | Iterable[str] = (),
    baseline: str | None = None,
    dry_run: bool = False,
) -> ReportResult:
    """Compare the runs of a published dataset, and write a figure, tables and examples into `out`.

    Raises `InputError` for a wrong option, nothing to compare, or a file in `out` that is not an earlier report's,
    and `TargetError` if reading or writing fails.
    """
    options = ReportOptions.of(ReportFlags(**locals()))
    check_one_given(folder, repo_id, "report on")
    with scratch_space() as scratch:
        target = open_target("dataset", scratch, repo_id=repo_id, folder=folder, revision=revision)
        with target.snapshot() as snapshot, progress.task(f"Reading {target.name}"):
            if not snapshot.exists:
                raise no_such(target, "dataset")
            computed = compute_report(Dataset.open(snapshot), options, target.name)
    # The record goes into a paper's repository, so it names no local path.
    files = with_record(computed, repo_id or name_from_folder(Path(str(folder))), snapshot.commit)
    write_report(files, Path(out), dry_run=dry_run)
    return ReportResult(
        target=target.name,
        commit=snapshot.commit,
        dry_run=dry_run,
        files=tuple(str(Path(out, name)) for name in files),
        groups=tuple(computed.groups),
        benchmarks=tuple(computed.benchmarks),
        notes=tuple(computed.notes),
    )
