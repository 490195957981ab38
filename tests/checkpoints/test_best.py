"""The best checkpoint, and what the card says about its training."""

import json

import pytest

import hubpub
from hubpub.errors import InputError
from hubpub.render.card import Card
from tests import DATA
from tests.checkpoints.models import BASE, copy, edit_json, read
from tests.folders import contents, write
from tests.generations.trackers import verl_calls, write_wandb
from tests.sync.jobs import statuses, table

ABLATION = DATA / "ablation"


def picked(out, *paths, **options):
    result = hubpub.push_checkpoint(paths, to_dir=out, steps="best", dry_run=True, **options)
    return [(one.run, one.step) for one in result.checkpoints], "\n".join(result.notes)


def saved(run, step, history, **state):
    write(
        copy(BASE, run / f"checkpoint-{step}") / "trainer_state.json",
        json.dumps({"global_step": step, "log_history": history, **state}),
    )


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
