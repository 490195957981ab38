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


def test_a_merged_copy_is_the_checkpoint_and_a_quantised_one_is_not(table, tmp_path):
    write_run(tmp_path / "outputs/grpo")
    evaluate(tmp_path, "lab/base", 1)
    evaluate(tmp_path, "outputs/grpo/checkpoint-8", 4)
    evaluate(tmp_path, "outputs/grpo/checkpoint-8-awq", 2)
    evaluate(tmp_path, "outputs/grpo/checkpoint-8-merged", 3)
    rows = table()
    assert rows["grpo", ""] == (8, 0.875, 0.625) and rows["grpo/checkpoint-8-awq", ""] == (8, 0.5, None)


def test_a_group_that_was_evaluated_only_at_its_end_is_shown_there(table, tmp_path):
    for name, end in (("short", 16), ("long", 24)):
        write_run(tmp_path / f"outputs/{name}", end, first_reward=end, epochs=end)
        evaluate(tmp_path, f"outputs/{name}/checkpoint-{end}", end // 8)
    assert sorted(table().values()) == [(16, 0.5, None), (24, 0.75, None)]


def test_a_result_past_the_runs_end_is_left_out(table, tmp_path):
    write_run(tmp_path / "outputs/grpo", 16)
    evaluate(tmp_path, "outputs/grpo/checkpoint-16", 2)
    evaluate(tmp_path, "outputs/grpo/checkpoint-90", 4)
    assert table() == {("grpo", ""): (16, 0.5, None)}
    assert "ends before that step: grpo/checkpoint-90" in (tmp_path / "out/README.md").read_text()


@pytest.mark.parametrize(("model", "revision"), [("/data/outputs/qwen", None), ("qwen", "grpo-v2")])
def test_trained_weights_under_the_bases_name_are_no_baseline(model, revision, table, tmp_path):
    write_run(tmp_path / f"outputs/{'grpo' if revision else 'qwen'}", model="qwen")
    evaluate(tmp_path, model, 3, revision=revision)
    evaluate(tmp_path, f"outputs/{'grpo' if revision else 'qwen'}/checkpoint-8", 2)
    assert [difference for *_, difference in table().values()] == [None, None]


def test_a_source_model_with_a_common_name_is_no_baseline_until_it_is_named(table, tmp_path):
    write_run(tmp_path / "outputs/grpo", model="final")
    evaluate(tmp_path, "outputs/grpo/checkpoint-8", 2)
    evaluate(tmp_path, "final", 4)
    assert table()["grpo", ""] == (8, 0.5, None)
    base = write_lm_eval(tmp_path / "evals", "/work/sft/math/final", {"sums": [1, 0, 0, 0]})
    assert "--source-model NAME" in hubpub.push_evaluations(base, to_dir=tmp_path / "out").notes[0]
    hubpub.push_generations(tmp_path / "outputs", to_dir=tmp_path / "out", source_model="sft-math")
    hubpub.push_evaluations(base, to_dir=tmp_path / "out", model="sft-math")
    assert table()["grpo", ""] == (8, 0.5, 0.25)


def test_a_group_of_three_seeds_says_that_one_was_evaluated(table, tmp_path):
    for seed, name in enumerate(("red", "green", "blue"), 1):
        folder = write_run(tmp_path / f"outputs/{name}", first_reward=seed)
        (folder / "config.json").write_text(json.dumps({"seed": seed, "learning_rate": 1e-6}))
    evaluate(tmp_path, "outputs/red/checkpoint-16", 2)
    assert list(table()) == [("3 seeds", "")]
    header, _, row = (tmp_path / "out/README.md").read_text().partition("\n# ")[2].split("\n")[2:5]
    assert {name.strip(): cell.strip() for name, cell in zip(header.split("|"), row.split("|"), strict=True)}[
        "Seeds"
    ] == "1"


def test_an_edited_prompt_is_another_condition_and_repeats_count_by_their_number(table, tmp_path):
    write_run(tmp_path / "outputs/grpo")
    for correct, change in ((0, '"repeats": 1, "doc_to_text": "Q"'), (4, '"repeats": 3'), (0, '"repeats": 1')):
        results = write_lm_eval(tmp_path / "evals", "grpo/checkpoint-8", {"sums": [1] * correct + [0] * (4 - correct)})
        results.write_text(results.read_text().replace('"repeats": 1', change))
    assert sorted(table().values()) == [(8, 0, None), (8, 0.75, None)]
