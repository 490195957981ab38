"""`push_evaluations`: publish benchmark results in a dataset, beside the runs that they are of."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from hubpub.commands.evaluation_summary import EvaluationSummary
from hubpub.dataset.benchmarks.options import EvaluationOptions
from hubpub.dataset.benchmarks.planner import EvaluationsDecision, EvaluationsPlanner
from hubpub.errors import InputError
from hubpub.flags import PushEvaluationsFlags
from hubpub.privacy.withheld import decisions_in
from hubpub.results import Changes
from hubpub.runtime.options import PathArg, checked
from hubpub.runtime.scratch import scratch_space
from hubpub.sources.benchmarks.find import find_evaluations
from hubpub.targets import open_target
from hubpub.targets.base import Snapshot
from hubpub.targets.plan import Plan
from hubpub.targets.planner import all_or_nothing
from hubpub.targets.publish import offload_to, publish
from hubpub.wording import some


@dataclass(frozen=True, kw_only=True)
class PushEvaluationsOptions(EvaluationOptions, PushEvaluationsFlags):
    pass


@dataclass(frozen=True, kw_only=True)
class PushedEvaluation(EvaluationSummary):
    # added, updated, unchanged, or skipped if it was removed from the repo
    status: str


@dataclass(frozen=True, kw_only=True)
class EvaluationsResult(Changes):
    evaluations: tuple[PushedEvaluation, ...]


@checked
def push_evaluations(
    paths: PathArg | Iterable[PathArg],
    *,
    repo_id: str | None = None,
    to_dir: PathArg | None = None,
    revision: str | None = None,
    public: bool = False,
    run: str | None = None,
    model: str | None = None,
    with_text: bool = False,
    replace: bool = False,
    drop_column: str | Iterable[str] = (),
    keep_column: str | Iterable[str] = (),
    redact_secrets: bool = False,
    allow_secrets: bool = False,
    dry_run: bool = False,
) -> EvaluationsResult:
    """Publish benchmark results in a dataset, in one commit. The arguments are the command's flags.

    Raises `InputError` if a source or an option is wrong, and `TargetError` if the target fails.
    """
    options = PushEvaluationsOptions(**locals())
    if not options.paths:
        raise InputError("Give at least one PATH: a harness's output folder, or a table of scores.")
    with scratch_space() as scratch:
        target = open_target("dataset", scratch, repo_id=repo_id, folder=to_dir, revision=revision, public=public)
        files = find_evaluations(map(Path, options.paths))
        if to_dir is not None and Path(to_dir).resolve() in (Path(path).resolve() for path in options.paths):
            raise InputError(f"{to_dir} is both a source and the target. Give --to-dir a folder of its own.")
        if not dry_run:
            target.check_writable()
        items, offload = [(file, options) for file in files], offload_to(target, dry_run=dry_run)
        planner = EvaluationsPlanner(items, target, scratch, offload=offload, decisions=decisions_in(options))

        def plan(snapshot: Snapshot) -> Plan[EvaluationsDecision]:
            planned = all_or_nothing(planner)(snapshot)
            if not any(outcome.results for outcome in planned.outcome.outcomes):
                raise InputError(" ".join([f"{some(options.paths)}: no score to publish.", *_notes(planned.outcome)]))
            return planned

        decision, changes = publish(target, plan, dry_run=dry_run)
    pushed = {record.id: (record, status) for one in reversed(decision.outcomes) for record, status in one.results}
    in_order = sorted(pushed.values(), key=lambda pair: pair[0].order)
    evaluations = tuple(PushedEvaluation.of(record, status=status) for record, status in in_order)
    return EvaluationsResult(**vars(changes.with_notes(_notes(decision))), evaluations=evaluations)


def _notes(decision: EvaluationsDecision) -> list[str]:
    return [*(note for outcome in decision.outcomes for note in outcome.incoming.reading.notes), *decision.notes]
