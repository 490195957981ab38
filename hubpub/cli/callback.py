"""`HubpubCallback`: publish from a transformers Trainer, by running `hubpub sync` in a child process."""

import atexit
import glob
import os
import shlex
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from hubpub.cli import output
from hubpub.cli.callback_holds import Holds
from hubpub.cli.callback_passes import ORIGIN, Passes, Result, sync_in_child
from hubpub.commands.sync.config import Job, parse_config, toml
from hubpub.commands.sync.tables import KEYS, CheckpointsTable, RunsTable
from hubpub.dataset.layout import check_name
from hubpub.errors import HubpubError, InputError
from hubpub.recorder.events import TrainerEvents
from hubpub.runtime.options import checked, converted
from hubpub.runtime.scratch import Scratch
from hubpub.sources.checkpoints.model_files import FINAL_STATE, STATE
from hubpub.sources.checkpoints.weight_files import LOADABLE
from hubpub.sources.folders import newest_change
from hubpub.sources.run_names import run_folder, run_id_in
from hubpub.wording import nearest, some

Options = Mapping[str, Any]
# A file, and when it was written.
_Written = tuple[Path, float]


class HubpubCallback(TrainerEvents):
    """Publishes a Trainer's run and its checkpoints after each save, and at the end.

    `options` are those of `push_generations` and `push_checkpoint`, and each goes to the pushes that have it.
    `generations` and `checkpoints` take options for that push alone, or False to leave it out.
    `columns` names the dataset's columns that `attach` records with each rollout.

    A bad option or a missing token raises `InputError` before the first step. Later failures are only reported on
    stderr. `result` is the latest pass's result, as `hubpub sync --json` prints it.
    """

    @checked
    def __init__(
        self,
        repo_id: str | None = None,
        *,
        generations: Mapping[str, Any] | bool = True,
        checkpoints: Mapping[str, Any] | bool = True,
        columns: str | Iterable[str] = (),
        **options: Any,
    ) -> None:
        self.result: dict[str, Any] | None = None
        self._columns, self._is_attached = converted("`columns`", columns, tuple[str, ...]), False
        self._tables: dict[str, Options] = {}
        # With no option at all, it only records.
        if repo_id is not None or options or (generations, checkpoints) != (True, True):
            shared = {"repo_id": repo_id, **options}
            self._tables = _tables_for_run(shared, generations=generations, checkpoints=checkpoints)
            self._config(os.devnull)
        self._training: _TrainCall | None = None
        self._ended: _TrainCall | None = None

    def attach(self, trainer: Any) -> Self:
        """Become a callback of a GRPO or RLOO trainer, and record every rollout that it scores in its output folder.

        Raises `InputError` if the trainer cannot be recorded, or lacks one of the `columns`.
        """
        from hubpub.recorder.recorder import Recorder

        callbacks = getattr(getattr(trainer, "callback_handler", None), "callbacks", [])
        if not any(isinstance(callback, Recorder) for callback in callbacks):
            # First, so that it has written an event down before a pass starts on it.
            callbacks.insert(0, Recorder(trainer, self._columns, output.warn))
        elif self not in callbacks:
            raise InputError("This trainer is recorded already. Pass a second HubpubCallback in its `callbacks`.")
        if self not in callbacks:
            trainer.add_callback(self)
        self._is_attached = True
        return self

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not self._is_attached and (self._columns or not self._tables):
            lacking = (
                "`columns` are recorded only" if self._columns else "without `repo_id` or `to_dir` it only records,"
            )
            raise InputError(f"HubpubCallback: {lacking} with HubpubCallback(...).attach(trainer).")
        if not state.is_world_process_zero:
            return
        if not self._tables:
            # The target may have come from a variable that is not set.
            output.warn(f"hubpub: with no `repo_id` or `to_dir`, rollouts are only recorded, in {args.output_dir}.")
            return
        text, jobs = self._config(args.output_dir)
        if any(job.destination.repo_id for job in jobs):
            from huggingface_hub import get_token

            if not get_token():
                raise InputError("HubpubCallback: no Hub token was found. Set HF_TOKEN, or run `hf auth login`.")
        _check_run_name(jobs, Path(args.output_dir))
        threading.Thread(target=_check_targets, args=(jobs,), daemon=True).start()
        # After an interruption, as in a notebook, the earlier passes go on.
        if not self._training or self._training.config != text:
            self._training = _TrainCall(Path(args.output_dir).absolute(), text, jobs, self._report)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._training:
            self._training.saved(state.global_step)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._training:
            self._training.went_on()

    on_epoch_end = on_step_begin

    def on_evaluate(self, *_: Any, **__: Any) -> None:
        if self._ended and self._is_attached and not self._training:
            self._ended.has_late_evaluation = True

    on_predict = on_evaluate

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        training, self._training = self._training, None
        if not (training or (self._is_attached and state.is_world_process_zero)):
            return
        try:
            # No other file need have the metrics from after the last save. In the output folder itself, the state
            # would pass for that of a model which the script saves there, also after a later training.
            (path := Path(args.output_dir, FINAL_STATE)).parent.mkdir(parents=True, exist_ok=True)
            state.save_to_json(str(path))
        except OSError as error:
            output.warn(f"hubpub: the trainer's state could not be saved ({error.strerror}).")
        if training:
            training.finish()
            training.await_late_results()
            self._ended = training

    def _config(self, output_dir: str) -> tuple[str, list[Job]]:
        text = _config_for_run(Path(output_dir), self._tables)
        return text, parse_config(text, Path(output_dir), ORIGIN)

    def _report(self, result: Result) -> None:
        before, self.result = _remarks(self.result or {}), result
        for remark in _remarks(result):
            if remark not in before:
                output.warn(f"hubpub: {remark}")


class _TrainCall:
    """Publishes what one call of `train()` writes, and what the script saves or evaluates after it."""

    def __init__(self, folder: Path, config: str, jobs: list[Job], report: Callable[[Result], None]) -> None:
        self._folder, self.config, self._report = folder, config, report
        self._holds: Holds | None = None
        for table in (table for job in jobs for table in job.tables if isinstance(table, CheckpointsTable)):
            # Opening a target touches neither it nor the scratch space.
            self._holds = Holds(folder, table.options, table.destination.open(Scratch(Path(os.devnull))).url)
        self._result: Result = {}
        self.has_late_evaluation = False
        # A forked child inherits the exit handlers.
        self._process = os.getpid()
        self._passes = Passes(self._pass)

    def saved(self, step: int) -> None:
        # If training crashes, what was saved is still published before the process ends.
        atexit.unregister(self.finish)
        atexit.register(self.finish)
        if self._holds:
            self._holds.add(step)
        self._passes.ask()

    def went_on(self) -> None:
        if self._holds and self._holds.add_late_files():
            self._passes.ask()

    def finish(self) -> None:
        atexit.unregister(self.finish)
        if os.getpid() == self._process:
            if self._holds:
                self._holds.end()
            output.warn("hubpub: waiting for the last upload.")
            self._passes.finish()
            if self._holds and self._result.get("exit_code") == 0:
                self._holds.close()
            self._conclude()

    def await_late_results(self) -> None:
        if not (self._holds and self._holds.has_published_best):
            atexit.register(self._publish_afterwards, *_written_in(self._folder))

    def _publish_afterwards(self, models_before: set[_Written], states_before: set[_Written]) -> None:
        models, states = _written_in(self._folder)
        has_model = self._holds and models - models_before
        # A new state shows a later training in this folder. What it left is not for this callback's target.
        if os.getpid() == self._process and (has_model or self.has_late_evaluation) and states <= states_before:
            what = "model that was saved" if has_model else "evaluation that was recorded"
            output.warn(f"hubpub: publishing the {what} after training.")
            self._passes.make_last()
            self._conclude()

    def _pass(self) -> Result:
        places = self._holds.before_pass() if self._holds else {}
        self._result = sync_in_child(self.config, self._passes.hurry_file)
        self._report(self._result)
        if self._holds:
            before = self._losses()
            self._holds.after_pass(places, self._result)
            for loss in self._losses() - before if not self._passes.is_ending else ():
                output.warn(loss)
        return self._result

    def _losses(self) -> set[str]:
        return {
            f"hubpub: save_total_limit deleted step {some(steps, len(steps))} before it could be published, as {why}."
            for why, steps in (self._holds.lost.items() if self._holds else ())
        }

    def _conclude(self) -> None:
        result = self._result
        for loss in sorted(self._losses()):
            output.warn(loss)
        for item in (item for item in result.get("items", ()) if item["status"] == "skipped"):
            output.warn(f"hubpub: skipped {item['source']}: {item['reason']}.")
        if self._holds and (kept := self._holds.kept()):
            output.warn(f"hubpub: kept {some(map(str, kept))}, which the trainer deleted, until a pass publishes it.")
        # A target that nothing was published to need not exist.
        for target in result.get("targets", ()):
            if target["commit"] or Path(target["url"]).is_dir():
                output.warn(f"hubpub: {'the rest is at' if result['exit_code'] else 'published to'} {target['url']}")
        if result.get("exit_code"):
            path = self._folder / "hubpub-callback.toml"
            with suppress(OSError):
                path.write_text(self.config, "utf-8")
            retry = f"hubpub sync {shlex.quote(str(path))}"
            output.warn(f"hubpub: FAILED to publish everything. Mend the cause, or this file, and run: {retry}")


def _written_in(folder: Path) -> tuple[set[_Written], set[_Written]]:
    """The weights in the output folder and its subfolders, and the states that a training writes as it goes."""

    def written(paths: Iterable[Path]) -> set[_Written]:
        return {(path, newest_change([path])) for path in paths}

    weights = (path for pattern in ("*", "*/*") for path in folder.glob(pattern) if LOADABLE.fullmatch(path.name))
    return written(weights), written([*folder.glob(f"checkpoint-[0-9]*/{STATE}"), folder / FINAL_STATE])


def _remarks(result: Mapping[str, Any]) -> list[str]:
    errors = [result.get("error"), *(item["reason"] for item in result.get("items", ()) if item["status"] == "failed")]
    repos = (target for target in result.get("targets", ()) if target["commit"])
    return [
        *(f"{target['url']} is {target['visibility']}." for target in repos),
        *(f"note: {note}" for note in result.get("notes", ())),
        *(f"error: {error}" for error in dict.fromkeys(errors) if error),
    ]


def _check_run_name(jobs: list[Job], folder: Path) -> None:
    """The output folder names the run, and a name that the Hub cannot take would only show after the first save."""
    if any(isinstance(table, RunsTable) and not table.options.run_id for job in jobs for table in job.tables):
        try:
            check_name(run_id_in(run_folder(folder.absolute(), holds_saves=True)), "run id", "`run_id`")
        except InputError as error:
            output.warn(f"hubpub: error: {error}")


def _check_targets(jobs: list[Job]) -> None:
    """Warn early of a token without the right to write. The Hub may be slow, so this runs beside training."""
    try:
        for job in jobs:
            job.destination.open(Scratch(Path(os.devnull))).check_writable()
    except HubpubError as error:
        output.warn(f"hubpub: error: {error} This does not stop the training.")


def _tables_for_run(shared: Options, **pushes: Options | bool) -> dict[str, Options]:
    """The checked options of each push that is made. `pushes` has each kind's own options, or whether it is made."""
    made = {kind: {} if options is True else options for kind, options in pushes.items() if options is not False}
    if not made:
        raise InputError("With generations=False and checkpoints=False, there is nothing to publish.")
    if shared.get("tag") is not None and len(made) > 1:
        raise InputError(
            "`tag` is a keyword for a dataset, and a git tag for a model. "
            "Put it in generations={...} or checkpoints={...}."
        )
    shared = _checked_options(shared, made)
    tables: dict[str, Options] = {}
    for kind, options in made.items():
        values = {key: value for key, value in shared.items() if key in KEYS[kind]}
        if values.get("to_dir") and len(made) > 1:
            values["to_dir"] /= kind
        tables[kind] = values | _checked_options(options, [kind])
    return tables


def _checked_options(options: Options, kinds: Iterable[str]) -> dict[str, Any]:
    known = {key: annotation for kind in kinds for key, annotation in KEYS[kind].items() if key != "paths"}
    for key in options.keys() - known:
        advice = "Set HF_TOKEN, or run `hf auth login`." if key.endswith("token") else nearest(key, known)
        raise InputError(f"`{key}` is not an option for {' or '.join(kinds)}. {advice}")
    return {key: None if value is None else converted(f"`{key}`", value, known[key]) for key, value in options.items()}


def _config_for_run(folder: Path, tables: Mapping[str, Options]) -> str:
    """The config that publishes one output folder. Its paths are absolute, so that it may lie anywhere."""
    lines = []
    for kind, options in tables.items():
        lines += [f"[[{kind}]]", f"paths = {toml([glob.escape(str(folder.absolute()))])}"]
        for key, value in options.items():
            written = str(value.expanduser().absolute()) if isinstance(value, Path) else value
            if key == "evaluations" and value:
                written = [str(Path(path).expanduser().absolute()) for path in value]
            lines += [] if value is None else [f"{key} = {toml(written)}"]
    return "\n".join(lines) + "\n"
