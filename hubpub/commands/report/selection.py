"""The chains that a report is about, and the names of their groups."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from hubpub.commands.report.options import ReportOptions
from hubpub.dataset.chains import Chain, chains_of
from hubpub.dataset.dataset import Dataset
from hubpub.errors import InputError
from hubpub.metrics.groups import STAGES, Group, without_seed
from hubpub.metrics.settings import FINGERPRINT, spelt
from hubpub.render.card import check_card_text
from hubpub.wording import some


def _matching(ids: Iterable[str], glob: str) -> set[str]:
    return {one for one in ids if one == glob or fnmatchcase(one, glob)}


def select_chains(
    dataset: Dataset, options: ReportOptions, name: str, others: Collection[str]
) -> tuple[list[Chain], list[str], list[str]]:
    """The chains, those of the `others` that are wanted too, and remarks on the runs that are left out."""
    # A chain's id stands for its root.
    runs = {run_id: run_id for run_id in dataset.index.runs or dataset.run_folders()}
    runs = {
        run.placed.chain_id: run.run_id for run in dataset.index.runs.values() if run.placed.parent_run_id not in runs
    } | runs
    runs = {other: other for other in others} | runs
    if not runs:
        raise InputError(f"{name} has no runs/<run>/metrics.parquet or generations.parquet. Check the name.")
    for flag, globs in (("--runs", options.runs), ("--exclude", options.exclude)):
        if unmatched := [glob for glob in globs if not _matching(runs, glob)]:
            raise InputError(f"{flag} {unmatched[0]} matches no run. The runs are: {some(sorted(runs))}.")
    excluded = {runs[one] for glob in options.exclude for one in _matching(runs, glob)}
    chosen = {runs[one] for glob in options.runs for one in _matching(runs, glob)}
    every = chains_of(dataset, excluded)
    chains = [chain for chain in every if not chosen or chosen.intersection(chain.run_ids)]
    wanted = [other for other in others if other not in excluded and (not chosen or other in chosen)]
    if not chains and not wanted:
        raise InputError("--runs and --exclude leave no chain. A run beside a main line needs its rival left out.")
    shown = {run_id for chain in every for run_id in chain.run_ids}.union(others)
    remarks = [f"Left out on request: {some(sorted(excluded), len(excluded))}."] if excluded else []
    if beside := sorted((chosen or set(runs.values())) - shown - excluded):
        remarks.append(f"Left out, as they are on no chain's main line: {some(beside, len(beside))}.")
    if staged := [chain.id for chain in chains if STAGES in chain.settings]:
        remarks.append(f"In {some(staged)}, a later stage's steps are counted on from its parent's.")
    return chains, wanted, remarks


def renamed(groups: Sequence[Group], renames: Sequence[str], chains: Mapping[str, Chain]) -> list[Group]:
    names = [group.name for group in groups]
    for text in renames:
        # Both names may have a `=`, so each is tried.
        splits = [(text[:at].strip(), text[at + 1 :].strip()) for at, sign in enumerate(text) if sign == "="]
        for old, new in reversed(splits):
            exact = [at for at, group in enumerate(groups) if group.name == old]
            by_run = [
                at
                for at, group in enumerate(groups)
                if any(_matching([one, *(chains[one].run_ids if one in chains else ())], old) for one in group.chains)
            ]
            if len(found := exact or by_run) == 1:
                check_card_text("--rename", new)
                names[found[0]] = new
                break
        else:
            raise InputError(
                f"--rename {text}: give OLD=NEW, where OLD is one group's name, or matches runs of one group only. "
                f"The groups are: {'; '.join(group.name for group in groups)}."
            )
    if twice := [name for name, times in Counter(names).items() if times > 1]:
        raise InputError(f"--rename gives two groups the name {twice[0]}. To join groups, use --group-by.")
    return [replace(group, name=name) for group, name in zip(groups, names, strict=True)]


def on_grouping(groups: Sequence[Group], chains: Mapping[str, Chain]) -> Iterator[str]:
    """What the groups rest on, where that is not just their settings."""
    if mixed := [group.chains for group in groups if len(set(map(without_seed, group.chains))) > 1]:
        yield (
            f"{some(mixed[0])} count as seeds{', and so do others' if mixed[1:] else ''}, though their names differ. "
            "If they are different experiments, give --group-by run_id."
        )
    if len(chains) > 1 and (unknown := [one for one, chain in chains.items() if FINGERPRINT not in chain.settings]):
        yield f"{some(unknown)} have no fingerprints of their settings, so their names count too. Push them again."
    labels = " ".join(group.name for group in groups)
    keys = dict.fromkeys(key for group in groups for key, value in group.settings.items() if spelt(value) not in labels)
    if keys:
        yield f"The groups also differ in {some(keys)}."
