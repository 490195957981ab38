"""The bundled runs show what the README says of them."""

from pathlib import Path

import pytest

import hubpub

DEMO = Path(__file__).parents[2] / "demo"


@pytest.mark.slow
def test_every_run_learns_and_two_game_their_grader(tmp_path):
    hubpub.push_generations(DEMO / "outputs", to_dir=tmp_path)
    evaluations = hubpub.push_evaluations(DEMO / "evals", to_dir=tmp_path).evaluations
    rows = {
        (row["run_id"], row["global_step"]): row for row in hubpub.read_rows(tmp_path, "metrics") if row["eval_reward"]
    }
    runs = sorted({run for run, _ in rows})
    assert len(runs) == 6 and {one.run_id for one in evaluations} == {*runs, None}
    assert all(rows[run, 24]["eval_reward"] - rows[run, 0]["eval_reward"] > 0.25 for run in runs)
    assert [run for run in runs if rows[run, 24]["eval_rewards/correct/mean"] < 0.5] == [
        "lenient-seed2",
        "lenient-seed3",
    ]
    assert sum(file.stat().st_size for file in DEMO.rglob("*") if file.is_file()) < 5e6
