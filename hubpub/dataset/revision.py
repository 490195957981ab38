"""A run as it will be published from a staged source, except for what depends on the other runs."""

from collections import Counter
from collections.abc import Mapping
from itertools import compress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from hubpub.dataset import fingerprints, layout, shards
from hubpub.dataset.finishing import has_finished
from hubpub.dataset.identity import Facts, Match
from hubpub.dataset.incoming import IncomingRun
from hubpub.dataset.lineage import placement
from hubpub.dataset.lineage.infer_parent import combined, family, has_only_lost_checkpoints
from hubpub.dataset.lineage.repeated_steps import current_rows
from hubpub.dataset.records import Details, RunRecord, TrainingTraits
from hubpub.dataset.run_ids import Assignment
from hubpub.dataset.state import RunState
from hubpub.dataset.update import count_staying, updated_tables
from hubpub.errors import InputError
from hubpub.privacy import secret_scan
from hubpub.privacy.drops import united
from hubpub.privacy.hub_ids import is_well_formed, model_name
from hubpub.run import GENERATIONS, METRICS, STEP, Abandoned
from hubpub.staging.attempts import abandoned_in, surplus_at
from hubpub.staging.runs import StagedRun, source_mark, without_paths
from hubpub.targets.base import Snapshot
from hubpub.wording import count, some


def revised(
    incoming: IncomingRun,
    chosen: Assignment,
    facts: Facts,
    training: TrainingTraits,
    runs: Mapping[str, RunState],
    snapshot: Snapshot,
) -> RunState:
    """`facts` are the source's without any leftovers, and `runs` has every run so far."""
    run_id, match, replaces = chosen.run_id, chosen.match, chosen.replaces
    staged, options, before = facts.staged, incoming.options, match.published if match else None
    run, is_live = staged.run, incoming.may_grow and not has_finished(staged, before)
    if replaces and not staged.tables:
        raise InputError(f"{incoming.source.path} has no rows to replace {run_id} with. Check the path.")
    _check_names(incoming, run_id, runs)
    may_be_misread = bool(match and match.published.record.may_be_misread and not _is_read_alike(incoming, match))
    changed = updated_tables(staged, match.overlaps if match else {}, is_live=is_live)
    old = before.record if before else RunRecord(run_id, incoming.source.format)
    details = _details(incoming, facts, before.details if before else Details())
    if before and old.is_recorded and not run.recorded:
        details = replace(details, abandoned=before.details.abandoned, derived_columns=before.details.derived_columns)
    is_older_copy = bool(match and match.is_behind)
    if before and is_older_copy:
        incoming.reading.note(f"{run_id}: its files end before the published run does, whose later rows stay.")
        details = replace(details, history=before.details.history) if changed else before.details
    if before and not changed and has_only_lost_checkpoints(before.details.history, details.history):
        details = replace(details, history=before.details.history)
    # With --metrics-only the published generations stay, and so still lack their columns.
    in_force = (drop for drop in incoming.withheld.dropped if any(drop.pattern == one.pattern for one in old.dropped))
    still_dropped = old.dropped if staged.metrics_only else in_force
    keeps_lineage = (run.partial or old.adopted) and not msgspec.to_builtins(run.lineage)
    source_model = _source_model(incoming, old)
    record = replace(
        old,
        training=training if is_older_copy else facts.added_to(training),
        format=old.format if run.partial else incoming.source.format,
        source_model=source_model,
        source_mark=_source_mark(source_model, incoming, old),
        given=options.lineage_over(old.given),
        declared=old.declared if keeps_lineage else without_paths(run.lineage),
        resumed=old.resumed if before or not run.recorded else run.recorded.resumed,
        is_recorded=old.is_recorded or bool(run.recorded and GENERATIONS in staged.tables),
        adopted=old.adopted or run.adopted,
        may_be_misread=may_be_misread,
        dropped=united([*still_dropped, *staged.dropped]),
        family=family(details.history) if details.history else None,
        inherited=None if METRICS in changed else old.inherited,
        reward_column=options.reward_column or old.reward_column,
        step_column=options.step_column or old.step_column,
    )
    placement.check_no_cycle(record, {other: state.record for other, state in runs.items()})
    state = RunState(record, snapshot, {**before.changed, **changed} if before else changed, details, replaces)
    state.is_rewritten = bool(before and before.is_rewritten)
    if before and changed and sum(staged.masked.values()) > sum(before.details.redacted_secrets.values()):
        incoming.reading.note(
            f"{run_id}: if a secret that is now masked was published, the Hub's history still holds it."
        )
    state.has_new_restarts = bool(before and before.details.abandoned != details.abandoned)
    if details.abandoned and (state.has_new_restarts or not before):
        steps = some(dict.fromkeys(step for step, _, _ in details.abandoned))
        incoming.reading.note(
            f"{run_id}: a resume or a later evaluation superseded rollouts of the steps {steps}, which do not count."
            if run.recorded
            else f"{run_id} logged the generations of the steps {steps} twice. Rows that were done again do not count."
        )
    has_same_means = record.reward_column == old.reward_column and not state.has_new_restarts
    state.has_all_means = is_live and old.live and bool(details.step_means) and has_same_means
    shards.divide(state, staged, runs, incoming.scratch, is_live=is_live)
    return state


def _is_read_alike(incoming: IncomingRun, match: Match) -> bool:
    """Whether the source shows that the run was not misread. Raises if it shows the opposite.

    Published rows that a source lacks usually stay. Misread ones would then stand beside the right ones.
    """
    staged, record = match.facts.staged, match.published.record
    # A resume that began its logs afresh lacks rows anyway. So does an older copy, but only the last ones.
    pairs = match.overlaps[METRICS].metrics_rows.pairs if match.is_behind else {}
    is_older_copy = bool(pairs) and max(pairs) < len(pairs)
    begins_late = match.facts.step_before_first > max(record.steps[0] if record.steps else 0, 0) + 1
    if staged.continues or begins_late or is_older_copy:
        return False
    for name, overlap in match.overlaps.items():
        if (name == METRICS or record.may_have_misread_generations) and (rows := count_staying(overlap)):
            raise InputError(
                f"{incoming.source.path}: an earlier hubpub published {count(rows, 'row')} of {name} in "
                f"{record.run_id} that these files do not give, so it probably misread them. "
                "Overwrite the run with --replace, or keep it and give this one another id with --run-id."
            )
    return match.overlaps.keys() == record.tables.keys()


def _source_model(incoming: IncomingRun, old: RunRecord) -> str | None:
    given, near = incoming.options.source_model, incoming.source.path
    if given and given == model_name(old.source_model):
        return given
    if given and is_well_formed(given) and model_name(given, near) != given:
        incoming.reading.note(
            f"--source-model {given} is taken to be a local folder, so the card names it without a link."
        )
    # The published name is not checked against local folders, or it could change from one push to the next.
    return model_name(given, near) or model_name(old.source_model) or model_name(incoming.staged.run.source_model, near)


def _source_mark(name: str | None, incoming: IncomingRun, old: RunRecord) -> str:
    """Another name takes away the path that came with the earlier one."""
    marks = (one.source_mark for one in (old, incoming.staged.run) if one.source_model == name)
    return source_mark(incoming.options.source_model, incoming.source.path) or next(filter(None, marks), "")


def _check_names(incoming: IncomingRun, run_id: str, runs: Mapping[str, RunState]) -> None:
    declared, given = incoming.staged.run.lineage, incoming.options.lineage_over(incoming.staged.run.lineage)
    names = [(run_id, "run id", "--run-id"), (given.chain_id, "chain id", "--chain-id")]
    names += [(given.parent_run_id, "parent's id", "--parent")]
    if given.parent_run_id == declared.parent_run_id and declared.root_run_id != declared.run_id:
        names += [(declared.root_run_id, "root's id", "--parent")]
    for name, what, flag in names:
        # A chain id that only repeats the logged run id is never used (the chain takes its root's id), so skip it.
        if name is not None and (flag != "--chain-id" or name != declared.run_id):
            layout.check_name(name, what, flag)
            if incoming.options.secrets != "allow" and secret_scan.holds_secret(name):
                raise InputError(f"The {what} of {incoming.source.path} looks like a secret. Give another with {flag}.")
    chain_ids = [state.record.place.chain_id for state in runs.values() if state.record.place]
    layout.check_case(run_id, runs, "--run-id")
    layout.check_case(given.chain_id or "", chain_ids, "--chain-id")


def _details(incoming: IncomingRun, facts: Facts, old: Details) -> Details:
    run = facts.staged.run
    skipped = {_relative(file, incoming.source.path): sorted(lines) for file, lines in incoming.reading.skipped.items()}
    for file, lines in old.skipped_lines.items() if incoming.staged.continues else ():
        skipped[file] = sorted({*lines, *skipped.get(file, ())})
    kept = old if run.partial else Details()
    if run.recovered:
        known = run.recovered.fingerprints
    else:
        known = fingerprints.updated(old, facts.settings, incoming.fingerprints_of(facts.staged))
    return replace(
        old,
        # Published settings stay, since the checkpoint that held them may be gone.
        hyperparameters=dict(sorted({**old.hyperparameters, **facts.settings}.items())),
        fingerprints=known,
        abandoned=_abandoned(facts.staged, old.abandoned),
        reward_state=run.reward_state or old.reward_state,
        derived_columns={**kept.derived_columns, **run.derived},
        skipped_lines=dict(sorted({**kept.skipped_lines, **skipped}.items())),
        redacted_secrets=dict(sorted({**kept.redacted_secrets, **incoming.staged.masked}.items())),
        logged_summary=run.summary or old.logged_summary,
        lineage_in_rows=without_paths(incoming.staged.lineage_in_rows),
        history=combined(kept.history, run.history) if kept.history and run.history else run.history or old.history,
        skippable_chunks=facts.staged.skippable_chunks if run.metrics else old.skippable_chunks,
    )


def _abandoned(staged: StagedRun, published: Abandoned) -> Abandoned:
    run, generations = staged.run, staged.tables.get(GENERATIONS)
    if run.recorded and run.generations:
        return run.recorded.abandoned
    if not generations or staged.continues:
        return published
    if run.recovered and run.recovered.generations == generations.rows:
        return run.recovered.abandoned
    found = abandoned_in(staged.stints)
    if not run.rewrites_steps and (metrics := staged.tables.get(METRICS)):
        steps = metrics.values(STEP)
        logged, current = Counter(steps), Counter(compress(steps, current_rows(metrics)))
        redone = {step: -(-logged[step] // kept) for step, kept in current.items() if kept < logged[step]}
        places = {(step, mode) for step, mode, _ in found}
        found = sorted([*found, *(one for one in surplus_at(redone, staged.stints) if one[:2] not in places)])
    # A plain log's published rows stay, even if its owner has since tidied the log.
    return found or ([] if run.rewrites_steps else published)


def _relative(file: Path, source: Path) -> str:
    return file.relative_to(source).as_posix() if file != source and file.is_relative_to(source) else file.name
