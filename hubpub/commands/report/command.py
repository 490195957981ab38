"""`report`: compare a published dataset's runs, and write what a paper needs."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from hubpub.commands.existing_repos import check_one_given, no_such
from hubpub.commands.report import documents, evaluations
from hubpub.commands.report.results import (
    CurvesByMetric,
    Estimate,
    ReportGroup,
    at_last_shared_step,
    find_chains,
    read_curves,
)
from hubpub.dataset.dataset import Dataset
from hubpub.errors import InputError, TargetError
from hubpub.flags import ReportFlags
from hubpub.metrics.groups import Group, group_chains, without_seed
from hubpub.render.templates import render
from hubpub.runtime import progress
from hubpub.runtime.options import PathArg, checked
from hubpub.runtime.scratch import scratch_space
from hubpub.targets import open_target
from hubpub.wording import some


@dataclass(frozen=True, kw_only=True)
class ReportResult:
    target: str
    # The Hub commit that was read. None for a folder.
    commit: str | None
    dry_run: bool
    files: tuple[str, ...]
    groups: tuple[ReportGroup, ...]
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
    pass_at: str | int | Iterable[int] = (),
    correct: str | None = None,
    dry_run: bool = False,
) -> ReportResult:
    """Compare the runs of a published dataset, and write a figure, tables and examples into `out`.

    Raises `InputError` for a wrong option or nothing to compare, and `TargetError` if reading or writing fails.
    """
    options, ks = ReportFlags(**locals()), _ks(pass_at, correct)
    check_one_given(folder, repo_id, "report on")
    with scratch_space() as scratch:
        target = open_target("dataset", scratch, repo_id=repo_id, folder=folder, revision=revision)
        with target.snapshot() as snapshot, progress.task(f"Reading {target.name}"):
            if not snapshot.exists:
                raise no_such(target, "dataset")
            dataset = Dataset.open(snapshot)
            chains = {chain.id: chain for chain in find_chains(dataset, options.runs, target.name)}
            settings = {chain_id: chain.settings for chain_id, chain in chains.items()}
            grouped = group_chains(settings, options.group_by)
            notes = [] if options.group_by else _doubts(grouped)
            groups, examples = [], {}
            try:
                curves = read_curves(dataset, list(chains.values()), options.metric, notes)
                for group in grouped:
                    members = [chains[chain_id] for chain_id in group.chains]
                    last = evaluations.last_shared(dataset, members)
                    metrics = _estimates(group, curves, notes) | _pass_at(group, last, ks, correct, notes)
                    groups.append(
                        ReportGroup(name=group.name, runs=tuple(group.chains), settings=group.settings, metrics=metrics)
                    )
                    examples[group.name] = evaluations.examples(dataset, last, members[0])
            except pa.ArrowException as error:
                raise InputError(
                    f"{target.name}: a table cannot be read ({error}). Check it with `hubpub doctor`."
                ) from None
    if not any(group.metrics for group in groups):
        raise InputError(
            f"{target.name} has no reward or loss by step. Name a column with --metric, or give --pass-at."
        )
    files = {
        **(documents.figure_files(groups, curves) if curves else {}),
        **documents.result_files(groups),
        **documents.hyperparameter_files(groups, settings),
        "examples.md": render("examples.md.jinja", groups=examples),
    }
    if not dry_run:
        _write(files, Path(out))
    return ReportResult(
        target=target.name,
        commit=snapshot.commit,
        dry_run=dry_run,
        files=tuple(str(Path(out, name)) for name in files),
        groups=tuple(groups),
        notes=tuple(notes),
    )


def _ks(pass_at: str | int | Iterable[int], correct: str | None) -> list[int]:
    words = re.split(r"[, ]+", str(pass_at)) if isinstance(pass_at, str | int) else map(str, pass_at)
    given = list(filter(None, words))
    if not all(re.fullmatch(r"[1-9][0-9]{0,5}", word) for word in given):
        raise InputError(f"--pass-at {','.join(given)}: give whole numbers from 1, as in 1,4.")
    if bool(given) != bool(correct):
        raise InputError("Give --pass-at and --correct together. A completion is correct if that column is above 0.")
    return sorted(set(map(int, given)))


def _doubts(groups: Sequence[Group]) -> list[str]:
    return [
        f"{group.name}: {some(group.chains)} count as seeds, as their recorded settings differ in nothing else. "
        "If they are different experiments, give --group-by run_id, or --runs."
        for group in groups
        if len(set(map(without_seed, group.chains))) > 1
    ]


def _estimates(group: Group, curves: CurvesByMetric, notes: list[str]) -> dict[str, Estimate]:
    estimates = {}
    for name, by_chain in curves.items():
        if lacking := [chain_id for chain_id in group.chains if chain_id not in by_chain]:
            notes.append(f"{group.name}: {name} is without {some(lacking)}, which did not log it.")
        if logged := [by_chain[chain_id] for chain_id in group.chains if chain_id in by_chain]:
            estimate = estimates[name] = at_last_shared_step(logged)
            if estimate.step is None:
                notes.append(f"{group.name}: its runs logged {name} at no step in common, so it has no result.")
            elif estimate.step < (furthest := int(max(steps[-1] for steps, _ in logged))):
                notes.append(
                    f"{group.name}: {name} is taken at step {estimate.step:,}, as not all runs have it at {furthest:,}."
                )
    return estimates


def _pass_at(
    group: Group, last: Sequence[evaluations.Evaluation], ks: Sequence[int], correct: str | None, notes: list[str]
) -> dict[str, Estimate]:
    evaluated = {evaluation.chain_id for evaluation in last}
    if correct and (lacking := [chain_id for chain_id in group.chains if chain_id not in evaluated]):
        notes.append(
            f"{group.name}: pass@k is without {some(lacking)}, for lack of evaluation generations at a shared step."
        )
    if not (correct and last):
        return {}
    rates = zip(*(evaluations.pass_rates(evaluation, ks, correct) for evaluation in last), strict=True)
    return {f"pass@{k}": Estimate.of(by_chain, last[0].step) for k, by_chain in zip(ks, rates, strict=True)}


def _write(files: Mapping[str, str | bytes], out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (out / name).write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
    except OSError as error:
        raise TargetError(f"--out {out}: cannot be written ({error.strerror}). Give another folder.") from error
