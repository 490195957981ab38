"""`results/<model>/results_<time>.json`, and `details/<model>/<time>/details_<task>_<time>.parquet`."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import UNSET

from hubpub.benchmark import SCORES, BenchmarkScore, LoggedResult, TaskResult
from hubpub.run import Reading, Row
from hubpub.sources.benchmarks.files import TIME, time_in, written_at
from hubpub.sources.benchmarks.harness import Harness
from hubpub.sources.benchmarks.scores_file import finished, holds, note_averages, note_unfinished, scored
from hubpub.sources.harnesses.lighteval.details import LightevalDetails
from hubpub.sources.harnesses.lighteval.document import (
    NAME,
    LightevalCommand,
    LightevalModel,
    LightevalResults,
    LightevalTask,
)

_DETAILS = re.compile(rf"details_(?P<key>.+)_{TIME}\.parquet")
_LONGEST_NAME = 255


class Lighteval(Harness):
    name = NAME
    looks_for = "results/<model>/results_<time>.json, with any details/ beside results/"

    def claim(self, path: Path, named: bool) -> bool:
        if _DETAILS.fullmatch(path.name):
            return named or not _results_of(path)
        return (named or path.suffix == ".json") and holds(path, rb'"(config_general|lighteval_sha)":', _is_own)

    def read(self, path: Path, reading: Reading) -> Iterator[LoggedResult]:
        details = _DETAILS.fullmatch(path.name)
        if not (results := _results_of(path) if details else path):
            note_unfinished(path, reading)
        elif document := finished(results, LightevalResults, NAME, reading):
            averages = [key for key in document.results if key == "all" or ":_average|" in key]
            note_averages(averages, reading)
            model = _model(document.command, results)
            for key in document.results:
                if key not in averages and (not details or key == details["key"]):
                    yield _result(document, key, model, results, reading)


def _is_own(document: Row) -> bool:
    config = document.get("config_general", document.get("config"))
    return "results" in document and isinstance(config, dict) and "lighteval_sha" in config


def _results_of(details: Path) -> Path | None:
    name, model = f"results_{time_in(details)}.json", details.absolute().parent.parent
    tops = [folder for folder in (model, *model.parents) if folder.name == "details"]
    usual = [model / name, *(top.with_name("results") / model.relative_to(top) / name for top in tops)]
    # --results-path-template puts them elsewhere in the output folder.
    others = (path for top in tops[:1] for depth in range(4) for path in top.parent.glob("*/" * depth + name))
    return next(filter(os.path.isfile, usual), None) or next(others, None)


def _result(document: LightevalResults, key: str, model: str | None, path: Path, reading: Reading) -> LoggedResult:
    command, task, time = document.command, document.task(key), time_in(path)
    config = command.model_config or LightevalModel()
    scores = [
        BenchmarkScore(metric, value, stderr, _direction(task, metric), SCORES + metric)
        for metric, value, stderr in scored(key, document.results[key], "{}_stderr".format, reading)
    ]
    details = LightevalDetails.of(document, key, scores, path)
    problems, is_partial = _size(task, command.max_samples, details)
    sampling = _sampling(command, config, task)
    if is_partial and problems is None:
        sampling["limit.n"] = command.max_samples
    name = re.sub(r"\|\d{1,9}$", "", key)
    shots = key[len(name) + 1 :]
    version, seed = document.versions.get(key, task.version), sampling.get("seed", config.seed)
    # Since 0.11 the setting is logged, but has no effect.
    few_shot_seeds = 1 if command.model_config else command.num_fewshot_seeds or 1
    result = TaskResult(
        name,
        NAME,
        scores,
        harness_version=command.lighteval_sha if re.fullmatch(r"[\da-f]{7,}", command.lighteval_sha or "") else None,
        task_version=None if version is None else str(version),
        shots=int(shots) if shots else None,
        repeats=task.answers and task.answers * few_shot_seeds,
        seed=seed if type(seed) is int else None,
        sampling=sampling,
        problems=problems,
        is_partial=is_partial,
        evaluated_at=time and f"{time[:11]}{time[11:19].replace('-', ':')}",
    )
    return LoggedResult(
        result=result,
        model=model,
        # Up to 0.10 only the commit tells one revision from another.
        revision=config.revision or command.model_sha or None,
        subfolder=config.subfolder,
        hides_revision=not command.model_config and not command.model_sha and "/" in (command.model_name or ""),
        origin=str(command.start_time) if command.start_time else time,
        finished_at=written_at(path),
        samples=details.rows if details else None,
    )


def _direction(task: LightevalTask, metric: str) -> bool | None:
    return direction if type(direction := task.of_metric(metric, "higher_is_better")) is bool else None


def _size(task: LightevalTask, limit: int | None, details: LightevalDetails | None) -> tuple[int | None, bool]:
    """How many problems were asked, and whether the task has more. Since 0.11 only the details tell."""
    if task.effective_num_docs > 0:
        return task.effective_num_docs, task.effective_num_docs < task.original_num_docs
    if not details:
        return None, bool(limit)
    asked = details.problems()
    return asked, bool(limit and asked >= limit and not details.is_whole_task(asked))


def _sampling(command: LightevalCommand, config: LightevalModel, task: LightevalTask) -> Row:
    sampling: Row = {"system_prompt": config.system_prompt, "chat_template": config.override_chat_template}
    sampling |= config.chat_template_kwargs or {}
    if not task.categories or not task.categories <= {"LOGPROBS", "PERPLEXITY"}:
        parameters = config.generation_parameters or command.generation_parameters or {}
        size = task.generation_size if (task.generation_size or 0) > 0 else None
        sampling |= {"max_new_tokens": size, "stop_tokens": task.stop_sequence}
        sampling |= {key: value for key, value in parameters.items() if value is not None}
    return {key: value for key, value in sampling.items() if value is not None}


def _model(command: LightevalCommand, path: Path) -> str | None:
    """With an adapter, this is the adapter."""
    name, config = command.model_name, command.model_config
    if name and config and UNSET not in (config.provider, config.base_url):
        return name.partition("/")[2] or name
    if config or not name or "/" in name or len(name) > _LONGEST_NAME:
        return name
    # Up to 0.10, a folder's path is logged with `_` for `/`. An absolute one may hold a user's name, so it is no name.
    if name.startswith("_"):
        return (rest := _path_spelt(name[1:], Path("/"))) and f"/{rest}"
    spelt = (_path_spelt(name, base) for base in (*path.absolute().parents, Path.cwd()))
    # The results' own folder has the flat name.
    return next((one for one in spelt if one and one != name), name)


def _path_spelt(flat: str, folder: Path) -> str | None:
    """The path below `folder` that gives `flat` when each `/` is written as `_`."""
    if os.path.isdir(folder / flat):  # noqa: PTH112 (never raises)
        return flat
    for gap in re.finditer("_", flat):
        top = flat[: gap.start()]
        if os.path.isdir(folder / top) and (rest := _path_spelt(flat[gap.end() :], folder / top)) is not None:  # noqa: PTH112
            return f"{top}/{rest}"
    return None
