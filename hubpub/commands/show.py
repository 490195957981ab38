"""`show`: list a repo's runs, evaluations or checkpoints, from its index and manifests alone."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from hubpub.commands.evaluation_summary import EvaluationSummary
from hubpub.commands.existing_repos import check_one_given, existing_repos
from hubpub.dataset import layout
from hubpub.dataset.dataset import Dataset
from hubpub.dataset.records import DatasetRules, Index
from hubpub.dataset.removal import names_of
from hubpub.errors import InputError
from hubpub.metrics import settings
from hubpub.metrics.benchmark_table import variants
from hubpub.metrics.settings import Settings
from hubpub.models.manifests.collection import in_order
from hubpub.models.manifests.release import TrainingRecord
from hubpub.models.state import read_repo
from hubpub.run import GENERATIONS, METRICS
from hubpub.runtime.options import PathArg, checked
from hubpub.runtime.ordering import natural_order
from hubpub.runtime.scratch import scratch_space
from hubpub.targets.base import Snapshot
from hubpub.targets.rules import read_rules


@dataclass(frozen=True, kw_only=True)
class ShownRun:
    run_id: str
    chain_id: str
    parent_run_id: str | None
    first_step: int | None
    last_step: int | None
    metrics_rows: int
    generations_rows: int
    bytes: int
    # The last reward, by mode.
    scores: dict[str, float | None]
    # Those that differ between the runs.
    settings: dict[str, Any]
    live: bool


@dataclass(frozen=True, kw_only=True)
class ShownCheckpoint:
    # "" for the root.
    path: str
    branch: str | None
    run: str | None
    step: int | None
    bytes: int
    stored_dtype: str | None
    # By column.
    scores: dict[str, float]
    settings: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class ShownEvaluation(EvaluationSummary):
    # What `remove` takes for this model's results.
    name: str
    # What tells its conditions from the task's others, and whether it is partial. Mostly empty.
    variant: str
    with_text: bool


@dataclass(frozen=True, kw_only=True)
class ShowResult:
    target: str
    runs: tuple[ShownRun, ...] = ()
    checkpoints: tuple[ShownCheckpoint, ...] = ()
    evaluations: tuple[ShownEvaluation, ...] = ()
    # The rest are the repo's rules.
    metrics_only: bool = False
    no_hyperparameters: bool = False
    dropped_columns: tuple[str, ...] = ()
    # The exceptions to those.
    kept_columns: tuple[str, ...] = ()
    removed_runs: tuple[str, ...] = ()
    # Their ids.
    removed_evaluations: tuple[str, ...] = ()
    checkpoints_without_hyperparameters: bool = False
    # Folders, and runs whose later checkpoints stay out too.
    removed_checkpoints: tuple[str, ...] = ()


@checked
def show(
    folder: PathArg | None = None,
    *,
    repo_id: str | None = None,
    repo_type: str | None = None,
    revision: str | None = None,
) -> ShowResult:
    """List a dataset's runs and evaluations, and a model repo's checkpoints. No table or weights file is read.

    Raises `InputError` if hubpub published nothing there, and `TargetError` if it cannot be read.
    """
    check_one_given(folder, repo_id, "show")
    result = empty = ShowResult(target=repo_id or str(folder))
    with scratch_space() as scratch:
        for kind, _, snapshot in existing_repos(scratch, folder, repo_id, repo_type, revision):
            result = (_with_runs if kind == "dataset" else _with_checkpoints)(result, snapshot)
    if result == empty:
        raise InputError(f"{result.target} has no index or manifest by hubpub. `hubpub doctor` examines any dataset.")
    return result


def _with_runs(result: ShowResult, snapshot: Snapshot) -> ShowResult:
    dataset = Dataset.open(snapshot)
    index = dataset.stored_index or dataset.index
    rules = read_rules(snapshot, DatasetRules, index.rules)
    records = sorted(
        index.runs.values(), key=lambda run: (natural_order(run.placed.chain_id), run.placed.run_sequence_index)
    )
    sizes: Counter[str] = Counter()
    for path in filter(layout.is_in_runs, index.files):
        sizes[layout.folder_of(path)] += index.files[path].bytes
    runs = []
    for run, differing in zip(records, _differing([dataset.settings(run.run_id) for run in records]), strict=True):
        (first, last), rows = run.steps or (None, None), {name: table.rows for name, table in run.tables.items()}
        runs.append(
            ShownRun(
                run_id=run.run_id,
                chain_id=run.placed.chain_id,
                parent_run_id=run.placed.parent_run_id,
                first_step=first,
                last_step=last,
                metrics_rows=rows.get(METRICS, 0),
                generations_rows=rows.get(GENERATIONS, 0),
                bytes=sizes[layout.folder_name(run.run_id)],
                scores={mode: reward.last for mode, reward in run.reward.items()},
                settings=differing,
                live=run.live,
            )
        )
    return replace(
        result,
        runs=tuple(runs),
        evaluations=tuple(_evaluations(index)),
        metrics_only=rules.withheld.metrics_only,
        no_hyperparameters=rules.withheld.no_hyperparameters,
        dropped_columns=tuple(drop.pattern for drop in rules.withheld.dropped),
        kept_columns=tuple(sorted(rules.withheld.kept)),
        removed_runs=tuple(rules.removed),
        removed_evaluations=rules.removed_evaluations,
    )


def _evaluations(index: Index) -> Iterator[ShownEvaluation]:
    records = sorted(index.evaluations.values(), key=lambda record: record.order)
    labels = variants(record.result for record in records)
    # A name that would take a run or another model along is not shown.
    subjects: dict[str, set[object]] = defaultdict(set, {run_id: {run_id} for run_id in index.runs})
    for record in records:
        for name in names_of(record, index):
            subjects[name].add(record.subject)
    for record in records:
        yield ShownEvaluation.of(
            record,
            name=next((name for name in names_of(record, index) if len(subjects[name]) == 1), record.id),
            variant=labels[record.result.conditions],
            with_text=bool(record.samples and record.samples.with_text),
        )


def _with_checkpoints(result: ShowResult, snapshot: Snapshot) -> ShowResult:
    repo = read_repo(snapshot)
    members = in_order(repo.members.values())
    records = [member.manifest.training or TrainingRecord() for member in members]
    varied = _differing([record.hyperparameters for record in records])
    checkpoints = (
        ShownCheckpoint(
            path=member.place,
            branch=member.manifest.branch or None,
            run=member.entry.run or record.run,
            step=member.entry.step if member.place else record.step,
            bytes=member.entry.total_bytes or 0,
            stored_dtype=member.manifest.stored_dtype,
            scores={score.column: score.value for score in reversed(record.scores)},
            settings=differing,
        )
        for member, record, differing in zip(members, records, varied, strict=True)
    )
    return replace(
        result,
        checkpoints=tuple(checkpoints),
        checkpoints_without_hyperparameters=repo.rules.withheld.no_hyperparameters,
        removed_checkpoints=tuple(repo.removed),
    )


def _differing(recorded: list[Settings]) -> list[dict[str, Any]]:
    runs = settings.aligned(recorded)
    keys = settings.varied(runs)
    return [{key: run[key] for key in keys if key in run} for run in runs]
