"""The list of trainers and trackers, and which of them owns a given file, run or step folder."""

from pathlib import Path

from hubpub.errors import InputError
from hubpub.sources.checkpoints.converters import COMMON_CONVERTERS, Converter
from hubpub.sources.checkpoints.save import Save
from hubpub.sources.claims import Claim, RunFiles
from hubpub.sources.reader import Reader, Tracker, Trainer
from hubpub.sources.trackers import tensorboard
from hubpub.sources.trainers import easyr1, plain, swift, table, trl, verl

# Order matters: a run is read by the first reader that claimed any of its files. For example, ms-swift comes before TRL
# because an ms-swift folder has the Trainer's files too.
READERS: tuple[Reader, ...] = (
    plain.Plain(),
    swift.Swift(),
    trl.Trl(),
    verl.Verl(),
    easyr1.EasyR1(),
    tensorboard.TensorBoard(),
    table.AnyTable(),
)


def formats() -> list[str]:
    return [reader.name for reader in READERS]


def trainers() -> list[Trainer]:
    return [reader for reader in READERS if isinstance(reader, Trainer)]


def trackers() -> list[Tracker]:
    return [reader for reader in READERS if isinstance(reader, Tracker)]


def converters() -> list[Converter]:
    return [*(converter for trainer in trainers() for converter in trainer.converters), *COMMON_CONVERTERS]


def reader_named(format: str) -> Reader:
    for reader in READERS:
        if reader.name == format:
            return reader
    raise InputError(f"--format {format} is not known. Choose one of: {', '.join(formats())}.")


def claim(path: Path, chosen: Reader | None, *, named: bool) -> Claim | None:
    """The first certain claim on a file, or else the first claim. `chosen` is the reader that --format names."""
    first = None
    for reader in _offered_to(chosen):
        found = reader.claim(path, named)
        if found and found.is_certain:
            return found
        first = first or found
    return first or (chosen.assume(path, named) if chosen else None)


def _offered_to(chosen: Reader | None) -> list[Reader]:
    """The readers that may claim a file. Trackers come first, since their binary files are recognised by name."""
    if chosen is None:
        return sorted(READERS, key=lambda reader: not isinstance(reader, Tracker))
    return [*trackers(), chosen] if isinstance(chosen, Trainer) and chosen.metric_names else [chosen]


def reader_for(files: RunFiles) -> Reader:
    owners = {role.reader for role in files.roles.values()}
    first = next(reader for reader in READERS if reader.name in owners)
    if isinstance(first, Tracker):
        tracked = [path for path, role in files.roles.items() if role.reader == first.name]
        # In reverse, so that verl's distinctive metric names are tried before TRL's generic ones, such as `train/loss`.
        for trainer in reversed(trainers()):
            if trainer.metric_names and any(first.mentions(path, trainer.metric_names) for path in tracked):
                return trainer
    return first


def save_in(folder: Path) -> Save | None:
    """The save, if `folder` is a step folder: by a trainer's own rule, or else by its name."""
    return next(filter(None, (trainer.save_in(folder) for trainer in trainers())), None) or Save.named_by(folder)


def final_save_in(folder: Path) -> Save | None:
    return next(filter(None, (trainer.final_save_in(folder) for trainer in trainers())), None)
