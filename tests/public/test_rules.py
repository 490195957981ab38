"""A repo has one set of rules, and the newer decision wins."""

import json
import shutil

import pytest

import hubpub
from hubpub import InputError
from tests import DATA
from tests.checkpoints.models import RUN_A, copy, read
from tests.folders import contents, write, write_lines
from tests.generations.logs import column, completions, summary, train, write_run
from tests.live.jobs import Job
from tests.public.published import published_text
from tests.sync.jobs import table

HIDDEN = "the-hidden-answer"
ABLATION = DATA / "ablation"


def test_metrics_only_and_no_hyperparameters_bind_a_plain_push_and_a_colleagues_job(cli, tmp_path, push, out):
    copy(ABLATION / "beta0-seed1", tmp_path / "outputs/a")
    push(tmp_path / "outputs", metrics_only=True, no_hyperparameters=True)
    assert not (again := push(tmp_path / "outputs")).changed and "--keep-generations" in " ".join(again.notes)
    copy(ABLATION / "beta0-seed2", tmp_path / "outputs/b")
    assert hubpub.sync(write(tmp_path / "job.toml", table("generations", to_dir="out"))).changed
    assert not list(out.rglob("generations*")) and 'learning_rate": 0.0' not in published_text(out)
    assert summary(out, "a")["hyperparameters"] == summary(out, "b")["hyperparameters"] == {}
    assert "generations (--metrics-only), hyperparameters (--no-hyperparameters)" in cli("show", out).out

    push(tmp_path / "outputs", keep_generations=True)
    assert len(list(out.rglob("generations*"))) == 2 and not summary(out, "b")["hyperparameters"]
    push(tmp_path / "outputs", keep_hyperparameters=True)
    hubpub.push_generations(tmp_path / "outputs", to_dir=tmp_path / "plain")
    assert contents(out) == contents(tmp_path / "plain")


def test_published_generations_stay_until_their_run_is_replaced(tmp_path, push, out):
    push(run := write_run(tmp_path / "a", train([1]), completions([1])))
    assert "generations of a stay" in " ".join(push(metrics_only=True).notes)
    (grown,) = push(write_run(run, train([1, 2]), completions([1, 2]))).runs
    assert (grown.metrics_rows, grown.generations_rows) == (2, 1)
    assert "history still holds" in " ".join(push(run, replace=True).notes) and not list(out.rglob("generations*"))


def test_a_repair_keeps_generations_that_were_published_before_the_rule(tmp_path, push, out):
    push(write_run(tmp_path / "a", train([1]), completions([1])))
    push(metrics_only=True)
    (out / "runs/a/run_summary.json").unlink()
    assert hubpub.doctor(out, fix=True).ok and column(out, "generations", "prompt") == ["q1"]
    assert hubpub.show(out).metrics_only


def test_no_hyperparameters_takes_them_out_of_every_run_and_the_card(push, out):
    push(ABLATION)
    assert "loss_type" in published_text(out)
    assert "history still holds" in " ".join(push(no_hyperparameters=True).notes)
    assert "weights ([" not in published_text(out) and "transformers Trainer" in (out / "README.md").read_text()
    assert "loss_type" not in published_text(out) and hubpub.verify(out).ok and not push(ABLATION).changed


def test_a_model_repo_has_that_rule_too(tmp_path, out):
    hubpub.push_checkpoint(ABLATION / "beta0-seed1", to_dir=out, steps="last", layout="root")
    hubpub.push_checkpoint(ABLATION / "beta0-seed1", to_dir=out)
    assert "learning_rate" in published_text(out)
    notes = hubpub.push_checkpoint(ABLATION / "beta0-seed2", to_dir=out, no_hyperparameters=True).notes
    hubpub.push_checkpoint(ABLATION / "beta0-seed3", to_dir=out)
    assert "learning_rate" not in published_text(out) and "history still holds" in " ".join(notes)
    assert hubpub.verify(out).ok and hubpub.show(out).checkpoints_without_hyperparameters
    assert not hubpub.push_checkpoint(ABLATION / "beta0-seed1", to_dir=out).changed
    hubpub.push_checkpoint(ABLATION / "beta0-seed1", to_dir=out, keep_hyperparameters=True, replace=True)
    assert "learning_rate" in published_text(out) and not (out / "hubpub_rules.json").exists()


def nested_run(folder):
    info = {"answer_key": HIDDEN, "split": "a", "tries": [{"answer_key": HIDDEN, "n": 1}]}
    calls = [{"role": "assistant", "content": "ok", "answer_key": HIDDEN}]
    fields = {"extra_info": info, "as_json": json.dumps(info), "as_python": repr(info), "messages": calls}
    return write_run(
        folder,
        train([1, 2], extra_info=info),
        completions([1, 2], **fields, **{"meta.answer_key": HIDDEN, "A": {"answer_key": HIDDEN}, "a": 1}),
        run_summary={"samples": [{"answer_key": 987654.25, "n": 1}]},
        config={"reward": {"answer_key": 987654.25, "scale": 2}},
    )


@pytest.mark.parametrize("is_published", [False, True])
def test_a_drop_holds_at_any_depth_and_the_run_stays_the_same_run(tmp_path, push, out, is_published):
    run = nested_run(tmp_path / "a")
    hubpub.push_generations(run, to_dir=tmp_path / "whole")
    if is_published:
        push(run)
    notes = push(*([] if is_published else [run]), drop_column="answer_key").notes
    assert HIDDEN not in published_text(out) and "987654" not in published_text(out)
    assert "extra_info/answer_key" in " ".join(notes) and "matches nothing" not in " ".join(notes)
    row, rest = next(hubpub.read_rows(out)), {"split": "a", "tries": [{"n": 1}]}
    assert row["extra_info"] == json.loads(row["as_json"]) == rest and row["as_python"] == repr(rest)
    assert row["messages"] == [{"role": "assistant", "content": "ok"}]
    assert summary(out, "a")["logged_summary"] == {"samples": [{"n": 1}]}
    assert summary(out, "a")["hyperparameters"] == {"reward.scale": 2} and not push(run).changed
    push(run, keep_column="answer_key")
    assert contents(out) == contents(tmp_path / "whole")


def test_a_drop_changes_no_text_that_a_model_wrote(tmp_path, push, out):
    push(write_run(tmp_path / "a", None, completions([1], completion='{"answer": 4}', answer=4)), drop_column="answer")
    assert column(out, "generations", "completion", "answer") == [('{"answer": 4}', None)]


@pytest.mark.parametrize("text", ['[{"from": "A", "answer": 4}]', '[{"role": "cook", "answer": 4}, {"cut'])
def test_nor_a_list_that_is_no_conversation(tmp_path, push, out, text):
    push(write_run(tmp_path / "a", None, completions([1], completion=text)), drop_column="answer")
    assert column(out, "generations", "completion") == [text]


def test_a_drop_reaches_into_typed_messages(tmp_path, push, out):
    push(write_run(tmp_path / "a", None, completions([1], prompt=[{"role": "user", "content": HIDDEN}])))
    push(drop_column="prompt.content")
    assert column(out, "generations", "prompt") == [[{"role": "user"}]] and HIDDEN not in published_text(out)
    assert hubpub.verify(out).ok and not push(tmp_path / "a").changed


JUDGE = ["rewards/judge/mean", "eval_rewards/judge/mean", "eval/rewards/judge/std", "train/rewards/judge/mean"]
JUDGE += ["eval_hard_set_rewards/judge/mean", "reward/judge", "val/judge_reward", "reward_components/judge"]
OTHERS = ["rewards/judge_2/mean", "eval_rewards/format/mean", "judge_calls", "loss", "eval_loss", "cases", "test_cases"]


@pytest.mark.parametrize(
    ("decisions", "left_out"),
    [
        (["-rewards/judge"], JUDGE),
        (["-eval_rewards/judge"], JUDGE),
        (["-test_cases"], ["test_cases"]),
        (["-eval_*"], [name for name in JUDGE + OTHERS if name.startswith("eval_")]),
        (["-eval_loss", "+loss"], ["eval_loss"]),
        (["-rewards", "+rewards/judge"], ["rewards/judge_2/mean", "eval_rewards/format/mean"]),
        (["-*rewards*", "+rewards", "+*_rewards", "-rewards/judge"], JUDGE),
        (["-rewards/judge", "-reward_components", "+reward_components"], JUDGE),
        (["-rewards/judge", "-reward_*", "+reward_*"], JUDGE),
        (["-loss", "+loss", "-loss"], ["loss", "eval_loss"]),
        (["-loss", "-rewards/judge", "+*"], []),
    ],
)
def test_which_metrics_a_series_of_decisions_leaves_out(tmp_path, push, out, decisions, left_out):
    push(run := write_run(tmp_path / "a", train([1, 2], **dict.fromkeys(JUDGE + OTHERS, 0.5))))
    for decision in decisions:
        push(run, **{"drop_column" if decision[0] == "-" else "keep_column": decision[1:]})
    for config in ("metrics", "chain_metrics"):
        assert {*JUDGE, *OTHERS} - next(hubpub.read_rows(out, config)).keys() == set(left_out)


def test_a_drop_holds_beside_a_wider_keep_in_the_same_push(tmp_path, push):
    run = write_run(tmp_path / "a", None, completions([1], rewards={"judge": 1, "format": 1}))
    assert push(run, drop_column=["*", "rewards/judge"], keep_column="rewards").columns == ("rewards/format",)


def test_a_real_runs_judge_is_gone_in_all_its_forms(push, out):
    push(ABLATION / "beta0-seed1")
    term = next(name for name in next(hubpub.read_rows(out)) if name.startswith("rewards/"))
    push(drop_column=term)
    assert f"{term}/" not in published_text(out) and not push(ABLATION / "beta0-seed1").changed


@pytest.fixture
def job(tmp_path):
    job = Job(tmp_path)
    write_run(job.run, train([1]), completions([1], answer_key=HIDDEN), config={"lr": 0.123456})
    return job


RULES = [
    ({"drop_column": "answer_key"}, {"keep_column": "answer_key"}, HIDDEN),
    ({"no_hyperparameters": True}, {"keep_hyperparameters": True}, "0.123456"),
    ({"metrics_only": True, "replace": True}, {"keep_generations": True}, HIDDEN),
]


@pytest.mark.parametrize(("withhold", "lift", "value"), RULES)
def test_a_config_repeated_is_no_new_decision(job, withhold, lift, value):
    job.keys = lift
    job.step()
    hubpub.push_generations(job.run, to_dir=job.out, **withhold)
    passed = job.step()
    assert value not in published_text(job.out) and not passed.changed and "later decision" in " ".join(passed.notes)

    hubpub.push_generations(job.run, to_dir=job.out, **lift)
    job.keys = withhold
    job.step()
    hubpub.push_generations(job.run, to_dir=job.out, **lift)
    assert not job.step().changed and value in published_text(job.out)


def test_an_edited_config_is_one(job):
    for key in ("drop_column", "keep_column", "drop_column"):
        job.keys = {key: "answer_key"}
        job.step()
        assert (HIDDEN in published_text(job.out)) == (key == "keep_column") and not job.step().changed


def test_one_jobs_standing_keep_does_not_lift_anothers_drop(job):
    for key in ("keep_column", "drop_column", "keep_column", "keep_column"):
        job.keys = {key: "answer_key"}
        job.step()
    assert HIDDEN not in published_text(job.out)


def test_a_configs_keep_is_an_exception_to_the_drop_that_it_adds(job):
    job.keys = {"keep_column": "prompt"}
    job.step()
    job.keys["drop_column"] = "*"
    job.step()
    assert column(job.out, "generations", "prompt", "completion") == [("q1", None)]


def test_a_format_2_repos_rule_is_applied_in_full_by_the_next_commit(tmp_path):
    job = Job(tmp_path)
    copy(DATA / "format-2-private/dataset", job.out)
    copy(DATA / "format-2-private/outputs", tmp_path / "outputs")
    assert all(text in published_text(job.out) for text in (HIDDEN, "jo_example", "jo@example.org", "x = 6 3"))
    removed = shutil.copytree(job.out, tmp_path / "removed")
    hubpub.remove("tracked", to_dir=removed)

    for name in ("metrics", "generations"):
        log = tmp_path / f"outputs/plain/{name}.jsonl"
        rows = list(map(json.loads, log.read_text().splitlines()))
        write_lines(log, [*rows, rows[-1] | {"step": 3}])
    job.keys = {"keep_column": "answer_key"}
    assert "history still holds" in " ".join(job.step().notes)
    assert [(run.run_id, run.last_step) for run in hubpub.show(job.out).runs] == [("plain", 3), ("tracked", 2)]
    assert "x = 6 /2/3" in published_text(job.out) and "x = 6 3" not in published_text(job.out)
    for folder in (job.out, removed):
        assert not any(text in published_text(folder) for text in (HIDDEN, "jo_example", "jo@example.org"))
        assert hubpub.verify(folder).ok


@pytest.mark.parametrize("lost", ["hubpub_index.json", "hubpub_rules.json"])
@pytest.mark.parametrize("is_repaired", [False, True])
def test_the_rules_outlive_either_file(tmp_path, push, out, lost, is_repaired):
    for name in "ab":
        write_run(tmp_path / "runs" / name, train([1], name=name), completions([1]))
    push(tmp_path / "runs", metrics_only=True, drop_column="later")
    hubpub.remove("b", to_dir=out)
    before, shown = contents(out), hubpub.show(out)
    (out / lost).unlink()
    assert hubpub.show(out) == shown and not hubpub.verify(out).ok
    hubpub.doctor(out, fix=True) if is_repaired else push(tmp_path / "runs")
    assert contents(out) == before and not push(tmp_path / "runs").changed


def test_a_removed_checkpoint_outlives_the_manifest(out):
    hubpub.push_checkpoint(RUN_A, to_dir=out)
    hubpub.remove("run-a@4", to_dir=out)
    (out / "MANIFEST.json").unlink()
    hubpub.push_checkpoint(RUN_A, to_dir=out)
    assert read(out / "MANIFEST.json")["checkpoint_count"] == 1 and hubpub.verify(out).ok


@pytest.mark.parametrize(("content", "message"), [("{", "damaged"), ('{"format_version": 99}', "99")])
def test_rules_that_cannot_be_read_stop_a_push(tmp_path, push, out, content, message):
    push(run := write_run(tmp_path / "a", train([1])), metrics_only=True)
    write(out / "hubpub_rules.json", content)
    with pytest.raises(InputError, match=message):
        push(run)


def test_opposite_flags_are_refused(push):
    for withhold, lift, _ in RULES:
        with pytest.raises(InputError, match="not both"):
            push(RUN_A, **withhold, **lift)


def test_another_config_that_withholds_is_a_new_decision(job, tmp_path):
    job.keys = {"metrics_only": True}
    job.step()
    hubpub.push_generations([], to_dir=job.out, keep_generations=True)
    write_run(tmp_path / "theirs/outputs/b", train([1]), completions([1], completion=HIDDEN))
    hubpub.sync(write(tmp_path / "theirs/job.toml", table("generations", to_dir=str(job.out), metrics_only=True)))
    assert HIDDEN not in published_text(job.out) and len(hubpub.show(job.out).runs) == 2


def test_so_is_a_drop_that_is_put_back(job):
    job.keys = drop = {"drop_column": "answer_key"}
    job.step()
    hubpub.push_generations(job.run, to_dir=job.out, keep_column="answer_key")
    for job.keys in ({}, drop):
        job.step()
    assert HIDDEN not in published_text(job.out)


@pytest.mark.parametrize("keys", [{"keep_column": "answer_key"}, {"metrics_only": True}])
def test_a_pass_that_finds_no_run_still_decides(tmp_path, keys):
    (job := Job(tmp_path)).keys = keys
    job.step()
    write_run(job.run, train([1]), completions([1], answer_key=HIDDEN))
    hubpub.push_generations(job.run, to_dir=job.out, drop_column=keys.get("keep_column", ()))
    job.step()
    assert HIDDEN not in published_text(job.out)


def test_a_keep_from_before_the_migration_does_not_lift_a_drop_after_it(tmp_path):
    (job := Job(tmp_path)).keys = {"keep_column": "prompt"}
    copy(DATA / "format-2-private/dataset", job.out)
    copy(DATA / "format-2-private/outputs", tmp_path / "outputs")
    hubpub.sync(write(tmp_path / "other.toml", table("generations", "outputs/tracked", to_dir=str(job.out))))
    hubpub.push_generations([], to_dir=job.out, drop_column="prompt")
    for _ in range(2):
        job.step()
        assert set(column(job.out, "generations", "prompt")) == {None}


def test_an_old_drop_takes_no_key_out_of_messages(tmp_path, push, out):
    copy(DATA / "format-2-private/dataset", out)
    index = out / "hubpub_index.json"
    write(index, index.read_text().replace('"dropped":["answer_key"]', '"dropped":["content"]'))
    prompt = [{"role": "user", "content": "q"}]
    push(write_run(tmp_path / "b", None, completions([1], prompt=prompt, content=HIDDEN * 2)))
    assert prompt in column(out, "generations", "prompt") and HIDDEN * 2 not in published_text(out)


def test_the_rules_reach_a_summarys_settings_and_samples(tmp_path, push, out):
    logged = {"config": {"lr": 0.123456}, "args.lr": 0.123456, "best_completion": HIDDEN, "params": 7}
    logged |= {"learning_rate": 0.123456, "output": HIDDEN}
    push(write_run(tmp_path / "a", train([1]), run_summary=logged), metrics_only=True, no_hyperparameters=True)
    assert summary(out, "a")["logged_summary"] == {"params": 7}


@pytest.mark.parametrize("text", ["{'answer_key': '%s', 'x': array([1])}", ' {"answer_key": "%s", "cut": [1, '])
def test_a_cell_that_a_field_cannot_be_taken_out_of_is_left_out(tmp_path, push, out, text):
    rows = completions([1], info=text % HIDDEN) + completions([2], info="[the answer_key is not here")
    push(write_run(tmp_path / "a", None, rows), drop_column="answer_key")
    assert column(out, "generations", "info") == [None, "[the answer_key is not here"]


def test_one_field_of_a_dropped_object_can_be_kept(tmp_path, push, out):
    push(run := write_run(tmp_path / "a", None, completions([1], info={"a": 1, "b": HIDDEN})), drop_column="info")
    assert "--keep-column info --drop-column 'info.*'" in " ".join(push(run, keep_column="info.a").notes)
    notes = push(run, keep_column=["info", "info.a"], drop_column="info.*").notes
    assert column(out, "generations", "info") == [{"a": 1}] and "later decision" not in " ".join(notes)
    push(drop_column="info.a")
    assert not hubpub.show(out).kept_columns


def test_a_run_that_was_copied_into_the_repo_comes_under_its_rules(tmp_path, push, out):
    push(run := write_run(tmp_path / "a", None, completions([1], answer_key=HIDDEN)), drop_column="answer_key")
    hubpub.push_generations(run, to_dir=tmp_path / "other", run_id="b")
    copy(tmp_path / "other/runs/b", out / "runs/b")
    push(run)
    assert HIDDEN not in published_text(out) and len(hubpub.show(out).runs) == 2


def test_a_drop_is_refused_while_an_adopted_log_has_the_field(push, out):
    run = write_run(out / "runs/a", None, completions([1], answer_key=HIDDEN))
    hubpub.doctor(out, fix=True)
    with pytest.raises(InputError, match=r"runs/a/generations\.jsonl"):
        push(drop_column="answer_key")
    (run / "generations.jsonl").unlink()
    push(drop_column="answer_key")
    assert HIDDEN not in published_text(out)
