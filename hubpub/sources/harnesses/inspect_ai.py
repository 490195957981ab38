"""Inspect: a log for each task, as a `.eval` ZIP or as one JSON document."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from hubpub.benchmark import PROBLEM_HASH, PROBLEM_ID, REPEAT, SCORES, BenchmarkScore, LoggedResult, TaskResult
from hubpub.formats.inspect_log import (
    InspectHeader,
    InspectMetric,
    InspectSample,
    InspectScore,
    InspectSpec,
    is_log,
    read_header,
    read_reductions,
    read_samples,
)
from hubpub.naming import digest
from hubpub.run import Logged, Reading, Row
from hubpub.sources.benchmarks.harness import Harness
from hubpub.sources.benchmarks.task_version import version_with
from hubpub.sources.benchmarks.texts import chat_text, content_texts
from hubpub.wording import some

_PROVIDER = re.compile(
    r"(openai-api(-completions)?/[^/]+|(openai|anthropic|google|mistral)/(azure|bedrock|vertex)|[^/]+)/"
)
_SAMPLING_NAMES = {"system_message": "system_prompt", "num_choices": "n", "effort": "reasoning_effort"}
_LIMITS = ("message_limit", "token_limit", "turn_limit", "time_limit", "working_limit", "cost_limit")
# Arguments of the model that change its answers.
_PROMPTING = ("do_sample", "enable_thinking", "chat_template", "use_chat_template")
_SHOTS = re.compile(r"(num_|n_?)?(few_?)?shots?")
# Any other reducer, such as `max`, means something else with more epochs.
_UNBIASED = re.compile(r"mean|pass_(at|k)_\d+")
_STDERRS, _MEANS = ("stderr", "bootstrap_stderr", "bootstrap_std"), ("accuracy", "mean")
_LETTERS = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
# A summary keeps this much of each text.
_SUMMARY_CHARACTERS = 5120


class Inspect(Harness):
    name = "inspect"
    looks_for = "<time>_<task>_<id>.eval, or the .json of --log-format json"

    def claim(self, path: Path, named: bool) -> bool:
        return (named or path.suffix in (".eval", ".json")) and is_log(path)

    def read(self, path: Path, reading: Reading) -> Iterator[LoggedResult]:
        header = read_header(path)
        if not header or header.status != "success" or header.invalidated:
            cause = "has invalidated samples" if header and header.invalidated else "did not finish"
            reading.note(f"{path} gives no score, as its evaluation {cause}. `inspect eval-retry` completes it.")
            return
        if not (scores := _scores(header, path, reading)):
            reading.note(f"{path} gives no score, as nothing scored it. `inspect score` does that.")
            return
        spec, asked = header.eval, _asked(header, path, reading)
        sampling = _sampling(header)
        shots = (value for key, value in spec.task_args.items() if _SHOTS.fullmatch(key) and type(value) is int)
        result = TaskResult(
            spec.task,
            self.name,
            scores,
            harness_version=spec.packages.get("inspect_ai"),
            task_version=version_with(str(spec.task_version), spec.task_args, _setup(header) | {"ids": asked.choice}),
            shots=next(shots, None),
            repeats=spec.epochs,
            seed=sampling.get("seed"),
            sampling=sampling,
            setup_id=digest(spec.dataset.samples, [scorer.get("options") or None for scorer in spec.scorers or ()]),
            problems=asked.problems,
            is_partial=asked.is_partial,
            evaluated_at=spec.created,
        )
        model, revision = _model(spec)
        yield LoggedResult(
            result=result,
            model=model,
            revision=revision,
            subfolder=spec.model_args.subfolder,
            origin=f"{spec.eval_id or spec.run_id + spec.task_id} {spec.created}",
            finished_at=_finished_at(header),
            samples=None if spec.config.get("log_samples") is False else partial(_rows, path, reading),
        )


def _finished_at(header: InspectHeader) -> float | None:
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(str(header.stats.get("completed_at"))).timestamp()
    return None


def _model(spec: InspectSpec) -> tuple[str | None, str | None]:
    name, revision = _PROVIDER.sub("", spec.model, count=1), spec.model_args.revision
    if spec.model.startswith("vllm") and (adapter := re.fullmatch(r".{2,}?:(.+?)(?:@([^@]+))?", name)):
        return adapter[1], adapter[2]
    return spec.model_args.model_path or (None if name == "none" else name), str(revision) if revision else None


def _sampling(header: InspectHeader) -> Row:
    settings = header.eval.model_generate_config | header.plan.config
    for step in (step for step in header.plan.steps if step.solver == "generate"):
        settings |= step.params
    return {_SAMPLING_NAMES.get(key, key): value for key, value in settings.items() if key != "extra_headers"}


def _setup(header: InspectHeader) -> Row:
    """What changes the scores, other than the task's arguments and the sampling."""
    spec = header.eval
    is_unbiased = all(_UNBIASED.fullmatch(score.reducer or "mean") for score in header.scores)
    roles = {role: one.get("model") if type(one) is dict else one for role, one in spec.model_roles.items()}
    return {
        "templates": [step.params["template"] for step in header.plan.steps if step.params.get("template")] or None,
        "solver": spec.solver and [Path(spec.solver).name, spec.solver_args],
        "roles": roles,
        "epochs": None if is_unbiased else spec.epochs,
        **{name: spec.config.get(name) for name in _LIMITS},
        **{name: getattr(spec.model_args, name) for name in _PROMPTING},
    }


class _Asked(NamedTuple):
    problems: int
    is_partial: bool
    # Which problems, if they are neither all nor the first ones.
    choice: list[str] | None


def _asked(header: InspectHeader, path: Path, reading: Reading) -> _Asked:
    """Inspect leaves a failed sample out of its score, which is then of the other problems only."""
    spec, results, config = header.eval, header.results, header.eval.config
    ids = set(map(str, spec.dataset.sample_ids))
    planned = problems = len(ids) or results.total_samples // spec.epochs
    is_chosen = any(config.get(key) not in (None, False) for key in ("sample_id", "sample_shuffle"))
    if (failed := results.total_samples - results.completed_samples) > 0:
        reading.note(f"{path}: {failed:,} of its {results.total_samples:,} samples failed or were not run.")
        ids = {str(sample.id) for sample in read_samples(path, in_full=False) if sample.scores}
        problems = len(ids) or -(-results.completed_samples // spec.epochs)
    is_limited = bool(config.get("limit") or config.get("sample_id"))
    is_partial = problems < max(planned, spec.dataset.samples) if spec.dataset.samples else is_limited
    is_chosen = is_chosen or type(config.get("limit")) is list or problems < planned
    return _Asked(problems, is_partial, sorted(ids) if is_partial and is_chosen else None)


def _name(scorer: str, key: str | None, reducer: str | None) -> str:
    return "/".join(filter(None, [scorer, None if key == scorer else key, None if reducer == "mean" else reducer]))


def _scores(header: InspectHeader, path: Path, reading: Reading) -> list[BenchmarkScore]:
    scores: dict[str, BenchmarkScore] = {}
    for score in header.scores:
        name = _name(score.scorer or score.name, score.name, score.reducer)
        stderrs = _stderrs(score)
        for key, metric in score.metrics.items():
            if (kind := _kind(metric))[0] in _STDERRS:
                continue
            # A metric may be given both over problems and over all their epochs.
            unique = f"{name}/{key}" + f"-{len(scores)}" * (f"{name}/{key}" in scores)
            stderr = stderrs.get(kind[1]) if kind[0] in _MEANS else None
            is_of_a_group = kind[1] is not None and not kind[1].endswith("=all")
            column = None if kind[0] in ("std", "var") or is_of_a_group else SCORES + name
            value = math.nan if metric.value is None else metric.value
            scores[unique] = BenchmarkScore(unique, value, stderr, column=column)
        if stderrs.keys() - {group for kind, group in map(_kind, score.metrics.values()) if kind in _MEANS}:
            reading.note(f"{path}: a stderr of {name} is left out, as it belongs to no accuracy or mean.")
    return list(scores.values())


def _kind(metric: InspectMetric) -> tuple[str, str | None]:
    """The function that computed it, and the group of samples if that was `grouped`."""
    if type(inner := metric.params.get("metric")) is dict and "group_key" in metric.params:
        before, _, after = str(metric.params.get("name_template", "")).partition("{group_name}")
        group = metric.name.removeprefix(before).removesuffix(after)
        return str(inner.get("name")).rpartition("/")[2], f"{metric.params['group_key']}={group}"
    return metric.name.rpartition("/")[2], None


def _stderrs(score: InspectScore) -> dict[str | None, float | None]:
    """By group. The first counts, unless a later one is the plain `stderr` and it is not."""
    kinds = [(*_kind(metric), metric.value) for metric in reversed(score.metrics.values())]
    return {group: value for wanted in reversed(_STDERRS) for kind, group, value in kinds if kind == wanted}


def _rows(path: Path, reading: Reading, with_text: bool) -> Iterator[Logged]:
    reduced: dict[str, Row] = defaultdict(dict)
    for reduction in (one for one in read_reductions(path) if one.reducer not in (None, "mean")):
        for one in reduction.samples:
            reduced[str(one.sample_id)] |= _columns(reduction.scorer, reduction.reducer, one.value)
    hashes: dict[str, str] = {}
    unread: set[str] = set()
    for number, sample in enumerate(read_samples(path, in_full=with_text), 1):
        if not sample.scores:
            continue
        row = dict(reduced[problem := str(sample.id)])
        for scorer, score in sample.scores.items():
            row |= _columns(scorer, None, score.value)
        unread.update(name for name, value in row.items() if value is None)
        row |= {PROBLEM_ID: problem, REPEAT: sample.epoch - 1, PROBLEM_HASH: hashes.setdefault(problem, _hash(sample))}
        yield Logged(row | (_texts(sample) if with_text else {}), path, number)
    if unread:
        reading.note(f"{path}: values of {some(sorted(unread))} that are no number, grade or yes or no are left out.")


def _columns(scorer: str, reducer: str | None, value: Any) -> Row:
    """NaN and None stand for a sample that was not scored."""
    parts = value.items() if type(value) is dict else [(None, value)]
    scored = ((key, one) for key, one in parts if one is not None and one == one)
    return {SCORES + _name(scorer, key, reducer): _number(one) for key, one in scored}


def _number(value: Any) -> float | None:
    if type(value) is str and (known := _LETTERS.get(value, _WORDS.get(value.lower()))) is not None:
        return known
    with suppress(TypeError, ValueError, OverflowError):
        return float(value)
    return None


def _hash(sample: InspectSample) -> str:
    """Of what a summary has too. A letter is no part of the problem, as choices may be shuffled for each model."""
    contents = [sample.input] if isinstance(sample.input, str) else [one.get("content") for one in sample.input]
    texts = [text for content in contents for text in content_texts(content)]
    texts += [target for target in sample.targets if not re.fullmatch("[A-Z]", target)]
    return digest([text[:_SUMMARY_CHARACTERS] for text in texts])


def _texts(sample: InspectSample) -> Row:
    answers = [choice.message | {"role": "assistant"} for choice in sample.output.choices[:1]]
    return {
        "prompt": chat_text(sample.input),
        "target": chat_text(sample.targets[0] if len(sample.targets) == 1 else sample.targets),
        "completion": (sample.output.completion and chat_text(sample.output.completion)) or chat_text(answers),
    }
