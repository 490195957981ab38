"""`report`: compare a published dataset's runs, and write what a paper needs."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from hubpub.commands.existing_repos import check_one_given, no_such
from hubpub.commands.report import documents, evaluations
from hubpub.commands.report.chains import find_chains
from hubpub.commands.report.results import Estimate, ReportGroup, at_last_shared_step, by_metric, read_curves
from hubpub.dataset.dataset import Chain, Dataset
from hubpub.dataset.records import Example
from hubpub.errors import InputError, TargetError
from hubpub.flags import ReportFlags
from hubpub.metrics.groups import Group, group_chains, without_seed
from hubpub.metrics.sketches import Points
from hubpub.runtime import progress
from hubpub.runtime.options import PathArg, checked
from hubpub.runtime.parallel import ordered_map
from hubpub.runtime.scratch import scratch_space
from hubpub.targets import open_target
from hubpub.wording import nearest, some


@dataclass(frozen=True, kw_only=True)
class ReportOptions(ReportFlags):
    @property
    def ks(self) -> list[int]:
        words = re.split(r"[, ]+", str(self.pass_at)) if isinstance(self.pass_at, str | int) else map(str, self.pass_at)
        given = list(filter(None, words))
        if not all(re.fullmatch(r"[1-9][0-9]{0,5}", word) for word in given):
            raise InputError(f"--pass-at {','.join(given)}: give whole numbers from 1, as in 1,4.")
        if bool(given) != bool(self.correct):
            raise InputError(
                "Give --pass-at and --correct together. A completion is correct if that column is above 0."
            )
        return sorted(set(map(int, given)))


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
    options = ReportOptions(**locals())
    ks = options.ks
    check_one_given(folder, repo_id, "report on")
    notes: list[str] = []
    with scratch_space() as scratch:
        target = open_target("dataset", scratch, repo_id=repo_id, folder=folder, revision=revision)
        with target.snapshot() as snapshot, progress.task(f"Reading {target.name}"):
            if not snapshot.exists:
                raise no_such(target, "dataset")
            dataset = Dataset.open(snapshot)
            chains = {chain.id: chain for chain in find_chains(dataset, options.runs, target.name)}
            settings = {chain_id: chain.settings for chain_id, chain in chains.items()}
            grouped = group_chains(settings, options.group_by)
            notes += [] if options.group_by else _doubts(grouped)
            try:
                curves = _curves(dataset, list(chains.values()), options.metric, notes)
                metrics = _in_order(curves, options.metric)
                found = [
                    _measured(dataset, group, chains, curves, metrics, ks, options.correct, notes) for group in grouped
                ]
            except pa.ArrowException as error:
                raise InputError(
                    f"{target.name}: a table cannot be read ({error}). Check it with `hubpub doctor`."
                ) from None
    groups = [group for group, _ in found]
    if not any(group.metrics for group in groups):
        raise InputError(
            f"{target.name} has no reward or loss by step. Name a column with --metric, or give --pass-at."
        )
    files = {
        **(documents.figure_files(groups, curves, metrics) if metrics else {}),
        **documents.result_files(groups),
        **documents.hyperparameter_files(groups, settings),
        "examples.md": documents.examples_file({group.name: examples for group, examples in found}),
    }
    if not dry_run:
        _write(files, Path(out))
    paths = tuple(str(Path(out, name)) for name in files)
    return ReportResult(
        target=target.name,
        commit=snapshot.commit,
        dry_run=dry_run,
        files=paths,
        groups=tuple(groups),
        notes=tuple(notes),
    )


def _doubts(groups: Sequence[Group]) -> list[str]:
    return [
        f"{group.name}: {some(group.chains)} count as seeds, as their recorded settings differ in nothing else. "
        "If they are different experiments, give --group-by run_id, or --runs."
        for group in groups
        if len(set(map(without_seed, group.chains))) > 1
    ]


def _curves(
    dataset: Dataset, chains: Sequence[Chain], asked: Sequence[str], notes: list[str]
) -> dict[str, dict[str, Points]]:
    found = dict(ordered_map(lambda chain: (chain.id, read_curves(dataset, chain, asked)), chains))
    curves = by_metric(found, asked)
    if others := sorted({name for own in found.values() for name in own.other_sets}):
        notes.append(f"Only the first evaluation set is shown. Name others with --metric: {some(others)}.")
    for name in (name for name in asked if not any(name in own for own in curves.values())):
        known = {column for chain in chains[:1] for column in dataset.columns(chain.config, chain.id)} - {name}
        raise InputError(f"--metric {name}: no run has numbers by step in such a column. {nearest(name, known)}")
    return curves


def _in_order(curves: Mapping[str, Mapping[str, Points]], asked: Sequence[str]) -> list[str]:
    """The metrics' names: as asked, or else as in the chain that has the most."""
    return list(
        dict.fromkeys([*asked, *(name for own in sorted(curves.values(), key=len, reverse=True) for name in own)])
    )


def _measured(
    dataset: Dataset,
    group: Group,
    chains: Mapping[str, Chain],
    curves: Mapping[str, Mapping[str, Points]],
    metrics: Sequence[str],
    ks: Sequence[int],
    correct: str | None,
    notes: list[str],
) -> tuple[ReportGroup, list[Example]]:
    estimates = {}
    for name in metrics:
        if lacking := [chain_id for chain_id in group.chains if name not in curves[chain_id]]:
            notes.append(f"{group.name}: {name} is without {some(lacking)}, which did not log it.")
        if logged := [curves[chain_id][name] for chain_id in group.chains if chain_id not in lacking]:
            estimate = estimates[name] = at_last_shared_step(logged)
            if estimate.step is None:
                notes.append(f"{group.name}: its runs logged {name} at no step in common, so it has no result.")
            elif estimate.step < (furthest := int(max(steps[-1] for steps, _ in logged))):
                notes.append(
                    f"{group.name}: {name} is taken at step {estimate.step:,}, as not all runs have it at {furthest:,}."
                )
    members = [chains[chain_id] for chain_id in group.chains]
    last = evaluations.last_shared(dataset, members)
    if correct and len(last) < len(members):
        lacking = [chain_id for chain_id in group.chains if chain_id not in {one.chain_id for one in last}]
        notes.append(
            f"{group.name}: pass@k is without {some(lacking)}, for lack of evaluation generations at a shared step."
        )
    if correct and last:
        rates = zip(*(evaluations.pass_rates(one, ks, correct) for one in last), strict=True)
        estimates |= {f"pass@{k}": Estimate.of(own, last[0].step) for k, own in zip(ks, rates, strict=True)}
    shown = (
        last
        or evaluations.last_shared(dataset, members[:1])
        or evaluations.last_shared(dataset, members[:1], only_eval=False)
    )
    result = ReportGroup(name=group.name, runs=tuple(group.chains), settings=group.settings, metrics=estimates)
    return result, evaluations.examples(shown, members[0].reward_column)


def _write(files: Mapping[str, str | bytes], out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (out / name).write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
    except OSError as error:
        raise TargetError(f"--out {out}: cannot be written ({error.strerror}). Give another folder.") from error
