"""The two configs in `datasets`, on the Hub, and beside other writers and older formats."""

import math
import shutil

import datasets
import pytest

import hubpub
from hubpub import InputError
from tests import DATA, check_dataset
from tests.doctor.repos import build, load, rows
from tests.evaluations.repos import ALL, BASE, CONFIGS, assert_sound, values, write_verifiers
from tests.evaluations.repos import evals as evals
from tests.evaluations.repos import out as out
from tests.evaluations.results import published, write_lm_eval, write_run
from tests.folders import contents

MESSAGES = [{"role": "system", "content": "Add."}, {"role": "user", "content": "1+1"}]
CHAT = "system: Add.\n\nuser: 1+1"


def assert_loads(out):
    for config in CONFIGS:
        for streaming in (False, True):
            assert repr(check_dataset.load(out, config, streaming)) == repr(published(out, config))


def write_wider(folder):
    """With messages for a prompt, and a new score that is NaN."""
    return write_verifiers(folder, model="lab/wider", prompt=MESSAGES, value=math.nan)


@pytest.mark.slow
def test_a_later_push_widens_every_file_and_a_removal_narrows_it(out, evals, tmp_path):
    wider = write_wider(tmp_path / "wider")
    hubpub.push_evaluations(wider, to_dir=out, with_text=True)
    assert_sound(out)
    assert_loads(out)
    read = {row["model"]: row for row in hubpub.read_rows(out, "evaluation_samples")}
    assert read["lab/wider"]["prompt"] == CHAT and math.isnan(read["lab/wider"]["scores/f1"])
    assert read[BASE]["prompt"] == "Question 3?" and read[BASE]["scores/f1"] is None
    assert [math.isnan(row["value"]) for row in published(out) if row["metric"] == "f1"] == [True]
    assert not hubpub.push_evaluations([wider, evals], to_dir=out, with_text=True).changed
    hubpub.remove([BASE, "run-a"], to_dir=out)
    assert_sound(out)
    assert list(load(out, "evaluation_samples")["prompt"]) == [CHAT] * 2


@pytest.mark.slow
def test_neighbouring_integers_are_labels_so_that_the_statistics_pass(tmp_path):
    out = tmp_path / "out"
    write_lm_eval(tmp_path / "in", BASE, {"math": [0, 1, 1]})
    for step in (0, 1):
        write_lm_eval(tmp_path / "in", f"/x/run-a/checkpoint-{step}", {"math": [1] * (3 + step)}, shots=step)
    hubpub.push_evaluations(tmp_path / "in", to_dir=out)
    assert not hubpub.doctor(out).findings and hubpub.verify(out).ok
    assert_loads(out)
    hubpub.push_evaluations(write_lm_eval(tmp_path / "b", "/x/run-a/checkpoint-2", {"math": [1] * 3}), to_dir=out)
    assert load(out, "evaluations").features["global_step"] == datasets.Value("int64")


@pytest.mark.slow
def test_two_answers_to_each_problem_pass_the_statistics(tmp_path):
    hubpub.push_evaluations(write_verifiers(tmp_path / "in"), to_dir=(out := tmp_path / "out"))
    assert load(out, "evaluation_samples").features["repeat"].names == ["0", "1"]
    assert not hubpub.doctor(out).findings and hubpub.verify(out).ok


@pytest.mark.slow
@pytest.mark.parametrize("where", [{"data_files": "benchmarks/*/scores.parquet"}, {"data_dir": "benchmarks/gsm8k"}])
def test_an_owner_s_config_of_that_name_stays(where, evals, tmp_path):
    files = {"benchmarks/gsm8k/scores.parquet": {"acc": [0.5]}}
    out = build(tmp_path / "out", files, configs=[{"config_name": "evaluations", **where}])
    hubpub.push_generations(write_run(tmp_path / "run-a"), to_dir=out)
    assert hubpub.verify(out).ok and not hubpub.doctor(out, fix=True).changes.changed
    with pytest.raises(InputError, match="config evaluations of its own"):
        hubpub.push_evaluations(evals, to_dir=out)
    assert rows(out, "evaluations") == [{"acc": 0.5}]
    hubpub.remove("run-a", to_dir=out)
    assert "config_name: evaluations" in (out / "README.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["format-1/dataset", "format-1-unsafe-folders/dataset", "format-2/dataset"])
def test_an_older_repo_takes_evaluations(name, evals, tmp_path):
    out = shutil.copytree(DATA / name, tmp_path / "out")
    before = sorted(map(repr, hubpub.read_rows(out, "metrics")))
    hubpub.push_evaluations(evals, to_dir=out)
    assert values(out) == ALL and sorted(map(repr, hubpub.read_rows(out, "metrics"))) == before
    assert hubpub.verify(out).ok and not hubpub.push_evaluations(evals, to_dir=out).changed


@pytest.mark.slow
@pytest.mark.parametrize("has_runs", [False, True])
def test_on_the_hub(has_runs, hub, originals, evals, tmp_path):
    repo, at = hub.create("lab/runs"), {"repo_id": "lab/runs"}
    if has_runs:
        hubpub.push_generations(originals / "run-a", **at)
    commits = len(repo.pushes())
    assert hubpub.push_evaluations(evals, **at, dry_run=True).added and len(repo.pushes()) == commits
    # The other writer widens the samples after this push has planned its commit.
    hubpub.push_evaluations(write_wider(tmp_path / "wider"), to_dir=repo.materialise(tmp_path / "theirs"))
    hub.fail("commit", lambda: repo.commit(contents(tmp_path / "theirs")))
    hubpub.push_evaluations(evals, **at)
    assert not hubpub.push_evaluations(evals, **at).changed and len(repo.pushes()) == commits + 2
    assert values(copy := repo.materialise(tmp_path / "copy")).items() > ALL.items()
    assert hubpub.verify(**at).ok and hubpub.doctor(**at).ok
    for config in CONFIGS:
        for streaming in (False, True):
            loaded = datasets.load_dataset("lab/runs", config, split="train", streaming=streaming, cache_dir=tmp_path)
            assert repr(list(loaded)) == repr(published(copy, config))
    assert len(list(hubpub.read_rows(None, "evaluation_samples", **at, run_id="run-a"))) == 16

    hub.forget_requests()
    assert len(hubpub.show(**at).evaluations) == 7 and not [path for path in hub.downloads() if "benchmarks" in path]
    other = write_lm_eval(tmp_path / "x", "lab/other", {"math": [1] * 4}, sampling={"temperature": 0.625})
    hubpub.push_evaluations(other, **at)
    hubpub.push_generations(write_run(tmp_path / "run-b", first_reward=0.3, model="lab/none"), **at)
    hubpub.remove("lab/other", **at)
    assert not [path for path in hub.downloads() if "benchmarks" in path]
    assert len(repo.pushes()) == commits + 5 and hubpub.verify(**at).ok
