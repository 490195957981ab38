"""Make a run as one kind of trainer saves it: `python -m scripts.benchmarks.shapes SHAPE FOLDER [STEPS]`."""

import csv
import json
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from scripts.benchmarks.make_run import GROUP, TERMS, Prose, Row, write_jsonl

RANDOM = np.random.default_rng(0)
# Cutting one long text is much faster than making each completion word by word.
TEXT = Prose(RANDOM).text(5_000_000)


def text(mean_length: int) -> str:
    start = int(RANDOM.integers(len(TEXT) - 2 * mean_length))
    return TEXT[start : start + int(mean_length * RANDOM.uniform(0.25, 1.75))]


def batch(step: int, size: int, mean_length: int = 750) -> dict[str, list]:
    prompts = [prompt for _ in range(size // GROUP) for prompt in [text(250)] * GROUP]
    scores = {term: RANDOM.random(size, np.float32).tolist() for term in TERMS}
    return {"step": [step] * size, "prompt": prompts, "completion": [text(mean_length) for _ in prompts], **scores}


def rows(step: int, size: int) -> Iterator[Row]:
    columns = batch(step, size)
    return (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))


def logged(step: int, columns: dict[str, list]) -> Row:
    means = {f"rewards/{term}/mean": float(np.mean(columns[term])) for term in TERMS}
    others = {name: RANDOM.random() for name in ("loss", "kl", "entropy", "grad_norm", "step_time")}
    return {"step": step, "reward": sum(means.values()), **means, **others}


def trl(folder: Path, steps: int = 5000, mean_length: int = 750) -> None:
    (folder / "completions").mkdir()
    history = []
    for step in range(1, steps + 1):
        columns = batch(step, 64, mean_length)
        pq.write_table(pa.table(columns), folder / f"completions/completions_{step:05}.parquet")
        history.append(logged(step, columns))
    (folder / "trainer_state.json").write_text(json.dumps({"global_step": steps, "log_history": history}))


def trl_long(folder: Path) -> None:
    trl(folder, 320, 17_000)


def swift(folder: Path) -> None:
    history = []

    def lines() -> Iterator[Row]:
        for step in range(1, 5001):
            columns = batch(step, 64)
            history.append(logged(step, columns) | {"global_step/max_steps": f"{step}/5000"})
            yield columns | {"step": [str(step)] * 64}

    write_jsonl(folder / "completions.jsonl", lines())
    write_jsonl(folder / "logging.jsonl", iter(history))


def verl(folder: Path, steps: int = 1200) -> None:
    for name, every, score in (("rollout_data", 1, "score"), ("validation_data", 10, "reward")):
        (folder / name).mkdir()
        for step in range(every, steps + 1, every):
            dump = (
                {"input": row["prompt"], "output": row["completion"], "score": 0, "step": step} | {score: row["meter"]}
                for row in rows(step, 256)
            )
            write_jsonl(folder / name / f"{step}.jsonl", dump)


def agentic(folder: Path) -> None:
    def turn(number: int) -> list[Row]:
        call = {"id": f"call-{number}", "function": {"name": "shell", "arguments": {"line": text(70)}}}
        answer = {"role": "tool", "tool_call_id": call["id"], "content": text(1200)}
        return [{"role": "assistant", "content": text(400), "tool_calls": [call]}, answer]

    plain = chain.from_iterable(rows(step, 240) for step in range(100))
    write_jsonl(folder / "generations.jsonl", (row | {"messages": [*chain(*map(turn, range(7)))]} for row in plain))


def csv_table(folder: Path) -> None:
    with (folder / "generations.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(batch(0, GROUP)))
        writer.writeheader()
        writer.writerows(row for step in range(1250) for row in rows(step, 256))


def logprobs(folder: Path, size: int = 4096, tokens: int = 16_000) -> None:
    values = pa.FixedSizeListArray.from_arrays(-RANDOM.random(size * tokens, np.float32), tokens)
    columns = {"step": np.arange(size) // 64, "completion": [text(20) for _ in range(size)]}
    pq.write_table(
        pa.table(columns | {"logprobs": values.cast(pa.list_(pa.float32()))}), folder / "generations.parquet"
    )


if __name__ == "__main__":
    shape, path, sizes = sys.argv[1], Path(sys.argv[2]), map(int, sys.argv[3:])
    path.mkdir()
    {make.__name__: make for make in (trl, trl_long, swift, verl, agentic, csv_table, logprobs)}[shape](path, *sizes)
