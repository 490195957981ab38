"""The options of a push, checked before any long work."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats.text import readable
from hubpub.models.manifests.checksums import file_sha256
from hubpub.privacy import secret_scan
from hubpub.privacy.hub_ids import is_well_formed
from hubpub.runtime.arguments import PathArg, several
from hubpub.sources.checkpoints.discovery import Steps

DTYPES = {"bfloat16": "BF16", "float16": "F16"}


@dataclass(frozen=True, kw_only=True)
class CheckpointOptions:
    """How one checkpoint is released."""

    base_model: str | None = None
    license: str | None = None
    license_file: Path | None = None
    datasets: tuple[str, ...] = ()
    label: str | None = None
    dtype: str | None = None
    include: tuple[str, ...] = ()
    compare_to: Path | None = None
    training_view: Path | None = None
    allow_non_finite: bool = False
    replace: bool = False

    def __post_init__(self) -> None:
        ids = [("--base-model", self.base_model), *(("--dataset", name) for name in self.datasets)]
        for flag, text in [*ids, ("--label", self.label), ("--license", self.license)]:
            if text and secret_scan.holds_secret(text):
                raise InputError(f"{flag} holds a secret, and would be published. Give another value.")
        for flag, text in ids:
            if text is not None and not is_well_formed(text):
                raise InputError(f"{flag} {text}: not a Hub id. Give NS/NAME; a local path is of no use to others.")
        if self.license is not None and not re.fullmatch(r"[a-z0-9][a-z0-9.+-]*", self.license):
            raise InputError(
                f"--license {self.license}: not a licence id of the Hub. Give one such as apache-2.0 or mit, "
                "or `other` with --license-file."
            )
        if self.dtype is not None and self.dtype not in DTYPES:
            raise InputError(f"--dtype {self.dtype}: unknown. Give {' or '.join(DTYPES)}.")
        for flag, path in (("--license-file", self.license_file), ("--training-view", self.training_view)):
            with readable(path or Path()):
                if path and not path.is_file():
                    raise InputError(f"{flag} {path}: no such file. Check the path.")

    @cached_property
    def training_view_sha256(self) -> str | None:
        return file_sha256(self.training_view) if self.training_view else None


def make_options(
    *,
    base_model: str | None = None,
    license: str | None = None,
    license_file: PathArg | None = None,
    dataset: str | Iterable[str] = (),
    label: str | None = None,
    dtype: str | None = None,
    include: str | Iterable[str] = (),
    compare_to: PathArg | None = None,
    training_view: PathArg | None = None,
    allow_non_finite: bool = False,
    replace: bool = False,
) -> CheckpointOptions:
    """Options from values named and typed as in `push_checkpoint`."""
    return CheckpointOptions(
        base_model=base_model,
        license=license and license.lower(),
        license_file=None if license_file is None else Path(license_file),
        datasets=tuple(map(str, several(dataset))),
        label=label,
        dtype=dtype,
        include=tuple(map(str, several(include))),
        compare_to=None if compare_to is None else Path(compare_to),
        training_view=None if training_view is None else Path(training_view),
        allow_non_finite=allow_non_finite,
        replace=replace,
    )


def parse_steps(steps: str | int | Iterable[int]) -> Steps:
    for word in ("all", "last", "best"):
        if steps == word:
            return word
    parts = str(steps).replace(",", " ").split() if isinstance(steps, str | int) else [str(step) for step in steps]
    if not parts or not all(re.fullmatch(r"[0-9]{1,18}", part) for part in parts):
        raise InputError(f"--steps {steps}: give all, last, best, or a list such as 100,200.")
    return frozenset(map(int, parts))
