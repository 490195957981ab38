"""lighteval names its own folders after the model."""

import shutil

from hubpub import push_checkpoint
from hubpub.benchmark import LoggedResult, TaskResult
from hubpub.sources.benchmarks.evaluated_model import evaluated_model
from tests.checkpoints.trainings import saved
from tests.evaluations.results import SAMPLES
from tests.generations.conftest import quick_curves  # noqa: F401


def test_its_folders_are_not_the_models(tmp_path):
    checkpoint = saved(tmp_path / "outputs/grpo", 8, [])
    evals = shutil.copytree(SAMPLES / "lighteval/evals", tmp_path / "evals", copy_function=shutil.copyfile)
    push_checkpoint(checkpoint, to_dir=tmp_path / "out", evaluations=evals)
    assert "| this model |" in (tmp_path / "out/README.md").read_text()
    (folder := evals / "results/lab/base").mkdir(parents=True)
    logged = LoggedResult(result=TaskResult("sums", "lighteval", []), model="lab/base")
    assert evaluated_model(logged, folder / "results.json").name == "lab/base"
