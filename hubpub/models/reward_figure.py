"""The model card's reward curves, with the released checkpoints marked."""

from collections.abc import Sequence
from itertools import groupby

from hubpub.models.manifests.collection import ROOT, Member
from hubpub.models.manifests.release import TrainingRecord
from hubpub.run import EVAL, TRAIN
from hubpub.runtime.blob import Blob

# The root's figure is one of that checkpoint's files, so the collection needs another.
ROOT_FIGURE, COLLECTION_FIGURE = "reward_curve.png", "reward_curves.png"
MOST_RUNS = 12


def runs_of(members: Sequence[Member]) -> list[tuple[str, TrainingRecord, list[int]]]:
    """For each run of the collection that has curves: its name, its last record and its released steps."""
    runs = []
    for name, group in groupby((member for member in members if member.place != ROOT), lambda m: m.entry.run):
        released = list(group)
        if records := [record for member in released if (record := member.manifest.training) and record.curves]:
            runs.append((str(name), records[-1], [member.entry.step or 0 for member in released]))
    return runs[:MOST_RUNS]


def draw(runs: Sequence[tuple[str, TrainingRecord, list[int]]]) -> Blob:
    from hubpub.metrics.sketches import points_of
    from hubpub.render import comparison

    is_loss = all(sketch.is_loss for _, record, _ in runs for sketch in record.curves.values())
    plots = []
    for mode in (TRAIN, EVAL):
        sketches = [record.curves.get(mode) for _, record, _ in runs]
        lines = [
            comparison.Line(name, [points_of(sketch)] if sketch and sketch.is_loss == is_loss else [], steps)
            for (name, _, steps), sketch in zip(runs, sketches, strict=True)
        ]
        if any(line.chains for line in lines):
            plots.append(comparison.Plot(f"{mode.capitalize()} {'loss' if is_loss else 'reward'}", lines))
    return Blob.of_bytes(comparison.draw_comparison(plots)[0])
