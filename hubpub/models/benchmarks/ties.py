"""Decide whether a result is of a checkpoint. No harness records the weights, so in doubt it is not."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from hubpub.errors import InputError
from hubpub.models.benchmarks.found import FoundResult
from hubpub.models.manifests.collection import ROOT, Member
from hubpub.models.manifests.release import RELEASE, Manifest, RecordedOpening, convert
from hubpub.naming import longer_names
from hubpub.sources.benchmarks.evaluated_model import may_hold_other_weights
from hubpub.sources.checkpoints import fingerprint
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.checkpoints.discovery import checkpoint_in
from hubpub.sources.checkpoints.lora_base import holds_lora_base
from hubpub.sources.folders import json_object, newest_change
from hubpub.targets.base import DEFAULT_BRANCH, Target

# Many runs have such a name, and only the folder above tells which.
_COMMON_NAME = re.compile(r"(seed|run|trial|exp|version|[sv]|outputs?|out|results)?[-_=]?\d*")


class Verdict(NamedTuple):
    # Why the result is not taken, although it names the checkpoint.
    doubt: str | None = None
    # The published checkpoint that was evaluated, where that was not the source.
    release: Member | None = None


class CheckpointTies:
    """`results` and `checkpoints` are all that the push has found, since any may be a namesake."""

    def __init__(
        self, checkpoint: Checkpoint, results: Sequence[FoundResult], checkpoints: Sequence[Checkpoint], target: Target
    ) -> None:
        self._checkpoint, self._results, self._checkpoints, self._target = checkpoint, results, checkpoints, target
        self._names = _run_names(checkpoint)
        self._folders = {checkpoint.folder.resolve(), *([checkpoint.home.resolve()] * checkpoint.is_in_step_folder)}
        self._by_subject: dict[object, Verdict | None] = {}

    def verdict(self, found: FoundResult, members: Mapping[str, Member]) -> Verdict | None:
        """None if nothing suggests that the result is of this checkpoint."""
        if found.logged.step not in (None, self._checkpoint.step):
            return None
        repo_id = self._target.repo_id
        if repo_id and (found.logged.model or "").lower() == repo_id.lower() and not found.model.folder:
            return self._of_own_repo(found, members)
        if (key := (found.subject, found.file)) not in self._by_subject:
            self._by_subject[key] = self._of_source(found)
        verdict = self._by_subject[key]
        if verdict and not found.model.folder and any(map(self._is_other_training, members.values())):
            return Verdict(verdict.doubt or "the repo has another training of that name")
        return verdict

    def is_published_as(self, member: Member) -> bool:
        identity, training = member.manifest.identity, member.manifest.training
        step = member.entry.step if member.place != ROOT else training.step if training else None
        return (identity.fingerprint, identity.weights_sample) == self._identity and step == self._checkpoint.step

    def _is_other_training(self, member: Member) -> bool:
        run = member.entry.run or (member.manifest.training.run if member.manifest.training else None)
        opening = member.manifest.identity.opening
        return bool(run == self._checkpoint.run and opening and self._opening and opening.rules_out(self._opening))

    @cached_property
    def _opening(self) -> RecordedOpening | None:
        opening = fingerprint.state_opening(self._checkpoint)
        return RecordedOpening(*opening, "trainer_state") if opening else None

    @cached_property
    def _identity(self) -> tuple[str, str | None] | None:
        with suppress(InputError):
            return fingerprint.fingerprint(self._checkpoint), fingerprint.weights_sample(self._checkpoint)
        return None

    @cached_property
    def _saved_at(self) -> float:
        return 0 if self._checkpoint.mirror else fingerprint.saved_at(self._checkpoint)

    def _of_own_repo(self, found: FoundResult, members: Mapping[str, Member]) -> Verdict | None:
        revision, place = found.model.revision or DEFAULT_BRANCH, (found.logged.subfolder or ROOT).strip("/")
        published = [member for member in members.values() if self.is_published_as(member)]
        for member in published:
            is_on_branch = (revision, place) == (member.manifest.branch, ROOT)
            if is_on_branch or (revision, place) == (self._target.revision or DEFAULT_BRANCH, member.place):
                was_replaced = isinstance(member.manifest.former_results, dict)
                return Verdict("the repo has had other weights there" if was_replaced else None, member)
        if any(revision == member.manifest.branch for member in members.values()):
            return None
        return next(
            (Verdict("that revision may hold other weights", one) for one in published if one.place == place), None
        )

    def _release_in(self, folder: Path) -> Member | None:
        """The checkpoint as hubpub released it, if the folder is a --to-dir or a download of that."""
        with suppress(InputError):
            member = Member(ROOT, convert(json_object(folder / RELEASE), Manifest, RELEASE), "")
            return member if member.manifest.is_by_hubpub and self.is_published_as(member) else None
        return None

    def _of_source(self, found: FoundResult) -> Verdict | None:
        checkpoint, model = self._checkpoint, found.model
        if model.folder and model.folder.resolve() in self._folders:
            return Verdict(self._saved_since(found))
        if model.folder and (release := self._release_in(model.folder)):
            is_newer = newest_change(model.folder / name for name in release.manifest.weight_hashes) > found.latest_save
            return Verdict("the weights there are newer than the evaluation" if is_newer else None, release)
        if checkpoint.step is None or found.step != checkpoint.step:
            return None
        if found.logged.run_id:
            return Verdict(self._stated_runs_doubt()) if found.logged.run_id == checkpoint.run else None
        if not (names := _evaluated_run(found)) or not {checkpoint.run, self._names[0]} & set(names):
            return None
        if may_hold_other_weights(model) or (model.folder and holds_lora_base(model.folder)):
            return Verdict("that folder may hold other weights of the step")
        if model.opening and self._opening and model.opening != self._opening.digests:
            return Verdict("it is of another training")
        if model.folder:
            return Verdict(self._other_folders_doubt(model.folder) or self._saved_since(found))
        # The path may lead into this very run, to a merged copy that is gone.
        is_here = len(names) > 1 and _shared_depth(names, self._names) == len(names)
        return Verdict(self._namesakes_doubt(found, names) or (self._saved_since(found) if is_here else None))

    def _saved_since(self, found: FoundResult) -> str | None:
        folder, times = found.model.folder, [self._saved_at]
        if folder and folder.is_symlink():
            # Such as `last`, which may have led to another step.
            times.append(folder.lstat().st_mtime)
        is_newer = max(times) > found.latest_save
        return "the checkpoint's files are newer than the evaluation" if is_newer else None

    def _other_folders_doubt(self, folder: Path) -> str | None:
        checkpoint, other = self._checkpoint, checkpoint_in(folder, None)
        if (are_alike := fingerprint.samples_agree(checkpoint, other)) is False:
            return "that folder holds other weights"
        is_copy = are_alike and self._identity and self._identity[0] == fingerprint.fingerprint(other)
        return None if other.run_folder == checkpoint.run_folder or is_copy else "it is in another run's folder"

    def _stated_runs_doubt(self) -> str | None:
        checkpoint = self._checkpoint
        is_shared = any(
            one.run == checkpoint.run and one.run_folder != checkpoint.run_folder for one in self._checkpoints
        )
        return "several runs have that name" if is_shared else None

    def _namesakes_doubt(self, found: FoundResult, names: Sequence[str]) -> str | None:
        """The evaluated folder is not on this machine, so only the paths can be compared."""
        ours, depth = self._names, _shared_depth(names, self._names)
        evaluated = {_evaluated_run(one) for one in self._results if not one.logged.run_id}
        is_rivalled = any(
            _shared_depth(other, ours) >= max(depth, 1) and _shared_depth(other, names) < min(len(other), len(names))
            for other in evaluated
        )
        saved = {_run_names(one) for one in self._checkpoints if one.run_folder != self._checkpoint.run_folder}
        is_rivalled |= any(_shared_depth(other, names) >= max(depth, 1) for other in saved)
        if 0 < depth < min(len(names), len(ours)):
            # As in grpo/seed1 and rloo/seed1, or outputs/grpo/math and outputs/rloo/math.
            theirs, own = _folder_names(names), _folder_names(ours)
            beside = self._checkpoint.run_folder.parents[depth].joinpath(*reversed(theirs[: depth + 1]))
            is_common = depth == 1 and bool(_COMMON_NAME.fullmatch(own[0]))
            is_sibling = len(theirs) > depth + 1 and theirs[depth + 1 : depth + 2] == own[depth + 1 : depth + 2]
            is_rivalled |= is_common or is_sibling or beside.is_dir()
        return "it may be of another run of that name" if is_rivalled else None


def _evaluated_run(found: FoundResult) -> tuple[str, ...]:
    """A table may give the run's folder as the model, and the step apart."""
    return found.model.run_names or (found.model.names if found.logged.step is not None else ())


def _run_names(checkpoint: Checkpoint) -> tuple[str, ...]:
    """By its folder, even if the user gave it another id."""
    if checkpoint.mirror and checkpoint.names:
        return checkpoint.names
    return tuple(longer_names(checkpoint.run_folder.name, checkpoint.run_folder))


def _shared_depth(names: Sequence[str], others: Sequence[str]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(names, others, strict=False))))


def _folder_names(names: Sequence[str]) -> list[str]:
    """Undo `longer_names`: the run's folder, and then those above it."""
    return [longer.removesuffix(f"-{name}") for name, longer in zip(["", *names], names, strict=False)]
