"""The file in `.eval_results/` that puts a checkpoint's scores on the Hub's leaderboards."""

from collections.abc import Iterable

import yaml

from hubpub.benchmark import MeanScore, mean_scores
from hubpub.errors import InputError
from hubpub.models.manifests.scores import HubBenchmark, StoredScores
from hubpub.wording import count

HEADER = b"# Written by hubpub, which rewrites this file. Put your own results into another file of this folder.\n"


def hub_results(benchmarks: StoredScores, was_cast: bool) -> bytes:
    from huggingface_hub import EvalResultEntry, eval_result_entries_to_yaml

    scores, entries = mean_scores(stored.result for stored in benchmarks.results), []
    for asked in benchmarks.on_hub:
        score = _whole_score(asked, scores)
        results = [stored for stored in benchmarks.results if stored.result.conditions == score.conditions]
        facts = [score.conditions.harness, score.metric]
        facts += [] if score.conditions.shots is None else [count(score.conditions.shots, "shot")]
        facts += [
            f"the best of {pick.among} checkpoints on it" for pick in benchmarks.picks if pick.column == score.name
        ]
        facts += ["before the weights were cast"] * (was_cast and not all(one.is_of_release for one in results))
        value = float(f"{score.value * asked.factor:.15g}") if asked.factor != 1 else score.value
        entries.append(EvalResultEntry(asked.dataset_id, asked.task_id, value, notes=", ".join(facts)))
    return HEADER + yaml.safe_dump(eval_result_entries_to_yaml(entries), width=2**30).encode()


def _whole_score(asked: HubBenchmark, scores: Iterable[MeanScore]) -> MeanScore:
    start = f"--hub-benchmark {asked.benchmark}:"
    whole = [score for score in scores if score.name == asked.benchmark and not score.conditions.is_partial]
    if not whole:
        raise InputError(f"{start} its result is partial, which no leaderboard takes. Evaluate it without a limit.")
    if len(whole) > 1:
        raise InputError(
            f"{start} it was evaluated under {len(whole)} different conditions, and the Hub takes one score. "
            "Give only those of one as --evaluations, with --replace."
        )
    if asked.factor != 1 and not 0 <= whole[0].value <= 1:
        raise InputError(f"{start} x100 is for a fraction, and the score is {whole[0].value:g}. Give x1.")
    return whole[0]
