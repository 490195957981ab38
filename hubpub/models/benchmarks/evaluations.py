"""The evaluations of a push, and what they add to each checkpoint's manifest."""

import os
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from hubpub.benchmark import MeanScore, mean_scores
from hubpub.errors import InputError
from hubpub.models.benchmarks.baseline import baseline_results
from hubpub.models.benchmarks.found import FoundResult, read_results
from hubpub.models.benchmarks.ties import CheckpointTies, Verdict
from hubpub.models.manifests.collection import Member
from hubpub.models.manifests.release import Manifest
from hubpub.models.manifests.scores import StoredBaseline, StoredResult, StoredScores
from hubpub.models.options import CheckpointOptions
from hubpub.models.state import read_repo
from hubpub.naming import digest
from hubpub.run import Reading
from hubpub.runtime.scratch import Scratch
from hubpub.sources.benchmarks.find import find_evaluations
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.targets.base import Target
from hubpub.wording import some

_SAY_WHICH = "If one is of this checkpoint all the same, push that checkpoint alone, with --evaluated-as MODEL."


class CheckpointEvaluations:
    """With `set_aside`, as in `sync`, a bad file goes there, and nothing is an error that a later pass may mend."""

    def __init__(
        self,
        options: CheckpointOptions,
        checkpoints: Sequence[Checkpoint],
        target: Target,
        scratch: Scratch,
        set_aside: Callable[[Path, InputError], None] | None = None,
    ) -> None:
        self._options, self._checkpoints, self._target, self._live = options, checkpoints, target, bool(set_aside)
        self._reading = Reading(skip_bad_lines=None)
        # By source, the name of its baseline.
        self._scored: dict[str, str | None] = {}
        self._ties: dict[Path, CheckpointTies] = {}
        self._set_aside, files = set_aside or _raise, []
        for path in map(Path, options.evaluations):
            try:
                if not self._live or os.path.exists(path):  # noqa: PTH110 (never raises)
                    files += find_evaluations([path], allow_none=self._live)
            except InputError as error:
                self._set_aside(path, error)
        self.results = read_results(files, self._reading, scratch, self._set_aside)
        if options.evaluated_as and len(checkpoints) > 1:
            raise InputError(
                f"--evaluated-as is for one checkpoint, and {len(checkpoints):,} were found. Pick one with --steps."
            )
        names = [("--baseline", options.baseline), *(("--evaluated-as", name) for name in options.evaluated_as)]
        for flag, name in () if self._live else names:
            if name and len({one.subject for one in self._called(name)}) != 1:
                raise InputError(
                    f"{flag} {name}: give one of the models that were evaluated: {_subjects(self.results)}."
                )

    @property
    def notes(self) -> list[str]:
        bases = some(dict.fromkeys(filter(None, self._scored.values())))
        scored = f"The card has the scores of {some(self._scored)}{bases and f', against {bases}'}."
        return [*self._reading.notes, *([scored] if self._scored else [])]

    def scores_of(self, checkpoint: Checkpoint) -> list[MeanScore]:
        """As far as can be told before its weights are read."""
        own = self._own(checkpoint, self._published, None)
        return mean_scores(found.result for found, verdict in own if not verdict.doubt)

    def check_any_match(self, checkpoints: Sequence[Checkpoint]) -> None:
        """Refuse before the weights are read. A baseline may come by itself, for scores that are published."""
        has_scores = any(member.manifest.benchmarks for member in self._published.values())
        if not has_scores and not any(map(self.scores_of, checkpoints)):
            raise self.no_match(checkpoints)

    def no_match(self, checkpoints: Sequence[Checkpoint]) -> InputError:
        sources = some(checkpoint.source for checkpoint in checkpoints)
        if not self.results:
            return InputError(" ".join([f"{some(self._options.evaluations)}: holds no score.", *self.notes]))
        return InputError(
            "\n".join(
                [
                    f"--evaluations: no result is known to be of {sources}. They are of: {_subjects(self.results)}.",
                    *self.notes,
                    f"Give this checkpoint's evaluations, or leave --evaluations out. {_SAY_WHICH}",
                ]
            )
        )

    def added_to(
        self,
        old: StoredScores,
        checkpoint: Checkpoint,
        manifest: Manifest,
        members: Mapping[str, Member],
        bases: Callable[[], list[str]],
    ) -> tuple[StoredScores, bool]:
        """`old` with the results of the checkpoint and of its base, and whether there were any."""
        verdicts = self._own(checkpoint, members, manifest)
        own = [(found, bool(verdict.release)) for found, verdict in verdicts if not verdict.doubt]
        if not (results := self._merged(old.results, own)):
            return old, False
        baseline, named = old.baseline, {found.id for found, _ in verdicts}
        others = [one for one in self.results if one.id not in named]
        if of_base := self._of_base(checkpoint, manifest, bases(), others, baseline):
            first = min(of_base, key=lambda one: one.subject)
            kept = baseline.results if baseline and (baseline.name, baseline.mark) == _name_and_mark(first) else []
            if baseline and not kept:
                self._reading.note(f"The baseline is now {first.subject}, in place of {baseline.name}.")
            baseline = StoredBaseline(*_name_and_mark(first), self._merged(kept, [(one, False) for one in of_base]))
        if own and not baseline:
            likely = _subjects(one for one in others if one.step is None)
            advice = (
                f"If it is among these, give --baseline MODEL: {likely}."
                if likely
                else "Evaluate it too, or give --baseline MODEL."
            )
            self._reading.note(f"No result is known to be of the base model, so the card shows no difference. {advice}")
        if own and not self._live:
            self._scored[checkpoint.source] = baseline.name if baseline else None
        return StoredScores(results, baseline, old.picks, old.on_hub), bool(own or of_base)

    @cached_property
    def _published(self) -> Mapping[str, Member]:
        with self._target.preview() as snapshot:
            return read_repo(snapshot).members

    def _called(self, name: str) -> list[FoundResult]:
        exact = [one for one in self.results if one.subject == name.rstrip("/")]
        return exact or [one for one in self.results if name in (one.logged.model, one.model.name)]

    def _own(
        self, checkpoint: Checkpoint, members: Mapping[str, Member], manifest: Manifest | None
    ) -> list[tuple[FoundResult, Verdict]]:
        """The results that name the checkpoint. `manifest` is its new one, once the weights are read."""
        if checkpoint.folder not in self._ties:
            self._ties[checkpoint.folder] = CheckpointTies(checkpoint, self.results, self._checkpoints, self._target)
        ties, own = self._ties[checkpoint.folder], []
        scored = (member for member in members.values() if member.manifest.benchmarks and ties.is_published_as(member))
        settled = {
            stored.id: Verdict(release=member if stored.is_of_release else None)
            for member in scored
            for stored in member.manifest.scores.results
        }
        stated = {found.id for name in self._options.evaluated_as for found in self._called(name)}
        for found in self.results:
            verdict = settled.get(found.id) or ties.verdict(found, members)
            if verdict and manifest and _is_of_other_weights(found, verdict, manifest):
                verdict = Verdict("it is of other weights that were published there")
            if found.id in stated:
                verdict = Verdict(release=verdict and verdict.release)
            if verdict and verdict.doubt:
                self._reading.note(f"{found.subject} is not taken for {checkpoint.source}: {verdict.doubt}.")
            own += [(found, verdict)] if verdict else []
        return own

    def _of_base(
        self,
        checkpoint: Checkpoint,
        manifest: Manifest,
        recorded: list[str],
        others: Sequence[FoundResult],
        old: StoredBaseline | None,
    ) -> list[FoundResult]:
        if name := self._options.baseline:
            if (called := self._called(name)) and not {one.id for one in called} <= {one.id for one in others}:
                raise InputError(f"--baseline {shlex.quote(name)}: that is {checkpoint.source} itself. Give its base.")
            return called
        logged = manifest.training.source_model if manifest.training else None
        bases = filter(None, [manifest.base_model, *recorded, logged])
        # What --baseline said at an earlier push still holds.
        known = [one for one in others if old and (old.name, old.mark) == _name_and_mark(one)]
        return known or baseline_results(list(bases), checkpoint.folder, others)

    def _merged(self, old: Iterable[StoredResult], new: Sequence[tuple[FoundResult, bool]]) -> list[StoredResult]:
        """A repeated evaluation stays beside the first. With --replace, a task keeps only the results of this push."""
        replaced = {found.result.task for found, _ in new} if self._options.replace and not self._live else set()
        results = {stored.id: stored for stored in old if stored.result.task not in replaced}
        for found, is_of_release in new:
            known = results.get(found.id)
            is_same = known and known.result.scores == found.result.scores
            if known and not is_same:
                self._reading.note(
                    f"{found.file} now has other scores on {found.result.task}, which replace its old ones."
                )
            by_problem = known.by_problem if known and is_same else {}
            try:
                # The harness may have been writing its samples at the last push.
                by_problem = (
                    by_problem if known and is_same and known.has_all_problems else found.by_problem or by_problem
                )
            except InputError as error:
                self._set_aside(found.file, error)
            results[found.id] = StoredResult(found.id, found.result, by_problem, is_of_release)
        repeats = Counter(stored.result.conditions for stored in results.values())
        if new and not self._live and (tasks := sorted({key.task for key, number in repeats.items() if number > 1})):
            self._reading.note(
                f"{new[0][0].subject} was evaluated more than once on {some(tasks)}, and the card shows the mean. "
                "To keep one result, give only that, with --replace."
            )
        return sorted(results.values(), key=lambda stored: (stored.result.task, stored.id))


def _name_and_mark(found: FoundResult) -> tuple[str, str]:
    """The mark is too short to confirm a guess at the path."""
    name = "@".join(filter(None, [found.model.name or "baseline", found.model.revision]))
    return name, "" if name == found.subject else digest(found.subject)[:4]


def _is_of_other_weights(found: FoundResult, verdict: Verdict, manifest: Manifest) -> bool:
    if verdict.release and verdict.release.manifest.weight_hashes != manifest.weight_hashes:
        return True
    return (manifest.former_results or {}).get(found.id, manifest.source_mark) != manifest.source_mark


def _subjects(results: Iterable[FoundResult]) -> str:
    return some((Path(subject) for subject in sorted({one.subject for one in results})), 20)


def _raise(_: Path, error: InputError) -> None:
    raise error
