"""`HubpubCallback`, driven as a Trainer drives it, and by a real TRL run behind the `torch` marker."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

import hubpub
from hubpub import InputError
from tests import DATA
from tests.checkpoints.models import BASE, RUN_A, copy, read
from tests.folders import write

pytestmark = pytest.mark.slow


class Training:
    def __init__(self, folder, callback, is_main=True):
        state = SimpleNamespace(is_world_process_zero=is_main, save_to_json=self._save_state)
        self.folder, self._callback, self._event = folder, callback, (SimpleNamespace(output_dir=folder), state, None)
        self.send("on_train_begin")

    def _save_state(self, path):
        shutil.copy(RUN_A / "checkpoint-8/trainer_state.json", path)

    def send(self, event):
        assert getattr(self._callback, event)(*self._event, model=None) is None

    def save(self, step):
        self.send("on_step_end")
        copy(RUN_A / f"checkpoint-{step}", self.folder / f"checkpoint-{step}")
        self._event[1].global_step = step
        self.send("on_save")


def test_a_save_during_an_upload_neither_waits_nor_is_skipped(hub, tmp_path, capfd):
    uploading, go_on = threading.Event(), threading.Event()
    hub.fail("commit", lambda: (uploading.set(), go_on.wait(60)))
    callback = hubpub.HubpubCallback("lab/grpo", license="mit", dtype="bfloat16", generations={"tag": ["math"]})
    training = Training(tmp_path / "lab [1]/run", callback)
    training.save(4)
    assert uploading.wait(60)
    training.save(8)
    assert not hub.seen("commit")[1:]
    go_on.set()
    training.send("on_train_end")
    shown = hubpub.show(repo_id="lab/grpo")
    assert [(one.step, one.stored_dtype) for one in shown.checkpoints] == [(4, "bfloat16"), (8, "bfloat16")]
    assert shown.runs[0].last_step == 8 and callback.result["exit_code"] == 0
    assert f"published to {hub.url}/datasets/lab/grpo" in capfd.readouterr().err


def test_a_failing_hub_is_reported_with_the_command_that_finishes_the_job(cli, hub, tmp_path, capfd, monkeypatch):
    monkeypatch.setenv("HUBPUB_RETRY_SECONDS", "0.2")
    hub.fail("*", 503, times=None)
    training = Training(tmp_path / "my run", hubpub.HubpubCallback("lab/grpo"))
    training.save(8)
    training.send("on_train_end")
    last = capfd.readouterr().err.splitlines()[-1]
    hub.faults.clear()
    assert "FAILED" in last and cli(*shlex.split(last.rpartition("hubpub ")[2])).code == 0
    assert hubpub.verify(repo_id="lab/grpo").ok


def test_only_the_main_rank_publishes_and_paths_are_the_scripts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "typer.py").write_text("raise SystemExit('a file of the user, and not the library')")
    for is_main in (False, True):
        training = Training(tmp_path / str(is_main), hubpub.HubpubCallback(to_dir="out", checkpoints=False), is_main)
        training.save(8)
        training.send("on_train_end")
    assert [run.run_id for run in hubpub.show("out").runs] == ["True"]


def test_an_iterator_of_columns_is_dropped_and_notes_name_the_callback(tmp_path):
    callback = hubpub.HubpubCallback(to_dir=tmp_path / "out", drop_column=iter(["reward"]), steps=[100])
    training = Training(tmp_path / "run", callback)
    training.save(8)
    training.send("on_train_end")
    assert hubpub.show(tmp_path / "out/generations").dropped_columns == ("reward",)
    assert "HubpubCallback: its paths hold no checkpoint to publish yet." in callback.result["notes"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"licence": "mit"}, "`license`"),
        ({"dtype": "int4"}, "bfloat16"),
        ({"checkpoints": {"title": "A"}}, "`title` is not an option for checkpoints"),
        ({"tag": "v1"}, "checkpoints="),
        ({"repo_id": None, "public": True}, "exactly one target"),
    ],
)
def test_a_bad_option_is_refused_at_once(options, said):
    with pytest.raises(InputError, match=said):
        hubpub.HubpubCallback(**{"repo_id": "lab/grpo", **options})


def test_a_missing_token_shows_when_training_starts(hub, tmp_path, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(InputError, match="no Hub token"):
        Training(tmp_path, hubpub.HubpubCallback("lab/grpo"))


@pytest.mark.parametrize("run_id", [None, "sweep-1"])
def test_a_folder_name_that_is_no_run_id_shows_when_training_starts(tmp_path, capfd, run_id):
    Training(tmp_path / "sweep[1]", hubpub.HubpubCallback(to_dir=tmp_path / "out", run_id=run_id))
    assert ("Give another with `run_id`" in capfd.readouterr().err) == (run_id is None)


@pytest.mark.parametrize("state", ["trainer_state.json", "logs/trainer_state.json"])
def test_a_state_outside_the_checkpoints_does_not_hide_their_settings(tmp_path, state):
    run = copy(DATA / "ablation/beta0.04-seed2", tmp_path / "run")
    shutil.rmtree(run / "runs", ignore_errors=True)
    (run / "training_args.bin").unlink(missing_ok=True)
    write(run / state, (run / "checkpoint-16/trainer_state.json").read_text())
    assert [one.run_id for one in hubpub.push_generations(run, to_dir=tmp_path / "out").runs] == ["run"]
    assert read(tmp_path / "out/runs/run/run_summary.json")["hyperparameters"]["beta"] == 0.04


@pytest.mark.parametrize(("later", "step"), [(None, 4), ("checkpoint-8", None), ("logs", None)])
def test_a_final_model_does_not_take_the_step_of_an_earlier_trainings_state(tmp_path, later, step):
    run = copy(RUN_A / "checkpoint-4", tmp_path / "run")
    if later:
        write(run / later / "trainer_state.json", (RUN_A / "checkpoint-8/trainer_state.json").read_text())
    assert hubpub.push_checkpoint(run, to_dir=tmp_path / "out", layout="root").checkpoints[0].step == step


def test_a_shorter_training_in_a_used_folder_has_its_own_settings(tmp_path):
    old = copy(DATA / "ablation/beta0-seed1/checkpoint-16", tmp_path / "run/checkpoint-16")
    os.utime(old / "trainer_state.json", (1000, 1000))
    copy(DATA / "ablation/beta0.04-seed2/checkpoint-8", tmp_path / "run/checkpoint-8")
    hubpub.push_generations(tmp_path / "run", to_dir=tmp_path / "out")
    assert read(tmp_path / "out/runs/run/run_summary.json")["hyperparameters"]["beta"] == 0.04


def test_it_imports_neither_transformers_nor_torch():
    code = "import sys, hubpub; hubpub.HubpubCallback('lab/x'); print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "hubpub.cli.callback" in imported and not {"torch", "transformers"} & {*imported}


def test_what_was_saved_before_a_crash_is_published(tmp_path):
    code = (
        "import pathlib, sys, hubpub; from tests.sync.test_callback import Training; home = pathlib.Path(sys.argv[1]); "
        "Training(home / 'run', hubpub.HubpubCallback(to_dir=home / 'out')).save(4); raise MemoryError"
    )
    done = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True, cwd=DATA.parents[1])
    assert done.returncode == 1 and "published to" in done.stderr.partition("MemoryError")[2]
    assert [one.step for one in hubpub.show(tmp_path / "out/checkpoints").checkpoints] == [4]


def train_with_trl(folder, callback, **changed):
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    def length(completions, **_):
        return [len(text) / 10 for text in completions]

    sizes = {"per_device_train_batch_size": 4, "num_generations": 2, "max_completion_length": 6, "max_steps": 7}
    saving = {"save_steps": 2, "save_total_limit": 1, "logging_steps": 1, "log_completions": True, "report_to": "none"}
    settings = {"learning_rate": 1e-3, **sizes, **saving, **changed}
    arguments = GRPOConfig(str(folder), use_cpu=True, bf16=False, **settings)
    prompts = Dataset.from_dict({"prompt": [f"What is {number} plus 1?" for number in range(20)]})
    trainer = GRPOTrainer(str(BASE), length, arguments, prompts, callbacks=[callback])
    return trainer.train().global_step


@pytest.mark.torch
def test_a_trl_run_goes_from_training_to_a_verified_release(hub, tmp_path, real_curves):
    assert train_with_trl(tmp_path / "grpo", hubpub.HubpubCallback(repo_id="lab/grpo")) == 7
    shown = hubpub.show(repo_id="lab/grpo")
    summary = json.loads(hub.repo("lab/grpo").read("runs/grpo/run_summary.json"))
    assert summary["hyperparameters"]["learning_rate"] == 1e-3
    assert (shown.runs[0].generations_rows, shown.runs[0].live, shown.checkpoints[-1].step) == (28, False, 7)
    assert [save.step for save in shown.checkpoints] == [2, 4, 6, 7]
    assert hubpub.report(repo_id="lab/grpo", out=tmp_path / "report").groups[0].metrics["reward"].step == 7
    assert hubpub.release("v1", dataset="lab/grpo", model="lab/grpo").ok
    assert hubpub.verify(repo_id="lab/grpo", revision="v1", deep=True).ok


@pytest.mark.torch
@pytest.mark.parametrize("steps", [4, 9])
def test_training_trl_again_in_its_folder_with_the_same_seed_keeps_both_runs(hub, tmp_path, steps):
    def generations(run_id):
        return [row["completion"] for row in hubpub.read_rows(repo_id="lab/grpo", run_id=run_id)]

    train_with_trl(tmp_path / "grpo", hubpub.HubpubCallback(repo_id="lab/grpo"))
    first = generations("grpo")
    callback = hubpub.HubpubCallback(repo_id="lab/grpo")
    train_with_trl(tmp_path / "grpo", callback, learning_rate=5e-2, max_steps=steps)
    shown = hubpub.show(repo_id="lab/grpo")
    earlier, later = (run.run_id for run in shown.runs)
    assert callback.result["exit_code"] == 0 and generations(earlier) == first
    assert (len(first), len(generations(later))) == (28, 4 * steps)
    assert {(save.run, save.step) for save in shown.checkpoints} >= {(earlier, 7), (later, steps)}


@pytest.mark.torch
def test_a_trl_run_finishes_with_the_hub_down(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("HUBPUB_RETRY_SECONDS", "1")
    hub.fail("*", 503, times=None)
    assert train_with_trl(tmp_path / "grpo", callback := hubpub.HubpubCallback(repo_id="lab/grpo")) == 7
    assert callback.result["exit_code"] == 3
