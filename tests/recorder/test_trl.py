"""Real TRL runs publish exactly the rollouts that their reward functions saw."""

import json
import shutil
import subprocess
import sys
from collections import Counter

import pytest

import hubpub
from tests import DATA, check_dataset
from tests.checkpoints.models import BASE
from tests.folders import write
from tests.generations.logs import summary
from tests.recorder.trl_runs import COLOURS, make_trainer, problems, seen_in, third, tool_trainer, vision_trainer

pytestmark = pytest.mark.torch
SEEN = ("global_step", "mode", "prompt", "completion", "answer", "rewards/accuracy")


def recorded(trainer, **options):
    hubpub.HubpubCallback(**{"columns": ["answer"], **options}).attach(trainer)
    return trainer


def assert_as_seen(rows, seen):
    assert seen and Counter(json.dumps([row[name] for name in SEEN]) for row in rows) == Counter(map(json.dumps, seen))


def assert_groups(rows, size=4):
    groups = Counter((row["group_id"], row["prompt_id"], row["global_step"], row["mode"]) for row in rows)
    assert set(groups.values()) == {size} and len({key[0] for key in groups}) == len(groups)


def assert_pass_at_1_is_logged(out, tmp_path, run_id="run"):
    name = "eval_rewards/accuracy/mean"
    *_, logged = (row[name] for row in hubpub.read_rows(out, "metrics", run_id=run_id) if row[name] is not None)
    report = hubpub.report(out, out=tmp_path / "report", pass_at=[1, 4], correct="rewards/accuracy")
    assert report.groups[0].metrics["pass@1"].mean == pytest.approx(logged, abs=1e-6)


@pytest.mark.parametrize(("method", "logs"), [("GRPO", True), ("GRPO", False), ("RLOO", False)])
def test_text(out, tmp_path, method, logs):
    settings = {"log_completions": logs, "report_to": "tensorboard" if logs else "none", "reward_weights": [1, 0.2]}
    trainer = recorded(make_trainer(tmp_path / "run", method, **settings), to_dir=out, checkpoints=False)
    trainer.train()
    rows = check_dataset.load(out, "generations")
    assert_as_seen(rows, seen_in(tmp_path / "run"))
    assert_groups(rows)
    assert len({row["prompt_id"] for row in rows}) == len({(row["prompt_id"], row["prompt"]) for row in rows}) == 9
    assert [row["rewards/third"] for row in rows] == third([row["completion"] for row in rows])
    assert all(row["reward"] == row["rewards/accuracy"] + 0.2 * (row["rewards/third"] or 0) for row in rows)
    assert all(row["parity"] == row["rewards/accuracy"] for row in rows) and "key" not in rows[0]
    for group in (rows[at : at + 4] for at in range(0, len(rows), 4)):
        assert max(group, key=lambda row: row["advantage"])["reward"] == max(row["reward"] for row in group)
    metrics = list(hubpub.read_rows(out, "metrics"))
    assert [(row["global_step"], row["loss"]) for row in metrics] == [
        (row["step"], row.get("loss")) for row in trainer.state.log_history
    ]
    assert_pass_at_1_is_logged(out, tmp_path)
    assert summary(out, "run")["source_model"] == BASE.name and hubpub.verify(out).ok
    assert str(tmp_path) not in json.dumps(summary(out, "run"))


@pytest.mark.parametrize("method", ["GRPO", "RLOO"])
def test_training_is_bit_for_bit_the_same(tmp_path, method):
    def result(trainer):
        trainer.train()
        logs = [
            {k: v for k, v in row.items() if "time" not in k and "second" not in k} for row in trainer.state.log_history
        ]
        return repr(logs), [tensor.numpy().tobytes() for tensor in trainer.model.state_dict().values()]

    assert result(make_trainer(tmp_path / "a", method)) == result(recorded(make_trainer(tmp_path / "b", method)))


def test_tools(push, out, tmp_path):
    recorded(tool_trainer(tmp_path / "run")).train()
    push(tmp_path / "run")
    rows = check_dataset.load(out, "generations")
    assert_as_seen(rows, seen_in(tmp_path / "run"))
    call, result, answer = rows[0]["completion"]
    assert call["tool_calls"][0]["function"]["arguments"] == {"number": 0.3} and result["content"] == "0.6"
    assert answer.keys() == {"role", "content"}
    assert_pass_at_1_is_logged(out, tmp_path)


def test_images(push, out, tmp_path):
    recorded(vision_trainer(tmp_path / "run")).train()
    push(tmp_path / "run")
    rows, seen = check_dataset.load(out, "generations"), seen_in(tmp_path / "run")
    assert all([image.getpixel((0, 0)) for image in row["images"]] == [COLOURS[row["answer"]]] for row in rows)
    assert all(tuple(one[2][0]["content"][0].pop("image")) == COLOURS[one[4]] for one in seen)
    assert_as_seen(rows, seen)
    assert len({row["prompt_id"] for row in rows}) == 4 == len(list(tmp_path.glob("run/_rollouts/images/*")))
    assert_pass_at_1_is_logged(out, tmp_path)


def test_two_ranks_a_kill_and_a_resume(push, out, tmp_path):
    def train(*arguments):
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        command = [*torchrun, "--nproc-per-node=2", "-m", "tests.recorder.trl_runs", tmp_path / "run", *arguments]
        return subprocess.run(command, cwd=DATA.parents[1], capture_output=True, text=True)

    assert train("5").returncode
    push(tmp_path / "run")
    assert_as_seen(check_dataset.load(out, "generations"), killed := seen_in(tmp_path / "run"))
    assert (done := train()).returncode == 0, done.stderr
    assert [run.run_id for run in push(tmp_path / "run").runs] == ["run"]
    rows = check_dataset.load(out, "generations")
    assert_as_seen(rows, seen_in(tmp_path / "run"))
    assert_groups(rows)
    assert_as_seen([row for row in rows if row["superseded"]], [one for one in killed if one[0] > 3])
    assert_pass_at_1_is_logged(out, tmp_path)


def test_a_resume_in_another_folder_names_its_parent_and_step(push, out, tmp_path):
    recorded(make_trainer(tmp_path / "a/run", max_steps=5, save_steps=1, logging_steps=5, eval_strategy="no")).train()
    child = recorded(make_trainer(tmp_path / "b/run", max_steps=6, logging_steps=5))
    child.train(resume_from_checkpoint=str(tmp_path / "a/run/checkpoint-2"))
    push(tmp_path / "a/run")
    (run,) = push(tmp_path / "b/run").runs
    assert [summary(out, run.run_id)[key] for key in ("parent_run_id", "resume_step")] == ["run", 2]
    assert_as_seen(hubpub.read_rows(out, run_id="run"), seen_in(tmp_path / "a/run"))
    assert_as_seen(hubpub.read_rows(out, run_id=run.run_id), seen_in(tmp_path / "b/run"))


def test_training_again_with_the_same_seed_is_another_run(push, out, tmp_path):
    recorded(make_trainer(tmp_path / "run", log_completions=True)).train()
    push(tmp_path / "run")
    first = seen_in(tmp_path / "run")
    recorded(make_trainer(tmp_path / "run", max_steps=3)).train()
    (run,) = push(tmp_path / "run").runs
    assert_as_seen(hubpub.read_rows(out, run_id="run"), first)
    assert_as_seen(hubpub.read_rows(out, run_id=run.run_id), seen_in(tmp_path / "run")[len(first) :])


def test_an_earlier_training_with_one_logged_step_leaves_nothing_in_the_next(push, out, tmp_path):
    settings = {"max_steps": 6, "logging_steps": 5, "eval_strategy": "no", "report_to": "tensorboard"}
    for seed in (1, 2):
        before, trainer = (
            len(seen_in(tmp_path / "run")),
            recorded(make_trainer(tmp_path / "run", seed=seed, **settings)),
        )
        trainer.train()
        (run,) = push(tmp_path / "run").runs
        assert_as_seen(hubpub.read_rows(out, run_id=run.run_id), seen_in(tmp_path / "run")[before:])
        losses = [row["loss"] for row in hubpub.read_rows(out, "metrics", run_id=run.run_id)]
        assert losses == [row.get("loss") for row in trainer.state.log_history]


def test_batches_that_span_steps_and_several_evaluation_sets(push, out, tmp_path):
    sets = {"eval_dataset": {"easy": problems([1, 2]), "hard": problems([70, 80, 90, 95])}}
    settings = {"num_iterations": 2, "logging_steps": 1, "log_completions": True, "num_generations_eval": 2}
    trainer = recorded(make_trainer(tmp_path / "run", given=sets, eval_on_start=True, **settings))
    trainer.train()
    push(tmp_path / "run")
    rows = check_dataset.load(out, "generations")
    assert_as_seen(rows, seen_in(tmp_path / "run"))
    assert {row["global_step"] for row in rows if row["mode"] == "train"} == {1, 3}
    assert Counter(row["eval_set"] for row in rows if row["global_step"] == 4) == {"easy": 4, "hard": 8}
    assert_groups([row for row in rows if row["mode"] == "eval"], 2)


@pytest.mark.parametrize("is_alone", [True, False])
def test_reward_models_and_async_functions(push, out, tmp_path, is_alone):
    from transformers import AutoModelForSequenceClassification

    async def slow(completions, **_):
        return [len(one) for one in completions]

    judge = AutoModelForSequenceClassification.from_pretrained(BASE, num_labels=1)
    rewards = [judge] if is_alone else [judge, slow]
    trainer = recorded(make_trainer(tmp_path / "run", rewards=rewards, logging_steps=1, eval_strategy="no"))
    trainer.train()
    push(tmp_path / "run")
    rows = check_dataset.load(out, "generations")
    assert len(rows) == 32 and all(f"is {int(row['answer']) - 1} plus" in row["prompt"] for row in rows)
    assert is_alone or all(row["rewards/slow"] == len(row["completion"]) for row in rows)
    for logged in trainer.state.log_history[:4]:
        at_step = [row["reward"] for row in rows if row["global_step"] == logged["step"]]
        assert sum(at_step) / 8 == pytest.approx(logged["reward"], abs=1e-5)


def test_another_trainer_is_refused(tmp_path):
    from trl import SFTConfig, SFTTrainer

    texts = problems(range(4)).rename_column("prompt", "text")
    trainer = SFTTrainer(str(BASE), SFTConfig(str(tmp_path), use_cpu=True, bf16=False), train_dataset=texts)
    with pytest.raises(hubpub.InputError, match="this is a SFTTrainer"):
        hubpub.HubpubCallback().attach(trainer)


@pytest.mark.parametrize("start", ["as saved", "bfloat16", "LoRA", "merged", "subfolder"])
def test_the_base_is_named_only_if_training_starts_from_its_weights(push, out, tmp_path, start):
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, AutoTokenizer

    where = (BASE.parent, BASE.name) if start == "subfolder" else (BASE, "")
    dtype = "bfloat16" if start == "bfloat16" else "float32"
    model = AutoModelForCausalLM.from_pretrained(where[0], subfolder=where[1], dtype=dtype).float()
    if start in ("LoRA", "merged"):
        model = get_peft_model(model, LoraConfig(target_modules=["q_proj"], init_lora_weights=False))
        model = model.merge_and_unload().requires_grad_() if start == "merged" else model
    given = {"processing_class": AutoTokenizer.from_pretrained(BASE)}
    recorded(make_trainer(tmp_path / "run", model=model, given=given, max_steps=1, eval_strategy="no")).train()
    push(tmp_path / "run")
    assert summary(out, "run")["source_model"] == where[0].name + " (changed)" * (start in ("merged", "subfolder"))


@pytest.mark.parametrize(
    ("branch", "merges", "named"), [("main", False, True), ("main", True, False), ("step8", False, False)]
)
def test_a_hub_id_is_the_base_only_with_its_main_branchs_weights(
    push, out, tmp_path, monkeypatch, branch, merges, named
):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    shutil.copytree(BASE, tmp_path / "cache/models--lab--base/snapshots/0a1b")
    write(tmp_path / "cache/models--lab--base/refs" / branch, "0a1b")
    trainer = make_trainer(tmp_path / "run", max_steps=1, eval_strategy="no")
    trainer.model.config.name_or_path = "lab/base"
    trainer.model.model.layers[0].mlp.up_proj.weight.data += 0.01 * merges
    recorded(trainer).train()
    push(tmp_path / "run")
    assert summary(out, "run")["source_model"] == ("lab/base" if named else "base (changed)")
