"""A dataset with a base model and two checkpoints, and what must hold for any dataset with evaluations."""

import json
import shutil

import pyarrow.parquet as pq
import pytest

import hubpub
from tests import check_dataset
from tests.evaluations.results import published, write_lm_eval, write_run
from tests.folders import contents, write, write_lines

CONFIGS = ("evaluations", "evaluation_samples")
TOKEN = "hf_" + "QmZxKpLwVnRtYbHsDcJfGaEuIoTrWqNvMk"
INDEX = "hubpub_index.json"
BASE, EARLY, LATE = "lab/base", "run-a/checkpoint-8", "run-a/checkpoint-16"
SCORES = {BASE: [0, 0, 0, 1], EARLY: [0, 0, 1, 1], LATE: [0, 1, 1, 1]}
ALL = {(model, task): sum(scores) / 4 for model, scores in SCORES.items() for task in ("math", "code")}


def write_evaluations(folder):
    for number, (model, scores) in enumerate(SCORES.items()):
        path = model if model == BASE else f"/cluster/outputs/{model}"
        write_lm_eval(folder / str(number), path, {"math": scores, "code": scores}, sampling={"temperature": 0.625})
    return folder


def write_verifiers(folder, id="a", env="sums", prompt="1+1", metric="f1", value=1.0, stop="END", model=BASE):
    """Two answers to one problem."""
    row = {"example_id": id, "prompt": prompt, "completion": "2", "reward": 1.0, "metrics": {metric: value}}
    write_lines(folder / "results.jsonl", [row, row])
    metadata = {"env_id": env, "model": model, "num_examples": -1, "rollouts_per_example": 2, "avg_reward": 1.0}
    metadata |= {"avg_metrics": {metric: value}, "sampling_args": {"stop": [stop], "api_key": TOKEN}}
    return write(folder / "metadata.json", json.dumps(metadata))


@pytest.fixture(scope="session")
def originals(tmp_path_factory):
    home = tmp_path_factory.mktemp("evaluated")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HUBPUB_CACHE", str(home / "cache"))
        patch.setenv("XDG_CONFIG_HOME", str(home / "config"))
        hubpub.push_generations(write_run(home / "run-a"), to_dir=home / "with runs")
        write_evaluations(home / "evals")
        for name in ("with runs", "alone"):
            hubpub.push_evaluations(home / "evals", to_dir=home / name, with_text=True)
    return home


@pytest.fixture
def evals(originals):
    return originals / "evals"


@pytest.fixture(params=["with runs", "alone"])
def out(request, originals, tmp_path):
    return shutil.copytree(originals / request.param, tmp_path / "out")


def file_of(out, model, name):
    (path,) = out.glob(f"benchmarks/{model.replace('/', '-')}-*/{name}")
    return path


def values(out):
    return {(row["model"], row["task"]): row["value"] for row in published(out)}


def edit_rows(path, column, value):
    table = pq.read_table(path)
    cells = [[value, *table[column].to_pylist()[1:]]]
    pq.write_table(table.set_column(table.column_names.index(column), table.field(column), cells), path)


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def faults(out):
    return {(problem.path, problem.kind) for problem in hubpub.verify(out).problems}


def assert_sound(out):
    assert not faults(out)
    assert not [found for found in hubpub.doctor(out).findings if found.kind != "statistics"]
    declared = check_dataset.declared_features(out)
    for config in CONFIGS:
        files = list(out.glob(f"benchmarks/*/{config}.parquet"))
        assert bool(files) == (config in declared) and len({pq.read_schema(path) for path in files}) <= 1
        assert not [text for path in files for text in check_dataset.file_problems(path, declared[config], config)]
    for path in contents(out):
        assert not path.endswith(".json") or check_dataset.strict_json(out / path)
