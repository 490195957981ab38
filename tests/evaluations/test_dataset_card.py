"""The benchmark table that leads the dataset card: which results it compares."""

import json

import pytest

import hubpub
from tests.evaluations.results import write_lm_eval, write_run


@pytest.fixture
def table(tmp_path):
    def push():
        hubpub.push_generations(tmp_path / "outputs", to_dir=tmp_path / "out")
        hubpub.push_evaluations(tmp_path / "evals", to_dir=tmp_path / "out")
        sections = json.loads((tmp_path / "out/hubpub_index.json").read_text())["benchmarks"].values()
        rows = [row for section in sections for row in section]
        return {(row["model"], row["variant"]): (row["step"], row["mean"], row["difference"]) for row in rows}

    return push


def evaluate(tmp_path, model, correct, **facts):
    write_lm_eval(tmp_path / "evals", model, {"sums": [1] * correct + [0] * (4 - correct)}, **facts)


def test_it_leads_the_card_with_seeds_at_the_step_that_most_reached(table, tmp_path):
    evaluate(tmp_path, "lab/base", 1)
    for seed, end in ((1, 16), (2, 16), (3, 9)):
        write_run(tmp_path / f"outputs/grpo-seed{seed}", end, first_reward=seed, seed=seed)
        for step in range(8, end + 1, 8):
            evaluate(tmp_path, f"outputs/grpo-seed{seed}/checkpoint-{step}", seed + step // 8 - 1)
    assert table() == {("lab/base (baseline)", ""): (None, 0.25, None), ("grpo", ""): (16, 0.625, 0.375)}
    card = (tmp_path / "out/README.md").read_text().partition("\n# ")[2]
    assert card.split("\n")[2].startswith("| Task") and "no result at step 16: grpo-seed3 on sums" in card


def test_partial_results_and_other_conditions_are_compared_only_with_their_like(table, tmp_path):
    write_run(tmp_path / "outputs/grpo")
    evaluate(tmp_path, "lab/base", 1)
    evaluate(tmp_path, "outputs/grpo/checkpoint-8", 2)
    evaluate(tmp_path, "outputs/grpo/checkpoint-16", 4, of=100)
    evaluate(tmp_path, "outputs/grpo/checkpoint-16", 3, shots=5)
    assert {key[1]: row for key, row in table().items() if key[0] == "grpo"} == {
        "shots=0": (8, 0.5, 0.25),
        "shots=0, partial: 4": (16, 1, None),
        "shots=5": (16, 0.75, None),
    }


def test_a_checkpoint_that_a_resume_abandoned_does_not_count(table, tmp_path):
    write_run(tmp_path / "outputs/a", 16)
    child = tmp_path / "outputs/b"
    child.mkdir()
    (child / "metrics.jsonl").write_text("".join(f'{{"step": {step}, "reward": 9}}\n' for step in range(9, 20)))
    (child / "lineage.json").write_text('{"parent_run_id": "a", "resume_step": 8}')
    for model, correct in (("a/checkpoint-8", 1), ("a/checkpoint-16", 4), ("b/checkpoint-12", 2)):
        evaluate(tmp_path, f"outputs/{model}", correct)
    assert table() == {("a", ""): (12, 0.5, None)}


def test_another_model_is_no_baseline_but_step_0_is(table, tmp_path):
    write_run(tmp_path / "outputs/grpo")
    evaluate(tmp_path, "/models/base", 1)
    evaluate(tmp_path, "outputs/grpo/checkpoint-8", 2)
    assert table() == {("base", ""): (None, 0.25, None), ("grpo", ""): (8, 0.5, None)}
    evaluate(tmp_path, "outputs/grpo/checkpoint-0", 0)
    assert table()["grpo", ""] == (8, 0.5, 0.5)


def test_two_models_at_one_step_are_not_averaged(table, tmp_path):
    write_run(tmp_path / "outputs/grpo")
    evaluate(tmp_path, "lab/base", 1)
    evaluate(tmp_path, "outputs/grpo/checkpoint-8", 4)
    evaluate(tmp_path, "outputs/grpo/checkpoint-8-awq", 2)
    assert list(table()) == [("lab/base (baseline)", "")]
    assert "several models" in (tmp_path / "out/README.md").read_text()
