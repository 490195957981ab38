"""The model card's reward curves, with the released checkpoints marked."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from hubpub.models.manifests.collection import ROOT, Member
from hubpub.models.manifests.release import RecordedOpening, TrainingRecord
from hubpub.run import EVAL, TRAIN, Sketch
from hubpub.runtime.blob import Blob
from hubpub.wording import some

# The root's figure is one of that checkpoint's files, so the collection needs another.
ROOT_FIGURE, COLLECTION_FIGURE = "reward_curve.png", "reward_curves.png"
MOST_RUNS = 12

# A run's name, the curves to draw and the steps to mark.
Drawn = tuple[str, TrainingRecord, list[int]]


class _ReleasedRun(NamedTuple):
    # The released steps come first, so that a run sorts after the one that it was resumed from.
    steps: list[int]
    name: str
    record: TrainingRecord
    opening: RecordedOpening | None


def runs_of(members: Sequence[Member]) -> list[Drawn]:
    """The collection's runs that have curves. A resumed run's curves begin where it left its parent's."""
    runs = _runs(members)[:MOST_RUNS]
    return [(run.name, replace(_own_part(run, runs), chosen_by=None), run.steps) for run in runs]


def draw(runs: Sequence[Drawn]) -> Blob:
    from hubpub.render.comparison import comparison_png
    from hubpub.render.plots import SketchedLine, sketched_plots

    lines = [SketchedLine(name, {name: record.curves}, steps) for name, record, steps in runs]
    return Blob.of_bytes(comparison_png(sketched_plots(lines)))


def shown(members: Sequence[Member]) -> tuple[str, str] | None:
    """The card's one figure and its caption: the collection's, or else the root's."""
    runs, root = _runs(members), members[0].manifest
    if drawn := runs[:MOST_RUNS]:
        sentences = [
            _subject([run.record for run in drawn]),
            "A resumed run continues the curve of the run that it came from."
            if any(_own_part(run, drawn) is not run.record for run in drawn)
            else "",
            "Rings mark the collection's checkpoints." if len(members) > 1 else "The ring marks this checkpoint.",
            f"Only the first {MOST_RUNS} of {len(runs)} runs are drawn." if len(runs) > MOST_RUNS else "",
        ]
        return COLLECTION_FIGURE, " ".join(filter(None, sentences))
    if members[0].place == ROOT and ROOT_FIGURE in root.hashes and root.training and root.training.curves:
        which = "this checkpoint" if len(members) == 1 else "the checkpoint at the root"
        return ROOT_FIGURE, f"{_subject([root.training])} The ring marks {which}."
    return None


def _subject(records: Sequence[TrainingRecord]) -> str:
    parts = []
    for mode, name in ((TRAIN, "training"), (EVAL, "evaluation")):
        sketches = [record.curves[mode] for record in records if mode in record.curves]
        rewards = [sketch for sketch in sketches if not sketch.lacks_reward]
        if columns := dict.fromkeys(sketch.column for sketch in rewards or sketches):
            parts.append(f"{name} ({some(columns, 3)})")
    averaged = " Long curves are averaged over neighbouring steps." if any(record.samples for record in records) else ""
    return f"Scores by step, in {' and in '.join(parts)}.{averaged}"


def _runs(members: Sequence[Member]) -> list[_ReleasedRun]:
    runs = []
    for name, group in groupby((member for member in members if member.place != ROOT), lambda m: m.entry.run):
        released = list(group)
        steps, opening = [member.entry.step or 0 for member in released], released[-1].manifest.identity.opening
        if records := [record for member in released if (record := member.manifest.training) and record.curves]:
            runs.append(_ReleasedRun(steps, str(name), records[-1], opening))
    return runs


def _own_part(run: _ReleasedRun, runs: Sequence[_ReleasedRun]) -> TrainingRecord:
    """The run's record, without the start of its curves that an earlier run has too."""
    shared = [(_last_shared_step(run, other), other) for other in runs if other[:2] < run[:2]]
    step, parent = max(shared, key=lambda pair: pair[0], default=(0, run))
    if not step:
        return run.record
    curves = {}
    for mode, sketch in run.record.curves.items():
        # The parent's last point joins the two lines.
        joint = [pair for pair in _pairs(parent.record.curves.get(mode)) if _step(pair) <= step][-1:]
        own = [pair for pair in _pairs(sketch) if _step(pair) > step or not joint]
        curves[mode] = replace(sketch, text=" ".join(joint + own))
    return replace(run.record, curves=curves)


def _last_shared_step(run: _ReleasedRun, other: _ReleasedRun) -> int:
    """The step up to which two runs are one training, or 0."""
    # Runs with one seed may have the same first rewards, but not the same timings.
    if run.opening and other.opening and run.opening.digests != other.opening.digests:
        return 0
    ours, theirs = ({_step(pair): pair for pair in _logged(one.record)} for one in (run, other))
    common = sorted(ours.keys() & theirs.keys())
    parted = next((at for at, step in enumerate(common) if ours[step] != theirs[step]), len(common))
    if parted < 2:
        return 0
    if parted < len(common):
        return common[parted - 1]
    return min(_step(_pairs(one.record.curves[TRAIN])[-1]) for one in (run, other))


def _logged(record: TrainingRecord) -> list[str]:
    return record.samples.split() or _pairs(record.curves.get(TRAIN))


def _pairs(sketch: Sketch | None) -> list[str]:
    return sketch.text.split() if sketch else []


def _step(pair: str) -> int:
    return int(pair.partition(":")[0])
