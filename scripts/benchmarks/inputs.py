"""Make one input: `python -m scripts.benchmarks.inputs KIND FOLDER [SOURCE]`."""

import json
import mmap
import shutil
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

SHARDS, TENSORS_PER_SHARD, SIDE = 19, 8, 4096


def shuffled(folder: Path, source: Path) -> None:
    shutil.copy(source / "metrics.jsonl", folder)
    with (source / "generations.jsonl").open("rb") as log, (folder / "generations.jsonl").open("wb") as out:
        starts = np.cumsum([0, *map(len, log)])
        with mmap.mmap(log.fileno(), 0, access=mmap.ACCESS_READ) as data:
            for line in np.random.default_rng(0).permutation(len(starts) - 1):
                out.write(data[starts[line] : starts[line + 1]])


def tenfold(folder: Path, source: Path) -> None:
    """The log ten times over, with the steps running on."""
    steps = max(json.loads(line)["global_step"] for line in (source / "metrics.jsonl").open())
    for name in ("metrics.jsonl", "generations.jsonl"):
        with (folder / name).open("wb") as out:
            for turn in range(10):
                for line in (source / name).open("rb"):
                    before, key, rest = line.partition(b'"global_step": ')
                    step, _, after = rest.partition(b",")
                    out.write(b"%b%b%d,%b" % (before, key, int(step) + turn * steps, after))


def checkpoint(folder: Path) -> None:
    rng = np.random.default_rng(0)
    weight_map = {}
    for shard in range(SHARDS):
        file = f"model-{shard + 1:05}-of-{SHARDS:05}.safetensors"
        names = [f"model.layers.{shard}.mlp.experts.{number}.weight" for number in range(TENSORS_PER_SHARD)]
        weights = (rng.standard_normal((SIDE, SIDE), np.float32) * 0.02 for _ in names)
        tensors = {name: tensor.astype(ml_dtypes.bfloat16) for name, tensor in zip(names, weights, strict=True)}
        save_file(tensors, folder / file, {"format": "pt"})
        weight_map |= dict.fromkeys(names, file)
    index = {"metadata": {"total_size": 2 * SIDE * SIDE * len(weight_map)}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / "config.json").write_text(json.dumps({"model_type": "benchmark", "num_hidden_layers": SHARDS}))


if __name__ == "__main__":
    kind, *paths = sys.argv[1:]
    Path(paths[0]).mkdir()
    {"shuffled": shuffled, "tenfold": tenfold, "checkpoint": checkpoint}[kind](*map(Path, paths))
