"""A push prints little. Notes are few, and name their runs."""

import time

import pytest

from hubpub.cli import progress_display
from tests.generations.logs import train, write_run


@pytest.fixture(params=["push-generations", "sync"])
def push(request, cli, tmp_path):
    config = tmp_path / "hubpub.toml"
    config.write_text('[[generations]]\npaths = ["runs"]\nto_dir = "out"\n')
    arguments = [config] if request.param == "sync" else [tmp_path / "runs", "--to-dir", tmp_path / "out"]
    return lambda: cli(request.param, *arguments, "--json")


def test_a_note_that_holds_for_several_runs_is_printed_once(push, tmp_path):
    for name, rows in {"a": 3, "a.2": 3, "b": 4, "c": 3}.items():
        write_run(tmp_path / "runs" / name, [{"reward": row / 7, "mode": "train", name: 1} for row in range(rows)])
    write_run(tmp_path / "runs/sound", train(range(5)))
    done = push()
    printed = [line for line in done.err.splitlines() if "has a step" in line]
    assert len(printed) == 1 and printed[0].startswith("note: a (also a.2, b, c): no row of metrics has a step")
    assert [note.partition(":")[0] for note in done.json["notes"] if "has a step" in note] == ["a", "a.2", "b", "c"]


def test_a_note_for_a_large_sweep_counts_most_of_its_runs(push, tmp_path):
    for name in "abcdefghi":
        write_run(tmp_path / "runs" / name, [{"reward": 0.5, "mode": "train", name: 1}])
    done = push()
    (printed,) = (line for line in done.err.splitlines() if "has a step" in line)
    assert printed.startswith("note: a (also b, c, d, e, f and 3 more): no row")
    assert printed.endswith(("--step-column NAME and --replace.", '`step_column = "NAME"` and `replace = true`.'))
    assert sum("has a step" in note for note in done.json["notes"]) == 9


def test_notes_that_differ_in_more_than_their_run_stay_apart(push, tmp_path):
    for name, parent in {"a": "x", "b": "y", "c": "x"}.items():
        write_run(tmp_path / "runs" / name, train(range(5), parent_run_id=parent, **{name: 1}))
    assert [line for line in push().err.splitlines() if "not in the repo" in line] == [
        "note: a (also c): its parent x is not in the repo.",
        "note: b: its parent y is not in the repo.",
    ]


def test_notes_that_need_no_decision_share_a_line_whatever_they_count(push, tmp_path):
    for name, again in {"a": 1, "b": 2, "c": 3}.items():
        write_run(tmp_path / "runs" / name, train([*range(1, 7), *range(7 - again, 9)], **{name: 1}))
    done = push()
    (printed,) = (line for line in done.err.splitlines() if "did steps again" in line)
    assert printed.startswith("note: a did steps again, so 1 ") and "Likewise b, c, with other counts" in printed
    assert sum("did steps again" in note for note in done.json["notes"]) == 3


def test_a_quick_piped_push_prints_its_runs_and_the_link(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(progress_display, "FIRST_LINE_SECONDS", 600)
    push = ["push-generations", write_run(tmp_path / "a", train(range(5))), "--to-dir", tmp_path / "out"]
    assert "  added   runs/a/metrics.parquet" in cli(*push, "--dry-run").out
    done = cli(*push)
    run, link = done.out.splitlines()
    assert run.startswith("a (") and link.endswith(str(tmp_path / "out")) and not done.err


def test_a_stalled_upload_shows_signs_of_life(cli, hub, tmp_path, monkeypatch):
    monkeypatch.setattr(progress_display, "FIRST_LINE_SECONDS", 0.1)
    monkeypatch.setattr(progress_display, "LINE_EVERY_SECONDS", 0.1)
    hub.fail("upload", lambda: time.sleep(1))
    done = cli("push-generations", write_run(tmp_path / "a", train(range(5))), "--repo-id", "lab/runs")
    assert done.code == 0 and done.err.count("Uploading") > 1
