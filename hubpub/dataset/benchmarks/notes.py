"""What a push tells the user of results that it left out, or could not tie to a run or a step."""

from collections.abc import Collection, Iterator, Mapping

from hubpub.dataset.benchmarks.records import ResultRecord
from hubpub.dataset.benchmarks.ties import is_a_source, is_in_source_folder
from hubpub.dataset.outcomes import ADDED, SKIPPED, UPDATED
from hubpub.dataset.records import RunRecord
from hubpub.dataset.state import RunState
from hubpub.sources.benchmarks.evaluated_model import is_common_name
from hubpub.wording import nearest, some


def listed(records: Collection[ResultRecord]) -> str:
    return some(dict.fromkeys(f"{record.label} on {record.result.task}" for record in records))


def notes_on_ties(outcomes: Collection[tuple[ResultRecord, str]], runs: Mapping[str, RunState]) -> Iterator[str]:
    if skipped := [record for record, status in outcomes if status == SKIPPED]:
        yield (
            f"Removed from the repo, and left out: {listed(skipped)}. To bring one back, push its file with "
            "--replace, after its run if that was removed."
        )
    records = [state.record for state in runs.values()]
    new = [record for record, status in outcomes if status in (ADDED, UPDATED)]
    no_sources = [record for record in new if not is_a_source(record, records)]
    if absent := sorted({record.run_id for record in no_sources if record.run_id} - runs.keys()):
        advice = f" If that is another run's name, give --run RUN. {nearest(absent[0], runs)}" if runs else ""
        also = f" (also {some(absent[1:])})" if absent[1:] else ""
        yield f"The run {absent[0]}{also} is not in the repo yet. `push-generations` adds it.{advice}"
    by_name = [one for one in new if one.is_of_folder and not (one.is_run_given or one.opening or one.weights_mark)]
    if taken := sorted({f"{one.label} for the run {one.run_id}" for one in by_name if one.run_id in runs}):
        yield (
            f"Taken by name alone, as the evaluated folder is not on this machine: {some(taken)}. "
            "If one is of another run, push it alone with --run RUN."
        )
    yield from _notes_on_baselines(no_sources, records)
    if stepless := {record.label for record in new if record.run_id and record.step is None}:
        yield f"Nothing gives the step of {some(sorted(stepless))}. Give --run RUN@STEP to compare it with others."


def _notes_on_baselines(new: list[ResultRecord], runs: list[RunRecord]) -> Iterator[str]:
    sources = {run.source_model for run in runs if run.source_model}
    if strays := {one.label for one in new if _is_only_a_namesake(one, runs)}:
        yield (
            f"In another folder than the source model of its name, and so no baseline: {some(sorted(strays))}. "
            "If it is a copy, give it to `report --baseline`, or push it alone with --model and that name."
        )
    new = [one for one in new if one.label not in strays]
    pathless = {run.source_model for run in runs if run.source_model and "/" not in run.source_mark}
    if common := sorted(filter(is_common_name, pathless)) if new else []:
        yield (
            f"Many models are called {some(common)}, so such a source model is no baseline. Give it a name of its "
            "own: push its runs with --source-model NAME, and its results alone with --model NAME."
        )
    known = sorted(name for name in sources if not is_common_name(name))
    bases = set(map(str.lower, known))
    if runs and (untied := {one.label for one in new if not one.run_id and one.model.lower() not in bases}):
        advice = (
            f"If it is {some(known)}, push it alone with --model and that name."
            if known
            else "If it is the runs' source model, push them with --source-model and its name."
        )
        labels = some(sorted(untied))
        yield f"Tied to no run, and no baseline: {labels}. For a checkpoint, give --run RUN@STEP. {advice}"
    for record in {one.label: one for one in new if one.looks_trained or one.model.lower() not in bases}.values():
        if (name := record.model.rpartition("/")[2]).lower() in bases:
            yield f"If {record.label} is the source model {name}, push it alone with --model {name} to compare with it."


def _is_only_a_namesake(record: ResultRecord, runs: list[RunRecord]) -> bool:
    named = (run for run in runs if (run.source_model or "").lower() == record.model.lower())
    return {is_in_source_folder(record, [run]) for run in named} == {False}
