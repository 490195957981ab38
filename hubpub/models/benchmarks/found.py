"""Read the results that a push of checkpoints was given, and make them safe to publish."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from hubpub.benchmark import EvaluatedModel, LoggedResult, TaskResult
from hubpub.errors import InputError
from hubpub.metrics.problem_scores import needed_columns, problem_scores
from hubpub.models.manifests.scores import PackedScores
from hubpub.privacy.screen import Screen
from hubpub.privacy.secret_scan import holds_secret
from hubpub.run import Reading
from hubpub.runtime.scratch import Scratch
from hubpub.sources.benchmarks.evaluated_model import evaluated_model, latest_save
from hubpub.sources.benchmarks.find import EvaluationFile
from hubpub.staging.benchmarks import publishable_result, result_id, stage_samples
from hubpub.staging.secrets import Redactor


@dataclass
class FoundResult:
    """One model's result on one task. Its samples are read only if it is published."""

    id: str
    result: TaskResult
    logged: LoggedResult
    model: EvaluatedModel
    file: Path
    reading: Reading = field(repr=False)
    scratch: Scratch = field(repr=False)

    @cached_property
    def latest_save(self) -> float:
        return latest_save(self.logged, self.file)

    @property
    def step(self) -> int | None:
        return self.model.step if self.logged.step is None else self.logged.step

    @cached_property
    def subject(self) -> str:
        """The model as the evaluation spells it. It may be a path, so it is for messages and flags only."""
        logged = self.logged
        where = "/".join(filter(None, [(logged.model or "").rstrip("/"), logged.subfolder]))
        parts = [logged.run_id or where or self.file.name, self.model.revision, logged.step]
        spelt = "@".join(str(part) for part in parts if part is not None)
        return self.model.name if holds_secret(spelt) else spelt

    @cached_property
    def by_problem(self) -> dict[str, PackedScores]:
        if not self.logged.samples:
            return {}
        table = stage_samples(self.logged, self.reading, Screen(()), "redact", self.scratch, with_text=False)
        rows, packed = list(table.logged_rows()), {}
        for score in self.result.scores:
            columns = pa.table({name: [row.get(name) for row in rows] for name in needed_columns(score)})
            if found := problem_scores(columns, score):
                packed[score.metric] = PackedScores.of(found)
        return packed


def read_results(
    files: list[EvaluationFile], reading: Reading, scratch: Scratch, set_aside: Callable[[Path, InputError], None]
) -> list[FoundResult]:
    """Each result once, although its file may have been copied. A bad file goes to `set_aside`."""
    found: dict[str, FoundResult] = {}
    for file in files:
        try:
            results = _results_in(file, reading, scratch)
            for one in results:
                if (first := found.get(one.id, one)).result.scores != one.result.scores:
                    raise InputError(
                        f"{one.file} and {first.file} give {one.subject} different scores on {one.result.task}, from "
                        "what seems the same evaluation. Leave one of them out."
                    )
        except InputError as error:
            set_aside(file.path, error)
        else:
            found |= {one.id: one for one in results if one.id not in found or not found[one.id].logged.samples}
    return list(found.values())


def _results_in(file: EvaluationFile, reading: Reading, scratch: Scratch) -> list[FoundResult]:
    path, redactor, results = file.path, Redactor("redact"), []
    models: dict[object, EvaluatedModel] = {}
    for logged in file.harness.read(path, reading):
        if (key := (logged.model, logged.subfolder, logged.revision)) not in models:
            models[key] = evaluated_model(logged, path) or EvaluatedModel(names=("",))
            redactor.values([(str(path), [models[key].name, models[key].revision])])
        result = publishable_result(logged.result, path, redactor)
        if any(score.finite is not None for score in result.scores):
            id = result_id(logged, result)
            results.append(FoundResult(id, result, logged, models[key], path, reading, scratch))
    if redactor.masked:
        raise InputError(
            f"{path}: the model's name, a task or a setting holds what looks like a secret "
            f"({', '.join(redactor.masked)}). Take it out of the file, and revoke any real key."
        )
    return results
