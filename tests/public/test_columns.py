"""Which columns go public: they are named, and `--drop-column` is a rule of the repo."""

import os
import shutil

import pytest

import hubpub
from hubpub import InputError
from tests import DATA, check_dataset
from tests.checkpoints.models import TOKEN
from tests.folders import write
from tests.generations.logs import column, completions, summary, train, write_run
from tests.live.jobs import Job
from tests.public.published import published_text
from tests.sync.jobs import table

ANSWER = "the-hidden-answer"


def run(folder, steps=3, **fields):
    return write_run(folder, train(range(steps)), completions(range(steps), 2, answer_key=ANSWER, **fields))


def is_public(out):
    assert hubpub.verify(out).ok and not list(check_dataset.problems(out))
    return ANSWER in published_text(out)


def test_columns_are_named_when_they_are_new_and_in_a_dry_run(cli, tmp_path, out):
    push = ["push-generations", run(tmp_path / "a"), "--to-dir", out]
    assert "prompt, completion, reward, answer_key" in cli(*push).out
    assert "answer_key" not in cli(*push).out and "answer_key" in cli(*push, "--dry-run").out
    assert hubpub.push_generations(run(tmp_path / "b", hint=1), to_dir=out).new_columns == ("hint",)


@pytest.mark.parametrize("pattern", ["answer_key", "answer*"])
def test_the_rule_covers_published_runs_and_later_pushes(tmp_path, out, pattern):
    a, b = run(tmp_path / "a"), run(tmp_path / "b", **{"answer\n2": ANSWER, "note": {"x": 1}})
    hubpub.push_generations([a, b] if "*" in pattern else a, to_dir=out)
    assert is_public(out)
    result = hubpub.push_generations(run(tmp_path / "c"), to_dir=out, drop_column=pattern)
    assert not is_public(out) and "history still holds" in " ".join(result.notes)
    shutil.rmtree(os.environ["HUBPUB_CACHE"])
    assert not hubpub.push_generations([a, b] if "*" in pattern else a, to_dir=out).changed
    hubpub.push_generations(run(a, steps=5), to_dir=out)
    hubpub.push_generations(run(tmp_path / "d"), to_dir=out, replace=True)
    assert not is_public(out) and column(out, "generations", "run_id").count("a") == 10
    assert {"x": 1} in column(out, "generations", "note") or "*" not in pattern


@pytest.mark.parametrize("source", ["plain", "trl"])
def test_dropping_and_keeping_again_gives_the_first_rows(tmp_path, out, source):
    path, name = (run(tmp_path / "a"), "answer_key") if source == "plain" else (DATA / "trl/trl-chain", "rewards")
    hubpub.push_generations(path, to_dir=out)
    first = [repr(list(hubpub.read_rows(out, config))) for config in ("generations", "metrics", "chain_metrics")]
    hubpub.push_generations(path, to_dir=out, drop_column=name)
    assert not any(key.startswith(name) for key in next(iter(hubpub.read_rows(out))))
    assert not hubpub.push_generations(path, to_dir=out, drop_column=name).changed
    hubpub.push_generations(path, to_dir=out, keep_column=name)
    assert first == [
        repr(list(hubpub.read_rows(out, config))) for config in ("generations", "metrics", "chain_metrics")
    ]
    assert hubpub.verify(out).ok and not hubpub.push_generations(path, to_dir=out).changed


def test_keeping_a_column_does_not_let_another_run_in(tmp_path, out):
    hubpub.push_generations(run(tmp_path / "a"), to_dir=out, drop_column="answer_key")
    with pytest.raises(InputError, match="different run"):
        hubpub.push_generations(run(tmp_path / "a", prompt="other"), to_dir=out, keep_column="answer_key")


def test_one_name_may_be_kept_from_a_glob(tmp_path, out):
    hubpub.push_generations(run(tmp_path / "a", public_key=1), to_dir=out, drop_column="*_key")
    assert "public_key" in hubpub.push_generations(tmp_path / "a", to_dir=out, keep_column="public_key").columns
    assert not is_public(out) and not hubpub.push_generations(tmp_path / "a", to_dir=out).changed


def test_the_cards_examples_lose_the_column(tmp_path, out):
    hubpub.push_generations(run(tmp_path / "a", prompt=ANSWER), to_dir=out)
    hubpub.push_generations(write_run(tmp_path / "b", train([1])), to_dir=out, drop_column=["prompt", "answer_key"])
    assert not is_public(out)


def test_a_secret_in_a_dropped_column_stops_nothing(tmp_path, out):
    assert "env" not in hubpub.push_generations(run(tmp_path / "a", env=TOKEN), to_dir=out, drop_column="env").columns


def test_a_misspelt_name_gets_a_note_and_a_needed_column_an_error(tmp_path, out):
    assert "`answer_key`" in " ".join(
        hubpub.push_generations(run(tmp_path / "a"), to_dir=out, drop_column="anser_key").notes
    )
    with pytest.raises(InputError, match="needs that column"):
        hubpub.push_generations(tmp_path / "a", to_dir=out, drop_column="global_step")


def test_a_live_run_loses_the_column_in_all_its_files(tmp_path):
    job = Job(tmp_path)
    for steps in (2, 4, 6):
        run(job.run, steps)
        job.step()
    assert len(job.files()) > 1
    job.keys = {"drop_column": "answer_key"}
    for steps in (8, 10):
        run(job.run, steps)
        job.step()
        assert not is_public(job.out) and len(column(job.out, "generations", "prompt")) == 2 * steps
        job.keys = {}
    job.keys = {"keep_column": "answer_key"}
    job.step()
    assert column(job.out, "generations", "answer_key") == [ANSWER] * 20


def test_the_rule_outlives_a_repair_and_a_lost_index(tmp_path, out):
    hubpub.push_generations(run(tmp_path / "a"), to_dir=out, drop_column="answer_key")
    for lost in ("README.md", "hubpub_index.json"):
        (out / lost).unlink()
        hubpub.doctor(out, fix=True)
        hubpub.push_generations(run(tmp_path / lost[0].lower()), to_dir=out)
        assert not is_public(out)


@pytest.mark.parametrize("is_published", [False, True])
def test_the_runs_own_summary_loses_the_name_too(tmp_path, out, is_published):
    a = write_run(
        tmp_path / "a", train([1]), run_summary={"answer_key": ANSWER, "last": {"answer_key": ANSWER, "n": 1}}
    )
    if is_published:
        hubpub.push_generations(a, to_dir=out)
    hubpub.push_generations(run(tmp_path / "b") if is_published else a, to_dir=out, drop_column="answer_key")
    assert not is_public(out) and summary(out, "a")["logged_summary"] == {"last": {"n": 1}}
    assert not hubpub.push_generations(a, to_dir=out).changed


def test_the_rule_is_stored_even_if_it_comes_without_rows(tmp_path, out):
    hubpub.push_generations(write_run(tmp_path / "empty", []), to_dir=out, drop_column="answer_key")
    hubpub.push_generations(run(tmp_path / "a"), to_dir=out)
    assert not is_public(out)


@pytest.mark.parametrize("others", ["", table("generations")])
def test_a_tables_rule_holds_though_its_paths_match_nothing(tmp_path, others):
    hubpub.push_generations(run(tmp_path / "outputs/a"), to_dir=tmp_path / "generations")
    hubpub.sync(write(tmp_path / "h.toml", table("generations", "later/*", drop_column="answer_key") + others))
    assert not is_public(tmp_path / "generations")


def test_the_rule_changes_without_the_logs_and_says_when_it_is_lifted(cli, tmp_path, out):
    hubpub.push_generations(run(tmp_path / "a"), to_dir=out)
    assert cli("push-generations", "--to-dir", out).code == 2
    assert cli("push-generations", "--to-dir", tmp_path / "typo", "--drop-column", "answer_key").code == 2
    assert cli("push-generations", "--to-dir", out, "--drop-column", "answer_key").code == 0 and not is_public(out)
    assert "lifts the repo's rule for answer_key" in cli("push-generations", "--to-dir", out, "--keep-column", "*").err
