"""lm-evaluation-harness: `results_<time>.json`, and `samples_<task>_<time>.jsonl` beside it."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from hubpub.benchmark import PROBLEM_HASH, PROBLEM_ID, SCORES, BenchmarkScore, LoggedResult, TaskResult
from hubpub.formats import jsonl
from hubpub.formats.text import head, read_json
from hubpub.run import Logged, Reading, Row
from hubpub.sources.harness import Harness

_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d(\.\d+)?")


class LmEval(Harness):
    name = "lm-eval"
    looks_for = "results_<time>.json, with any samples_<task>_<time>.jsonl beside it"

    def claim(self, path: Path, named: bool) -> bool:
        return path.suffix == ".json" and bool(re.match(rb'\{\s*"results":\s*\{', head(path)))

    def read(self, path: Path, reading: Reading) -> Iterator[LoggedResult]:
        document = read_json(path)
        time = _TIME.search(path.name)
        for task, values in document["results"].items():
            if document["group_subtasks"].get(task):
                continue
            sizes, config = document["n-samples"][task], document["configs"][task]
            samples = path.with_name(f"samples_{task}_{time and time[0]}.jsonl")
            result = TaskResult(
                task,
                self.name,
                list(_scores(values)),
                harness_version=document.get("lm_eval_version"),
                task_version=str(document["versions"][task]),
                shots=document["n-shot"][task],
                repeats=config.get("repeats"),
                sampling=config.get("generation_kwargs", {}),
                problems=sizes["effective"],
                is_partial=sizes["effective"] < sizes["original"],
            )
            yield LoggedResult(
                result=result,
                model=document["model_name"],
                origin=str(document["date"]),
                samples=partial(_samples, samples, reading) if samples.exists() else None,
            )


def _scores(values: Row) -> Iterator[BenchmarkScore]:
    for key, value in values.items():
        metric, _, filter_name = key.partition(",")
        if filter_name and not metric.endswith("_stderr"):
            stderr = values.get(f"{metric}_stderr,{filter_name}")
            name = metric if filter_name == "none" else key
            yield BenchmarkScore(name, value, stderr, column=_column(metric, filter_name))


def _column(metric: str, filter_name: str) -> str:
    return SCORES + metric + ("" if filter_name == "none" else f"/{filter_name}")


def _samples(path: Path, reading: Reading, with_text: bool) -> Iterator[Logged]:
    documents: dict[int, Logged] = {}
    for line in jsonl.rows(path, reading):
        row = {PROBLEM_ID: line.row["doc_id"], PROBLEM_HASH: line.row["doc_hash"][:16]}
        if with_text:
            prompt = line.row["arguments"]["gen_args_0"]["arg_0"]
            row |= {"prompt": prompt, "target": line.row["target"], "completion": line.row["resps"][0][0]}
        scores = {_column(metric, line.row["filter"]): line.row[metric] for metric in line.row["metrics"]}
        documents.setdefault(line.row["doc_id"], line._replace(row=row)).row.update(scores)
    yield from documents.values()
