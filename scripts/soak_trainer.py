"""A trainer that writes as awkwardly as real ones do, and remembers what it wrote."""

import hashlib
import json
import random
import shutil
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

from tests import DATA

MODEL = DATA / "trl/tiny-qwen-base"
SAVE_EVERY, KEPT_CHECKPOINTS = 6, 2


class _Writer(threading.Thread):
    def __init__(self, seed: str) -> None:
        super().__init__(daemon=True)
        self.stop = threading.Event()
        self.finished = False
        self.counts: Counter[str] = Counter()
        self._random = random.Random(seed)

    def _write(self, path: Path, content: bytes, mode: str = "wb", pause: float = 0.06) -> None:
        cut = self._random.randrange(len(content))
        with path.open(mode, buffering=0) as file:
            for piece in (content[:cut], content[cut:]):
                time.sleep(self._random.uniform(0, pause))
                file.write(piece)


class Trainer(_Writer):
    """With `raw`, it saves as verl does, and its shard is a safetensors file under another name."""

    def __init__(self, outputs: Path, seed: int, *, raw: bool) -> None:
        super().__init__(f"{seed} {raw}")
        self.rows: dict[str, list[dict]] = {"metrics": [], "generations": []}
        # The SHA-256 of the weights, for each checkpoint's folder in the repo.
        self.weights: dict[str, str] = {}
        self.kept: list[tuple[str, Path]] = []
        self._outputs, self._raw = outputs, raw
        self._saves: list[tuple[str, Path]] = []
        self._step = 0

    def run(self) -> None:
        self._start_run(None)
        while not self.stop.is_set():
            self._train_step()
            if self._step % SAVE_EVERY == 0:
                self._save()
            elif self._random.random() < 0.06:
                self._rewrite_log()
            elif self._saves and self._random.random() < 0.04:
                self._step -= self._step % SAVE_EVERY
                self._start_run(self._folder.name)
        self.kept += self._saves
        self.finished = True

    def _start_run(self, parent: str | None) -> None:
        self.counts["runs"] += 1
        self.kept += self._saves
        self._saves = []
        self._folder = self._outputs / f"{'raw' if self._raw else 'run'}-{self.counts['runs']}"
        self._folder.mkdir(parents=True)
        lineage = {"run_id": self._folder.name, "parent_run_id": parent, "resume_step": parent and self._step}
        self._write(self._folder / "lineage.json", json.dumps(lineage).encode())

    def _train_step(self) -> None:
        self._step += 1
        shared = {"step": self._step, "mode": "train", "reward": self._random.random()}
        # A column that appears late makes every older file be written again.
        self._log("metrics", [shared | {f"loss_{self._step // 25}": self._random.random()}])
        answers = (self._random.choice([7, "seven", 0.5]) for _ in range(3))
        self._log("generations", [shared | {"completion": f"c{n}", "answer": one} for n, one in enumerate(answers)])
        self._write(self._folder / "reward_state.json", json.dumps({"calls": self._step}).encode())

    def _log(self, table: str, rows: list[dict]) -> None:
        self._write(self._folder / f"{table}.jsonl", _lines(rows), "ab")
        self.rows[table] += [{"run_id": self._folder.name, **row} for row in rows]

    def _rewrite_log(self) -> None:
        log = self._folder / f"{self._random.choice(sorted(self.rows))}.jsonl"
        self._write(log, log.read_bytes(), pause=0.8)
        self.counts["log rewrites"] += 1

    def _save(self) -> None:
        home = self._folder / f"{'global_step_' if self._raw else 'checkpoint-'}{self._step}"
        settings = home / "actor/huggingface" if self._raw else home
        settings.mkdir(parents=True)
        tensors = load_file(MODEL / "model.safetensors")
        tensors["model.norm.weight"] = np.full_like(tensors["model.norm.weight"], self._random.random())
        weights, place = save(tensors, {"format": "pt"}), f"{self._folder.name}/global_step_{self._step}"
        self.weights[place] = hashlib.sha256(weights).hexdigest()
        self._write(settings / "config.json", (MODEL / "config.json").read_bytes())
        self._write(
            home / ("actor/model_world_size_1_rank_0.pt" if self._raw else "model.safetensors"), weights, pause=0.6
        )
        for name in ("tokenizer.json", "tokenizer_config.json"):
            self._write(settings / name, (MODEL / name).read_bytes())
        if self._raw:
            self._write(self._folder / "latest_checkpointed_iteration.txt", b"%d" % self._step)
        else:
            self._write(
                home / "trainer_state.json", json.dumps({"global_step": self._step, "log_history": []}).encode()
            )
        self._saves.append((place, home))
        if len(self._saves) > KEPT_CHECKPOINTS:
            self._rotate(self._saves.pop(0)[1])

    def _rotate(self, home: Path) -> None:
        """A file at a time, in no set order, as on a slow file system."""
        files = sorted(path for path in home.rglob("*") if path.is_file())
        for path in self._random.sample(files, len(files)):
            path.unlink()
            time.sleep(self._random.uniform(0, 0.2))
        shutil.rmtree(home / "actor" if self._raw else home)
        self.counts["checkpoints rotated"] += 1


class Dumper(_Writer):
    """One long run with a file for each step, as verl writes them. Now and then it writes an earlier step again."""

    def __init__(self, folder: Path, seed: int) -> None:
        super().__init__(f"{seed} dumps")
        self._folder = folder
        self._steps: dict[int, list[dict]] = {}

    @property
    def rows(self) -> list[dict]:
        return [row for rows in self._steps.values() for row in rows]

    def run(self) -> None:
        (self._folder / "rollout_data").mkdir(parents=True)
        while not self.stop.is_set():
            is_again = len(self._steps) > 5 and self._random.random() < 0.05
            step = self._random.randint(2, len(self._steps)) if is_again else len(self._steps) + 1
            self.counts["steps rewritten"] += is_again
            dump = [{"input": "q", "output": f"c{n}", "score": self._random.random(), "step": step} for n in range(3)]
            self._write(self._folder / f"rollout_data/{step}.jsonl", _lines(dump), pause=0.2)
            shared = {"run_id": self._folder.name, "step": step, "mode": "train"}
            self._steps[step] = [shared | {"completion": row["output"], "reward": row["score"]} for row in dump]
        self.finished = True


def _lines(rows: list[dict]) -> bytes:
    return "".join(json.dumps(row) + "\n" for row in rows).encode()
