"""A checkpoint that was found and not yet read."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from hubpub.sources.checkpoints.converters import Converter, RawLayout
from hubpub.sources.checkpoints.gcs import Mirror
from hubpub.sources.checkpoints.save import Save


@dataclass(frozen=True)
class Checkpoint:
    # Where the weights are, or should be.
    folder: Path
    run: str
    step: int | None
    # The real path of the folder that names the run.
    run_folder: Path
    # The run's plain name, and longer ones that tell it from namesakes. Empty if the user or lineage.json gave the id.
    names: tuple[str, ...] = ()
    # None for a model that is not in a step folder and records no step.
    save: Save | None = None
    # True if the weights are not safetensors. `converter` is then set if their format is known.
    is_raw: bool = False
    converter: Converter | None = None
    mirror: Mirror | None = None
    # The raw checkpoint that this one was prepared from.
    origin: "Checkpoint | None" = None

    @property
    def home(self) -> Path:
        """The trainer's folder for the step: `folder` itself, or one above it such as verl's global_step_N."""
        return self.save.folder if self.save else self.folder

    @property
    def raw_layout(self) -> RawLayout | None:
        """The format of the weights, if they are raw and hubpub converts them itself."""
        return self.converter.layout if self.converter else None

    @property
    def is_in_step_folder(self) -> bool:
        return self.save is not None and not self.save.is_final

    @property
    def source(self) -> str:
        """The path or gs:// URL as the user knows it. Use it in messages, never in a published file."""
        return self.origin.source if self.origin else self.in_users_terms(str(self.folder))

    def in_users_terms(self, message: str) -> str:
        return self.mirror.in_users_terms(message) if self.mirror else message

    def prepared_in(self, folder: Path) -> Self:
        """A checkpoint with the same run and step, whose weights are the converted ones in `folder`."""
        return replace(self, folder=folder, save=None, is_raw=False, converter=None, mirror=None, origin=self)
