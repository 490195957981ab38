"""Write files as the trainers do, and read runs back without the rest of the push."""

import json
import random
import shutil
import struct
from dataclasses import dataclass, field
from pathlib import Path

import google_crc32c
import pyarrow as pa
import pyarrow.parquet as pq
from tensorboardX.proto.event_pb2 import Event

from hubpub.formats import jsonl
from hubpub.run import JsonLines, Reading, StepLog, each_row
from hubpub.sources.find import find_sources
from hubpub.staging.segments import Segments
from tests.folders import write


def _record(event):
    def checked(data):
        crc = google_crc32c.value(data)
        return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    data = event.SerializeToString()
    return checked(struct.pack("<Q", len(data))) + checked(data)


def write_events(path, steps, arguments=None, started=1.8e9):
    """`steps` is a list of (step, {tag: value})."""
    events = [Event(wall_time=started, file_version="brain.Event:2")]
    if arguments is not None:
        text = {"tag": "args/text_summary", "tensor": {"string_val": [json.dumps(arguments).encode()]}}
        events.append(Event(wall_time=started, summary={"value": [text]}))
    for step, scalars in steps:
        values = ({"tag": tag, "simple_value": value} for tag, value in scalars.items())
        events += (Event(wall_time=started + step, step=step, summary={"value": [value]}) for value in values)
    return write(path, b"".join(map(_record, events)))


@dataclass
class Trainer:
    """GRPO with 2 prompts x 2 generations a step. One seed gives the same numbers, but never the same timings."""

    folder: Path
    seed: int = 0
    logging_steps: int = 1
    save_steps: int = 4
    eval_steps: int = 0
    eval_prompts: int = 4
    eval_on_start: bool = False
    timed: bool = True
    events: bool = True
    completions: bool = True
    weights: list | None = None
    launches: int = 0
    _history: list = field(default_factory=list)
    _logged: list = field(default_factory=list)
    _buffer: list = field(default_factory=list)

    def train(self, until, resume=None):
        self.launches += 1
        self._clock = random.Random(f"{self.folder.name} {self.launches}")
        state = json.loads((resume / "trainer_state.json").read_text()) if resume else {}
        self._history, self._logged, self._buffer = state.get("log_history", []), [], []
        start = state.get("global_step", 0)
        if self.eval_on_start:
            self._evaluate(start)
        for step in range(start + 1, until + 1):
            self._buffer = self._generate(step, "train", 2)
            if step % self.logging_steps == 0:
                timing = {"step_time": self._clock.random()} if self.timed else {}
                self._log(step, {"loss": 1 / step, **self._means(self._buffer), **timing})
            if self.eval_steps and step % self.eval_steps == 0:
                self._evaluate(step)
            if step % self.save_steps == 0:
                state = {"global_step": step, "log_history": self._history, "save_steps": self.save_steps}
                write(self.checkpoint(step) / "trainer_state.json", json.dumps(state, indent=2, sort_keys=True))
        if self.events:
            arguments = {
                "seed": 42,
                "num_generations": 2,
                "logging_steps": self.logging_steps,
                "reward_weights": self.weights,
            }
            write_events(self.event_file(self.launches), self._logged, arguments)
        return self

    def checkpoint(self, step):
        return self.folder / f"checkpoint-{step}"

    def event_file(self, launch):
        return self.folder / f"runs/Dec25_04-5{launch}-00_host/events.out.tfevents.180000000{launch}.host.1.0"

    def rotate(self, *steps):
        for step in steps:
            shutil.rmtree(self.checkpoint(step))
        return self

    def _generate(self, step, mode, prompts):
        scores = random.Random(f"{self.seed} {step} {mode}")
        names = [f"{mode} prompt {number}" for number in range(prompts) for _ in range(2)]
        return [{"prompt": name, "completion": "x", "a": scores.random(), "b": scores.random()} for name in names]

    def _means(self, batch):
        a, b = (sum(row[name] for row in batch) / len(batch) for name in "ab")
        first, second = self.weights or (1, 1)
        return {"rewards/a/mean": a, "rewards/b/mean": b, "reward": a * first + b * second}

    def _evaluate(self, step):
        batch = self._generate(step, "eval", self.eval_prompts)
        self._buffer = (self._buffer + batch)[-4:]
        seconds = 1 + self._clock.random()
        metrics = {"loss": 0.5, "runtime": seconds, "samples_per_second": round(self.eval_prompts / seconds, 3)}
        self._log(step, {f"eval_{key}": value for key, value in (metrics | self._means(batch)).items()})

    def _log(self, step, metrics):
        metrics["epoch"] = step / 100
        self._history.append({**metrics, "step": step})
        tags = (key.replace("eval_", "eval/") if key.startswith("eval_") else f"train/{key}" for key in metrics)
        self._logged.append((step, dict(zip(tags, metrics.values(), strict=True))))
        if self.completions:
            rows = [{"step": step, **row, "difficulty": 0.5, "advantage": 0.0} for row in self._buffer]
            path = write(self.folder / f"completions/completions_{step:05d}.parquet", b"")
            pq.write_table(pa.Table.from_pylist(rows), path)


class Read:
    """The one run at these paths, or the one with this name."""

    def __init__(self, *paths, format=None, name=None, **options):
        (self.source,) = (source for source in find_sources(paths, format) if name in (None, source.name))
        self.reading = Reading(**options)
        self.run = self.source.read(self.reading)
        self.metrics, self.generations = self._rows(self.run.metrics), self._rows(self.run.generations)
        self.notes = "\n".join(self.reading.notes)

    def _rows(self, logs):
        rows = []
        for log in logs:
            if isinstance(log, JsonLines):
                for row, _, _ in jsonl.rows(log.path, self.reading):
                    moved = {old: new for old, new in log.rename.items() if new not in row}
                    rows.append(log.defaults | {moved.get(key, key): value for key, value in row.items()})
            else:
                content = Segments().steps(log) if isinstance(log, StepLog) else log()
                rows += (logged.row for logged in each_row(content))
        return rows


def steps(rows, mode=None):
    return [row.get("global_step", row.get("step")) for row in rows if mode in (None, row.get("mode"))]
