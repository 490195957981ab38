"""An adapter's base model and settings come from its own run's records, or the push is refused."""

import os
import time
from pprint import pformat

import pytest
import yaml

from hubpub import push_checkpoint
from tests import DATA
from tests.checkpoints.models import TRL, copy, edit_json, read, refused
from tests.folders import write
from tests.generations.trackers import verl_calls, write_wandb

CACHED = "/home/me/.cache/huggingface/hub/models--lab--base/snapshots/0123abcd"


@pytest.fixture
def run(tmp_path):
    return copy(DATA / "raw/verl-lora/run", tmp_path / "checkpoints/math/grpo")


def settings(saves_to="checkpoints/math/grpo", **model):
    policy = {"path": "lab/base", "lora_rank": 4, "lora_alpha": 8, "lora": {"rank": 0, "alpha": 32}} | model
    return {
        "actor_rollout_ref": {"model": policy},
        "critic": {"model": {"path": "lab/critic", "lora_rank": 4, "lora_alpha": 64}},
        "trainer": {"experiment_name": "grpo", "default_local_dir": saves_to},
    }


def hydra(run, config):
    return write(run / ".hydra/config.yaml", yaml.safe_dump(config))


def console(run, config, steps=20):
    rows = (f"step:{step} - critic/score/mean:0.5 - actor/lr:0.001" for step in range(1, steps + 1))
    write(run / "train.log", "\n".join([config if isinstance(config, str) else pformat(config), *rows, ""]))


def wandb(run, config):
    calls = [call | {"_timestamp": time.time() - 100} for call in verl_calls(range(1, 21))]
    write_wandb(run.parents[2], calls, name="grpo", config=config)


def published_config(source, out):
    push_checkpoint(source, to_dir=out, layout="root")
    config, card = read(out / "adapter_config.json"), (out / "README.md").read_text()
    assert '"lab/base"' in card and "/home/me" not in card
    assert config["base_model_name_or_path"] == read(out / "release_manifest.json")["base_model"] == "lab/base"
    return config


@pytest.mark.parametrize(("record", "path"), [(hydra, "lab/base"), (console, CACHED), (wandb, "lab/base")])
def test_the_base_and_alpha_come_from_the_runs_settings(run, out, record, path):
    next(run.rglob("lora_train_meta.json")).unlink()
    record(run, settings(path=path, lora_alpha=24))
    config = published_config(run, out)
    assert (config["r"], config["lora_alpha"], config["target_modules"]) == (4, 24, ["q_proj", "v_proj"])


def test_the_base_may_be_in_the_command_line_only(run, out):
    console(run, "+ python3 -m verl.trainer.main_ppo actor_rollout_ref.model.path=lab/base")
    assert published_config(run, out)["lora_alpha"] == 8


def test_the_saved_config_names_the_base_that_the_adapters_config_lacks(run, out):
    actor = run / "global_step_20/actor"
    edit_json(actor / "huggingface/config.json", _name_or_path=CACHED)
    saved = '{"peft_type": "LORA", "r": 4, "lora_alpha": 5, "target_modules": ["q_proj", "v_proj"], '
    write(actor / "lora_adapter/adapter_config.json", saved + '"base_model_name_or_path": null}')
    assert published_config(run, out)["lora_alpha"] == 5


@pytest.mark.parametrize(
    "record",
    [
        lambda run: hydra(run, settings(path="/models/lab/base")),
        lambda run: hydra(run, settings(path=f"{CACHED}/sft")),
        lambda run: (hydra(run, settings()), (run.parents[2] / "lab/base").mkdir(parents=True)),
        lambda run: console(run, settings(path="/cache/modelscope/hub/models/lab/base")),
        lambda run: hydra(run, settings(lora_rank=16)),
        lambda run: hydra(run, settings(lora_alpha=16)),
        lambda run: hydra(run, settings(saves_to="checkpoints/math/ppo")),
        lambda run: os.utime(hydra(run, settings()), (time.time() + 3600,) * 2),
        lambda run: console(run, settings(), steps=5),
        lambda run: wandb(run, settings(saves_to="checkpoints/code/grpo")),
    ],
)
def test_a_local_path_or_another_runs_record_is_no_base(run, out, record):
    record(run)
    assert "--base-model" in refused(run, out)


def test_a_trainers_adapter_names_its_base_by_the_hubs_cache(tmp_path, out):
    adapter = copy(TRL / "trl-lora/checkpoint-4", tmp_path / "run/checkpoint-4")
    edit_json(adapter / "adapter_config.json", base_model_name_or_path=CACHED)
    published_config(adapter, out)


def test_a_logged_base_does_not_stand_for_another_model_that_was_loaded(tmp_path, out):
    adapter = copy(TRL / "trl-lora/checkpoint-4", tmp_path / "run/checkpoint-4")
    write(tmp_path / "run/config.yaml", "model_name_or_path: lab/base")
    edit_json(adapter / "adapter_config.json", base_model_name_or_path="/scratch/base-sft")
    assert "--base-model" in refused(adapter, out)
    edit_json(adapter / "adapter_config.json", base_model_name_or_path="/scratch/base")
    published_config(adapter, out)
