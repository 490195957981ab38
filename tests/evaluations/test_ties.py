"""Which model, run and step a result is of."""

import json
import os
import shutil

import pytest

import hubpub
from tests import DATA
from tests.evaluations.results import published, write_lm_eval, write_run

ONE = {"sums": [1, 0]}


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def whose(out):
    return sorted({(row["model"], row["run_id"], row["global_step"]) for row in published(out)}, key=repr)


@pytest.mark.parametrize(
    ("model", "revision", "expected"),
    [
        ("outputs/grpo/checkpoint-8", None, ("grpo/checkpoint-8", "grpo", 8)),
        ("./outputs/grpo/checkpoint-8/", None, ("grpo/checkpoint-8", "grpo", 8)),
        ("/home/ada/work/grpo/ckpts/step_8", None, ("grpo/ckpts/step_8", "grpo", 8)),
        ("/fsx/p/grpo/global_step_40/actor/huggingface", None, ("grpo/global_step_40/actor/huggingface", "grpo", 40)),
        (r"C:\Users\ada\grpo\checkpoint-8", None, ("grpo/checkpoint-8", "grpo", 8)),
        ("grpo/step_8", None, ("grpo/step_8", "grpo", 8)),
        ("/data/merged/grpo-step8", None, ("grpo-step8", "grpo", 8)),
        ("checkpoint-8", None, ("checkpoint-8", None, 8)),
        ("../checkpoints/checkpoint-8", None, ("checkpoints/checkpoint-8", None, 8)),
        ("/home/ada/checkpoints/checkpoint-8", None, ("checkpoints/checkpoint-8", "checkpoints", 8)),
        ("/home/ada/checkpoint-8", None, ("run/checkpoint-8", "run", 8)),
        ("/home/ada/final", None, ("final", None, None)),
        ("/scratch/ada/final", None, ("final", None, None)),
        ("/scratch/ada/grpo/final", None, ("grpo/final", None, None)),
        ("/scratch/ada/grpo/checkpoint-8", None, ("grpo/checkpoint-8", "grpo", 8)),
        ("/outputs/grpo/final", None, ("grpo/final", None, None)),
        pytest.param(f"/{'x' * 5000}/grpo/checkpoint-8", None, ("checkpoint-8", None, None), id="too long"),
        ("/home2/ada/checkpoints/checkpoint-8", None, ("checkpoints/checkpoint-8", "checkpoints", 8)),
        ("/nfs/homes/ada/model", None, ("model", None, None)),
        ("exp1/merged/global_step_16", None, ("exp1/merged/global_step_16", "exp1", 16)),
        ("outputs/grpo/checkpoint-8-awq", None, ("grpo/checkpoint-8-awq", None, 8)),
        ("GRPO w/o KL", None, ("GRPO w/o KL", None, None)),
        ("outputs/grpo/final", None, ("grpo/final", None, None)),
        ("outputs/grpo", None, ("grpo", None, None)),
        ("/models/Qwen3-4B", None, ("Qwen3-4B", None, None)),
        ("/c/hub/models--Qwen--Qwen3-4B/snapshots/0a1b", None, ("Qwen/Qwen3-4B", None, None)),
        ("Qwen/Qwen3-4B", "main", ("Qwen/Qwen3-4B", None, None)),
        ("lab/zephyr-spin-iter3", None, ("lab/zephyr-spin-iter3", None, None)),
        ("lab/checkpoints", "grpo-step-8", ("lab/checkpoints", "grpo", 8)),
        ("lab/pythia", "step1000", ("lab/pythia", None, 1000)),
        ("lab/olmo", "stage1-step1000-tokens5B", ("lab/olmo", None, 1000)),
    ],
)
def test_a_path_or_a_revision_gives_the_run_and_the_step(model, revision, expected, tmp_path):
    write_lm_eval(tmp_path / "evals", model, ONE, revision=revision)
    hubpub.push_evaluations("evals", to_dir="out")
    assert whose(tmp_path / "out") == [expected]
    assert not [path for path in (tmp_path / "out").rglob("*.*") if b"ada/" in path.read_bytes()]


@pytest.mark.parametrize("runs_first", [True, False])
def test_namesakes_in_other_folders_stay_apart(runs_first, tmp_path):
    for number, method in enumerate(("grpo", "dpo"), 1):
        write_run(tmp_path / f"outputs/{method}/seed1", first_reward=number)
        write_lm_eval(tmp_path / "evals", f"/cluster/outputs/{method}/seed1/checkpoint-8", ONE)
    pushes = [(hubpub.push_generations, "outputs"), (hubpub.push_evaluations, "evals")]
    for push, path in pushes[:: 1 if runs_first else -1]:
        push(path, to_dir="out")
    runs = sorted(run.run_id for run in hubpub.show("out").runs)
    assert whose(tmp_path / "out") == [(f"{run}/checkpoint-8", run, 8) for run in runs] and len(runs) == 2


def test_a_later_namesake_does_not_join_the_first(tmp_path):
    hubpub.push_generations(write_run(tmp_path / "outputs/grpo/seed1"), to_dir="out")
    for method, step in (("grpo", 8), ("dpo", 8), ("grpo", 16)):
        hubpub.push_evaluations(
            write_lm_eval(tmp_path / "evals", f"outputs/{method}/seed1/checkpoint-{step}", ONE), to_dir="out"
        )
    assert [row[1:] for row in whose(tmp_path / "out")] == [(None, 8), ("seed1", 16), ("seed1", 8)]


def test_a_result_moves_to_the_run_that_spells_more_of_its_path(tmp_path):
    hubpub.push_generations(write_run(tmp_path / "outputs/grpo/seed1"), to_dir="out")
    hubpub.push_evaluations(write_lm_eval(tmp_path / "evals", "outputs/dpo/seed1/checkpoint-8", ONE), to_dir="out")
    write_run(tmp_path / "outputs/dpo/seed1", first_reward=0.3)
    hubpub.push_generations("outputs", to_dir="out")
    assert [row[1:] for row in whose(tmp_path / "out")] == [("dpo-seed1", 8)]


def test_a_result_does_not_move_to_a_run_that_its_state_rules_out(tmp_path):
    train(tmp_path / "outputs/grpo/seed1", 1.0)
    hubpub.push_generations("outputs/grpo/seed1", to_dir="out")
    hubpub.push_evaluations(write_lm_eval(tmp_path / "evals", "outputs/grpo/seed1/checkpoint-2", ONE), to_dir="out")
    train(tmp_path / "other", 2.0)
    hubpub.push_generations("other", to_dir="out", run_id="grpo-seed1")
    assert [row[1:] for row in whose(tmp_path / "out")] == [("seed1", 2)]


def test_a_deleted_checkpoint_is_not_tied_to_a_namesake_of_its_run(tmp_path):
    train(tmp_path / "outputs/grpo/seed1", 1.0)
    train(tmp_path / "outputs/rloo/seed1", 2.0)
    hubpub.push_generations("outputs/grpo", to_dir="out")
    write_lm_eval(tmp_path / "evals", "outputs/rloo/seed1/checkpoint-1", ONE)
    assert hubpub.push_evaluations("evals", to_dir="out").evaluations[0].run_id is None


def test_two_folders_of_one_name_are_two_models(tmp_path):
    for model in ("/a/b/grpo/tuned", "/a/b/dpo/tuned", "/scratch/ada/tuned"):
        write_lm_eval(tmp_path / "evals", model, ONE)
    hubpub.push_evaluations("evals", to_dir="out")
    assert [row[0][:-4] for row in whose(tmp_path / "out")] == ["dpo-t", "grpo-t", "tuned-"]


def train(folder, first_loss):
    """A Trainer's folder, which takes the place of any other there."""
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "checkpoint-2").mkdir(parents=True)
    history = [{"step": step, "loss": first_loss / step, "reward": 0.5, "epoch": step} for step in (1, 2)]
    state = folder / "checkpoint-2/trainer_state.json"
    state.write_text(json.dumps({"global_step": 2, "max_steps": 2, "log_history": history}))
    os.utime(state, (1, 1))


def test_a_folder_that_was_trained_in_twice(tmp_path):
    folder = tmp_path / "outputs/grpo"
    train(folder, 1.0)
    hubpub.push_generations("outputs", to_dir="out")
    train(folder, 2.0)
    here = write_lm_eval(tmp_path / "evals", "outputs/grpo/checkpoint-2", ONE)
    pushed = hubpub.push_evaluations(here, to_dir="out")
    assert pushed.evaluations[0].run_id is None and "of another training" in pushed.notes[0]

    (second,) = hubpub.push_generations("outputs", to_dir="out").runs
    assert hubpub.push_evaluations(here, to_dir="out").evaluations[0].run_id == second.run_id != "grpo"

    shutil.rmtree(folder)
    unproven = write_lm_eval(tmp_path / "evals", "outputs/grpo/checkpoint-1", ONE)
    pushed = hubpub.push_evaluations(unproven, to_dir="out")
    assert pushed.evaluations[0].run_id is None and f"may be of grpo, {second.run_id}" in pushed.notes[0]
    assert hubpub.push_evaluations(unproven, to_dir="out", run="grpo").evaluations[0].run_id == "grpo"
    assert not hubpub.push_evaluations("evals", to_dir="out").changed


@pytest.mark.parametrize(("is_copy", "run_id"), [(False, None), (True, "grpo")])
def test_results_that_an_earlier_training_left_are_not_the_new_ones(is_copy, run_id, tmp_path):
    results = write_lm_eval(tmp_path / "evals", "outputs/grpo/checkpoint-2", ONE)
    written = json.loads(results.read_text())["date"] + (10**6 if is_copy else 30)
    train(tmp_path / "outputs/grpo", 1.0)
    os.utime(results, (written, written))
    os.utime(tmp_path / "outputs/grpo/checkpoint-2/trainer_state.json", (written + 600, written + 600))
    hubpub.push_generations("outputs", to_dir="out")
    assert hubpub.push_evaluations("evals", to_dir="out").evaluations[0].run_id == run_id


@pytest.mark.parametrize(("first_loss", "runs"), [(1.0, 1), (2.0, 2)], ids=["resumed", "retrained"])
def test_a_step_that_was_done_and_evaluated_again_is_not_averaged_with_the_first(first_loss, runs, tmp_path):
    train(tmp_path / "outputs/grpo", 1.0)
    hubpub.push_generations("outputs", to_dir="out")
    first = write_lm_eval(tmp_path / "evals", "outputs/grpo/checkpoint-2", {"sums": [0, 0]})
    os.utime(first, (written := json.loads(first.read_text())["date"], written))
    hubpub.push_evaluations("evals", to_dir="out")
    train(tmp_path / "outputs/grpo", first_loss)
    os.utime(tmp_path / "outputs/grpo/checkpoint-2/trainer_state.json", (written + 600,) * 2)
    (latest,) = hubpub.push_generations("outputs", to_dir="out").runs
    write_lm_eval(tmp_path / "evals", "outputs/grpo/checkpoint-2", {"sums": [1, 1]})
    hubpub.push_evaluations("evals", to_dir="out")
    assert not hubpub.push_evaluations(first, to_dir="out").changed
    assert len(hubpub.show("out").runs) == runs
    expected = {0: "grpo" if runs == 2 else None, 1: latest.run_id}
    assert {row["value"]: row["run_id"] for row in published(tmp_path / "out")} == expected


@pytest.mark.parametrize(("second_save", "first_run"), [(b"first", "grpo"), (b"again", None)])
def test_only_results_of_the_same_save_are_repeats_even_if_pushed_apart(second_save, first_run, tmp_path):
    train(tmp_path / "outputs/grpo", 1.0)
    hubpub.push_generations("outputs", to_dir="out")
    for weights, score in ((b"first", 0), (second_save, 1)):
        (tmp_path / "outputs/grpo/checkpoint-2/model.safetensors").write_bytes(weights)
        results = write_lm_eval(tmp_path / "evals", "outputs/grpo/checkpoint-2", {"sums": [score, score]})
        hubpub.push_evaluations(results, to_dir="out")
    assert {row["value"]: row["run_id"] for row in published(tmp_path / "out")} == {0: first_run, 1: "grpo"}
    assert not hubpub.push_evaluations("evals", to_dir="out").changed
    assert hubpub.verify("out").ok


@pytest.mark.parametrize("disk", ["scratch", "scratch2", "lustre"])
def test_someones_scratch_folder_names_no_run(tmp_path, disk):
    hubpub.push_generations(write_run(tmp_path / "grpo"), to_dir="out")
    for login in ("ada", "grace"):
        write_lm_eval(tmp_path / "evals", f"/{disk}/{login}/checkpoint-8", ONE)
    assert "--run RUN" in " ".join(hubpub.push_evaluations("evals", to_dir="out").notes)
    assert [row[1:] for row in whose(tmp_path / "out")] == [(None, 8), (None, 8)]
    assert not [path for path in (tmp_path / "out").rglob("*.*") if b"grace" in path.read_bytes()]


def test_a_servers_address_is_no_model(tmp_path):
    write_lm_eval(tmp_path / "evals", "http://ada:hunter2@localhost:8000", ONE)
    with pytest.raises(hubpub.InputError, match="names no model"):
        hubpub.push_evaluations("evals", to_dir="out")
    hubpub.push_evaluations("evals", to_dir="out", model="outputs/grpo/checkpoint-8")
    assert whose(tmp_path / "out") == [("grpo/checkpoint-8", "grpo", 8)]


def test_replace_takes_back_a_mistaken_flag(tmp_path):
    write_lm_eval(tmp_path / "evals", "lab/base", ONE)
    hubpub.push_evaluations("evals", to_dir="out", run="grpo@8")
    hubpub.push_evaluations("evals", to_dir="out", replace=True)
    assert whose(tmp_path / "out") == [("lab/base", None, None)]


@pytest.mark.parametrize("runs_first", [True, False])
def test_a_run_that_is_replaced_by_another_training_loses_its_results(runs_first, tmp_path):
    write_run(tmp_path / "grpo")
    write_lm_eval(tmp_path / "evals", "grpo/checkpoint-8", ONE)
    for push, path in [(hubpub.push_generations, "grpo"), (hubpub.push_evaluations, "evals")][
        :: 1 if runs_first else -1
    ]:
        push(path, to_dir="out")
    hubpub.push_generations(write_run(tmp_path / "grpo", 20), to_dir="out", replace=True)
    assert whose(tmp_path / "out") == [("grpo/checkpoint-8", "grpo", 8)]
    hubpub.push_generations(write_run(tmp_path / "grpo", first_reward=0.7), to_dir="out", replace=True)
    assert not hubpub.push_evaluations("evals", to_dir="out").changed
    assert whose(tmp_path / "out") == [("grpo/checkpoint-8", None, 8)]


def test_a_logged_run_id_counts_even_if_the_checkpoint_is_gone(tmp_path):
    (write_run(tmp_path / "outputs/grpo") / "lineage.json").write_text('{"run_id": "exp-7"}')
    write_lm_eval(tmp_path / "evals", "outputs/grpo/checkpoint-8", ONE)
    assert hubpub.push_evaluations("evals", to_dir="out").evaluations[0].run_id == "exp-7"


def test_a_final_model_has_the_step_of_its_state(tmp_path):
    shutil.copytree(DATA / "trl/trl-chain/run-a", tmp_path / "outputs/run-a")
    last = max((tmp_path / "outputs/run-a").glob("checkpoint-*"), key=lambda path: int(path.name.split("-")[1]))
    shutil.copytree(last, tmp_path / "outputs/run-a/final")
    write_lm_eval(tmp_path / "evals", "outputs/run-a/final", ONE)
    hubpub.push_evaluations("evals", to_dir="out")
    assert whose(tmp_path / "out") == [("run-a/final", "run-a", int(last.name.split("-")[1]))]


def test_the_run_flag_is_for_the_checkpoints_and_not_for_their_base(tmp_path):
    for model in ("lab/base", "/x/merged/checkpoint-8", "/x/merged/checkpoint-16"):
        write_lm_eval(tmp_path / "evals", model, ONE)
    for flags in ({"run": "grpo@8"}, {"model": "lab/other"}):
        with pytest.raises(hubpub.InputError, match="fits only one of these"):
            hubpub.push_evaluations("evals", to_dir="out", **flags)
    hubpub.push_evaluations("evals", to_dir="out", run="grpo")
    assert [row[1:] for row in whose(tmp_path / "out")] == [(None, None), ("grpo", 16), ("grpo", 8)]
    assert not hubpub.push_evaluations("evals", to_dir="out").changed


def test_flags_correct_a_published_result(tmp_path):
    write_lm_eval(tmp_path / "evals", "served", ONE)
    hubpub.push_evaluations("evals", to_dir="out")
    pushed = hubpub.push_evaluations("evals", to_dir="out", run="grpo@8", model="lab/tuned")
    assert [one.status for one in pushed.evaluations] == ["updated"]
    assert whose(tmp_path / "out") == [("lab/tuned", "grpo", 8)]
    samples = published(tmp_path / "out", "evaluation_samples")
    assert [(row["model"], row["global_step"], row["scores/acc"]) for row in samples] == [
        ("lab/tuned", 8, 1),
        ("lab/tuned", 8, 0),
    ]
    assert hubpub.verify("out").ok and len(list((tmp_path / "out/benchmarks").iterdir())) == 1


def test_the_push_says_which_run_it_took_a_folder_of_another_machine_for(tmp_path):
    hubpub.push_generations(write_run(tmp_path / "outputs/grpo"), to_dir="out")
    results = write_lm_eval(tmp_path / "evals", "/cluster/other-project/grpo/checkpoint-8", ONE)
    (note,) = hubpub.push_evaluations(results, to_dir="out").notes
    assert "grpo/checkpoint-8 for the run grpo" in note and "--run RUN" in note
    assert not hubpub.push_evaluations(results, to_dir="out").notes
    assert "by name" not in " ".join(hubpub.push_evaluations(results, to_dir="out", run="other").notes)
    assert whose(tmp_path / "out") == [("grpo/checkpoint-8", "other", 8)]
