"""An evaluation's file in a push. Its results are read once, and its samples only if the repo lacks them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from hubpub.benchmark import EvaluatedModel, LoggedResult, TaskResult
from hubpub.dataset import layout
from hubpub.dataset.benchmarks.options import EvaluationOptions
from hubpub.errors import InputError
from hubpub.privacy.drops import Drop
from hubpub.privacy.screen import Screen
from hubpub.run import Reading
from hubpub.runtime.scratch import Scratch
from hubpub.sources.benchmarks.evaluated_model import at_revision, evaluated_model
from hubpub.sources.benchmarks.find import EvaluationFile
from hubpub.staging.benchmarks import publishable_result, result_id, stage_samples
from hubpub.staging.secrets import Redactor
from hubpub.tables.parts import Table
from hubpub.wording import some


@dataclass
class IncomingResult:
    id: str
    logged: LoggedResult
    # Safe to publish, but for the repo's rules.
    result: TaskResult
    model: EvaluatedModel
    # From the flags, or from a table's columns.
    given_model: str | None
    given_run: str | None
    given_step: int | None
    # The model's name by the file alone.
    logged_name: str


@dataclass
class IncomingEvaluation:
    file: EvaluationFile
    options: EvaluationOptions
    scratch: Scratch
    reading: Reading = field(default_factory=lambda: Reading(skip_bad_lines=None))
    error: InputError | None = None
    _models: dict[object, EvaluatedModel] = field(default_factory=dict)
    _staged: dict[tuple[str, tuple[Drop, ...], bool], tuple[Table, Screen]] = field(default_factory=dict)

    @cached_property
    def results(self) -> list[IncomingResult]:
        """Empty, with `error` set, if the file is bad."""
        try:
            found = [self._result(one) for one in self.file.harness.read(self.file.path, self.reading)]
        except InputError as error:
            self.error = error
            return []
        return [one for one in found if one.result.scores]

    def samples(self, result: IncomingResult, drops: tuple[Drop, ...], *, with_text: bool) -> tuple[Table, Screen]:
        if (key := (result.id, drops, with_text)) not in self._staged:
            screen, secrets = Screen(drops), self.options.secrets
            table = stage_samples(result.logged, self.reading, screen, secrets, self.scratch, with_text=with_text)
            self._staged[key] = table, screen
        return self._staged[key]

    def _result(self, logged: LoggedResult) -> IncomingResult:
        path, options = self.file.path, self.options
        model, result = self._model(logged), publishable_result(logged.result, path, Redactor(options.secrets))
        if logged.run_id is not None:
            Redactor("refuse").values([(str(path), logged.run_id)])
            layout.check_name(logged.run_id, f"run id in {path},", "--run")
        run_id, step = options.run_and_step
        flags = [options.run or options.model] if logged.model is None else []
        id = result_id(logged, result, *flags)
        step, given_model = logged.step if step is None else step, None
        if options.model:
            given = self._model(replace(logged, model=options.model, subfolder=None))
            given_model, model = given.name, given if given.run_names else model
        return IncomingResult(
            id, logged, result, model, given_model, run_id or logged.run_id, step, self._model(logged).name
        )

    def _model(self, logged: LoggedResult) -> EvaluatedModel:
        if (key := (logged.model, logged.subfolder, logged.revision, logged.run_id)) not in self._models:
            self._models[key] = self._named(logged)
        return self._models[key]

    def _named(self, logged: LoggedResult) -> EvaluatedModel:
        path, options = self.file.path, self.options
        model = evaluated_model(logged, path)
        if not model and (name := logged.run_id or options.run_and_step[0]):
            model = at_revision(EvaluatedModel(names=(name,)), logged.revision)
        if not (model := model or evaluated_model(replace(logged, model=options.model, subfolder=None), path)):
            raise InputError(f"{path}: it names no model. Give --model ID, or --run RUN@STEP.", path)
        texts = [list(model.names), model.tail, model.revision, list(model.run_names)]
        ((names, tail, revision, run_names),) = Redactor(options.secrets).values([(f"{path}, the model", texts)])
        fit_names = tuple(name for name in run_names if not layout.name_fault(name))
        return replace(model, names=tuple(names), tail=tail, revision=revision, run_names=fit_names)


def fit_flags(evaluations: Iterable[IncomingEvaluation]) -> None:
    """Fail the evaluations whose --run or --model would make one model of several."""
    sharing: dict[int, list[IncomingEvaluation]] = defaultdict(list)
    for evaluation in evaluations:
        sharing[id(evaluation.options)].append(evaluation)
    for group in sharing.values():
        options, results = group[0].options, [result for evaluation in group for result in evaluation.results]
        models = {(one.logged_name, one.model.revision, one.logged.step): one for one in results}
        run_id, step = options.run_and_step
        if len(models) < 2 or not (run_id or options.model):
            continue
        runs = {one.model.run_names[:2] for one in results if one.model.run_names}
        # --run RUN is for the checkpoints. A model with no step among them is most likely their base.
        stepless = [one for one in results if one.model.step is None and one.logged.step is None]
        fits_run = not run_id or not (step is not None or _are_several(runs) or len(stepless) == len(results))
        # One model may have several revisions or steps.
        if not fits_run or (options.model and len({name for name, *_ in models}) > 1):
            flag = "--model" if fits_run else f"--run {options.run}"
            names = some(sorted({" at ".join(filter(None, [name, revision])) for name, revision, _ in models}))
            for evaluation in group:
                evaluation.error = InputError(f"{flag} fits only one of these: {names}. Push that one by itself.")
        for result in stepless:
            result.given_run = result.logged.run_id


def refuse_clashes(evaluations: Iterable[IncomingEvaluation]) -> None:
    """Fail a file that has other scores for a result of an earlier one. --replace could keep only one."""
    first: dict[str, tuple[IncomingResult, IncomingEvaluation]] = {}
    for evaluation in evaluations:
        for one in evaluation.results:
            known, source = first.setdefault(one.id, (one, evaluation))
            if other_values(known.result, one.result):
                evaluation.error = InputError(
                    f"{evaluation.file.path} and {source.file.path} give {one.model.name} different scores on "
                    f"{one.result.task}. Leave one out or, in tables, tell them apart by a `model` or `seed` column."
                )


def other_values(old: TaskResult, new: TaskResult) -> list[str]:
    values = {score.metric: score.value for score in old.scores}
    return [score.metric for score in new.scores if values.get(score.metric, score.value) != score.value]


def _are_several(runs: set[tuple[str, ...]]) -> bool:
    return any(len({names[depth] for names in runs if depth < len(names)}) > 1 for depth in range(2))
