"""The options of a checkpoint push, validated before any slow work starts."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hubpub.errors import InputError
from hubpub.flags import CheckpointFlags, PushCheckpointFlags
from hubpub.formats.text import readable
from hubpub.models.licence_ids import IDS
from hubpub.models.manifests.checksums import file_sha256
from hubpub.models.manifests.scores import HubBenchmark
from hubpub.privacy import secret_scan
from hubpub.privacy.hub_ids import is_well_formed
from hubpub.privacy.withheld import decisions_in
from hubpub.sources.checkpoints.discovery import Steps
from hubpub.targets.base import DEFAULT_BRANCH
from hubpub.wording import nearest

DTYPES = {"bfloat16": "BF16", "float16": "F16"}
OTHER_LICENCE = "other"
_LICENCE_LINK = re.compile(r"LICENSE(\.md)?|https://[^\s/@]+(/\S*)?")


@dataclass(frozen=True, kw_only=True)
class CheckpointOptions(CheckpointFlags):
    """How one checkpoint is released."""

    def __post_init__(self) -> None:
        decisions_in(self)
        ids = [("--base-model", self.base_model), *(("--dataset", name) for name in self.dataset)]
        licence = {"--license": self.license, "--license-name": self.license_name, "--license-link": self.license_link}
        on_hub = (("--hub-benchmark", text) for text in self.hub_benchmark)
        for flag, text in [*ids, ("--label", self.label), *licence.items(), *on_hub]:
            if text and secret_scan.holds_secret(text, with_home=flag == "--label"):
                raise InputError(f"{flag} holds a secret, and would be published. Give another value.")
        for flag, text in ids:
            if text is not None and not is_well_formed(text):
                raise InputError(f"{flag} {text}: not a Hub id. Give NS/NAME; a local path is of no use to others.")
        self._settle_licence()
        if (self.evaluated_as or self.baseline) and not self.evaluations:
            raise InputError("--evaluated-as and --baseline name models of the evaluations. Give --evaluations too.")
        if len({(one.dataset_id, one.task_id) for one in self.hub_benchmarks}) < len(self.hub_benchmarks):
            raise InputError("--hub-benchmark gives one of the Hub's tasks two scores. Leave one out.")
        if self.branches and isinstance(self, PushCheckpointFlags):
            _check_branches(self)
        if self.dtype is not None and self.dtype not in DTYPES:
            raise InputError(f"--dtype {self.dtype}: unknown. Give {' or '.join(DTYPES)}.")
        for flag, path in (("--license-file", self.license_file), ("--training-view", self.training_view)):
            with readable(path or Path()):
                if path and not path.is_file():
                    raise InputError(f"{flag} {path}: no such file. Check the path.")

    def _settle_licence(self) -> None:
        """Check the form of the licence options. Whether the Hub knows the id is for `licence.check`."""
        name = self.license_name and self.license_name.lower()
        licence = OTHER_LICENCE if self.license is None and name else self.license and self.license.lower()
        if licence is not None and not re.fullmatch(r"[a-z0-9][a-z0-9.+-]*", licence):
            raise InputError(f"--license {licence}: not a licence id of the Hub. {nearest(licence, IDS)}")
        if name is not None and not re.fullmatch(r"[a-z0-9.-]+", name):
            raise InputError(f"--license-name {name}: the Hub takes only letters, digits, - and ., as in acme-1.0.")
        if name and licence != OTHER_LICENCE:
            raise InputError(f"--license-name names a licence that has no id. Give it or --license {licence}.")
        if self.license_link is not None and not _LICENCE_LINK.fullmatch(self.license_link):
            raise InputError("--license-link: give an https URL with no login in it, or LICENSE for the repo's file.")
        object.__setattr__(self, "license", licence)
        object.__setattr__(self, "license_name", name)

    @cached_property
    def hub_benchmarks(self) -> list[HubBenchmark]:
        return list(map(HubBenchmark.parse, dict.fromkeys(self.hub_benchmark)))

    @cached_property
    def training_view_sha256(self) -> str | None:
        return file_sha256(self.training_view) if self.training_view else None


def _check_branches(flags: PushCheckpointFlags) -> None:
    if flags.to_dir is not None:
        raise InputError("--branches needs --repo-id: a folder has no branches.")
    if flags.layout == "root":
        raise InputError("--branches is for the checkpoints of a collection. Leave it out, or --layout root.")
    if flags.revision and flags.revision != DEFAULT_BRANCH:
        raise InputError(
            f"--branches cannot go with --revision, as a repo has one branch for a step, and it follows "
            f"{DEFAULT_BRANCH}. Leave one of them out."
        )


def parse_steps(steps: str | int | Iterable[int]) -> Steps:
    for word in ("all", "last", "best"):
        if steps == word:
            return word
    parts = str(steps).replace(",", " ").split() if isinstance(steps, str | int) else [str(step) for step in steps]
    if not parts or not all(re.fullmatch(r"[0-9]{1,18}", part) for part in parts):
        raise InputError(f"--steps {','.join(parts)}: give all, last, best, or a list such as 100,200.")
    return frozenset(map(int, parts))
