"""`--best-by TASK/METRIC`: pick among the saved steps by a benchmark."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from hubpub.benchmark import Conditions, MeanScore
from hubpub.errors import InputError
from hubpub.metrics.benchmark_table import variants
from hubpub.metrics.names import better_direction
from hubpub.models.benchmarks.evaluations import CheckpointEvaluations
from hubpub.models.manifests.scores import Choice
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.wording import count, some


class _Scored(NamedTuple):
    checkpoint: Checkpoint
    score: MeanScore


def best_on(
    name: str, sign: int | None, pool: Sequence[Checkpoint], evaluations: CheckpointEvaluations, notes: list[str]
) -> tuple[Checkpoint, Choice] | None:
    """`name` is TASK/METRIC, and `sign` the direction that the user gave. None if no checkpoint has that score."""
    groups: dict[Conditions, list[_Scored]] = defaultdict(list)
    for checkpoint in pool:
        for score in evaluations.scores_of(checkpoint):
            if score.name == name:
                groups[score.conditions].append(_Scored(checkpoint, score))
    if not groups:
        runs = some(dict.fromkeys(checkpoint.run for checkpoint in pool))
        notes.append(f"No best checkpoint, as no saved step has a result on {name}: {runs}.")
        return None
    labels = variants(one.result for one in evaluations.results if one.result.conditions in groups)
    conditions = _comparable(name, groups, labels)
    scored = groups[conditions]
    sign = sign or _direction(name, [one.score for one in scored])
    checkpoint, score = max(scored, key=lambda one: sign * one.score.value)
    choice = Choice(
        f"{name} ({labels[conditions]})" if conditions.is_partial else name,
        "highest" if sign > 0 else "lowest",
        score.value,
        len(scored),
        max(one.checkpoint.step or 0 for one in scored),
        len({one.checkpoint.run for one in scored}),
        is_benchmark=True,
    )
    notes.append(
        f"{checkpoint.run}: the best checkpoint is step {checkpoint.step}, {choice.column} {score.value:.4g} "
        f"(the {choice.best} of {count(len(scored), 'evaluated step')})."
    )
    compared = {one.checkpoint.folder for one in scored}
    evaluated = {one.checkpoint.folder for group in groups.values() for one in group}
    for why, left_out in (
        (f"no result on {name}", [one for one in pool if one.folder not in evaluated]),
        ("results only under other conditions", [one for one in pool if one.folder in evaluated - compared]),
    ):
        if left_out:
            notes.append(f"Not compared, with {why}: {some((f'{one.run}@{one.step}' for one in left_out), 20)}.")
    return checkpoint, choice


def _comparable(name: str, groups: dict[Conditions, list[_Scored]], labels: dict[Conditions, str]) -> Conditions:
    """The conditions that most checkpoints have. Whole results go first, if there are two to choose from."""
    ranks = {key: (len(group) > 1, not key.is_partial, len(group)) for key, group in groups.items()}
    first, *others = [key for key, rank in ranks.items() if rank == max(ranks.values())]
    if others:
        raise InputError(
            f"--best-by {name}: the checkpoints were evaluated under different conditions, which cannot be compared: "
            f"{'; '.join(labels[key] or 'the default' for key in (first, *others))}. "
            "Give only those of one as --evaluations."
        )
    return first


def _direction(name: str, scores: Sequence[MeanScore]) -> int:
    stated = {1 if score.higher_is_better else -1 for score in scores if score.higher_is_better is not None}
    signs = stated or {better_direction(scores[0].metric.partition(",")[0])}
    if len(signs) > 1 or 0 in signs:
        raise InputError(
            f"Is the lowest or the highest {name} the best? Neither the harness nor its name says. "
            f"Give --best-by {shlex.quote(f'min:{name}')} or --best-by {shlex.quote(f'max:{name}')}."
        )
    return signs.pop()
