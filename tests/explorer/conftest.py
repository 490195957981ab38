from contextlib import ExitStack

import pytest

import hubpub
from tests.evaluations.results import write_lm_eval
from tests.explorer.served import SCORES, served, write_learning_run
from tests.folders import write_lines


@pytest.fixture(scope="session")
def learning(tmp_path_factory):
    """Two runs, and a benchmark on the base and on the first."""
    root = tmp_path_factory.mktemp("learning")
    write_learning_run(root / "runs/good")
    write_learning_run(root / "runs/poor", SCORES | {8: {"one": [0, 0], "two": [0, 0], "three": [1, 1]}})
    write_lm_eval(root / "evals/base", "lab/base", {"sums": [0, 0, 1, 1, 0]})
    write_lm_eval(root / "evals/good", "outputs/good/checkpoint-8", {"sums": [1, 1, 0, 1, 0]})
    hubpub.push_generations(root / "runs", to_dir=root / "dataset", source_model="lab/base")
    hubpub.push_evaluations(root / "evals", to_dir=root / "dataset", with_text=True)
    return root / "dataset"


@pytest.fixture
def serve(tmp_path):
    """Push a source, or these generations, and serve the dataset."""
    with ExitStack() as stack:

        def start(source, **options):
            if type(source) is list:
                source = write_lines(tmp_path / "run/generations.jsonl", source).parent
            hubpub.push_generations(source, to_dir=tmp_path / "dataset")
            return stack.enter_context(served(tmp_path / "dataset", **options))

        yield start
