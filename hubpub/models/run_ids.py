"""Decide which run of a collection each checkpoint belongs to, so that one training never joins another."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from hubpub.models.incoming import IncomingCheckpoint
from hubpub.models.manifests.collection import place_of, run_and_step
from hubpub.models.manifests.release import RecordedOpening
from hubpub.models.state import ModelRepo
from hubpub.naming import longer_names
from hubpub.sources.checkpoints.checkpoint import Checkpoint
from hubpub.sources.run_names import owners_name
from hubpub.targets.planner import Replace


def run_ids(checkpoints: Sequence[IncomingCheckpoint], repo: ModelRepo) -> dict[IncomingCheckpoint, str]:
    """Each checkpoint's run. Removed checkpoints count as published ones, so that they return under no other id."""
    runs = _Runs(checkpoints, repo)
    for incoming in checkpoints:
        runs.recognise(incoming)
    for incoming in sorted((incoming for incoming in checkpoints if incoming not in runs.chosen), key=_turn):
        runs.add(incoming, runs.with_same_opening(incoming) or runs.without_match(incoming), incoming.opening)
    return runs.chosen


def _turn(incoming: IncomingCheckpoint) -> tuple[bool, float]:
    """A folder's newest training gets a free name, as in the dataset. Saves with no state follow earlier ones."""
    return (False, -incoming.saved_at) if incoming.state_opening else (True, incoming.saved_at)


class _Runs:
    def __init__(self, checkpoints: Sequence[IncomingCheckpoint], repo: ModelRepo) -> None:
        self.chosen: dict[IncomingCheckpoint, str] = {}
        self._published = repo.identities
        self._replacing = [incoming for incoming in checkpoints if incoming.replace is Replace.ALWAYS]
        # For each run, its checkpoints' openings, earliest step first.
        self._openings: dict[str, list[RecordedOpening]] = {}
        # The folders of this push that have a checkpoint in each run.
        self._folders: dict[str, set[Path]] = defaultdict(set)
        self._recognised: set[str] = set()
        for place in sorted(self._published, key=run_and_step):
            openings = self._openings.setdefault(run_and_step(place)[0], [])
            openings += filter(None, [self._published[place].opening])

    def add(self, incoming: IncomingCheckpoint, run: str, opening: RecordedOpening | None) -> None:
        self.chosen[incoming] = run
        self._folders[run].add(incoming.checkpoint.run_folder)
        self._openings.setdefault(run, []).extend(filter(None, [opening]))

    def recognise(self, incoming: IncomingCheckpoint) -> None:
        """A checkpoint that is published stays in its run, whatever its folder's logs say by now."""
        for run in self._candidates(incoming.checkpoint):
            place = place_of(run, incoming.checkpoint.step or 0)
            published = self._published.get(place)
            if published and published.fingerprint == incoming.fingerprint and place not in self._recognised:
                self._recognised.add(place)
                self.add(incoming, run, published.opening or incoming.state_opening)
                return

    def with_same_opening(self, incoming: IncomingCheckpoint) -> str | None:
        checkpoint, opening = incoming.checkpoint, incoming.opening
        for run in self._candidates(checkpoint) if opening else ():
            # Namesakes that resumed from one parent have the same opening.
            is_free = run == checkpoint.run or checkpoint.run_folder in (self._folders[run] or {checkpoint.run_folder})
            if is_free and any(opening and opening.digests == other.digests for other in self._openings[run]):
                return run
        return None

    def without_match(self, incoming: IncomingCheckpoint) -> str:
        """The run that the checkpoint's folder suggests, unless that is provably another training."""
        checkpoint, opening = incoming.checkpoint, incoming.opening
        likely = checkpoint.run if incoming.state_opening else self._run_of_folder(incoming)
        for run in (likely, checkpoint.run):
            # Only the first opening counts, since a resume may start its log afresh.
            if not opening or not any(map(opening.rules_out, self._openings.get(run, [])[:1])):
                return run
            # With --replace, a training takes over the run whose steps it would overwrite.
            steps = (other.checkpoint.step or 0 for other in self._replacing if other.opening == opening)
            if any(place_of(run, step) in self._published for step in steps):
                return run
        assert opening
        return f"{checkpoint.run}-{opening.digests.suffix}"

    def _run_of_folder(self, incoming: IncomingCheckpoint) -> str:
        """The run of the folder's previous save, or else a name that the folder's run is published under."""
        checkpoint = incoming.checkpoint
        siblings = [
            other
            for other in self.chosen
            if (other.checkpoint.run, other.checkpoint.run_folder) == (checkpoint.run, checkpoint.run_folder)
        ]
        if earlier := [other for other in siblings if other.saved_at <= incoming.saved_at]:
            return self.chosen[max(earlier, key=lambda other: other.saved_at)]
        taken = [name for name in checkpoint.names if checkpoint.run_folder in self._folders[name]]
        longer = [name for name in checkpoint.names if name in self._openings and name.endswith(f"-{checkpoint.run}")]
        return [*taken, *longer, checkpoint.run][0]

    def _candidates(self, checkpoint: Checkpoint) -> list[str]:
        """The runs whose id the checkpoint could have been given by some push, the likeliest first."""
        names = [checkpoint.run]
        if checkpoint.names:
            names += reversed([*checkpoint.names, *longer_names(checkpoint.names[0], checkpoint.run_folder)])
            names += owners_name(checkpoint.run_folder)
        runs = []
        for name in dict.fromkeys(names):
            runs += [name] if name in self._openings else []
            runs += [run for run in self._openings if run.startswith(name) and self._is_retraining(run, name)]
        return runs

    def _is_retraining(self, run: str, name: str) -> bool:
        return any(run == f"{name}-{opening.digests.suffix}" for opening in self._openings[run])
