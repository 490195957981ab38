"""The best checkpoint, and what the card says about its training."""

import json
import math
import os

import pytest

import hubpub
from hubpub.errors import InputError
from hubpub.metrics.names import better_direction
from hubpub.render.card import Card
from tests import DATA
from tests.checkpoints.models import BASE, copy, edit_json, read
from tests.checkpoints.trainings import saved
from tests.folders import contents, write
from tests.generations.trackers import verl_calls, write_wandb
from tests.sync.jobs import statuses, table

ABLATION = DATA / "ablation"
WEIGHTS = "model.safetensors"


def picked(out, *paths, **options):
    result = hubpub.push_checkpoint(paths, to_dir=out, steps="best", dry_run=True, **options)
    return [(one.run, one.step) for one in result.checkpoints], "\n".join(result.notes)


def scored(run, column, values, **extra):
    history = [{"step": step, column: value} for step, value in enumerate(values, 1)]
    for step in range(1, len(values) + 1):
        saved(run, step, history[:step], **extra)
    return run


def choice(folder):
    return read(folder / "release_manifest.json")["training"].get("chosen_by")


def test_the_best_of_all_runs_and_its_card(cli, out, real_curves):
    done = cli(
        "push-checkpoint", ABLATION, "--steps", "best", "--layout", "root", "--to-dir", out, "--base-model", "lab/base"
    )
    assert "beta0.04-seed2: the best checkpoint is step 16, eval_reward 0.5331" in done.err
    card = Card.parse((out / "README.md").read_bytes())
    assert (card.title, card.metadata["base_model_relation"]) == ("base, trained with GRPO", "finetune")
    top = card.body.partition("## Files")[0]
    assert all(
        fact in top
        for fact in (
            "step 16 of the run beta0.04-seed2",
            "0.533 ",
            "| beta | 0.04 |",
            "(reward_curve.png)",
            "transformers 5.27.1",
        )
    )
    assert read(out / "release_manifest.json")["files"][0]["sha256"] not in top and hubpub.verify(out).ok


def test_a_stale_record_is_not_followed(out):
    steps, _ = picked(out, ABLATION)
    assert [step for _, step in steps] == [16, 16, 8, 16, 16, 8]


@pytest.mark.parametrize(("best_by", "step"), [("reward", 8), ("min:eval_reward", 8), ("max:eval_reward", 16)])
def test_best_by(out, best_by, step):
    assert picked(out, ABLATION / "beta0-seed1", best_by=best_by)[0] == [("beta0-seed1", step)]


def test_a_link_wins_and_a_run_without_scores_is_named(out, tmp_path):
    run = copy(ABLATION / "beta0-seed1", tmp_path / "outputs/linked")
    (run / "best").symlink_to("checkpoint-8")
    saved(tmp_path / "outputs/blind", 4, [{"step": 4, "loss": 1.0}])
    steps, notes = picked(out, tmp_path / "outputs")
    assert steps == [("linked", 8)] and "logged: blind" in notes
    with pytest.raises(InputError, match=r"blind.*--best-by"):
        picked(out, tmp_path / "outputs/blind")
    edit_json(tmp_path / "outputs/blind/checkpoint-4/trainer_state.json", best_model_checkpoint="/x/checkpoint-4")
    assert picked(out, tmp_path / "outputs/blind")[0] == [("blind", 4)]


def test_the_trainers_own_metric_and_direction(out, tmp_path):
    history = [
        {"step": step, "eval_loss": loss, "eval_reward": step / 10}
        for step, loss in ((1, 0.3), (2, 0.4), (3, 0.1), (4, 0.5))
    ]
    for step in (1, 2, 4):
        saved(tmp_path / "run", step, history[:step], best_metric=0.1)
    assert picked(out, tmp_path / "run")[0] == [("run", 1)]
    with pytest.raises(InputError, match="no score in common"):
        picked(out, tmp_path / "run", ABLATION / "beta0-seed1", layout="root")


def test_verls_scores_come_from_its_tracker(tmp_path):
    calls = [call | {"val-core/gsm8k/acc/mean@1": 1 / call["_step"]} for call in verl_calls([1, 2])]
    config = {"algorithm": {"adv_estimator": "grpo"}, "actor_rollout_ref": {"model": {"path": "Qwen/Qwen3-4B"}}}
    write_wandb(tmp_path, calls, name="exp", config=config)
    for step in (1, 2):
        copy(BASE, tmp_path / f"checkpoints/project/exp/global_step_{step}/actor/huggingface")
    result = hubpub.sync(
        write(tmp_path / "sync.toml", table("checkpoints", "checkpoints/*/*", to_dir="model", steps="best"))
    )
    assert statuses(result) == {"exp@1": "published"}
    card = Card.parse((tmp_path / "model/README.md").read_bytes())
    assert card.metadata["base_model"] == "Qwen/Qwen3-4B" and "GRPO, with verl" in card.body


def test_a_collection_does_not_depend_on_the_order_of_pushes(out, tmp_path, real_curves):
    run = ABLATION / "beta0-seed1"
    hubpub.push_checkpoint(run, to_dir=out)
    for step in (16, 8):
        hubpub.push_checkpoint(run, to_dir=tmp_path / "other", steps=step)
    assert contents(out) == contents(tmp_path / "other") and "reward_curves.png" in (out / "SHA256SUMS").read_text()
    assert "| beta0-seed1/global_step_8 | 8 | 0.373 |" in (out / "README.md").read_text()


def test_the_same_push_changes_nothing_while_the_run_goes_on(out, tmp_path):
    history = [{"step": step, "reward": step / 10} for step in (1, 2)]
    saved(tmp_path / "run", 1, history[:1])
    hubpub.push_checkpoint(tmp_path / "run/checkpoint-1", to_dir=out, label="My *best*")
    saved(tmp_path / "run", 2, history)
    assert not hubpub.push_checkpoint(tmp_path / "run/checkpoint-1", to_dir=out).changed
    assert Card.parse((out / "README.md").read_bytes()).title == "My *best*"


@pytest.mark.parametrize("best_metric", [0.3, 1.0])
def test_the_states_best_value_never_makes_a_lower_reward_win(tmp_path, out, best_metric):
    history = [
        {"step": 1, "eval_frac_zero": 1.0, "eval_reward": 0.3},
        {"step": 2, "eval_frac_zero": 0.1, "eval_reward": 1.0},
    ]
    for step in (1, 2, 3):
        saved(tmp_path / "run", step, history[:step], best_metric=best_metric)
    steps, notes = picked(out, tmp_path / "run")
    assert steps == [("run", 2)] and "only 2 of the 3 were scored" in notes


def test_the_card_has_the_score_that_picked_the_checkpoint(tmp_path, out):
    history = [{"step": 1, "eval_loss/total": 0.125}, {"step": 2, "eval_loss/total": 0.5}]
    for step in (1, 2):
        saved(tmp_path / "run", step, history[:step])
    hubpub.push_checkpoint(tmp_path / "run", to_dir=out, best_by="eval_loss/total", layout="root")
    assert "0.125 in evaluation" in (out / "README.md").read_text()


@pytest.mark.parametrize(
    ("sign", "names"),
    [
        (1, "reward eval_reward eval_accuracy val-core/gsm8k/acc/mean@1 eval_pass@8 eval_f1 validation/accuracy"),
        (-1, "eval_loss eval_math_loss eval_perplexity val/ppl eval_wiki_perplexity eval_nll actor/pg_loss"),
        (0, "reward_std rewards/length_penalty accuracy_loss error_rate kl eval_entropy loss_scale eval_loss_std"),
        (0, "eval_rewards/brevity/mean eval_error_accuracy frac_reward_zero_std eval_neg_loss eval_toxicity_score"),
    ],
)
def test_a_name_gives_a_direction_only_beyond_doubt(sign, names):
    assert {name: better_direction(name) for name in names.split()} == dict.fromkeys(names.split(), sign)


def test_the_lowest_perplexity_wins_and_the_card_says_so(out, tmp_path):
    run = scored(tmp_path / "run", "eval_perplexity", [math.nan, 9.0, 4.0, -math.inf, 7.0])
    hubpub.push_checkpoint(run, to_dir=out, best_by="eval_perplexity", layout="root")
    assert choice(out) == {
        "column": "eval_perplexity",
        "best": "lowest",
        "value": 4,
        "among": 3,
        "last_step": 5,
        "runs": 1,
    }
    assert "**Chosen by:** the lowest eval_perplexity (4) among 3 saved steps" in (out / "README.md").read_text()


def test_an_unknown_direction_is_asked_for(cli, out, tmp_path):
    run = scored(tmp_path / "run", "eval_error_rate", [0.5, 0.1, 0.3])
    done = cli("push-checkpoint", run, "--best-by", "eval_error_rate", "--to-dir", out)
    assert done.code == 2 and "min:eval_error_rate" in done.err and "max:eval_error_rate" in done.err
    assert not out.exists() and picked(out, run, best_by="min:eval_error_rate")[0] == [("run", 2)]
    with pytest.raises(InputError, match="Did you mean `eval_error_rate`"):
        picked(out, run, best_by="eval_eror_rate")


def test_the_trainers_direction_counts_unless_it_is_a_default_against_the_name(out, tmp_path):
    arguments = {"metric_for_best_model": "wer", "greater_is_better": False}
    run = scored(tmp_path / "set", "eval_wer", [0.5, 0.1, 0.3], arguments=arguments)
    assert picked(out, run, best_by="eval_wer")[0] == picked(out, run)[0] == [("set", 2)]
    arguments = {"metric_for_best_model": "perplexity", "greater_is_better": True}
    with pytest.raises(InputError, match="min:eval_perplexity"):
        picked(out, scored(tmp_path / "unset", "eval_perplexity", [5.0, 3.0], arguments=arguments))


def test_an_error_rate_does_not_take_the_trainers_default_direction(out, tmp_path):
    arguments = {"metric_for_best_model": "error_rate", "greater_is_better": True}
    run = scored(tmp_path / "run", "eval_error_rate", [0.9, 0.1], arguments=arguments)
    with pytest.raises(InputError, match="min:eval_error_rate"):
        picked(out, run, best_by="eval_error_rate")


def test_the_flag_beats_a_link(out, tmp_path):
    run = scored(tmp_path / "run", "eval_reward", [0.1, 0.9])
    (run / "best").symlink_to("checkpoint-1")
    assert picked(out, run, best_by="eval_reward")[0] == [("run", 2)]
    hubpub.push_checkpoint(run, to_dir=out, steps="best")
    assert choice(out / "run/global_step_1") is None


def test_an_earlier_trainings_checkpoints_are_not_compared(out, tmp_path):
    def history(seconds, reward):
        return [{"step": 1, "reward": 0.0, "step_time": seconds}, *({"step": s, "eval_reward": reward} for s in (2, 4))]

    old = saved(tmp_path / "run", 4, history(1.5, 0.9))
    saved(tmp_path / "run", 2, history(2.5, 0.2)[:2])
    for path in (tmp_path / "run").rglob("*"):
        os.utime(path, (1e9, 1e9))
    with pytest.raises(InputError, match="different trainings"):
        picked(out, tmp_path / "run")
    for path in old.iterdir():
        os.utime(path, (9e8, 9e8))
    steps, notes = picked(out, tmp_path / "run")
    assert steps == [("run", 2)] and "earlier training left them in the folder: checkpoint-4" in notes


def test_a_logs_score_is_not_given_to_weights_from_before_it(tmp_path, out):
    calls = [call | {"val-core/gsm8k/acc/mean@1": 1 / call["_step"]} for call in verl_calls([1, 2])]
    write_wandb(tmp_path, [call | {"_timestamp": 1.5e9} for call in calls], name="exp")
    for step, time in ((1, 1.4e9), (2, 1.6e9)):
        os.utime(copy(BASE, tmp_path / f"checkpoints/exp/global_step_{step}/actor/huggingface") / WEIGHTS, (time, time))
    assert picked(out, tmp_path / "checkpoints/exp")[0] == [("exp", 2)]


def test_sync_records_the_choice_and_the_card_names_only_the_latest(tmp_path):
    config = write(tmp_path / "sync.toml", table("checkpoints", to_dir="model", best_by="eval_loss"))
    history = [{"step": step, "eval_loss": loss} for step, loss in ((1, 0.5), (2, 0.25))]
    for step in (1, 2):
        saved(tmp_path / "outputs/run", step, history[:step])
        assert statuses(hubpub.sync(config)) == {f"run@{step}": "published"}
    card = (tmp_path / "model/README.md").read_text()
    assert card.count("the lowest") == 1
    assert "| 2 | 0.25 | the lowest eval_loss (0.25) among 2 saved steps |" in card


@pytest.mark.parametrize(("is_higher", "step"), [("true", 10), ("false", 20)])
@pytest.mark.parametrize("has_logs", [True, False])
def test_nemo_rls_saves_record_their_scores(tmp_path, out, is_higher, step, has_logs):
    settings = f"checkpointing:\n  metric_name: val:accuracy\n  higher_is_better: {is_higher}\n"
    for number, accuracy in ((10, 0.9), (20, 0.5), (30, math.nan)):
        save = tmp_path / f"results/grpo/step_{number}"
        copy(BASE, save / "policy/weights/model/consolidated")
        write(save / "config.yaml", settings + "logger:\n  log_dir: logs/exp_001\n")
        write(save / "training_info.json", json.dumps({"total_steps": number, "val:accuracy": accuracy}))
        if has_logs:
            write(
                tmp_path / f"logs/exp_001/train_data_step{number}.jsonl", '{"content": [["q", "a"]], "rewards": [1]}\n'
            )
    hubpub.push_checkpoint(tmp_path / "results", to_dir=out, steps="best")
    assert choice(out / f"grpo/global_step_{step}")["column"] == "validation/accuracy"
    assert ("NeMo-RL" in (out / "README.md").read_text()) == has_logs
    assert picked(out, tmp_path / "results", best_by="min:val:accuracy")[0] == [("grpo", 20)]


@pytest.mark.parametrize("command", ["push", "sync"])
def test_a_published_step_is_recorded_as_chosen(tmp_path, out, command):
    run = scored(tmp_path / "outputs/run", "eval_loss", [0.5, 0.25, 0.75])
    config = write(tmp_path / "sync.toml", table("checkpoints", to_dir=out.name, best_by="eval_loss"))
    hubpub.push_checkpoint(run, to_dir=out)
    for _ in range(2):
        before = contents(out)
        hubpub.sync(config) if command == "sync" else hubpub.push_checkpoint(run, to_dir=out, best_by="eval_loss")
    assert contents(out) == before and choice(out / "run/global_step_2")["among"] == 3
    assert "step_2 | 2 | the lowest eval_loss (0.25) among 3" in (out / "README.md").read_text()
    assert not hubpub.push_checkpoint(run, to_dir=out).changed and hubpub.verify(out).ok
