"""Lineage, and the main line of a chain."""

import itertools

import pytest

import hubpub
from tests import check_dataset
from tests.folders import contents
from tests.generations.logs import column, completions, summary, train, write_run

LINEAGE = ("run_id", "chain_id", "root_run_id", "parent_run_id", "run_sequence_index")


def chain_of(out):
    return "".join(f"{run}{step}{'e' * (mode == 'eval')} " for run, step, mode in chain_rows(out)).strip()


def chain_rows(out):
    return column(out, "chain_metrics", "run_id", "global_step", "mode")


def evaluation(step, **fields):
    return [{"step": step, "eval_reward": 0.5, **fields}]


def test_any_order_of_pushes_gives_the_same_bytes(tmp_path):
    runs = [
        write_run(tmp_path / "a", train(range(1, 7)), completions(range(1, 7), answer=1)),
        write_run(tmp_path / "b", train(range(5, 9), kl=1), lineage={"parent_run_id": "a"}),
        write_run(tmp_path / "c", train(range(8, 11)), completions([8], answer="x"), lineage={"parent_run_id": "b"}),
    ]
    results = []
    for number, order in enumerate(itertools.permutations(runs)):
        out = tmp_path / f"out-{number}"
        for run in order:
            hubpub.push_generations(run, to_dir=out)
            assert not list(check_dataset.problems(out, load_rows=False)) and hubpub.verify(out).ok
        results.append(contents(out))
    assert all(result == results[0] for result in results)
    assert chain_of(out) == "a1 a2 a3 a4 b5 b6 b7 c8 c9 c10"
    assert set(column(out, "metrics", *LINEAGE)) == {
        ("a", "a", "a", None, 0),
        ("b", "a", "a", "a", 1),
        ("c", "a", "a", "b", 2),
    }


def test_the_main_line_goes_to_the_childless_run_that_got_furthest(tmp_path, out, push):
    push(write_run(tmp_path / "a", train(range(1, 20))))
    push(write_run(tmp_path / "short", train([5])), parent="a")
    push(write_run(tmp_path / "long", train([3, 4, 5, 6])), parent="a")
    assert chain_of(out) == "a1 a2 long3 long4 long5 long6"
    assert len(column(out, "metrics", "run_id")) == 24


def test_a_given_step_cuts_the_parent_and_an_eval_on_resuming_counts_once(tmp_path, out, push):
    push(write_run(tmp_path / "a", train([10]) + evaluation(15) + train([20, 30])))
    child = write_run(tmp_path / "b", evaluation(15) + train([20]))
    push(child, parent="a@15")
    assert chain_of(out) == "a10 a15e b20"
    write_run(child, evaluation(15) + train([20, 30]))
    (run,) = push(child).runs
    assert (run.status, run.parent_run_id, run.resume_step) == ("updated", "a", 15)


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        (train([1, 2, 3, 4]) + evaluation(4) + train([3, 4, 5]), "a1 a2 a3 a4 a5"),
        (train([1, 2, 3, 4, 2]), "a1 a2"),
        (train([1, 2, 3, 2, 3], mode="Training"), "a1 a2 a3"),
        (train([1, 2, 4, 3, 5]), "a1 a2 a4 a3 a5"),
        (train([1, 2, 3, 0]), "a1 a2 a3 a0"),
        ([*train([1, 2, 3]), {"step": 2, "reward": 1, "split": "val"}], "a1 a2 a3 a2e"),
        ([*(row for n in (1, 2, 3) for row in evaluation(n, set="x")), *evaluation(3, set="y")], "a1e a2e a3e a3e"),
        (train([1, 2, 3, 3, 4]), "a1 a2 a3 a4"),
        (
            train([1, 2]) + evaluation(2) + train([3]) + evaluation(2) + train([3, 4]) + evaluation(4),
            "a1 a2 a2e a3 a4 a4e",
        ),
        (train([1, 2, 3]) + evaluation(1) + train([4]), "a1 a2 a3 a1e a4"),
        (train([1, 1, 2, 2]), "a1 a1 a2 a2"),
        (train([1]) + evaluation(1, split="x") + evaluation(1, split="y"), "a1 a1e a1e"),
        ([*train([1, 2]), {"step": 2, "train_runtime": 9.0}], "a1 a2 a2"),
        ([*train([1, 2, 3]), {"step": 1, "queue": 9}, *train([4])], "a1 a2 a3 a1 a4"),
    ],
    ids=[
        "restart",
        "under way",
        "spelling",
        "out of order",
        "stray",
        "split",
        "extra set",
        "one step",
        "eval again",
        "late eval",
        "two a step",
        "eval sets",
        "closing",
        "lagging",
    ],
)
def test_a_restart_in_the_same_folder_is_told_from_other_repeats(rows, line, tmp_path, out, push):
    push(write_run(tmp_path / "a", [row | {"n": n} for n, row in enumerate(rows)]))
    assert chain_of(out) == line
    assert column(out, "metrics", "n") == list(range(len(rows)))
    assert column(out, "chain_metrics", "n")[-1] == len(rows) - 1


def test_lineage_in_the_rows_counts_and_inherited_rows_are_left_out(tmp_path, out, push):
    own = {"run_id": "b", "parent_run_id": "a", "root_run_id": "a", "chain_id": "study", "run_sequence_index": 1}
    rows = train([1, 2], run_id="a", parent_run_id="") + train([3], **own, run_dir="/home/me/out/b/")
    result = push(write_run(tmp_path / "folder", rows))
    assert column(out, "metrics", *LINEAGE, "global_step", "run_dir") == [("b", "study", "a", "a", 1, 3, "b")]
    assert any("2 rows inherited from a" in note for note in result.notes)


def test_a_lineage_field_that_varies_is_data(tmp_path, out, push):
    push(write_run(tmp_path / "a", generations=completions([1], chain_id=7) + completions([2], chain_id=8)))
    assert column(out, "generations", "chain_id", "logged_chain_id") == [("a", 7), ("a", 8)]


def test_a_renamed_root_takes_its_chain_with_it(tmp_path, out, push):
    logged = {"run_id": "output", "chain_id": "output", "root_run_id": "output", "parent_run_id": ""}
    push(write_run(tmp_path / "a", train([1], **logged)), run_id="mine")
    assert column(out, "metrics", *LINEAGE) == [("mine", "mine", "mine", None, 0)]
    assert summary(out, "mine")["lineage_in_rows"]["run_id"] == "output"


def test_a_given_chain_id_names_the_whole_chain(tmp_path, out, push):
    push(write_run(tmp_path / "a", train([1])))
    push(write_run(tmp_path / "b", train([2])), parent="a", chain_id="study")
    assert column(out, "metrics", "chain_id") == ["study", "study"]
    assert [path.name for path in (out / "chains").iterdir()] == ["study"]


def test_a_cycle_is_refused(tmp_path, push):
    push(write_run(tmp_path / "a", train([1])), parent="b")
    with pytest.raises(hubpub.InputError, match="own ancestor"):
        push(write_run(tmp_path / "b", train([2])), parent="a")


def test_a_run_without_metrics_gets_curves_and_rewards_from_its_generations(tmp_path, out, push, real_curves):
    push(write_run(tmp_path / "a", generations=completions([1], 2) + completions([2], 4)))
    reward = summary(out, "a")["reward"]["train"]
    assert (reward["table"], reward["last"], reward["best_step"]) == ("generations", 0.375, 2)
    assert [path.name for path in (out / "chains/a").iterdir()] == ["chain_reward_curves.png"]
    assert (out / "chains/a/chain_reward_curves.png").read_bytes().startswith(b"\x89PNG")


def test_a_header_row_is_not_the_first_train_step(tmp_path, out, push):
    push(write_run(tmp_path / "a", train([1, 2, 3])))
    (run,) = push(write_run(tmp_path / "b", [{"step": 0, "n_params": 5}, *train([3])]), parent="a").runs
    assert run.resume_step == 2


def test_numbered_runs_of_one_chain_need_no_parent(tmp_path, out, push):
    for index in (2, 0, 1):
        push(write_run(tmp_path / f"r{index}", train([index + 1], chain_id="c", run_sequence_index=index)))
    assert chain_of(out) == "r01 r12 r23"


def test_rows_that_the_chain_leaves_out_are_remarked_on(tmp_path, push):
    assert "2 earlier metrics rows" in push(write_run(tmp_path / "a", train([1, 2, 3, 2, 3]))).notes[0]
    assert "b gives no row" in str(push(write_run(tmp_path / "b", train([1, 2])), parent="a@3").notes)
    assert "unrelated roots" in str(push(write_run(tmp_path / "c", train([1])), chain_id="a").notes)


def test_a_run_keeps_its_id_when_its_tracker_starts_another(tmp_path, out, push):
    push(write_run(tmp_path / "a", train([1], run_id="x1")))
    push(write_run(tmp_path / "a", train([1], run_id="x1") + train([2], run_id="x2")))
    assert column(out, "metrics", "run_id", "logged_run_id") == [("x1", None), ("x1", "x2")]
