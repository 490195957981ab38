"""What a comparison's figure shows, and the caption that says so."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from hubpub.metrics.sketches import Points, points_of, quantity_of
from hubpub.metrics.steps import reached_by_most
from hubpub.run import EVAL, TRAIN, Sketch
from hubpub.wording import some

# With fewer chains, the t interval is so wide that bands would fill the plot.
FEWEST_FOR_BAND = 5


@dataclass(frozen=True)
class Line:
    """One group in one panel, with its curves by chain. It has none where the group lacks the metric."""

    label: str
    # Those that make its mean.
    chains: Mapping[str, Points]
    # Those that ended before the compared step.
    short: Mapping[str, Points]
    # Steps to single out, such as those of released checkpoints.
    marks: Sequence[int] = ()


@dataclass(frozen=True)
class Plot:
    name: str
    lines: Sequence[Line]
    # Levels to compare with, by their labels.
    references: Mapping[str, float] = field(default_factory=dict)
    # A second line for the title.
    subtitle: str = ""


@dataclass(frozen=True)
class SketchedLine:
    label: str
    # By chain and mode.
    chains: Mapping[str, Mapping[str, Sketch]]
    marks: Sequence[int] = ()


def line_at(step: float, label: str, curves: Mapping[str, Points], marks: Sequence[int] = ()) -> Line:
    """A group that ended before the compared step still has a mean, as far as most of its chains got."""
    ends = {chain_id: int(steps[-1]) for chain_id, (steps, _) in curves.items()}
    if ends and max(ends.values()) < step:
        step = reached_by_most(ends.values())
    short = {chain_id: curve for chain_id, curve in curves.items() if ends[chain_id] < step}
    return Line(label, {chain_id: curve for chain_id, curve in curves.items() if chain_id not in short}, short, marks)


def sketched_plots(lines: Sequence[SketchedLine]) -> list[Plot]:
    """A panel for each mode: of the reward, or else of what most chains have."""
    plots = []
    for mode in (TRAIN, EVAL):
        sketches = [{chain_id: one[mode] for chain_id, one in line.chains.items() if mode in one} for line in lines]
        if not (quantities := Counter(quantity_of(one) for by_chain in sketches for one in by_chain.values())):
            continue
        shown = "reward" if "reward" in quantities else quantities.most_common(1)[0][0]
        curves = [{key: points_of(one) for key, one in own.items() if quantity_of(one) == shown} for own in sketches]
        step = reached_by_most(int(steps[-1]) for by_chain in curves for steps, _ in by_chain.values())
        drawn = [line_at(step, line.label, own, line.marks) for line, own in zip(lines, curves, strict=True)]
        plots.append(Plot(f"{mode.capitalize()} {shown}", drawn))
    return plots


def caption_of(plots: Sequence[Plot]) -> str:
    """What the lines and bands are."""
    lines = [line for plot in plots for line in plot.lines]
    sizes = [len(line.chains) for line in lines if line.chains]
    counts = f"{max(sizes)}" if min(sizes) == max(sizes) else f"{min(sizes)} to {max(sizes)}"
    short = dict.fromkeys(chain_id for line in lines for chain_id in line.short)
    sentences = ["Each line is one run." if max(sizes) == 1 else f"Each thick line is the mean of {counts} runs."]
    if any(len({steps[-1] for steps, _ in line.chains.values()}) > 1 for line in lines):
        sentences.append("It ends where the first of them does.")
    if any(1 < size < FEWEST_FOR_BAND for size in sizes):
        sentences.append("Thin lines are single runs.")
    if max(sizes) >= FEWEST_FOR_BAND:
        sentences.append("A band is the 95% Student's t interval over a group's runs.")
    if short:
        sentences.append(f"A cross ends each run that stopped early, and is left out of its mean: {some(short)}.")
    return " ".join(sentences)
