"""Train a small real model with the recorder. Print the seconds in the recorder, those of all steps, and the rollouts.

Two trainings differ by more than the recorder costs, so its own calls are timed.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

import hubpub
from hubpub.recorder.recorder import Recorder

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STEPS, BATCH = 6, 16
# Every way into the recorder.
ENTRIES = [name for name in vars(Recorder) if not name.startswith("_")]
seconds: list[float] = []
depth = 0


def timed(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(*positional: Any, **arguments: Any) -> Any:
        global depth
        start, depth = time.perf_counter(), depth + 1
        result = method(*positional, **arguments)
        if not (depth := depth - 1):
            seconds.append(time.perf_counter() - start)
        return result

    return call


def correct(completions: list[Any], answer: list[str], **_: Any) -> list[float]:
    return [float(right in turns[0]["content"]) for turns, right in zip(completions, answer, strict=True)]


for name in ENTRIES:
    setattr(Recorder, name, timed(getattr(Recorder, name)))
rows = [{"prompt": [{"role": "user", "content": f"What is {n} plus 7?"}], "answer": str(n + 7)} for n in range(50)]
sizes = {"max_steps": STEPS, "per_device_train_batch_size": BATCH, "num_generations": 8, "max_completion_length": 16}
quiet = {"save_strategy": "no", "report_to": "none", "disable_tqdm": True}
arguments = GRPOConfig(f"{sys.argv[1]}/run", use_cpu=True, bf16=False, logging_steps=1, **sizes, **quiet)
trainer = GRPOTrainer(MODEL, correct, arguments, Dataset.from_list(rows))
hubpub.HubpubCallback(columns=["answer"]).attach(trainer)
training = trainer.train().metrics["train_runtime"]
print(sum(seconds), training, STEPS * BATCH)
