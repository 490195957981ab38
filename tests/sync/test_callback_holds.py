"""The callback publishes what `save_total_limit` deletes, and the model that the script saves after `train()`."""

import errno
import os
import shlex
import shutil
import subprocess
import sys
import threading

import pytest

import hubpub
from tests import DATA
from tests.checkpoints.models import RUN_A, edit_json, edit_tensors
from tests.folders import write
from tests.sync.test_callback import Training

pytestmark = pytest.mark.slow


class Rotating(Training):
    """Keeps one checkpoint, and deletes the others before it tells the callback, as the Trainer does."""

    def _save_state(self, path):
        shutil.copy(next(self.folder.glob("checkpoint-*/trainer_state.json")), path)

    def save(self, step, scale=1):
        folder = self.folder / f"checkpoint-{step}"
        shutil.copytree(RUN_A / "checkpoint-4", folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
        edit_tensors(folder, lambda old: old | {"model.norm.weight": old["model.norm.weight"] * step * scale})
        write(folder / "optimizer.pt", "state")
        history = [{"step": n, "loss": 1 / n, "eval_loss": float(n)} for n in range(1, step + 1)]
        edit_json(folder / "trainer_state.json", global_step=step, log_history=history)
        for old in set(self.folder.glob("checkpoint-*")) - {folder}:
            shutil.rmtree(old)
        self._event[1].global_step = step
        self.send("on_save")
        return folder


def stall(hub, route="commit"):
    """Returns a function that waits until a pass is at the route, and one that lets it go on."""
    reached, go_on = threading.Event(), threading.Event()
    hub.fail(route, lambda: (reached.set(), go_on.wait(120)))
    return lambda: reached.wait(120), go_on.set


def steps():
    return [(one.run, one.step) for one in hubpub.show(repo_id="lab/grpo").checkpoints]


def leftovers(run):
    return [path.name for path in run.iterdir() if not path.name.startswith(("checkpoint-", "logs", "hubpub-"))]


def test_a_deleted_checkpoint_is_published_as_the_original_would_be(hub, tmp_path):
    wait, go_on = stall(hub, "preupload")
    training = Rotating(run := tmp_path / "run", hubpub.HubpubCallback("lab/grpo", generations=False))
    first = training.save(4)
    write(first / "reward_state.json", '{"written by": "a later callback"}')
    training.send("on_step_begin")
    assert wait()
    hubpub.push_checkpoint(run, to_dir=tmp_path / "before")
    training.save(8)
    assert [path.parent.name for path in run.rglob("optimizer.pt")] == ["checkpoint-8"]
    pushed = hubpub.push_checkpoint(run, to_dir=tmp_path / "during", license="mit")
    assert [(one.run, one.step) for one in pushed.checkpoints] == [("run", 4), ("run", 8)] and not pushed.notes
    assert [one.run_id for one in hubpub.push_generations(run, to_dir=tmp_path / "logs").runs] == ["run"]
    go_on()
    training.send("on_train_end")
    name = "run/global_step_4/release_manifest.json"
    assert hub.repo("lab/grpo", "model").read(name) == (tmp_path / "before" / name).read_bytes()
    assert steps() == [("run", 4), ("run", 8)] and not leftovers(run)


@pytest.mark.parametrize(
    ("wanted", "kept", "published"), [("all", 3, [1, 2, 3, 6]), ("last", 0, [6]), ([4], 1, [4])], ids=str
)
def test_the_disk_is_bounded_and_a_lost_step_is_named(hub, tmp_path, capfd, wanted, kept, published):
    wait, go_on = stall(hub)
    training = Rotating(run := tmp_path / "run", hubpub.HubpubCallback("lab/grpo", steps=wanted))
    training.save(1)
    assert wait()
    for step in range(2, 7):
        training.save(step)
    assert len({path.stat().st_ino for path in run.rglob("model.safetensors")}) == 1 + kept
    go_on()
    training.send("on_train_end")
    assert [step for _, step in steps()] == published and not leftovers(run)
    said = capfd.readouterr().err
    assert "deleted step 4, 5 before" in said if wanted == "all" else "save_total_limit" not in said


def test_the_best_step_is_published_though_it_was_deleted(hub, tmp_path):
    wait, go_on = stall(hub)
    training = Rotating(run := tmp_path / "run", hubpub.HubpubCallback("lab/grpo", best_by="eval_loss"))
    training.save(1)
    assert wait()
    training.save(2)
    training.save(3)
    go_on()
    training.send("on_train_end")
    assert steps() == [("run", 1)] and not leftovers(run)


def test_a_step_that_is_saved_again_is_held_as_saved_last(hub, tmp_path):
    wait, go_on = stall(hub)
    training = Rotating(tmp_path / "run", hubpub.HubpubCallback("lab/grpo"))
    training.save(4)
    assert wait()
    weights = (training.save(4, scale=3) / "model.safetensors").read_bytes()
    training.save(8)
    go_on()
    training.send("on_train_end")
    assert hub.repo("lab/grpo", "model").read("run/global_step_4/model.safetensors") == weights


def test_the_retry_command_publishes_and_releases_what_was_kept(cli, hub, tmp_path, capfd, monkeypatch):
    monkeypatch.setenv("HUBPUB_RETRY_SECONDS", "0.2")
    hub.fail("*", 503, times=None)
    training = Rotating(run := tmp_path / "run", hubpub.HubpubCallback("lab/grpo"))
    training.save(4)
    training.save(8)
    training.send("on_train_end")
    last = capfd.readouterr().err.splitlines()[-1]
    hub.faults.clear()
    other = write(tmp_path / "other.toml", '[[checkpoints]]\npaths = ["run"]\nto_dir = "backup"')
    assert [item.step for item in hubpub.sync(other).items] == [4, 8]
    assert cli(*shlex.split(last.rpartition("hubpub ")[2])).code == 0
    assert steps() == [("run", 4), ("run", 8)] and not leftovers(run)


def test_without_hard_links_training_goes_on_and_the_loss_is_named(hub, tmp_path, capfd, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    wait, go_on = stall(hub)
    training = Rotating(run := tmp_path / "run", hubpub.HubpubCallback("lab/grpo"))
    training.save(4)
    assert wait() and not leftovers(run)
    training.save(8)
    go_on()
    training.send("on_train_end")
    assert "deleted step 4 before it could be published, as hard links" in capfd.readouterr().err
    assert steps() == [("run", 8)]


SCRIPT = """
import os, pathlib, shutil, sys, threading, hubpub
from tests.sync.test_callback import RUN_A, Training
home = pathlib.Path(sys.argv[1])
training = Training(home / "run", hubpub.HubpubCallback(to_dir=home / "out", generations=False))
training.save(4)
training.send("on_train_end")
def save_model(folder):
    folder.mkdir(exist_ok=True)
    for name in ("config.json", "model.safetensors"):
        shutil.copyfile(RUN_A / "checkpoint-8" / name, folder / name)
{then}
if os.fork():
    os.wait()
# As at the exit of Python 3.12.
threading.Thread.start = None
"""


@pytest.mark.parametrize(
    ("then", "published"),
    [
        ("save_model(home / 'run')", [4, 8]),
        ("save_model(home / 'run/final')", [4, 8]),
        ("pass", [4]),
        ("shutil.copytree(RUN_A / 'checkpoint-8', home / 'run/checkpoint-8'); save_model(home / 'run')", [4]),
    ],
    ids=["output folder", "subfolder", "no model", "a later training without the callback"],
)
def test_a_model_saved_after_training_is_published_at_exit(tmp_path, then, published):
    command = [sys.executable, "-c", SCRIPT.format(then=then), tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, cwd=DATA.parents[1], check=True)
    assert [one.step for one in hubpub.show(tmp_path / "out").checkpoints] == published, done.stderr
    assert done.stderr.count("published to") == len(published) and "Traceback" not in done.stderr
