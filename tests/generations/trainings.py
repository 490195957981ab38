"""Trainings as verl leaves them on disk, and the rows that a dataset has of each run."""

import json
import random
import shutil
from dataclasses import dataclass
from pathlib import Path

import hubpub
from tests.folders import write, write_lines


@dataclass
class Verl:
    """A rollout dump for each step, and a file logger that starts afresh at every launch."""

    folder: Path
    label: str
    seed: int | None = None
    lr: float = 1e-6
    dumps: bool = True
    metrics: bool = True
    launches: int = 0

    def launch(self, first, last):
        self.launches += 1
        write(self.folder / "metrics.jsonl", "") if self.metrics else None
        if self.seed is not None:
            write(self.folder / "config.json", json.dumps({"seed": self.seed, "lr": self.lr, "total_steps": last}))
        return self.go_on(first, last)

    def go_on(self, first, last):
        for step in range(first, last + 1):
            draw = random.Random(f"{self.label} {self.launches} {step}")
            if self.dumps:
                rows = [
                    {"input": f"q{step}", "output": f"{self.label}/{self.launches}/{n}", "score": n, "step": step}
                    for n in range(2)
                ]
                write_lines(self.folder / f"rollout_data/{step}.jsonl", rows)
            if self.metrics:
                data = {"critic/score/mean": draw.random(), "timing_s/step": draw.random()}
                with (self.folder / "metrics.jsonl").open("a") as log:
                    log.write(json.dumps({"step": step, "data": data}) + "\n")
        return self


def train_again(source, folder, *, leaving_out=()):
    shutil.copytree(
        source, folder, dirs_exist_ok=True, copy_function=shutil.copyfile, ignore=shutil.ignore_patterns(*leaving_out)
    )
    return folder


def by_run(folder, *names, config="generations"):
    rows = {}
    for row in hubpub.read_rows(folder, config):
        rows.setdefault(row["run_id"], []).append(tuple(repr(row.get(name)) for name in names))
    return rows


def labels(folder):
    """For each run, which training and launch wrote each step."""
    found = {}
    for row in hubpub.read_rows(folder):
        found.setdefault(row["run_id"], {})[row["global_step"]] = row["completion"].rpartition("/")[0]
    return found


def written(label, first, last, launch=1):
    return dict.fromkeys(range(first, last + 1), f"{label}/{launch}")
