import json
import math
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

from hubpub.metrics.curves import find_curves, wanted_columns

STATE = Path(__file__).parents[1] / "data/trl/trl-chain/run-b/checkpoint-16/trainer_state.json"


def curves_of(rows, chosen=None):
    """Load only the wanted columns, as a push does."""
    names = wanted_columns(dict.fromkeys(key for row in rows for key in row), chosen)
    columns = {name: pa.array([row.get(name) for row in rows], pa.float64()) for name in names}
    columns["global_step"] = pa.array([row.get("step") for row in rows], pa.int64())
    columns["mode"] = pa.array([row.get("mode", "train") for row in rows], pa.string())
    return find_curves(pa.table(columns), chosen)


def one_row(*names, chosen=None):
    return curves_of([{"step": 1} | {name: float(index) for index, name in enumerate(names)}], chosen)


def points(series):
    return list(zip(series.steps.tolist(), series.values.tolist(), strict=True))


def test_a_real_resumed_trl_run():
    history = json.loads(STATE.read_text())["log_history"]
    curves = curves_of([row | {"mode": "eval" if "eval_loss" in row else "train"} for row in history])
    assert points(curves.total.train) == [(row["step"], row["reward"]) for row in history if "reward" in row]
    assert [series.steps.tolist() for series in curves.total.evals] == [[4, 8, 12, 16]]
    starts = {term.name: term.train.steps[0] for term in curves.terms}
    assert starts == {"arabic_ratio": 1, "brevity": 1, "correctness": 2, "no_mojibake": 9}


@pytest.mark.parametrize(
    ("train", "evals", "others"),
    [
        ("reward", ["eval_reward"], ["reward_total_mean", "eval_reward_total_mean", "reward_std", "score"]),
        ("reward_total_mean", ["eval_reward_total_mean"], ["reward_total_std", "frac_reward_zero_std"]),
        ("reward", ["eval_math_reward", "eval_code_reward"], ["eval_math_loss", "eval_code_loss"]),
        ("train/reward", ["eval/reward"], ["train/reward_std"]),
        ("my run - train/reward", [], ["my run - train/reward__MIN", "my run - train/reward__MAX"]),
        ("Mean Reward", [], []),
        ("score", [], []),
        (
            "critic/score/mean",
            ["val-core/openai/gsm8k/acc/mean@1", "val-core/aime/acc/mean@32"],
            ["critic/rewards/mean", "timing_s/reward", "val-core/aime/acc/best@32/mean", "val-aux/a/reward/mean@1"],
        ),
        (
            "critic/score/mean",
            ["val-core/total/all/acc/mean@8", "val-core/easy/acc/mean@8"],
            ["val-core/easy/response_tokens/mean@8", "val-core/easy/acc/pass@8/mean"],
        ),
        ("critic/score/mean", ["val/test_score/openai/gsm8k"], ["critic/score/max"]),
        ("train/reward", ["validation/accuracy"], ["validation/avg_length"]),
        ("reward/avg_raw_reward", ["eval/all/avg_score"], []),
        ("rollout/reward_mean", ["eval_aime_pass1"], []),
        ("rollout/raw_reward", ["eval/aime"], ["rollout/rewards", "eval/step", "eval/aime-truncated_ratio"]),
        ("train/agg/all/solver/reward/mean", [], ["train/agg/effective/solver/reward/mean"]),
        ("reward/all/mean", [], ["reward/all/max"]),
    ],
)
def test_each_trainers_total(train, evals, others):
    curves = one_row(*others, train, *evals)
    assert curves.total.train.column == train
    assert [series.column for series in curves.total.evals] == evals
    assert curves.terms == []


@pytest.mark.parametrize(
    ("column", "term"),
    [
        ("rewards/format/mean", "format"),
        ("rewards/format", "format"),
        ("train/rewards/format/mean", "format"),
        ("reward_format", "format"),
        ("reward_format_mean", "format"),
        ("reward/format", "format"),
        ("reward_components/format", "format"),
        ("format_reward", "format_reward"),
        ("rewards/soft_max/mean", "soft_max"),
        ("rewards/a - b/mean", "a - b"),
        ("reward_word_count", "word_count"),
    ],
)
def test_term_names(column, term):
    assert [(panel.name, panel.train.column) for panel in one_row(column).terms] == [(term, column)]


def test_spreads_and_other_metrics_are_not_loaded():
    names = [
        "rewards/a/std",
        "reward_a_std",
        "reward_min",
        "max_reward",
        "reward_weights/a",
        "kl",
        "mean_token_accuracy",
    ]
    assert wanted_columns([*names, "timing_s/reward", "reward"]) == ["reward"]


def test_an_alias_is_not_a_second_term():
    (term,) = one_row("reward_meter_mean", "rewards/meter/mean", "eval_reward_meter_mean", "eval_rewards/meter").terms
    assert [series.column for series in term.series] == ["rewards/meter/mean", "eval_rewards/meter"]


def test_a_key_renamed_by_a_resume_is_one_curve():
    curves = curves_of([{"step": 1, "rewards/a": 0.1}, {"step": 2, "rewards/a/mean": 0.2}])
    assert points(curves.terms[0].train) == [(1, 0.1), (2, 0.2)]


def test_the_whole_run_average_is_not_joined_to_the_loss():
    curves = curves_of([{"step": 1, "loss": 2.0}, {"step": 2, "train_loss": 9.0}])
    assert curves.total is None
    assert points(curves.loss.train) == [(1, 2.0)]


def test_modes_divide_one_column():
    modes = ["train", "test", "unknown", "val", "train"]
    total = curves_of([{"step": step, "mode": mode, "reward": step / 10} for step, mode in enumerate(modes)]).total
    assert points(total.train) == [(0, 0.0), (4, 0.4)]
    assert [(series.label, points(series)) for series in total.evals] == [("val", [(3, 0.3)]), ("test", [(1, 0.1)])]


@pytest.mark.parametrize("mode", ["unknown", None, "rl", "Training"])
def test_a_runs_only_mode_is_its_training(mode):
    total = curves_of([{"step": 1, "mode": mode, "reward": 0.5}]).total
    assert (points(total.train), total.evals) == ([(1, 0.5)], [])


@pytest.mark.parametrize("keys", [("reward", "eval_reward"), ("critic/score/mean", "val-core/a/acc/mean@1")])
def test_an_eval_row_that_also_holds_the_training_reward(keys):
    total = curves_of([{"step": 1, "mode": "eval", keys[0]: 0.1, keys[1]: 0.9}]).total
    assert [points(series) for series in total.series] == [[(1, 0.1)], [(1, 0.9)]]


def test_nulls_are_skipped_nan_is_kept_and_steps_are_sorted():
    logged = [(3, 0.3), (None, 9.0), (1, math.nan), (2, None), (3, 0.4)]
    train = curves_of([{"step": step, "reward": value} for step, value in logged]).total.train
    assert train.steps.tolist() == [1, 3, 3]
    assert train.values.tolist() == pytest.approx([math.nan, 0.3, 0.4], nan_ok=True)


def test_row_numbers_stand_in_for_missing_steps():
    curves = curves_of([{"reward": 0.1}, {"reward": 0.2}])
    assert (points(curves.total.train), curves.has_steps) == ([(1, 0.1), (2, 0.2)], False)


def test_the_chosen_column_and_its_eval_twin_become_the_total():
    curves = one_row("reward", "rewards/a/mean", "eval_rewards/a/mean", "rewards/b/mean", chosen="rewards/a/mean")
    assert [series.column for series in curves.total.series] == ["rewards/a/mean", "eval_rewards/a/mean"]
    assert [term.name for term in curves.terms] == ["b"]


def test_a_run_without_the_chosen_column_keeps_its_usual_total():
    assert curves_of([{"step": 1, "reward": 0.5, "win": None}], "win").total.train.column == "reward"


def test_sliced_and_chunked_tables():
    table = pa.table({"global_step": range(20), "mode": ["train"] * 20, "reward": [None, 1.0, 2.0, 3.0] * 5})
    train = find_curves(pa.concat_tables([table.slice(3, 3), table.slice(11, 2)])).total.train
    assert points(train) == [(3, 3.0), (5, 1.0), (11, 3.0)]
    assert find_curves(table.slice(0, 0)).total is None


def test_neither_pandas_nor_matplotlib_is_imported():
    script = """
import io, sys, pyarrow.json
from hubpub.metrics.curves import find_curves
table = pyarrow.json.read_json(io.BytesIO(b'{"global_step": 1, "mode": "train", "reward": 0.5}'))
print(find_curves(table).total.train.values, {"pandas", "matplotlib"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[0.5] set()\n"
