"""`results_<time>.json`, and `samples_<task>_<time>.jsonl` beside it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from hubpub.benchmark import BenchmarkScore, LoggedResult, TaskResult
from hubpub.formats.text import head, is_cut_json
from hubpub.naming import digest
from hubpub.run import Reading, Row
from hubpub.sources.benchmarks.files import TIME, time_in, written_at
from hubpub.sources.benchmarks.harness import Harness
from hubpub.sources.benchmarks.scores_file import finished, holds, note_averages, note_unfinished, scored
from hubpub.sources.harnesses.lm_eval.document import NAME, LmEvalResults, LmEvalTask, arguments
from hubpub.sources.harnesses.lm_eval.samples import LmEvalSamples, column

_SAMPLES = re.compile(rf"samples_(?P<task>.+)_{TIME}\.jsonl")
_MARK = rb'"(n-shot|bootstrap_iters|total_evaluation_time_seconds)":'
# How a results file starts, if it got that far.
_START = re.compile(rb'\{\s*"results":\s*\{\s*"[^"]+":\s*\{[^{}]*"(alias|\w+_stderr,[^"]+)":')
_EARLY = 2**12
# An adapter comes before the model that it is applied to.
_MODEL_KEYS = ("peft", "lora_local_path", "delta", "pretrained", "model", "path", "engine")
_QUANTISATION = ("load_in_4bit", "load_in_8bit", "quantization", "gguf_file")
_NOT_METRICS = ("alias", "name", "samples", "sample_len", " ")


class LmEval(Harness):
    name = NAME
    looks_for = "results_<time>.json, with any samples_<task>_<time>.jsonl beside it"

    def claim(self, path: Path, named: bool) -> bool:
        if _SAMPLES.fullmatch(path.name):
            return named or not _results_of(path)
        if not named and path.suffix != ".json":
            return False
        # Cut this early, it could be lighteval's too, and gets the same note.
        if re.fullmatch(rf".+_{TIME}\.json", path.name) and len(start := head(path)) < _EARLY and is_cut_json(start):
            return True
        return holds(path, _START.pattern + b"|" + _MARK, _is_own)

    def read(self, path: Path, reading: Reading) -> Iterator[LoggedResult]:
        if samples := _SAMPLES.fullmatch(path.name):
            if results := _results_of(path):
                yield from (one for one in self.read(results, reading) if one.result.task == samples["task"])
            else:
                note_unfinished(path, reading)
        elif document := finished(path, LmEvalResults, NAME, reading):
            note_averages([name for name in document.results if document.is_group(name)], reading)
            yield from (
                _result(document, name, path, reading) for name in document.results if not document.is_group(name)
            )


def _is_own(document: Row) -> bool:
    # lmms-eval has the same keys, but its date is text. Evalchemy has neither versions nor shots.
    return (
        "results" in document and bool({"versions", "n-shot"} & set(document)) and type(document.get("date")) is not str
    )


def _results_of(samples: Path) -> Path | None:
    """With `--output_path x.json`, the results are `x_<time>.json`."""
    usual = samples.with_name(f"results_{time_in(samples)}.json")
    return usual if usual.is_file() else next(samples.parent.glob(f"*_{time_in(samples)}.json"), None)


def _result(document: LmEvalResults, name: str, path: Path, reading: Reading) -> LoggedResult:
    task, model_args = document.configs.get(name, LmEvalTask()), arguments(document.config.model_args)
    scores = list(_scores(document, name, reading))
    samples = LmEvalSamples.of(document, name, path)
    problems, is_partial = _size(document, name, samples)
    shots, version = document.shots.get(name, document.config.num_fewshot), document.versions.get(name)
    sampling = _sampling(document, task, model_args, shots)
    if is_partial and problems is None:
        sampling["limit.n"] = document.config.limit
    seeds = (sampling.get("seed"), model_args.get("seed"), document.config.torch_seed)
    result = TaskResult(
        name,
        NAME,
        scores,
        harness_version=document.lm_eval_version,
        task_version=None if version in (None, "N/A", "Yaml") else str(version),
        shots=shots,
        repeats=task.repeats,
        seed=next((seed for seed in seeds if type(seed) is int), None),
        sampling=sampling,
        setup_id=_setup_id(task, size.original if (size := document.sizes.get(name)) else None),
        problems=problems,
        is_partial=is_partial,
        evaluated_at=_time(document.date),
    )
    origin = str(document.date) if document.date else time_in(path)
    rows = samples.rows if samples else None
    model = _model(document, model_args)
    return LoggedResult(result=result, origin=origin, finished_at=written_at(path), samples=rows, **model)


def _scores(document: LmEvalResults, task: str, reading: Reading) -> Iterator[BenchmarkScore]:
    def stderr_key(key: str) -> str:
        metric, comma, filter_name = key.partition(",")
        return f"{metric}_stderr{comma}{filter_name}"

    values = {key: value for key, value in document.results[task].items() if key not in _NOT_METRICS}
    for key, value, stderr in scored(task, values, stderr_key, reading):
        metric, _, filter_name = key.partition(",")
        if metric == "bypass":
            reading.note("An evaluation with --predict_only gives no score.")
            continue
        direction = (document.higher_is_better.get(task) or {}).get(metric)
        yield BenchmarkScore(
            key.removesuffix(",none"),
            value,
            stderr,
            higher_is_better=direction if type(direction) is bool else None,
            column=column(metric, filter_name or "none"),
        )


def _size(document: LmEvalResults, task: str, samples: LmEvalSamples | None) -> tuple[int | None, bool]:
    """How many problems were asked, and whether the task has more."""
    if not (size := document.sizes.get(task)):
        return None, bool(document.config.limit)
    # Up to 0.4.11, `effective` overlooks --samples. Later it overlooks problems that lack the commonest metric.
    may_be_wrong = "sample_len" not in document.results[task] or size.effective < size.original
    asked = (may_be_wrong and samples and samples.proven_count()) or size.effective
    return asked, asked < size.original


def _setup_id(task: LmEvalTask, size: int | None) -> str:
    """A task's file may be edited while its name and version stay. A function is logged with its address."""
    prompt = task.description or None, task.doc_to_text, task.doc_to_choice, task.doc_to_target
    setup = [task.dataset_name, task.test_split, size, *prompt, task.filter_list, task.metric_list]
    return digest(re.sub(r" at 0x\w+", "", json.dumps(setup, sort_keys=True)))


def _sampling(document: LmEvalResults, task: LmEvalTask, model_args: Row, shots: int | None) -> Row:
    prompting = {
        # An API applies its own template, whose text is empty. Old releases log that even if none was asked for.
        "chat_template": bool(document.chat_template or (document.chat_template == "" and document.lm_eval_version)),
        "system_prompt": document.system_instruction,
        "fewshot_as_multiturn": bool(shots) and document.fewshot_as_multiturn,
    }
    sampling = {key: value for key, value in prompting.items() if value}
    template_args = model_args.get("chat_template_args")
    of_model = (template_args if isinstance(template_args, dict) else {}) | model_args
    # False is kept here, since some templates think unless they are told not to.
    sampling |= {key: of_model[key] for key in ("enable_thinking", "reasoning_effort") if key in of_model}
    sampling |= {key: model_args[key] for key in _QUANTISATION if model_args.get(key)}
    if task.output_type == "generate_until":
        sampling |= {key: model_args[key] for key in ("max_gen_toks", "think_end_token") if key in model_args}
        sampling |= (task.generation_kwargs or {}) | arguments(document.config.gen_kwargs)
    return sampling


def _model(document: LmEvalResults, model_args: Row) -> dict[str, Any]:
    """A model that a script passed as an object is logged as its printed layers, its class, or a random name."""
    texts = {key: str(value) for key, value in model_args.items() if not re.search(r"\n|^<", str(value))}
    if not (key := next((key for key in _MODEL_KEYS if key in texts), None)):
        names = (document.model_name, document.config.model)
        return {"model": next((name for name in names if isinstance(name, str) and "/" in name), None)}
    # `subfolder` is always the base model's. So is `revision` in vLLM, but `peft` and `delta` are loaded at it.
    return {
        "model": texts[key],
        "revision": None if key == "lora_local_path" else texts.get("revision"),
        "subfolder": texts.get("subfolder") if key == "pretrained" else None,
    }


def _time(date: float | None) -> str | None:
    with suppress(ValueError, OverflowError, OSError):
        return datetime.fromtimestamp(date, UTC).isoformat(timespec="seconds") if date else None
    return None
