"""push-generations leaves harnesses' files to push-evaluations."""

import shutil

import pytest

import hubpub
from hubpub import InputError
from tests.evaluations.results import SAMPLES, write_lm_eval, write_run
from tests.folders import write
from tests.generations.conftest import quick_curves, real_curves  # noqa: F401


def naming_the_command(result):
    return [note for note in result.notes if "push-evaluations" in note]


@pytest.mark.parametrize("harness", ["lm-eval", "lighteval", "inspect-ai"])
def test_a_harness_folder_or_file_names_the_command(harness, tmp_path):
    files = {path.suffix: path for path in (SAMPLES / harness).rglob("*_*") if path.is_file()}.values()
    renamed = [shutil.copy(path, tmp_path / f"export{path.suffix}") for path in files]
    for path in (SAMPLES / harness, *files, *renamed):
        for format in (None, "table", "trl"):
            with pytest.raises(InputError, match="hubpub push-evaluations"):
                hubpub.push_generations(path, to_dir=tmp_path / "out", format=format)


def test_evaluations_inside_runs_get_one_note_and_stay_out(tmp_path):
    first, second = (write_run(tmp_path / "outputs" / name, first_reward=len(name)) for name in ("a", "bb"))
    shutil.copytree(SAMPLES / "lighteval/evals", first / "evals")
    # Rollouts have such a folder and such a word in their name.
    write_lm_eval(second / "step_8", "lab/base", {"code_generation": [1, 0]})
    result = hubpub.push_generations(tmp_path / "outputs", to_dir=tmp_path / "out")
    assert [(run.run_id, run.generations_rows) for run in result.runs] == [("a", 0), ("bb", 0)]
    assert len(naming_the_command(result)) == 1


def test_verifiers_results_are_still_generations(tmp_path):
    result = hubpub.push_generations(SAMPLES / "verifiers", to_dir=tmp_path / "out")
    assert [run.generations_rows for run in result.runs] == [4, 4]
    assert len(naming_the_command(result)) == 1


def test_each_push_names_the_other(tmp_path):
    with pytest.raises(InputError, match="hubpub push-evaluations"):
        hubpub.push_generations(write(tmp_path / "s.csv", "task,metric,value\na,acc,1\n"), to_dir=tmp_path / "out")
    with pytest.raises(InputError, match="hubpub push-generations"):
        hubpub.push_evaluations(write_run(tmp_path / "run"), to_dir=tmp_path / "out")
