"""A run's settings are published, and nothing private among them."""

import json
import math
import pickle
import shutil
import types
import zipfile

import pytest

import hubpub
from hubpub.errors import InputError
from tests import DATA
from tests.folders import contents, write, write_lines
from tests.generations.logs import column, summary, train, write_run
from tests.sources.logs import Trainer

TOKEN = "hf_" + "qWeRtYuIoPaSdFgHjKlZxCvBnM12345678"
HEX_KEY = "0123456789abcdef" * 2 + "01234567"


def save_arguments(folder, **arguments):
    with zipfile.ZipFile(folder / "training_args.bin", "w") as archive:
        archive.writestr("training_args/data.pkl", pickle.dumps(types.SimpleNamespace(**arguments), 2))


def settings(out, run_id="run"):
    return summary(out, run_id)["hyperparameters"]


def test_a_default_trl_run_has_them_in_its_pickle(push, out, tmp_path):
    run = tmp_path / "run"
    shutil.copytree(DATA / "trl/trl-chain/run-a/checkpoint-8", run / "checkpoint-8")
    shutil.copy(DATA / "trl/training_args.bin", run / "checkpoint-8")
    push(run)
    wanted = {"learning_rate": 0.005, "lr_scheduler_type": "linear", "loss_type": "dapo", "seed": 42, "bf16": False}
    assert wanted.items() <= settings(out).items() and settings(out)["accelerator_config.even_batches"] is True
    assert "transformers_version" in settings(out) and not {"output_dir", "vllm_server_host"} & settings(out).keys()


def test_nothing_private_is_published(push, out, tmp_path):
    private = {
        "hub_token": TOKEN,
        "wandb_key": 12345678,
        "logger": {"wandb": {"key": HEX_KEY}, "api_keys": [11112222]},
        "env_vars": {"NCCL_DEBUG": 22223333},
        "password": 33334444,
        "loss_type": HEX_KEY,
        "model": "https://ada:pw@models.example/x",
        "output_dir": "/home/ada/out",
        "weights": {"/home/ada/data.json": 44445555},
        "run_name": "ada-at-node0",
        "hosts": {"10.1.2.3": 1, "gpu07.example.com": 1, "ada@example": 1, "data/ada/x.jsonl": 1},
        "judge": {"model": "gpu07.example.com/v1", "accessKey": 55556666, "train_files": "~ada"},
        "prompt_data": "Ask Ada for it",
    }
    public = {"max_new_tokens": 9, "eos_token_id": 2, "betas": [0.9, 0.95], "algorithm": {"adv_estimator": "grpo"}}
    public |= {"add_eos_token": True, "dataloader_pin_memory": True, "dataset": ["AI-MO/NuminaMath-TIR#5000"]}
    named = {"data": {"train_files": ["/home/ada/gsm8k.parquet"]}, "actor": {"model": {"path": "Qwen/Qwen3-4B"}}}
    push(write_run(tmp_path / "run", train([1]), config=private | public | named))
    assert settings(out) == {
        "actor.model.path": "Qwen/Qwen3-4B",
        "add_eos_token": True,
        "algorithm.adv_estimator": "grpo",
        "dataloader_pin_memory": True,
        "dataset": ["AI-MO/NuminaMath-TIR"],
        "betas": [0.9, 0.95],
        "data.train_files": ["gsm8k.parquet"],
        "eos_token_id": 2,
        "max_new_tokens": 9,
    }


@pytest.mark.parametrize(
    "text", ["lr: 1e-6\nkl: {coef: 0.04}\nnote: hi\n", '{\n\t"lr": 1e-6, "kl": {"coef": 0.04}, "note": "hi"}']
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_users_own_are_added_and_can_all_be_left_out(push, out, tmp_path, text, encoding):
    run, own = write_run(tmp_path / "run", train([1]), config={"lr": 1, "seed": 1}), tmp_path / "own.yaml"
    own.write_text(text, encoding)
    assert "note left out" in "".join(push(run, hyperparameters=own).notes)
    assert settings(out) == {"kl.coef": 0.04, "lr": 1e-6, "seed": 1} and not push(run, hyperparameters=own).changed
    own.write_text("lr: 2")
    assert push(run, hyperparameters=own).changed and settings(out)["lr"] == 2
    push(run, no_hyperparameters=True)
    assert settings(out) == {} and hubpub.verify(out).ok


@pytest.mark.parametrize(
    "text", ["- 1", f"a: [{TOKEN}", "!!python/object/apply:os.getcwd []", "a: !!bool maybe", 'a: !!int ""']
)
def test_a_bad_file_of_settings_is_refused_without_quoting_it(push, tmp_path, text):
    with pytest.raises(InputError, match=r"own\.yaml") as error:
        push(write_run(tmp_path / "run", train([1])), hyperparameters=write(tmp_path / "own.yaml", text))
    assert TOKEN not in str(error.value)


def test_settings_that_repeat_by_reference_end(push, out, tmp_path):
    nested = {"a": 1}
    for _ in range(30):
        nested = dict.fromkeys("abcdefgh", nested)
    trainer = Trainer(tmp_path / "run", events=False).train(4)
    save_arguments(trainer.checkpoint(4), beta=0.5, nested=nested)
    levels = (f"l{n}: &l{n} {{" + ", ".join(f"{key}: *l{n - 1}" for key in "abcdefgh") + "}" for n in range(1, 30))
    write(trainer.folder / "config.yaml", "\n".join(["l0: &l0 {a: 1}", *levels]))
    push(trainer.folder)
    assert len(settings(out)) <= 5000


def test_they_outlive_their_checkpoint_and_a_broken_pickle_is_named(push, out, tmp_path):
    trainer = Trainer(tmp_path / "run", events=False).train(4)
    save_arguments(trainer.checkpoint(4), beta=0.04, hub_token=TOKEN)
    push(trainer.folder)
    write(trainer.checkpoint(4) / "training_args.bin", b"PK")
    assert "training_args.bin: it is not a whole zip" in "".join(push(trainer.folder).notes)
    assert settings(out) == {"beta": 0.04} and not any(TOKEN.encode() in data for data in contents(out).values())


def weighted(out):
    rows = column(out, "generations", "reward", "rewards/a", "rewards/b")
    return [None if reward is None else round(reward - 2 * a - b / 2, 9) for reward, a, b in rows]


@pytest.mark.parametrize("logging_steps", [1, 2])
def test_a_derived_reward_is_right_or_absent(push, out, tmp_path, logging_steps):
    trainer = Trainer(tmp_path / "run", events=False, weights=[2, 0.5], logging_steps=logging_steps).train(6)
    assert "--reward-weights a=W,b=W" in "".join(push(trainer.folder).notes) and set(weighted(out)) == {None}
    assert "names c" in "".join(push(trainer.folder, reward_weights="a=2,c=0.5").notes) and set(weighted(out)) == {None}
    push(trainer.folder, reward_weights="b=0.5, a=2")
    assert set(weighted(out)) == {0}
    save_arguments(trainer.checkpoint(4), reward_weights=[2, 0.5])
    assert not any("reward-weights" in note for note in push(trainer.folder).notes) and set(weighted(out)) == {0}


def test_a_step_with_a_missing_score_does_not_cast_doubt_on_the_others(push, out, tmp_path):
    run = shutil.copytree(DATA / "trl/trl-inplace", tmp_path / "run", ignore=shutil.ignore_patterns("runs", "*.bin"))
    push(run)
    assert None not in column(out, "generations", "reward")


def test_a_reward_function_that_returns_none_does_not_empty_the_reward(push, out, tmp_path):
    batch = {
        "step": ["1"] * 2,
        "prompt": ["q"] * 2,
        "completion": ["a", "b"],
        "math": [1.0, math.nan],
        "code": [math.nan, 0.5],
    }
    write_lines(tmp_path / "run/completions.jsonl", [batch])
    means = {"reward": 0.75, "rewards/math/mean": 1.0, "rewards/code/mean": 0.5}
    write_lines(tmp_path / "run/logging.jsonl", [{"loss": 0, "global_step/max_steps": "1/9", **means}])
    write(tmp_path / "run/args.json", json.dumps({"reward_funcs": ["math", "code"], "beta": 0.04}))
    push(tmp_path / "run")
    assert settings(out) == {"beta": 0.04}
    assert column(out, "generations", "reward") == [1.0, 0.5]


@pytest.mark.parametrize("text", ["a", "a=x", "a=1,a=2", "=1", "a=nan"])
def test_bad_weights_are_refused(push, tmp_path, text):
    with pytest.raises(InputError, match="--reward-weights"):
        push(write_run(tmp_path / "run", train([1])), reward_weights=text)
