"""`Recorder`: every rank copies its rollouts, and the main one writes them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import zip_longest
from pathlib import Path
from typing import Any

import msgspec

from hubpub.formats.recording import STATE_KEY, BatchScored, CheckpointSaved, EvaluationEnded, MetricsLogged
from hubpub.naming import digest
from hubpub.recorder import facts
from hubpub.recorder.batches import OpenBatch, Share
from hubpub.recorder.cells import CellCopier
from hubpub.recorder.events import TrainerEvents
from hubpub.recorder.files import LaunchFiles
from hubpub.recorder.seams import Arguments, check_fit, listen
from hubpub.run import EVAL, TRAIN, Row


class Recorder(TrainerEvents):
    """One of the trainer's callbacks, and its `ScoringListener`. A fault costs a batch, never the training."""

    def __init__(self, trainer: Any, columns: Sequence[str], warn: Callable[[str], None]) -> None:
        check_fit(trainer, columns)
        self._trainer, self._columns, self._warn = trainer, columns, warn
        self._is_main = trainer.accelerator.is_main_process
        self._faults: set[str] = set()
        self._begin_launch()
        listen(trainer, self)

    def _begin_launch(self) -> None:
        self._launch_files: LaunchFiles | None = None
        self._cells, self._has_trained, self._batches = CellCopier(), False, 0
        self._open: list[OpenBatch] = []
        # Until they are written, which may fail for a while.
        self._images: dict[str, bytes] = {}
        self.evaluating(())

    def evaluating(self, columns: Sequence[str]) -> None:
        self._evaluated_columns = columns
        self._evaluated: list[int] = []
        # For each prompt, the problems that have it, by their other columns.
        self._variants: defaultdict[str, dict[str, int]] = defaultdict(dict)

    @property
    def _files(self) -> LaunchFiles:
        self._launch_files = self._launch_files or LaunchFiles(Path(self._trainer.args.output_dir))
        return self._launch_files

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if (kind := type(error).__name__) not in self._faults:
                self._faults.add(kind)
                self._warn(f"hubpub: recording failed ({kind}: {error}). Training goes on, and so does recording.")

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # An evaluation before the first `train()` is of the same launch.
        if self._has_trained:
            self._begin_launch()
        self._has_trained = True
        with self._guarded():
            if self._is_main:
                began = facts.training_began(self._trainer, self._files.id, self._files.time)
                state.stateful_callbacks[STATE_KEY] = msgspec.to_builtins(began.saved_by)
                self._files.add_entry(began)

    def on_log(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        with self._guarded():
            if self._is_main:
                row = self._cells.copied(state.log_history[-1])
                self._files.add_entry(MetricsLogged(datetime.now(UTC).isoformat(), row))

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Mapping[str, Any], **_: Any) -> None:
        with self._guarded():
            if self._is_main:
                prefixes = (name.removesuffix("_runtime") for name in metrics if name.endswith("_runtime"))
                prefix, problems = min(prefixes, key=len, default=EVAL), digest(sorted(self._variants))
                self._files.add_entry(EvaluationEnded(prefix, self._evaluated, problems))

    on_predict = on_evaluate

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        with self._guarded():
            if self._is_main:
                self._files.add_entry(CheckpointSaved(state.global_step))

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        with self._guarded():
            if self._is_main:
                self._files.add_entry(facts.training_ended(self._trainer))

    def generating(self) -> None:
        # An error may have broken the last batch off.
        self._open = []

    def scoring(self, index: int | None, arguments: Arguments) -> Arguments:
        with self._guarded():
            is_training = self._trainer.model.training
            if not self._open or index is None or index in self._open[-1].rewards:
                # A training batch has the step that first trains on it, as the trainer's metrics do.
                step = self._trainer.state.global_step + is_training
                self._open.append(OpenBatch(step, TRAIN if is_training else EVAL))
            batch = self._open[-1]
            if index is not None:
                batch.rewards[index] = []
            if arguments and not batch.rows:
                batch.copy(arguments, self._columns, self._evaluated_columns, self._cells)
            if callable(log_extra := arguments.get("log_extra")):
                return arguments | {"log_extra": batch.logging_extras(log_extra)}
        return arguments

    def scored(self, index: int, rewards: Any) -> None:
        with self._guarded():
            values = rewards.tolist() if hasattr(rewards, "tolist") else rewards
            self._open[-1].rewards[index] = [None if value is None else float(value) for value in values]

    def generated(self, advantages: Any) -> None:
        shares = [self._share(batch, advantages if len(self._open) == 1 else None) for batch in self._open]
        # Every rank takes part, whatever failed before, or the others would wait for it.
        with self._guarded():
            ranks = self._gathered((shares, self._cells.take_new_images()))
            for _, images in ranks if self._is_main else ():
                self._images |= images
            # The ranks of a tensor-parallel group have the same rollouts.
            distinct = ranks[:: getattr(self._trainer, "_tp_size", 1)] if self._is_main else []
            for of_batch in zip_longest(*(shares for shares, _ in distinct)):
                self._write(of_batch)

    def _share(self, batch: OpenBatch, advantages: Any) -> Share:
        with self._guarded():
            trainer = self._trainer
            return batch.share(trainer.reward_func_names, facts.reward_weights(trainer), advantages, self._cells)
        return Share(batch.step, batch.mode, [], [])

    def _gathered(self, own: Any) -> list[Any]:
        """Other machines need not share the main one's disk."""
        if self._trainer.accelerator.num_processes == 1:
            return [own]
        from accelerate.utils import gather_object

        return gather_object([own])

    def _write(self, shares: Sequence[Share | None]) -> None:
        self._batches += 1
        whole = [share for share in shares if share and share.rows]
        step, mode, *_ = next(filter(None, shares))
        self._evaluated += [self._batches] if mode == EVAL else []
        written = 0
        with self._guarded():
            if len(whole) == len(shares):
                self._files.add_images(self._images)
                self._images = {}
                self._files.add_rollouts(self._batches, rows := list(self._in_groups(whole)))
                written = len(rows)
        self._files.add_entry(BatchScored(self._batches, step, mode, written))

    def _in_groups(self, shares: Sequence[Share]) -> Iterator[Row]:
        """A group may span ranks."""
        size = self._trainer.num_generations
        if shares[0].mode == EVAL:
            size = getattr(self._trainer, "num_generations_eval", size)
        rows, hidden = (
            [row for share in shares for row in share.rows],
            [one for share in shares for one in share.hidden],
        )
        for at, row in enumerate(rows):
            group, place = divmod(at, size)
            group_id = digest(self._files.id, self._batches, group)
            ids = {"group_id": group_id, "rollout_id": f"{group_id}-{place:03}"}
            if shares[0].mode == EVAL:
                # Two problems may differ only in what the model does not see, and pass@k must not pool them.
                variants = self._variants[row["prompt_id"]]
                if (variant := variants.setdefault(hidden[at - place], len(variants) + 1)) > 1:
                    ids["prompt_variant"] = str(variant)
            yield ids | row
