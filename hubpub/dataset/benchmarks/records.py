"""A benchmark's result, as the index and a model's `evaluations.json` hold it."""

from typing import Any

from msgspec import Struct

from hubpub.benchmark import TaskResult
from hubpub.dataset import layout
from hubpub.privacy.drops import Drop
from hubpub.runtime.ordering import natural_order


class SamplesRecord(Struct, frozen=True, omit_defaults=True):
    # The size and the digest of each.
    row_groups: list[tuple[int, str]]
    kinds: dict[str, str]
    with_text: bool = False
    # The drops that took something from them.
    dropped: list[Drop] = []
    # The least and the greatest value of that column, for `class_labels.py`.
    repeat: tuple[int, int] = (0, 0)

    @property
    def rows(self) -> int:
        return sum(rows for rows, _ in self.row_groups)


class ResultRecord(Struct, frozen=True, omit_defaults=True):
    """One evaluation of one model on one task."""

    id: str
    model: str
    result: TaskResult
    revision: str | None = None
    run_id: str | None = None
    step: int | None = None
    samples: SamplesRecord | None = None
    # The rest is for `ties.py`.
    is_run_given: bool = False
    folder_marks: tuple[str, ...] = ()
    name_depth: int = 0
    path_mark: str = ""
    # It is of the run that its folder names, once that is in the repo.
    is_of_folder: bool = False
    looks_trained: bool = False
    # How its training began, by the checkpoint's own state. That is evidence.
    opening: tuple[str, str] | None = None
    weights_mark: str | None = None
    # How its run began, so that it is not taken for a training that later gets the run's id.
    run_opening: tuple[str, str] | None = None

    @property
    def subject(self) -> tuple[object, ...]:
        """Equal for all results of the same weights."""
        is_placed = self.run_id and self.step is not None
        return (self.run_id, self.step) if is_placed else (self.model, self.revision, self.run_id, self.step)

    @property
    def label(self) -> str:
        return f"{self.model} at {self.revision}" if self.revision else self.model

    @property
    def order(self) -> tuple[Any, ...]:
        step = -1 if self.step is None else self.step
        return natural_order(self.run_id or ""), step, natural_order(self.label), self.result.task, self.id

    @property
    def folder(self) -> str:
        return layout.model_folder(self.model, self.revision, self.run_id, self.step)
