"""Make a benchmark's result safe to publish, and stage its samples."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from hubpub.benchmark import (
    PROBLEM_HASH,
    PROBLEM_ID,
    REPEAT,
    SAMPLE_TEXTS,
    SCORES,
    BenchmarkScore,
    LoggedResult,
    TaskResult,
)
from hubpub.errors import InputError
from hubpub.naming import digest
from hubpub.privacy import hyperparameters, local_paths
from hubpub.privacy.screen import Screen
from hubpub.run import EVAL, MODE, Logged, Reading, Row
from hubpub.runtime.scratch import Scratch
from hubpub.staging.logs import stage_logs
from hubpub.staging.rules import Rules
from hubpub.staging.secrets import Policy, Redactor
from hubpub.tables.parts import Table

# Harnesses mix the client's options, such as its key and its timeouts, into the sampling settings.
_SAMPLING = re.compile(
    r"(.*\.)?(temperature|top_[pk]|min_p|typical_p|do_sample|num_beams|n|best_of|until|stop(_\w+)?|\w+_penalty"
    r"|(max|min)_(\w+_)?(tokens|toks|len|length|turns)|reasoning_(effort|tokens)|enable_thinking|think_end_token"
    r"|chat_template|system_prompt|fewshot_as_multiturn|load_in_[48]bit|quantization|gguf_file)"
)
_OPTIONAL = ("harness_version", "seed", "evaluated_at")
_SHORT_TEXT = 40


def publishable_result(result: TaskResult, path: Path, redactor: Redactor) -> TaskResult:
    """`path` is for messages."""
    settings = sorted(hyperparameters.flattened(result.sampling).items())
    sampling = {key: _setting(value) for key, value in settings if _is_sampling(key, value)}
    scores = [
        replace(one, value=_as_json(one.value), stderr=_as_json(one.stderr) if _is_number(one.stderr) else None)
        for one in result.scores
    ]
    safe = replace(result, scores=scores, sampling=sampling, setup_id=digest(sampling, result.setup_id)[:6])
    (facts,) = redactor.values([(str(path), local_paths.shortened(msgspec.to_builtins(safe)))])
    try:
        return msgspec.json.decode(msgspec.json.encode(facts), type=TaskResult)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"{path}: not as {result.harness} writes it ({error}). Restore the file.", path) from None


def result_id(logged: LoggedResult, result: TaskResult, *more: object) -> str:
    """The same at every push, wherever the files lie and whichever run it is tied to. `result` is publishable."""
    # The path's digest is too short to confirm a guess at it.
    whose = local_paths.last_part(logged.model or ""), digest(logged.model, logged.subfolder)[:4], logged.revision
    which = logged.origin or [score.metric for score in result.scores]
    # Whether it is partial may show only once its samples are written.
    task = result.task, result.harness, result.task_version, result.shots
    return digest(*whose, *task, logged.run_id, logged.step, which, *more)


def screened_result(result: TaskResult, screen: Screen) -> TaskResult:
    """Without what the repo's rules drop. What says which result it is always stays."""

    def is_dropped(score: BenchmarkScore) -> bool:
        return any(map(screen.leaves_out, filter(None, [SCORES + score.metric.replace(",", "/"), score.column])))

    scores = [
        replace(score, stderr=None) if score.stderr is not None and screen.leaves_out("stderr") else score
        for score in result.scores
        if not is_dropped(score)
    ]
    dropped = {name: None for name in _OPTIONAL if getattr(result, name) is not None and screen.leaves_out(name)}
    return replace(result, scores=scores, sampling=screen.fields(result.sampling, "sampling/"), **dropped)


def stage_samples(
    logged: LoggedResult, reading: Reading, screen: Screen, secrets: Policy, scratch: Scratch, *, with_text: bool
) -> Table:
    def rows() -> Iterator[Logged]:
        for sample in logged.samples(with_text) if logged.samples else ():
            yield sample._replace(row=_sample_row(sample.row, with_text))

    return stage_logs([rows], Rules(is_metrics=False, screen=screen), reading, secrets, scratch).table


def _sample_row(row: Row, with_text: bool) -> Row:
    """A score that is no number may be text of the benchmark, as BLEU's pair of reference and answer is."""
    scores = {name: float(value) for name, value in row.items() if name.startswith(SCORES) and _is_number(value)}
    others = {name: row.get(name) for name in (PROBLEM_HASH, *(SAMPLE_TEXTS if with_text else ()))}
    return {MODE: EVAL, PROBLEM_ID: str(row[PROBLEM_ID]), REPEAT: row.get(REPEAT, 0), **others, **scores}


def _is_sampling(key: str, value: Any) -> bool:
    return bool(_SAMPLING.fullmatch(key)) and hyperparameters.is_plain_key(key) and value not in ([], "")


def _setting(value: Any) -> Any:
    """A long text, such as a template or a system prompt, gives only its digest. 0 and 0.0 are one setting."""
    if isinstance(value, list | tuple):
        return list(map(_setting, value))
    if type(value) is float:
        return int(value) if value.is_integer() else _as_json(value)
    is_plain = isinstance(value, int) or (type(value) is str and len(value) <= _SHORT_TEXT)
    return value if is_plain else f"#{digest(value)[:8]}"


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def _as_json(value: Any) -> float | str:
    return number if math.isfinite(number := float(value)) else str(number)
