"""The options that apply to each evaluation of a push, checked before any work."""

from dataclasses import dataclass

from hubpub.dataset import layout
from hubpub.dataset.options import ScreeningOptions, run_at_step
from hubpub.flags import EvaluationFlags
from hubpub.render.card import check_card_text


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions(ScreeningOptions, EvaluationFlags):
    def __post_init__(self) -> None:
        super().__post_init__()
        check_card_text("--model", self.model)
        check_card_text("--run", self.run)
        if (run_id := self.run_and_step[0]) is not None:
            layout.check_name(run_id, "id", "--run")

    @property
    def run_and_step(self) -> tuple[str | None, int | None]:
        return (None, None) if self.run is None else run_at_step(self.run, "--run")
