"""Whole commands, run in turn: median wall time and peak memory."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

BIN = Path(sys.executable).parent


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str | Path]
    # Run before each timing, and not timed.
    prepare: Callable[[], object] = lambda: None
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Figures:
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


def run(command: Command) -> Figures:
    command.prepare()
    # Otherwise one command would pay for writing out the files of the one before.
    os.sync()
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen(
            command.arguments, stdout=output, stderr=output, env={**os.environ, **command.environment}
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            sys.exit(f"{command.arguments} failed:\n{output.read().decode()[-2000:]}")
    return Figures(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)


def alternate(commands: Mapping[str, Command], rounds: int) -> dict[str, Figures]:
    taken: dict[str, list[Figures]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            taken[name].append(run(command))
    medians = {}
    for name, all_figures in taken.items():
        seconds = [figures.seconds for figures in all_figures]
        medians[name] = Figures(statistics.median(seconds), statistics.median(f.megabytes for f in all_figures))
        print(f"  {name}: {medians[name]} (from {min(seconds):.2f} to {max(seconds):.2f} s)", flush=True)
    return medians


def remove(*paths: Path) -> None:
    for path in paths:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
