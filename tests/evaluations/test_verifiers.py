"""verifiers' evaluations, in the layouts of its versions."""

import json
import shutil

import pytest

import hubpub
from tests.evaluations.results import SAMPLES, published


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_results(folder, rewards=((1, 1), (1, 0)), *, rows=None, **metadata):
    """`rewards` has those of each example's rollouts."""
    rows = rows or [
        {"example_id": id, "prompt": f"Q{id}", "reward": reward, "metrics": {"right": reward}, "timing": folder.name}
        for id, group in enumerate(rewards)
        for reward in group
    ]
    mean = sum(row["reward"] for row in rows) / len(rows)
    sizes = {"num_examples": len(rewards), "rollouts_per_example": len(rewards[0])}
    write_lines(
        folder / "metadata.json", [{"env_id": "sums", "model": "lab/base", **sizes, "avg_reward": mean} | metadata]
    )
    write_lines(folder / "results.jsonl", rows)


def write_traces(folder, scores, *, planned="2x2", limit=None):
    """`scores` has each rollout's task and score, which is None if it failed."""
    config = {"env": {"taskset": {"id": "sums", "split": "test"}}, "model": "lab/base", "num_rollouts": 2}
    write_lines(folder / "configs/resolved/eval.json", [config | {"select": {"limit": limit}}])
    if planned:
        write_lines(folder / "logs/attempt_1/eval.log", [f"12:00:00 INFO running {planned} rollouts on lab/base"])
    episodes = []
    for number, (index, score) in enumerate(scores):
        task = {"data": {"idx": index, "answer": "1"}, "key": f"key{index}"}
        nodes = [{"message": {"role": "user", "content": "Q"}}, {"message": {"role": "assistant", "content": "A"}}]
        nodes[1]["sampled"] = True
        rewards = {"right": {"score": score or 0, "weight": 2}}
        trace = {"task": task, "ok": score is not None, "rewards": rewards, "nodes": nodes}
        judge = {"task": task, "ok": True, "agent": {"trainable": False}}
        episodes.append({"id": f"{folder.name}{number}", "traces": [trace, judge]})
    write_lines(folder / "traces.jsonl", episodes)


@pytest.fixture
def push(tmp_path):
    return lambda **options: hubpub.push_evaluations(tmp_path / "evals", to_dir=tmp_path / "out", **options)


def samples(tmp_path, *columns):
    return sorted(tuple(map(row.get, columns)) for row in published(tmp_path / "out", "evaluation_samples"))


def test_the_samples_give_their_truth_and_a_copy_changes_nothing(push, tmp_path):
    result = hubpub.push_evaluations(SAMPLES / "verifiers", to_dir=tmp_path / "out")
    assert [(one.model, one.task, one.scores, one.problems, one.samples) for one in result.evaluations] == [
        ("tiny-base", "sums", {"reward": 0.25}, 4, 4),
        ("tiny-tuned", "sums", {"reward": 0.75}, 4, 4),
    ]
    assert len(set(samples(tmp_path, "problem_id", "problem_hash"))) == 4
    shutil.copytree(next(SAMPLES.glob("verifiers/**/1a2b3c4d")), tmp_path / "evals/renamed")
    assert [one.status for one in push().evaluations] == ["unchanged"]


def test_each_average_has_a_column_that_gives_it(push, tmp_path):
    averages = {"avg_metrics": {"right": 0.75}, "avg_error": 0.0, "pass_at_k": {"2": 1.0}, "pass_all_k": {"2": 0.5}}
    write_results(tmp_path / "evals/a", **averages, sampling_args={"n": 1, "temperature": 0.6, "seed": 3})
    (one,) = push().evaluations
    assert one.scores == {"reward": 0.75, "right": 0.75, "error": 0, "pass_at_2": 1, "pass_all_2": 0.5}
    assert {name: sum(row[0] for row in samples(tmp_path, f"scores/{name}")) / 4 for name in one.scores} == one.scores
    row = published(tmp_path / "out")[0]
    assert (row["sampling"], row["seed"], row["repeats"]) == ('{"temperature":0.6}', 3, 2)


@pytest.mark.parametrize("ids", [[0, 0, 1, 1], [None] * 4])
def test_old_rollouts_are_grouped_by_their_place_and_not_by_their_wrong_id(push, tmp_path, ids):
    rows = [{"id": id, "prompt": f"Q{place % 2}", "reward": place % 2} for place, id in enumerate(ids)]
    write_results(tmp_path / "evals/a", rows=rows, env_id=None, env="sums", date="2025-08-01", time="10:00:00")
    push(with_text=True)
    assert samples(tmp_path, "problem_id", "repeat", "prompt") == [(id, n, f"Q{id}") for id in "01" for n in (0, 1)]
    assert published(tmp_path / "out")[0]["evaluated_at"] == "2025-08-01T10:00:00"


def test_sizes_and_arguments_stay_apart(push, tmp_path):
    write_results(tmp_path / "evals/a")
    write_results(tmp_path / "evals/b", [(1, 1)])
    write_results(tmp_path / "evals/c", env_args={"split": "train", "judge_base_url": "http://ada.corp"})
    write_results(tmp_path / "evals/d", num_examples=-1)
    assert not any("more than once" in note for note in push().notes)
    assert {(row["partial"], row["problems"], row["task_version"]) for row in published(tmp_path / "out")} == {
        (True, 2, None),
        (True, 1, None),
        (True, 2, "split=train"),
        (False, 2, None),
    }


def test_an_evaluation_that_has_not_finished_gives_no_score(push, tmp_path):
    write_results(tmp_path / "evals/killed", num_examples=5)
    write_results(tmp_path / "evals/blanks", avg_reward=0.0, time_ms=0.0)
    write_results(tmp_path / "evals/stale", avg_reward=1.0, version_info={"vf_version": "0.1.14"})
    write_traces(tmp_path / "evals/running", [(0, 1), (0, 1)])
    write_traces(tmp_path / "evals/no-log", [(0, 1), (0, 1)], planned=None)
    with pytest.raises(hubpub.InputError) as error:
        push()
    assert str(error.value).count("gives no score") == 5


def test_traces_give_the_mean_of_the_policys_sound_rollouts(push, tmp_path):
    write_traces(tmp_path / "evals/whole", [(1, 0), (0, 1), (1, 1), (0, 1)], limit=9)
    write_traces(tmp_path / "evals/limited", [(0, 0), (0, 1)], planned=None, limit=1)
    write_traces(tmp_path / "evals/failed", [(0, None), (0, None), (1, 0), (1, 0)])
    found = {
        (one.scores["reward"], one.scores["right"], one.problems, one.partial)
        for one in push(with_text=True).evaluations
    }
    assert found == {(1.5, 0.75, 2, False), (1, 0.5, 1, True), (0, 0, 1, True)}
    assert samples(tmp_path, "prompt", "target", "completion") == [("Q", "1", "A")] * 8
