"""Trainers' folders through the whole push."""

import json
import shutil

import pyarrow.parquet as pq
import pytest

from tests import DATA, check_dataset
from tests.folders import write, write_lines
from tests.sources.logs import Trainer, steps

CHAIN = DATA / "trl/trl-chain"


@pytest.fixture
def repo(tmp_path):
    return tmp_path / "repo"


@pytest.fixture
def push(cli, repo):
    def run(*arguments, to=repo):
        done = cli("push-generations", *arguments, "--to-dir", to)
        assert done.code == 0, done.err
        return done

    return run


def table(path):
    return pq.read_table(path).to_pylist()


def tables(repo):
    return {path.relative_to(repo): repr(table(path)) for path in repo.rglob("*.parquet")}


def test_the_sample_chain_in_either_order(push, repo, tmp_path):
    assert "run-b (trl)" in push(CHAIN).out
    chain = [row for row in table(repo / "chains/run-a/chain_metrics.parquet") if row["reward"] or row["eval_reward"]]
    assert steps(chain, "train") == list(range(1, 17)) and steps(chain, "eval") == [4, 8, 12, 16]
    assert {(row["run_id"], row["parent_run_id"]) for row in chain if row["global_step"] > 8} == {("run-b", "run-a")}
    assert max(steps(table(repo / "runs/run-a/metrics.parquet"))) == 10
    generations = [row for path in repo.glob("runs/*/generations.parquet") for row in table(path)]
    assert (len(generations), len(steps(generations, "eval"))) == (144, 32)

    assert "--parent" in push(CHAIN / "run-b", to=tmp_path / "reversed").err
    push(CHAIN / "run-a", to=tmp_path / "reversed")
    assert tables(tmp_path / "reversed") == tables(repo)


def test_trainers_share_a_repo(push, repo, tmp_path):
    write(tmp_path / "verl/train.log", "step:1 - critic/score/mean:0.5 - actor/on:True\n")
    write_lines(tmp_path / "verl/dumps/1.jsonl", [{"input": "q", "output": "a", "score": 1, "gts": [1]}])
    write_lines(tmp_path / "swift/logging.jsonl", [{"reward": 1.0, "global_step/max_steps": "1/2"}])
    done = push(DATA / "trl/trl-inplace", DATA / "trl/trl-lora", tmp_path / "verl", tmp_path / "swift")
    assert "unknown" in done.err and not list(check_dataset.problems(repo))
    assert steps(table(repo / "chains/trl-inplace/chain_metrics.parquet"), "train") == [*range(1, 11), 10]
    assert "Derived" in (repo / "runs/trl-lora/run_summary.json").read_text()


def test_a_live_run_needs_no_replace(push, repo, tmp_path):
    trainer = Trainer(tmp_path / "run", eval_steps=3).train(6)
    push(trainer.folder)
    trainer.seed = 1
    push(trainer.train(9, trainer.checkpoint(4)).folder)
    push(trainer.folder, to=tmp_path / "at-once")
    assert tables(repo) == tables(tmp_path / "at-once")


def test_a_new_state_supersedes_event_values(push, repo, tmp_path):
    trainer = Trainer(tmp_path / "run").train(8)
    later = shutil.move(trainer.checkpoint(8), tmp_path / "later")
    push(trainer.folder)
    shutil.move(later, trainer.checkpoint(8))
    push(trainer.folder)
    history = json.loads((trainer.checkpoint(8) / "trainer_state.json").read_text())["log_history"]
    assert [row["reward"] for row in table(repo / "runs/run/metrics.parquet")] == [row["reward"] for row in history]


def test_a_child_is_linked_once_it_has_saved(push, repo, tmp_path):
    root = Trainer(tmp_path / "in/a", eval_steps=4).train(8)
    child = Trainer(tmp_path / "in/b", eval_on_start=True).train(12, root.checkpoint(8))
    later = shutil.move(child.checkpoint(12), tmp_path / "later")
    push(tmp_path / "in")
    shutil.move(later, child.checkpoint(12))
    push(tmp_path / "in")
    rows = table(repo / "runs/b/metrics.parquet")
    assert (steps(rows, "eval"), steps(rows, "train"), rows[0]["parent_run_id"]) == ([8], [9, 10, 11, 12], "a")


def test_columns_named_by_flags(push, repo, tmp_path):
    push(write(tmp_path / "exp/a.csv", "it;points\n3;0,5\n"), "--step-column", "it", "--reward-column", "points")
    assert [(row["global_step"], row["reward"]) for row in table(repo / "runs/exp/metrics.parquet")] == [(3, 0.5)]


def test_the_event_files_of_a_resume_in_place_one_by_one(push, repo, tmp_path):
    launches = sorted(DATA.glob("trl/trl-inplace/runs/*/*"))
    for launch in launches:
        push(launch)
    push(*launches, to=tmp_path / "at-once")
    assert len(launches) == 2 and tables(repo) == tables(tmp_path / "at-once")


def test_a_dump_that_is_emptied_or_deleted_takes_no_row_away(push, repo, tmp_path):
    row = {"input": "q", "output": "a", "score": 1}
    write_lines(tmp_path / "exp/rollout_data/1.jsonl", [row])
    validation = write_lines(tmp_path / "exp/validation_data/1.jsonl", [row])
    push(tmp_path / "exp")
    write(validation, "")
    write_lines(tmp_path / "exp/rollout_data/2.jsonl", [row])
    push(tmp_path / "exp")
    rows = table(repo / "runs/exp/generations.parquet")
    assert (steps(rows, "train"), steps(rows, "eval")) == ([1, 2], [1])

    write_lines(validation, [row])
    (tmp_path / "exp/rollout_data/1.jsonl").unlink()
    push(tmp_path / "exp")
    assert table(repo / "runs/exp/generations.parquet") == rows


def test_a_file_whose_mode_becomes_known_is_not_doubled(push, repo, tmp_path):
    trainer = Trainer(tmp_path / "run", events=False, eval_steps=3).train(3)
    push(trainer.folder / "completions")
    assert {row["mode"] for row in table(repo / "runs/run/generations.parquet")} == {"unknown"}
    push(trainer.train(4).folder / "completions")
    push(trainer.folder / "completions", to=tmp_path / "at-once")
    assert tables(repo) == tables(tmp_path / "at-once")
