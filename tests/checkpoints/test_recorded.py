"""The base model and the final model's step, from what the recorder wrote down."""

import json
import os
from datetime import UTC, datetime

import pytest

from hubpub import push_checkpoint
from tests.checkpoints.models import BASE, TRL, copy, edit_json, read, refused
from tests.checkpoints.trainings import saved
from tests.evaluations.results import write_lm_eval
from tests.folders import contents, write, write_lines

NOON = 1_700_000_000
HISTORY = [{"step": 1, "loss": 0.5}]


def saved_by(base, number=1):
    return {"launch": f"{number:016x}", "folder": "0" * 16, "base_model": base}


def callbacks(base, number=1):
    return {"stateful_callbacks": {"hubpub": saved_by(base, number)}}


def facts(source, out, **options):
    push_checkpoint(source, to_dir=out, layout="root", **options)
    manifest = read(out / "release_manifest.json")
    return manifest.get("base_model"), (manifest.get("training") or {}).get("step")


def train(run, base, at, number=1, steps=3, ends=True):
    """A training that saves no checkpoint, and logs its last row `at` that time."""
    rows = [{"step": step, "loss": number / step} for step in range(1, steps + 1)]
    rows += [{"step": steps, "train_runtime": 9.0, "train_loss": 0.5}] * ends
    began = {"entry": "began", "saved_by": saved_by(base, number), "step": 0, "resumed": None, "settings": {}}
    time = datetime.fromtimestamp(at, UTC).isoformat()
    entries = [began | {"time": time, "reward_functions": [], "reward_weights": []}]
    entries += [{"entry": "logged", "time": time, "row": row} for row in rows]
    write_lines(journal := run / f"_rollouts/{number:04}-{number:016x}.journal.jsonl", entries)
    os.utime(journal, (at, at))
    if ends:
        state = {"global_step": steps, "max_steps": steps, "log_history": rows, **callbacks(base, number)}
        os.utime(write(run / "logs/trainer_state.json", json.dumps(state)), (at, at))


def save_model(run, at):
    for path in copy(BASE, run / "final").iterdir():
        os.utime(path, (at, at))
    return run / "final"


@pytest.mark.parametrize("base", ["lab/base", "/home/ada/.cache/huggingface/hub/models--lab--base/snapshots/0a1b"])
def test_a_checkpoint_names_its_own_base_whatever_lies_beside_it(base, tmp_path):
    checkpoint = saved(tmp_path / "run", 2, HISTORY, **callbacks(base))
    assert facts(checkpoint, tmp_path / "lone") == ("lab/base", 2)
    assert "base_model: lab/base" in (tmp_path / "lone/README.md").read_text()
    write(tmp_path / "run/README.md", "---\nbase_model: lab/later\n---\n")
    assert facts(checkpoint, tmp_path / "out") == ("lab/base", 2)
    assert "lab/later" not in (tmp_path / "out/release_manifest.json").read_text()
    assert facts(checkpoint, tmp_path / "given", base_model="lab/given") == ("lab/given", 2)


def test_a_local_base_is_the_baseline_and_its_path_is_not_published(tmp_path):
    checkpoint, out = saved(tmp_path / "run", 2, HISTORY, **callbacks("/cluster/v1/tuned")), tmp_path / "out"
    for model, score in ((str(checkpoint), 1), ("/cluster/v2/tuned", 0)):
        write_lm_eval(tmp_path / "evals", model, {"sums": [score]})
    notes = push_checkpoint(checkpoint, to_dir=out, evaluations=tmp_path / "evals").notes
    assert "--baseline" in " ".join(notes)
    write_lm_eval(tmp_path / "evals", "/cluster/v1/tuned", {"sums": [0]})
    assert "against tuned" in " ".join(push_checkpoint(checkpoint, to_dir=out, evaluations=tmp_path / "evals").notes)
    assert not read(out / "release_manifest.json").get("base_model")
    assert not [name for name in contents(out) if b"cluster" in (out / name).read_bytes()]


def test_an_adapters_relative_path_does_not_pass_for_a_hub_id(tmp_path):
    adapter = copy(TRL / "trl-lora/checkpoint-4", tmp_path / "checkpoint-4")
    edit_json(adapter / "adapter_config.json", base_model_name_or_path="sft/tuned")
    edit_json(adapter / "trainer_state.json", **callbacks("/cluster/sft/tuned"))
    assert "--base-model" in refused(adapter, tmp_path / "out")


@pytest.mark.parametrize("entry", [None, [], {"hubpub": {"base_model": 3}}])
def test_a_malformed_record_counts_as_none(entry, tmp_path):
    assert facts(saved(tmp_path / "run", 2, HISTORY, stateful_callbacks=entry), tmp_path / "out") == (None, 2)


def test_a_model_that_was_saved_right_after_training_has_its_facts(tmp_path):
    train(run := tmp_path / "run", "lab/base", NOON)
    assert facts(save_model(run, NOON + 0.1), tmp_path / "out") == ("lab/base", 3)


@pytest.mark.parametrize("is_copy", [False, True])
def test_an_earlier_trainings_model_does_not_get_the_new_ones_facts(is_copy, tmp_path):
    train(run := tmp_path / "run", "lab/old", NOON)
    final = save_model(run, NOON + 1)
    train(run, "lab/new", NOON + 60, number=2)
    for number, path in enumerate(sorted(run.rglob("*"), reverse=True) if is_copy else ()):
        os.utime(path, (NOON + 999 + number / 1000,) * 2)
    assert facts(final, tmp_path / "out") == (None, None)


@pytest.mark.parametrize(("saved_after", "expected"), [(1, ("lab/old", 3)), (61, (None, None))])
def test_an_interrupted_trainings_model_does_not_get_the_earlier_ones_facts(saved_after, expected, tmp_path):
    train(run := tmp_path / "run", "lab/old", NOON)
    train(run, "lab/new", NOON + 60, number=2, steps=2, ends=False)
    assert facts(save_model(run, NOON + saved_after), tmp_path / "out") == expected
