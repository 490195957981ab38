"""Which chains a report compares, at which step, and under what names."""

import pytest

import hubpub
from hubpub.dataset.dataset import Dataset
from hubpub.dataset.overview import ChainComparison
from hubpub.errors import InputError
from hubpub.metrics.steps import compared_step
from hubpub.runtime.scratch import scratch_space
from hubpub.targets import open_target
from tests.folders import contents
from tests.generations.logs import column, summary, train, write_run

pytestmark = pytest.mark.usefixtures("no_figures")


def results(result, metric="reward"):
    found = {group.name: group.metrics.get(metric) for group in result.groups}
    return {name: one and (round(one.mean, 6), one.n, one.step) for name, one in found.items()}


def card_plots(folder):
    with (
        scratch_space() as scratch,
        open_target("dataset", scratch, repo_id=None, folder=folder).snapshot() as snapshot,
    ):
        return ChainComparison(Dataset.open(snapshot).index).plots


def rising(steps, start):
    return [{"step": step, "reward": start + step / 100} for step in steps]


@pytest.fixture
def crashed(tmp_path):
    for name, start in (("lead", 0.5), ("lag", 0.4)):
        for seed in (1, 2, 3):
            end = 2 if (name, seed) == ("lead", 3) else 20
            write_run(tmp_path / f"runs/{name}-seed{seed}", rising(range(1, end + 1), start))


@pytest.mark.usefixtures("crashed")
def test_a_seed_that_crashed_is_left_out_and_named(report, tmp_path):
    assert results(report()) == {"lag": (0.6, 3, 20), "lead": (0.7, 2, 20)}
    for name in ("report/results.md", "report/results.tex"):
        assert "lead-seed3 is left out of reward, as it ended at step 2" in (tmp_path / name).read_text()
    assert all("lead-seed3" in (tmp_path / name).read_text() for name in ("report/results.csv", "report/figure.md"))
    lead = card_plots(tmp_path / "dataset")[0].lines[1]
    assert (list(lead.chains), list(lead.short)) == (["lead-seed1", "lead-seed2"], ["lead-seed3"])
    assert "left out of its mean: lead-seed3" in (tmp_path / "dataset/README.md").read_text()


@pytest.mark.usefixtures("crashed")
def test_a_step_a_name_and_a_run_to_leave_out(report, tmp_path):
    assert results(report(step=2)) == {"lag": (0.42, 3, 2), "lead": (0.52, 3, 2)}
    result = report(exclude="lag-seed[12]", rename=["lead=KL = 0.04", "lag-*=No KL"])
    assert results(result) == {"No KL": (0.6, 1, 20), "KL = 0.04": (0.7, 2, 20)}
    assert "Left out on request: lag-seed1, lag-seed2" in (tmp_path / "report/results.md").read_text()
    with pytest.raises(InputError, match="no value at step 0"):
        report(step=0)


def test_a_group_that_ended_early_has_no_number(report, tmp_path):
    for name, end in (("a-seed1", 9), ("a-seed2", 9), ("short", 3)):
        write_run(tmp_path / "runs" / name, rising(range(1, end + 1), 0))
    assert results(report()) == {"a": (0.09, 2, 9), "short": None}


def test_runs_with_no_metric_in_common_do_not_decide_each_others_step(report, tmp_path):
    write_run(tmp_path / "runs/rl", rising(range(1, 10), 0))
    write_run(tmp_path / "runs/sft", [{"step": 2, "loss": 1.0}])
    assert (results(report()), results(report(), "loss")["sft"]) == ({"rl": (0.09, 1, 9), "sft": None}, (1, 1, 2))


@pytest.mark.parametrize(
    ("logged", "want"),
    [
        ([[4, 8], [4, 8], [4]], 8),
        ([[4, 8, 12, 16, 20, 24]] * 3 + [[5, 10, 15, 20]] * 2, 20),
        ([range(25), range(25), [0]], 24),
        ([range(25), range(25), [0, 1, 2]], 24),
        ([[0, 4, 8, 12, 16, 20, 24]] * 2 + [[0, 7, 14, 21]], 24),
        ([[30]], None),
    ],
)
def test_the_step_of_a_metric(logged, want):
    assert compared_step(((steps, 24) for steps in logged), 24) == want


def test_a_seed_that_crashed_after_an_evaluation_does_not_pull_the_others_back():
    assert compared_step([([30, 60, 87], 87)] * 5 + [([30, 60], 62)], 87) == 87


def test_a_text_setting_tells_runs_apart_and_stays_unpublished(report, tmp_path):
    result = report("text-setting-pooled")
    assert [(round(group.metrics["reward"].mean, 2), len(group.runs)) for group in result.groups] in (
        [(0.91, 2), (0.11, 2)],
        [(0.11, 2), (0.91, 2)],
    )
    assert all(group.name.startswith("filter_difficulty=#") for group in result.groups)
    published = b"".join(content for name, content in contents(tmp_path).items() if ".png" not in name)
    assert b"easy" not in published and len(card_plots(tmp_path / "dataset")[0].lines) == 2


def write_sweep(folder, settings, metrics=lambda _: train([1])):
    """Four runs with a seed each. `settings` is given 0 for the first two and 1 for the others, and the seed."""
    for seed in range(4):
        config = {"seed": seed, "learning_rate": 1e-6, "warmup": 0, "epochs": 1} | settings(seed // 2, seed)
        write_run(folder / f"runs/{'wxyz'[seed]}", metrics(seed // 2), config=config)


def sizes(result):
    return sorted(group.runs for group in result.groups)


@pytest.mark.parametrize(
    "settings",
    [
        lambda kind, seed: {"data": {"train_files": f"/home/user{seed}/data/{'ab'[kind]}/train.parquet"}},
        lambda kind, seed: {"data_dir": f"/scratch/job_77{seed}/{'ab'[kind]}-seed{seed}"},
        lambda kind, _: {"reward_funcs": ["format", "accuracy"][: kind + 1]},
        lambda kind, _: {"env": [{"id": "wordle", "args": {"level": kind}}]},
        lambda kind, _: {"env": {"name": ["chess", "go"][kind]}},
        lambda kind, _: {"system_prompt": ["Think step by step. " * 100, None][kind]},
        lambda kind, _: {"prompt_version": kind},
        lambda kind, _: {"sft_checkpoint_path": f"s3://bucket/s{kind}"},
        lambda kind, _: {"data/level": "ab"[kind]},
        lambda kind, _: {"train_files": f"s3://math-{'ab'[kind]}/train.parquet"},
        lambda kind, seed: {"data_url": f"https://mirror{seed}.org/{'ab'[kind]}.jsonl"},
        lambda kind, _: {"reward_key": "ab"[kind]},
        lambda kind, _: {"rank": 8 + kind},
        lambda kind, seed: {"judge_url": f"http://judge-{7 * 10**kind}b:800{seed}/v1"},
        lambda kind, _: {"split": f"train:{kind + 1}000", "token_budget": 2 * 10**9},
        lambda kind, _: {"train_files": f"/d/math/{2 ** (18 + kind)}/train.parquet"},
        lambda kind, _: {"data_path": f"data/seed{10 ** (2 + kind)}.jsonl"},
        lambda kind, _: {"checkpoint_path": f"sft/2026010{kind + 1}-1200/final"},
        lambda kind, _: {"resume_from": f"sft-{kind}/checkpoint-50"},
    ],
)
@pytest.mark.slow
def test_settings_that_split_runs(report, tmp_path, settings):
    write_sweep(tmp_path, settings)
    assert sizes(report()) == [("w", "x"), ("y", "z")]


def test_reward_functions_split_runs(report, tmp_path):
    write_sweep(tmp_path, lambda *_: {}, lambda kind: train([1], **{f"rewards/{'ab'[kind]}/mean": 1}))
    assert [group.name for group in report().groups] == ["reward_functions=a", "reward_functions=b"]


def test_what_differs_for_each_launch_splits_nothing(report, tmp_path):
    def settings(_, n):
        return {
            **dict.fromkeys(
                ["start_time", "job_id", "slurm_job_id", "created_at", "master_port", "t0"], 1767000000 + n
            ),
            **dict.fromkeys(["run_name", "output_dir", "logging_dir", "hostname", "hub_token", "api_key"], f"v{n}"),
            "trainer": {"experiment_name": f"e{n}", "default_local_dir": f"/ckpt/{n}", "resume_from_path": f"p{n}"},
            "stamp": f"2026-01-0{n + 1}T10:00:00Z",
            "token_of_launch": f"123e4567-e89b-12d3-a456-42661417400{n}",
            "server": f"http://10.0.0.{n}:800{n}/v1",
            "ray_head": f"10.0.0.{n}:6379",
            "resume_from_checkpoint": f"outputs/{'wxyz'[n]}/checkpoint-8" if n else None,
            "env": {"CUDA_VISIBLE_DEVICES": str(n), "SECRET_SAUCE": f"s{n}"},
        }

    write_sweep(tmp_path, settings)
    assert sizes(report()) == [("w", "x", "y", "z")]
    assert list(summary(tmp_path / "dataset", "w")["fingerprints"]) == ["rest"]


@pytest.mark.parametrize("rule", [{"drop_column": "beta"}, {"no_hyperparameters": True}])
def test_a_setting_that_a_rule_withholds_still_splits_runs(report, tmp_path, rule):
    for seed in range(4):
        config = {"seed": seed, "beta": [0.123, 0.456][seed // 2], "level": "hard", "learning_rate": 1}
        write_run(tmp_path / f"runs/grpo-seed{seed}", train([1]), config=config)
    # One run is published before the rule, and the others under it.
    hubpub.push_generations(tmp_path / "runs/grpo-seed0", to_dir=tmp_path / "dataset")
    hubpub.push_generations([], to_dir=tmp_path / "dataset", **rule)
    hubpub.push_generations((tmp_path / "runs").glob("*[123]"), to_dir=tmp_path / "dataset")
    result = hubpub.report(tmp_path / "dataset", out=tmp_path / "report")
    assert sizes(result) == [("grpo-seed0", "grpo-seed1"), ("grpo-seed2", "grpo-seed3")]
    published = b"".join([*contents(tmp_path / "dataset").values(), *contents(tmp_path / "report").values()])
    assert b"beta" not in published.replace(b'"beta"', b"") and b"0.456" not in published


def test_an_objects_text_and_a_jobs_folder_split_nothing(report, tmp_path):
    def settings(_, n):
        arguments = f"Config(output_dir='out/v0-2026030{n + 1}-1148', seed={n}, load=<function f at 0x7d{n}>)"
        return {"training_args": arguments, "data": f"/scratch/me.481235{n}.0/gsm8k"}

    write_sweep(tmp_path, settings)
    assert sizes(report()) == [("w", "x", "y", "z")]


def test_runs_that_are_named_as_seeds_are_split_by_a_setting_that_each_has_its_own_of(report, tmp_path):
    for seed in (1, 2, 3):
        write_run(tmp_path / f"runs/grpo-seed{seed}", train([1]), config={"seed": seed, "reward_fn": "abc"[seed - 1]})
    assert len(report().groups) == 3


def test_a_dropped_setting_cannot_be_guessed_by_another_user(tmp_path, monkeypatch):
    run = write_run(tmp_path / "a", train([1]), config={"seed": 1, "beta": 0.04, "level": "hard"})
    found = []
    for user in ("one", "other"):
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / user))
        monkeypatch.setenv("HUBPUB_CACHE", str(tmp_path / user))
        hubpub.push_generations(run, to_dir=tmp_path / f"{user}-out", drop_column=["beta", "level"])
        found.append(summary(tmp_path / f"{user}-out", "a")["fingerprints"]["by_key"])
    assert len(found[0]) == 2 and sorted(found[0].values()) != sorted(found[1].values())
    assert not hubpub.push_generations(run, to_dir=tmp_path / "one-out").changed


def test_validation_and_test_rows_are_not_averaged(report, tmp_path):
    rows = [{"step": 1, "split": split, "reward": one} for split, one in (("train", 0.1), ("test", 0.9), ("val", 0.5))]
    write_run(tmp_path / "runs/a", rows)
    assert results(report(), "eval_reward") == {"a": (0.5, 1, 1)}
    assert results(report(metric="reward"), "test_reward") == {"a": (0.9, 1, 1)}


@pytest.mark.parametrize(("own", "end"), [([10, 10, 20, 20], 120), ([100, 150, 200], 200)])
def test_a_stage_is_told_from_a_resume_by_how_often_it_logs(report, tmp_path, own, end):
    write_run(tmp_path / "runs/one", rising([50, 100], 0))
    write_run(tmp_path / "runs/two", rising(own, 1), lineage={"parent_run_id": "one"})
    assert results(report())["one"][2] == end


def test_fingerprints_outlive_the_config_and_a_repair(report, tmp_path):
    write_sweep(tmp_path, lambda kind, _: {"level": "ab"[kind]})
    report()
    (tmp_path / "runs/w/config.json").unlink()
    (tmp_path / "dataset/hubpub_index.json").unlink()
    (tmp_path / "dataset/runs/x/metrics.parquet").write_bytes(
        (tmp_path / "dataset/runs/x/metrics.parquet").read_bytes()
    )
    assert hubpub.doctor(tmp_path / "dataset", fix=True).ok and sizes(report()) == [("w", "x"), ("y", "z")]


def test_a_label_shows_the_setting_that_matters(report):
    assert list(results(report("label-hides-difference"))) == ["lora_rank=0 (full fine-tune)", "lora_rank=32"]


def test_a_label_does_not_hide_the_method_behind_its_learning_rate(report, tmp_path):
    write_sweep(tmp_path, lambda kind, _: {"learning_rate": 1 + kind, "use_lora": bool(kind)})
    result = report()
    assert list(results(result)) == ["use_lora=false", "use_lora=true"] and "learning_rate" in result.notes[-1]


@pytest.mark.parametrize(
    ("first", "stated", "steps"),
    [
        (1, {"resume_step": 4}, range(1, 8)),
        (1, {}, range(1, 9)),
        (0, {}, range(9)),
        (1, {"resume_step": 0}, range(1, 4)),
    ],
)
def test_a_second_stage_follows_its_parent(report, tmp_path, first, stated, steps):
    write_run(tmp_path / "runs/one", rising(range(first, 6), 0))
    own = range(first, first + 3)
    evaluated = [{"step": own[-1], "mode": "eval", "prompt": "p", "completion": "c", "ok": 1}]
    write_run(tmp_path / "runs/two", rising(own, 0.5), evaluated, lineage={"parent_run_id": "one", **stated})
    result = report(pass_at=1, correct="ok")
    assert results(result) == {"one": (0.5 + own[-1] / 100, 1, steps[-1])}
    assert results(result, "pass@1") == {"one": (1, 1, steps[-1])}
    assert column(tmp_path / "dataset", "chain_metrics", "global_step") == list(steps)
    assert column(tmp_path / "dataset", "metrics", "global_step")[-3:] == list(own)
    assert hubpub.verify(tmp_path / "dataset").ok


def test_a_resume_whose_log_copies_its_parents_is_no_stage(report, tmp_path):
    write_run(tmp_path / "runs/one", rising(range(1, 5), 0))
    write_run(tmp_path / "runs/two", rising(range(1, 7), 0), lineage={"parent_run_id": "one", "resume_step": 4})
    assert results(report()) == {"one": (0.06, 1, 6)}


def test_stages_that_branch_are_each_compared_and_their_parent_counts_once(report, tmp_path):
    write_run(tmp_path / "runs/one", rising(range(1, 5), 0))
    for seed in (1, 2):
        lineage = {"parent_run_id": "one", "resume_step": 4}
        write_run(tmp_path / f"runs/two-seed{seed}", rising([1, 2], seed), lineage=lineage, config={"seed": seed})
    assert list(results(report()).values()) == [(1.52, 2, 6)]
    assert [list(line.chains) for line in card_plots(tmp_path / "dataset")[0].lines] == [["two-seed1", "two-seed2"]]
    assert list(results(report(step=3)).values()) == [(0.03, 1, 3)]
    assert list(results(report(exclude="two-*")).values()) == [(0.04, 1, 4)]


def test_chains_that_differ_in_their_first_stage_are_no_seeds(report, tmp_path):
    for seed in (1, 2):
        write_run(tmp_path / f"runs/one-seed{seed}", rising([1, 2], 0), config={"seed": seed, "beta": seed})
        lineage = {"parent_run_id": f"one-seed{seed}"}
        write_run(tmp_path / f"runs/two-seed{seed}", rising([1], 1), lineage=lineage, config={"seed": seed, "beta": 0})
    assert list(results(report())) == ["beta=1 then 0", "beta=2 then 0"]


def test_runs_without_a_reward_get_their_accuracy_and_nll(report, tmp_path):
    result = report("blank-headline-figure")
    assert results(result, "test/accuracy") == {"off_policy": (0.8, 1, 8), "on_policy": (0.7, 1, 8)}
    assert results(result, "train_mean_nll")["off_policy"] == (0.1, 1, 8)
    assert [plot.name for plot in card_plots(tmp_path / "dataset")] == ["Train NLL", "Eval accuracy"]


@pytest.mark.slow
def test_there_are_few_notes(report, tmp_path):
    assert report("report-note-flood").notes == ()
    for seed in range(30):
        write_run(tmp_path / f"runs/g{seed % 10}-seed{seed}", rising(range(1, 20 if seed > 9 else seed + 2), 0))
    assert len(report().notes) == 1 and "g9-seed9" in (tmp_path / "report/results.md").read_text()


def test_examples_have_a_stand_in_for_each_image(report, tmp_path):
    report("base64-fills-examples")
    examples, card = ((tmp_path / name).read_text() for name in ("report/examples.md", "dataset/README.md"))
    assert "[image]\n[audio]\nWhat animal is number 0?" in examples and len(examples) < 2000
    assert r"\[image\]<br>\[audio\]<br>What animal" in card and "base64" not in card


def test_a_completions_maths_is_not_the_hubs(tmp_path):
    text = r"So \(x\) and \\(y\\) and \[z\] and $$w$$"
    write_run(tmp_path / "a", generations=[{"step": 1, "prompt": "p", "completion": text}])
    hubpub.push_generations(tmp_path / "a", to_dir=tmp_path / "out")
    card = (tmp_path / "out/README.md").read_text()
    assert r"So &#92;(x&#92;) and \\&#92;(y\\&#92;) and &#92;\[z&#92;\] and \$\$w\$\$" in card
