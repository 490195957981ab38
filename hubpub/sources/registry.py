"""The readers, and which of them reads a given file or run."""

from dataclasses import replace
from pathlib import Path
from typing import Protocol

from hubpub.errors import InputError
from hubpub.formats import events
from hubpub.run import Reading, Run, Source
from hubpub.sources import side_files
from hubpub.sources.claims import Kind, RunFiles
from hubpub.sources.trackers import tensorboard
from hubpub.sources.trainers import plain, table
from hubpub.sources.trainers.swift import trainer as swift
from hubpub.sources.trainers.trl import trainer as trl
from hubpub.sources.trainers.trl import trainer_events
from hubpub.sources.trainers.verl import trainer as verl


class Reader(Protocol):
    """What a reader's module defines."""

    FORMAT: str
    LOOKS_FOR: str

    @property
    def KINDS(self) -> tuple[Kind, ...]: ...

    def recognise(self, path: Path, is_named: bool) -> Kind | None:
        """Cheaply, by name and first bytes. A file that the user named may have any name."""

    def assume(self, path: Path) -> Kind:
        """The kind of a named file that was not recognised, when `--format` asks for this reader."""

    def inputs(self, files: RunFiles) -> list[Path]:
        """Every file that `read` looks at."""

    def read(self, files: RunFiles, reading: Reading) -> Run: ...


# The first that has files in a folder reads it: a plain or ms-swift folder has the Trainer's checkpoints too.
READERS: tuple[Reader, ...] = (plain, swift, trl, verl, tensorboard, table)
FORMATS = tuple(reader.FORMAT for reader in READERS)


def reader_named(format: str) -> Reader:
    if format not in FORMATS:
        raise InputError(f"--format {format} is not known. Choose one of: {', '.join(FORMATS)}.")
    return READERS[FORMATS.index(format)]


def kind_of(path: Path, chosen: Reader | None, *, is_named: bool) -> Kind | None:
    if events.is_event_file(path) and (chosen is None or Kind.EVENTS in chosen.KINDS):
        return Kind.EVENTS
    if chosen:
        return chosen.recognise(path, is_named) or (chosen.assume(path) if is_named else None)
    # verl comes first, as its file logger may be told to write `metrics.jsonl`.
    readers: tuple[Reader, ...] = (verl, plain, trl, swift)
    kinds = (reader.recognise(path, is_named) for reader in readers)
    return next(filter(None, kinds), Kind.TABLE if is_named else None)


def reader_for(files: RunFiles) -> Reader:
    kinds = set(files.kinds.values())
    for reader in READERS[:-2]:
        if kinds & set(reader.KINDS) - {Kind.EVENTS}:
            return reader
    event_files = files.of(Kind.EVENTS)
    if any(events.mentions(path, verl.EVENT_TAGS) for path in event_files):
        return verl
    if any(events.mentions(path, trainer_events.TAGS) for path in event_files):
        return trl
    return tensorboard if event_files else table


def source(files: RunFiles, chosen: Reader | None) -> Source:
    reader = chosen or reader_for(files)
    beside = side_files.find(files.folder)
    tables = files.of(Kind.TABLE) if reader.FORMAT != table.FORMAT else []

    def read(reading: Reading) -> Run:
        run = reader.read(files, reading)
        if tables:
            more = table.read(files, reading)
            run = replace(run, metrics=[*run.metrics, *more.metrics], generations=[*run.generations, *more.generations])
        return side_files.add_to(replace(run, partial=files.partial), beside)

    is_one_file = len(files.kinds) == 1 and (files.partial or bool(files.of(Kind.VERL_FILE_LOG)))
    path = next(iter(files.kinds)) if is_one_file else files.folder
    return Source(reader.FORMAT, path, files.name, [*reader.inputs(files), *tables, *beside], read)
