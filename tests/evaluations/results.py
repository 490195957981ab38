"""Write what lm-eval would, for any model and scores, and read what a push made of it."""

import json
from itertools import count
from statistics import fmean

import pyarrow.parquet as pq

from tests import DATA

SAMPLES = DATA / "evaluations"
_seconds = count()


def write_lm_eval(folder, model, tasks, *, revision=None, shots=0, of=None, sampling=None):
    """`tasks` has each problem's score by task. `of` is the tasks' whole size. Returns the results file."""
    second = next(_seconds)
    time = f"2026-01-01T{second // 3600:02}-{second // 60 % 60:02}-{second % 60:02}.000001"
    folder.mkdir(parents=True, exist_ok=True)
    config = {"output_type": "generate_until", "repeats": 1, "generation_kwargs": sampling or {"do_sample": False}}
    document = {
        "results": {
            task: {"alias": task, "acc,none": fmean(scores), "acc_stderr,none": 0.1} for task, scores in tasks.items()
        },
        "group_subtasks": {},
        "configs": {task: {"task": task, **config} for task in tasks},
        "versions": dict.fromkeys(tasks, 1.0),
        "n-shot": dict.fromkeys(tasks, shots),
        "higher_is_better": {task: {"acc": True} for task in tasks},
        "n-samples": {task: {"original": of or len(one), "effective": len(one)} for task, one in tasks.items()},
        "config": {"model": "hf", "model_args": {"pretrained": model} | ({"revision": revision} if revision else {})},
        "date": 1767225600 + second,
        "lm_eval_version": "0.4.13",
        "model_source": "hf",
        "model_name": model,
    }
    for task, scores in tasks.items():
        lines = (json.dumps(_sample(number, score)) + "\n" for number, score in enumerate(scores))
        (folder / f"samples_{task}_{time}.jsonl").write_text("".join(lines))
    (path := folder / f"results_{time}.json").write_text(json.dumps(document, indent=2))
    return path


def _sample(number, score):
    return {
        "doc_id": number,
        "doc": {"question": f"Question {number}?"},
        "target": f"Target {number}",
        "arguments": {"gen_args_0": {"arg_0": f"Question {number}?", "arg_1": {}}},
        "resps": [[f"Answer {number}"]],
        "filtered_resps": [f"Answer {number}"],
        "filter": "none",
        "metrics": ["acc"],
        "doc_hash": f"{number:016x}" * 4,
        "acc": score,
    }


def write_run(folder, steps=16, *, model="lab/base", first_reward=0.1, **settings):
    """A plain run, whose `first_reward` tells its training from others."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = (json.dumps({"step": step, "reward": first_reward * step}) + "\n" for step in range(1, steps + 1))
    (folder / "metrics.jsonl").write_text("".join(rows))
    (folder / "run_summary.json").write_text(json.dumps({"source_model": model, "hyperparameters": settings}))
    return folder


def published(folder, config="evaluations"):
    return [
        row for path in sorted(folder.glob(f"benchmarks/*/{config}.parquet")) for row in pq.read_table(path).to_pylist()
    ]
