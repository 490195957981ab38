"""[[evaluations]] in `sync` and `init`."""

import json
import os
import shutil

import pytest

import hubpub
from hubpub import InputError
from tests.evaluations.results import SAMPLES, published, write_lm_eval, write_run
from tests.folders import contents, write
from tests.sync.conftest import config, home, outputs, quick_curves, real_curves, sync  # noqa: F401
from tests.sync.jobs import table

# ruff: noqa: F811
RUNS = table("generations", to_dir="data")
EVALUATIONS = table("evaluations", "evals/*", to_dir="data")
SCORES = {"sums": [1, 0, 1, 1]}


def items(result):
    return [(item.table, item.status) for item in result.items]


def test_evaluations_follow_their_runs_and_an_unchanged_pass_reads_no_samples(sync, home, outputs):
    write_run(outputs / "grpo")
    write_lm_eval(home / "evals/8", "outputs/grpo/checkpoint-8", SCORES)
    result = sync(EVALUATIONS, RUNS)
    assert items(result) == [("generations", "published"), ("evaluations", "published")]
    assert (result.items[1].run_id, result.items[1].step) == ("grpo", 8)
    assert (home / "data" / result.items[1].path / "evaluation_samples.parquet").is_file()
    assert not any("not in the repo yet" in note for note in result.notes)
    before = contents(home / "data")
    next(home.glob("evals/8/samples_*")).write_text("not read\n")
    assert items(sync(EVALUATIONS, RUNS)) == [("generations", "unchanged"), ("evaluations", "unchanged")]
    assert contents(home / "data") == before
    assert hubpub.verify(home / "data").ok


@pytest.mark.slow
def test_the_rules_of_a_failed_job_bind_the_other_and_count_once(sync, home, outputs):
    write(outputs / "grpo/metrics.jsonl", "broken\n")
    write_lm_eval(home / "evals/8", "lab/base", SCORES)
    tables = RUNS + 'drop_column = "target"\n', EVALUATIONS + 'with_text = true\ndrop_column = "prompt"\n'
    assert items(sync(*tables)) == [("generations", "failed"), ("evaluations", "published")]
    assert {"prompt", "target", "completion"} & published(home / "data", "evaluation_samples")[0].keys() == {
        "completion"
    }
    assert not sync(*tables).changed
    hubpub.push_generations([], to_dir=home / "data", keep_column="target")
    sync(*tables)
    assert list(hubpub.show(home / "data").dropped_columns) == ["prompt"]


def test_adding_evaluations_keeps_the_id_of_a_config(sync, home):
    def ids():
        return list(json.loads((home / "data/hubpub_rules.json").read_text())["rules"]["configs_withheld"])

    sync(RUNS + 'drop_column = "target"\n')
    before = ids()
    write_lm_eval(home / "evals/8", "lab/base", SCORES)
    sync(RUNS + 'drop_column = "target"\n', EVALUATIONS)
    assert ids() == before


def test_a_bad_file_fails_alone_and_one_that_is_being_written_waits(sync, home):
    write(home / "evals/a.csv", "model,task,metric,value\nm,sums,acc,45%\n")
    write(home / "evals/b.csv", "model,task,metric,value\nm,sums,acc,0.45\n")
    write(home / "evals/notes.txt", "no table")
    results = write_lm_eval(home / "evals/c", "lab/base", SCORES)
    results.write_text(json.dumps(json.loads(results.read_text()) | {"task_hashes": {"sums": "0"}}))
    samples = next(home.glob("evals/c/samples_*"))
    lines = samples.read_text().splitlines(keepends=True)
    samples.unlink()
    result = sync(EVALUATIONS)
    assert ([item.status for item in result.items], result.exit_code) == (["skipped", "failed", "published"], 2)
    samples.write_text("".join(lines[:2]))
    assert sync(EVALUATIONS).items[-1].status == "skipped"
    os.utime(samples, (0, 0))
    assert sync(EVALUATIONS).items[-1].status == "failed"
    samples.write_text("".join(lines))
    assert [item.status for item in sync(EVALUATIONS).items] == ["failed", "unchanged", "published"]


def test_a_glob_of_generations_leaves_benchmarks_to_a_table_of_their_own(sync, home):
    write_lm_eval(home / "evals/8", "lab/base", SCORES)
    runs = table("generations", "evals/*/*.json*", to_dir="data")
    result = sync(runs)
    assert not result.items
    assert sum("push-evaluations" in note for note in result.notes) == 1
    result = sync(runs, table("evaluations", "evals/*/*.json*", to_dir="data"))
    assert items(result) == [("evaluations", "published")]
    assert not any("push-evaluations" in note for note in result.notes)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (table("checkpoints", to_dir="data"), "evaluations and checkpoints cannot share"),
        (RUNS + "public = false\n", "`public` is true here"),
        (RUNS + "with_text = true\n", r"belongs in a \[\[evaluations\]\] table"),
    ],
)
def test_tables_that_do_not_fit_together(sync, other, message):
    with pytest.raises(InputError, match=message):
        sync(EVALUATIONS + "public = true\n", other)


@pytest.mark.slow
def test_init_for_a_folder_of_evaluations(home, outputs):
    shutil.copytree(SAMPLES / "verifiers/outputs/evals", outputs / "evals")
    # Its folders are named after checkpoints.
    shutil.copytree(SAMPLES / "lighteval/evals", outputs / "lighteval")
    found = hubpub.init(outputs, config=home / "hubpub.toml")
    assert (found.runs, found.checkpoints, found.evaluations) == (0, 0, 4)
    assert items(hubpub.sync(found.config)) == [("evaluations", "published")] * 4
