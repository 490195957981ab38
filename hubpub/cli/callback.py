"""`HubpubCallback`: publish from a transformers Trainer, by running `hubpub sync` in a child process."""

import atexit
import glob
import os
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hubpub.cli import output
from hubpub.commands.sync.config import Job, parse_config, toml
from hubpub.commands.sync.tables import KEYS, CheckpointsTable, RunsTable
from hubpub.dataset.layout import check_name
from hubpub.errors import HubpubError, InputError, TargetError
from hubpub.formats.text import object_or_empty
from hubpub.runtime.options import checked, converted
from hubpub.runtime.scratch import scratch_space
from hubpub.sources.checkpoints.model_files import FINAL_STATE
from hubpub.sources.run_names import run_folder, run_id_in
from hubpub.wording import nearest, some

# A pass skips files that were written a moment ago, so the last one is repeated if need be.
_LAST_PASSES = 3
_SETTLING_SECONDS = 2
_REMINDER_SECONDS = 30
# What messages name in place of the config, which the user never sees.
_ORIGIN = "HubpubCallback"
Options = Mapping[str, Any]


class HubpubCallback:
    """Publishes a Trainer's run and its checkpoints after each save, and at the end.

    `options` are those of `push_generations` and `push_checkpoint`, and each goes to the pushes that have it.
    `generations` and `checkpoints` take options for that push alone, or False to leave it out.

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
        **options: Any,
    ) -> None:
        self.result: dict[str, Any] | None = None
        self._tables = _tables_for_run(
            {"repo_id": repo_id, **options}, generations=generations, checkpoints=checkpoints
        )
        self._config(os.devnull)
        self._passes: _Passes | None = None
        # The saved steps that are not published yet. None unless every checkpoint is to be published.
        self._unpublished: set[int] | None = None

    def __getattr__(self, name: str) -> Callable[..., None]:
        # Ignore the Trainer's other events. Subclassing `TrainerCallback` would import transformers.
        if name.startswith("on_"):
            return lambda *_, **__: None
        raise AttributeError(name)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not state.is_world_process_zero:
            return
        text, jobs = self._config(args.output_dir)
        if any(job.destination.repo_id for job in jobs):
            from huggingface_hub import get_token

            if not get_token():
                raise InputError("HubpubCallback: no Hub token was found. Set HF_TOKEN, or run `hf auth login`.")
        _check_run_name(jobs, Path(args.output_dir))
        threading.Thread(target=_check_targets, args=(jobs,), daemon=True).start()
        tables = (table for job in jobs for table in job.tables if isinstance(table, CheckpointsTable))
        self._unpublished = set() if any(table.options.wanted_steps == "all" for table in tables) else None
        self._passes = _Passes(text, self._report)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._passes:
            # If training crashes, what was saved is still published before the process ends.
            atexit.unregister(self._finish)
            atexit.register(self._finish, args.output_dir)
            if self._unpublished is not None:
                self._unpublished.add(state.global_step)
            self._passes.ask()

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not self._passes:
            return
        try:
            # No other file need have the metrics from after the last save. In the output folder itself, the state
            # would pass for that of a model which the script saves there, also after a later training.
            (path := Path(args.output_dir, FINAL_STATE)).parent.mkdir(parents=True, exist_ok=True)
            state.save_to_json(str(path))
        except OSError as error:
            output.warn(f"hubpub: the trainer's state could not be saved ({error.strerror}).")
        self._finish(args.output_dir)

    def _finish(self, output_dir: str) -> None:
        atexit.unregister(self._finish)
        passes, self._passes = self._passes, None
        if not passes:
            return
        output.warn("hubpub: waiting for the last upload.")
        passes.finish()
        result = self.result or {}
        for item in (item for item in result.get("items", ()) if item["status"] == "skipped"):
            output.warn(f"hubpub: skipped {item['source']}: {item['reason']}.")
        missed = sorted(step for step in self._unpublished or () if not Path(output_dir, f"checkpoint-{step}").exists())
        if missed:
            output.warn(f"hubpub: save_total_limit deleted step {some(missed)} before it could be published.")
        # A target that nothing was published to need not exist.
        for target in result.get("targets", ()):
            if target["commit"] or Path(target["url"]).is_dir():
                output.warn(f"hubpub: {'the rest is at' if result['exit_code'] else 'published to'} {target['url']}")
        if result.get("exit_code"):
            retry = f"hubpub sync {passes.kept_config(output_dir)}"
            output.warn(f"hubpub: FAILED to publish everything. Mend the cause, or this file, and run: {retry}")

    def _config(self, output_dir: str) -> tuple[str, list[Job]]:
        text = _config_for_run(Path(output_dir), self._tables)
        return text, parse_config(text, Path(output_dir), _ORIGIN)

    def _report(self, result: dict[str, Any]) -> None:
        before, self.result = _remarks(self.result or {}), result
        if self._unpublished:
            self._unpublished -= {item["step"] for item in result.get("items", ()) if item["path"]}
        for remark in _remarks(result):
            if remark not in before:
                output.warn(f"hubpub: {remark}")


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
        with scratch_space() as scratch:
            for job in jobs:
                job.destination.open(scratch).check_writable()
    except HubpubError as error:
        output.warn(f"hubpub: error: {error} This does not stop the training.")


class _Passes:
    """Runs one pass at a time on a thread. Any number of requests during a pass give one more pass after it."""

    def __init__(self, config: str, report: Callable[[dict[str, Any]], None]) -> None:
        self._config, self._report = config, report
        self._is_due, self._is_ending = threading.Event(), False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def ask(self) -> None:
        self._is_due.set()

    def finish(self) -> None:
        self._is_ending = True
        self.ask()
        self._thread.join(_REMINDER_SECONDS)
        while self._thread.is_alive():
            output.warn("hubpub: still waiting for the last upload. Ctrl-C leaves it for a later push.")
            self._thread.join(_REMINDER_SECONDS)

    def kept_config(self, folder: str) -> str:
        """Write the config into the run's folder, and return its path as a shell word."""
        path = Path(folder, "hubpub-callback.toml")
        with suppress(OSError):
            path.write_text(self._config, "utf-8")
        return shlex.quote(str(path))

    def _work(self) -> None:
        while self._is_due.wait():
            self._is_due.clear()
            if self._is_ending:
                break
            self._report(self._pass())
        for left in reversed(range(_LAST_PASSES)):
            self._report(result := self._pass())
            if not left or all(item["status"] != "skipped" for item in result.get("items", ())):
                return
            time.sleep(_SETTLING_SECONDS)

    def _pass(self) -> dict[str, Any]:
        try:
            with tempfile.TemporaryDirectory(prefix="hubpub-callback-") as folder:
                (config := Path(folder, "hubpub.toml")).write_text(f'origin = "{_ORIGIN}"\n{self._config}', "utf-8")
                # With -P, a file beside the training script, such as datasets.py, cannot take a library's place.
                command = [sys.executable, "-P", "-m", "hubpub", "sync", str(config), "--json"]
                done = subprocess.run(
                    command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
                )
        except OSError as error:
            return _failure(f"could not start ({error}).")
        last_line = done.stderr.strip().rpartition("\n")[2]
        return object_or_empty(done.stdout) or _failure(f"ended with code {done.returncode}. {last_line}")


def _failure(what_happened: str) -> dict[str, Any]:
    return {"error": f"`hubpub sync` {what_happened}", "exit_code": TargetError.exit_code}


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
            lines += [] if value is None else [f"{key} = {toml(written)}"]
    return "\n".join(lines) + "\n"
