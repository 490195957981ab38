"""The model card's reward curves, with the released checkpoints marked."""

from collections.abc import Sequence
from itertools import groupby

from hubpub.models.manifests.collection import ROOT, Member
from hubpub.models.manifests.release import TrainingRecord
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
    from hubpub.render.comparison import comparison_png
    from hubpub.render.plots import SketchedLine, sketched_plots

    lines = [SketchedLine(name, {name: record.curves}, steps) for name, record, steps in runs]
    return Blob.of_bytes(comparison_png(sketched_plots(lines)))
