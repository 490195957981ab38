"""Run `hubpub sync` beside simulated trainers, under Hub faults and kills, then check what is published.

The seed fixes what the trainers write and which faults are drawn. How they interleave is up to the machine.
"""

import argparse
import hashlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from soak_trainer import Dumper, Trainer

import hubpub
from tests import loopback

REPO_ID = "lab/soak"
PASS_SECONDS = 120
MERGE = 'cp "$0"/huggingface/* "$1" && sleep 0.2 && cp "$0"/model_world_size_1_rank_0.pt "$1"/model.safetensors'
FAULTS = (429, 500, 502, 503, loopback.DROP, loopback.STALL, loopback.LOSE_REPLY, loopback.CUT_REPLY)
STOPS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT, *[None] * 6)
ROUTES = ("*", "*", "commit", "commit", "preupload", "upload", "tree", "resolve")


class Soak:
    def __init__(self, root: Path, hub: loopback.Hub, seed: int, *, to_dir: bool) -> None:
        self.counts: Counter[str] = Counter()
        self.problems: list[str] = []
        self._root, self._hub, self._to_dir, self._random = root, hub, to_dir, random.Random(seed)
        self._trainers = [Trainer(root / "outputs", seed, raw=raw) for raw in (False, True)]
        self._dumper = Dumper(root / "outputs/long-run", seed)
        self._rival: subprocess.Popen | None = None
        self._reported: Counter[str] = Counter()
        (root / "tmp").mkdir()
        tables = self._tables()
        (root / "sync.toml").write_text("".join(tables))
        (root / "rival.toml").write_text(tables[0])
        self._environment = os.environ | loopback.environment(hub.url)
        self._environment |= {"HF_HOME": str(root / "hf"), "TMPDIR": str(root / "tmp"), "NO_PROXY": "127.0.0.1"}
        self._environment |= {"HUBPUB_RETRY_SECONDS": "10", "HUBPUB_TIMEOUT_SECONDS": "1"}

    def _tables(self) -> list[str]:
        def table(kind: str, paths: str, more: str = "") -> str:
            target = f'to_dir = "{kind}"' if self._to_dir else f'repo_id = "{REPO_ID}"'
            return f'[[{kind}]]\npaths = ["outputs/{paths}"]\n{target}\n{more}\n'

        prepare = f"prepare = {json.dumps(['sh', '-c', MERGE, '{source}', '{target}'])}"
        return [table("generations", "*"), table("checkpoints", "run-*"), table("checkpoints", "raw-*", prepare)]

    def run(self, seconds: float) -> None:
        end, trainers = time.monotonic() + seconds, [*self._trainers, self._dumper]
        for trainer in trainers:
            trainer.start()
        while time.monotonic() < end:
            self._start_rival()
            self._troubled_pass()
        for trainer in trainers:
            trainer.stop.set()
            trainer.join()
            self.counts += trainer.counts
            assert trainer.finished
        self._hub.faults.clear()
        self._finish_rival()
        self._catch_up()
        long_ago = time.time() - 24 * 3600
        for log in (*self._root.glob("outputs/*/*.json*"), *self._root.glob("outputs/long-run/*/*")):
            os.utime(log, (long_ago, long_ago))
        if shards := list(self._catch_up().glob("runs/*/generations-*")):
            self.problems.append(f"The runs are still, and {len(shards)} of their files were not merged")
        self.problems += [*self._history_problems(), *self._checkpoint_problems(), *self._leftovers()]

    def _catch_up(self) -> Path:
        """Two quiet passes, after which every logged row must be published. Returns a copy of the dataset."""
        self._finish(self._start_pass())
        last = self._finish(self._start_pass())
        if not last or last["changed"] or any(item["status"] != "unchanged" for item in last["items"]):
            self.problems.append(f"The last pass had nothing to do, and reported {last}")
        folder = self._published("generations", "dataset")
        self.problems += self._row_problems(folder)
        return folder

    def _start_rival(self) -> None:
        """Another machine that publishes the same runs to the same target."""
        if self._rival is None or self._rival.poll() is not None:
            self._finish_rival()
            self.counts["passes of a rival"] += 1
            self._rival = self._hubpub("sync", "rival.toml", name="rival-")

    def _finish_rival(self) -> None:
        if self._rival and self._rival.wait(PASS_SECONDS):
            self.problems.append(f"A rival's pass failed: {(self._root / 'rival-stderr').read_text()[-1500:]}")

    def _troubled_pass(self) -> None:
        draw = self._random
        for _ in range(0 if self._to_dir else draw.randrange(3)):
            self._hub.fail(draw.choice(ROUTES), draw.choice(FAULTS), skip=draw.randrange(3))
        waiting = [fault for fault in self._hub.faults if fault.times]
        stop, delay = draw.choice(STOPS), draw.uniform(0.3, 2.0)
        process = self._start_pass()
        with suppress(subprocess.TimeoutExpired):
            process.wait(delay if stop else 0)
        if stop and process.poll() is None:
            process.send_signal(stop)
            self.counts[f"passes stopped by {stop.name}"] += 1
            process.wait(PASS_SECONDS)
        else:
            self._finish(process)
        self.counts["Hub faults"] += sum(not fault.times for fault in waiting)
        if self._to_dir and (self._root / "generations/hubpub_index.json").exists():
            self.problems += map(str, hubpub.verify(self._root / "generations").problems)

    def _hubpub(self, *arguments: str, name: str = "") -> subprocess.Popen:
        # Now and then the cache is a new one, as if it had been deleted.
        cache = self._root / f"{name}cache-{self.counts['passes'] // 7}"
        with (self._root / f"{name}stdout").open("wb") as out, (self._root / f"{name}stderr").open("wb") as err:
            command = [sys.executable, "-m", "hubpub", *arguments]
            environment = self._environment | {"HUBPUB_CACHE": str(cache)}
            return subprocess.Popen(command, cwd=self._root, env=environment, stdout=out, stderr=err)

    def _start_pass(self) -> subprocess.Popen:
        self.counts["passes"] += 1
        return self._hubpub("sync", "sync.toml", "--json")

    def _finish(self, process: subprocess.Popen) -> dict | None:
        """Every fault here is a passing one, so a pass that is left to finish must succeed."""
        if code := process.wait(PASS_SECONDS):
            self.problems.append(f"A pass exited with {code}: {(self._root / 'stderr').read_text()[-1500:]}")
        result = json.loads((self._root / "stdout").read_text() or "null")
        for item in result["items"] if result else ():
            self.counts["items skipped for a later pass"] += item["status"] == "skipped"
            if item["table"] == "checkpoints" and item["path"]:
                self._reported[item["path"]] += item["status"] == "published"
        return result

    def _published(self, kind: str, repo_type: str) -> Path:
        target = [kind] if self._to_dir else ["--repo-id", REPO_ID, "--repo-type", repo_type, "--deep"]
        if self._hubpub("verify", *target).wait(PASS_SECONDS):
            self.problems.append(f"verify failed on the {kind}: {(self._root / 'stdout').read_text()}")
        if not self._to_dir:
            shutil.rmtree(self._root / kind, ignore_errors=True)
            self._hub.repo(REPO_ID, repo_type).materialise(self._root / kind)
        return self._root / kind

    def _history_problems(self) -> Iterator[str]:
        """Every commit must be a sound dataset."""
        from tests import check_dataset

        repo = None if self._to_dir else self._hub.repo(REPO_ID, "dataset")
        for commit in repo.pushes() if repo else ():
            folder = repo.materialise(self._root / "commit", commit)
            yield from map(str, [*hubpub.verify(folder).problems, *check_dataset.problems(folder, load_rows=False)])
            rows = (
                [(row["run_id"], row["global_step"], row["completion"]) for row in hubpub.read_rows(folder)]
                if any(folder.glob("runs/*/generations*"))
                else []
            )
            if any(one[0] == other[0] and one[1] > other[1] for one, other in pairwise(rows)) or len(set(rows)) < len(
                rows
            ):
                yield f"{commit.id} has rows twice, or out of order"
            files = Counter(path.parent for path in folder.glob("runs/*/generations*"))
            self.counts["files of a run, at most"] = max(self.counts["files of a run, at most"], *files.values(), 0)
            self.counts["dataset commits checked"] += 1
            shutil.rmtree(folder)

    def _row_problems(self, folder: Path) -> Iterator[str]:
        from tests import check_dataset

        yield from check_dataset.problems(folder)
        for table in ("metrics", "generations"):
            logged = [row for trainer in self._trainers for row in trainer.rows[table]]
            logged += self._dumper.rows if table == "generations" else []
            names = sorted({name for row in logged for name in row})
            published = [row | {"step": row["global_step"]} for row in check_dataset.rows(folder, table)]
            want, got = (Counter(tuple(map(row.get, names)) for row in rows) for rows in (logged, published))
            self.counts[f"{table} rows logged"], self.counts[f"{table} rows published"] = want.total(), got.total()
            if want != got:
                yield f"{table}: {(want - got).total()} rows are missing, and {(got - want).total()} are extra"

    def _checkpoint_problems(self) -> Iterator[str]:
        folder = self._published("checkpoints", "model")
        saved = {place: sha256 for trainer in self._trainers for place, sha256 in trainer.weights.items()}
        there = {path.relative_to(folder).as_posix() for path in folder.glob("*/global_step_*")}
        due = {place for trainer in self._trainers for place, _ in trainer.kept} | self._reported.keys()
        self.counts.update({"checkpoints saved": len(saved), "checkpoints published": len(there)})
        yield from (f"{place} is not published" for place in sorted(due - there))
        yield from (f"{place} was published {times} times" for place, times in self._reported.items() if times > 1)
        for place in sorted(there):
            if hashlib.sha256((folder / place / "model.safetensors").read_bytes()).hexdigest() != saved.get(place):
                yield f"{place} has other weights than the trainer saved"
            if not all((folder / place / name).exists() for name in ("tokenizer.json", "tokenizer_config.json")):
                yield f"{place} was published without its tokenizer"

    def _leftovers(self) -> Iterator[str]:
        left = [*self._root.glob("tmp/hubpub-*/files"), *self._root.glob("*/.hubpub-*")]
        yield from (f"{path} was left behind" for path in left)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=60, help="how long the trainers run (default: 60)")
    parser.add_argument("--to-dir", action="store_true", help="publish to folders, and not to the loopback Hub")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="hubpub-soak-") as root, loopback.Hub(Path(root, "hub")) as hub:
        # For `datasets`, which checks the result in this process.
        os.environ.update(loopback.environment(hub.url), HF_HOME=f"{root}/hf")
        soak = Soak(Path(root), hub, options.seed, to_dir=options.to_dir)
        soak.run(options.seconds)
    for name, number in sorted(soak.counts.items()):
        print(f"{number:>7,}  {name}")
    print(*soak.problems, f"Seed {options.seed}: {len(soak.problems)} problems", sep="\n")
    return 1 if soak.problems else 0


if __name__ == "__main__":
    sys.exit(main())
