"""The list of trainers, trackers and harnesses, and which of them owns a given file, run or step folder."""

from functools import cache
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats import events
from hubpub.run import Reading, Row
from hubpub.sources.benchmarks.harness import Harness
from hubpub.sources.checkpoints.converters import COMMON_CONVERTERS, Converter
from hubpub.sources.checkpoints.save import Save
from hubpub.sources.harnesses.inspect_ai import Inspect
from hubpub.sources.harnesses.lighteval.harness import Lighteval
from hubpub.sources.harnesses.lm_eval.harness import LmEval
from hubpub.sources.harnesses.table import ScoreTable
from hubpub.sources.harnesses.verifiers import Verifiers
from hubpub.sources.harnesses.verifiers_traces import VerifiersTraces
from hubpub.sources.reader import Reader, Trainer
from hubpub.sources.roles import Role, RunFiles
from hubpub.sources.trackers import tensorboard, trackio, wandb
from hubpub.sources.trainers import areal, easyr1, openrlhf, plain, skyrl, slime, table
from hubpub.sources.trainers.nemo_rl.trainer import NemoRl
from hubpub.sources.trainers.prime_rl.trainer import PrimeRl
from hubpub.sources.trainers.swift.trainer import Swift
from hubpub.sources.trainers.trl.settings import pickled_arguments
from hubpub.sources.trainers.trl.trainer import Trl
from hubpub.sources.trainers.verl.trainer import Verl

# Order matters: a run is read by the first reader that claimed any of its files. For example, ms-swift comes before TRL
# because an ms-swift folder has the Trainer's files too.
READERS: tuple[Reader, ...] = (
    plain.Plain(),
    Swift(),
    Trl(),
    areal.Areal(),
    easyr1.EasyR1(),
    Verl(),
    NemoRl(),
    PrimeRl(),
    skyrl.SkyRl(),
    slime.Slime(),
    openrlhf.OpenRlhf(),
    tensorboard.TensorBoard(),
    wandb.Wandb(),
    trackio.Trackio(),
    table.AnyTable(),
)

HARNESSES: tuple[Harness, ...] = (Lighteval(), LmEval(), Inspect(), Verifiers(), VerifiersTraces(), ScoreTable())


def harness_of(path: Path, *, named: bool) -> Harness | None:
    return next((harness for harness in HARNESSES if harness.claim(path, named)), None)


def formats() -> list[str]:
    return [reader.name for reader in READERS]


def trainers() -> list[Trainer]:
    return [reader for reader in READERS if isinstance(reader, Trainer)]


def converters() -> list[Converter]:
    return [*(converter for trainer in trainers() for converter in trainer.converters), *COMMON_CONVERTERS]


def reader_named(format: str) -> Reader:
    for reader in READERS:
        if reader.name == format:
            return reader
    raise InputError(f"--format {format} is not known. Choose one of: {', '.join(formats())}.")


def claim(path: Path, chosen: Reader | None, *, named: bool) -> Role | None:
    """The first certain role that a reader gives the file, or else the first. --format names `chosen`."""
    first = None
    for reader in _offered_to(chosen, READERS):
        found = reader.claim(path, named)
        if found and found.is_certain:
            return found
        first = first or found
    return first or (chosen.assume(path, named) if chosen else None)


@cache
def _offered_to(chosen: Reader | None, readers: tuple[Reader, ...]) -> list[Reader]:
    """The readers that may claim a file. Trackers come first, since their binary files are recognised by name."""
    trackers = [reader for reader in readers if not isinstance(reader, Trainer | table.AnyTable)]
    if chosen is None:
        return list(dict.fromkeys([*trackers, *readers]))
    if not isinstance(chosen, Trainer) or isinstance(chosen, plain.Plain):
        return [chosen]
    reads_events = chosen.takes_events or chosen.metric_names
    return [*(tracker for tracker in trackers if reads_events or not tracker.takes_events), chosen]


def reader_for(files: RunFiles) -> Reader:
    roles = set(files.roles.values())
    owners = {role.reader for role in roles if not role.launches or reader_named(role.reader).is_scattered}
    if not owners:
        writers = (trainer.name for trainer in trainers() if any(map(trainer.wrote, files.launches)))
        owners = {*writers, *(role.reader for role in roles)}
    first = next(reader for reader in READERS if reader.name in owners)
    if first.name == tensorboard.EVENTS.reader:
        paths = files.of(tensorboard.EVENTS)
        # In reverse, so that verl's distinctive metric names are tried before TRL's generic ones, such as `train/loss`.
        for trainer in reversed(trainers()):
            if trainer.metric_names and any(events.mentions(path, trainer.metric_names) for path in paths):
                return trainer
    return first


def save_in(folder: Path) -> Save | None:
    """The save, if `folder` is a step folder: by a trainer's own rule, or else by its name."""
    return next(filter(None, (trainer.save_in(folder) for trainer in trainers())), None) or Save.named_by(folder)


def final_save_in(folder: Path) -> Save | None:
    return next(filter(None, (trainer.final_save_in(folder) for trainer in trainers())), None)


def training_arguments(path: Path) -> Row:
    """The Trainer's pickled arguments. Empty if they are missing or cannot be read."""
    return pickled_arguments(path, Reading())
