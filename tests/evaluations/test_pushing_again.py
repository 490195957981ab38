"""The same evaluation, a repeated one, and its text."""

import shutil

import pytest

import hubpub
from tests.evaluations.results import published, write_lm_eval

MODEL = "outputs/grpo/checkpoint-8"


def values(out):
    return sorted((row["task"], row["value"]) for row in published(out))


def test_a_copy_changes_nothing_with_or_without_its_samples(tmp_path):
    write_lm_eval(tmp_path / "evals", MODEL, {"sums": [1, 0]})
    hubpub.push_evaluations(tmp_path / "evals", to_dir=tmp_path / "out")
    shutil.copytree(tmp_path / "evals", tmp_path / "copy")
    shutil.copytree(tmp_path / "evals", tmp_path / "bare", ignore=shutil.ignore_patterns("samples_*"))
    again = hubpub.push_evaluations([tmp_path / "copy", tmp_path / "bare"], to_dir=tmp_path / "out")
    assert not again.changed and [one.status for one in again.evaluations] == ["unchanged"]


def test_a_repeat_stays_beside_the_first_until_it_replaces_it(tmp_path):
    evals, out = tmp_path / "evals", tmp_path / "out"
    first = write_lm_eval(evals, MODEL, {"sums": [1, 0], "words": [0, 0]})
    hubpub.push_evaluations(evals, to_dir=out)
    second = write_lm_eval(evals, MODEL, {"sums": [1, 1]})
    assert "Evaluated more than once" in " ".join(hubpub.push_evaluations(evals, to_dir=out).notes)
    assert values(out) == [("sums", 0.5), ("sums", 1), ("words", 0)]

    hubpub.push_evaluations(second, to_dir=out, replace=True)
    assert not hubpub.push_evaluations(evals, to_dir=out).changed
    assert values(out) == [("sums", 1), ("words", 0)] and len(published(out, "evaluation_samples")) == 4
    hubpub.push_evaluations(first, to_dir=out, replace=True)
    assert values(out) == [("sums", 0.5), ("words", 0)]


def test_a_partial_result_replaces_no_whole_one(tmp_path):
    hubpub.push_evaluations(write_lm_eval(tmp_path / "a", MODEL, {"sums": [1, 0, 0, 0]}), to_dir=tmp_path / "out")
    trial = write_lm_eval(tmp_path / "b", MODEL, {"sums": [1, 0]}, of=4)
    hubpub.push_evaluations(trial, to_dir=tmp_path / "out", replace=True)
    assert sorted((row["partial"], row["value"]) for row in published(tmp_path / "out")) == [(False, 0.25), (True, 0.5)]


def test_an_edited_score_is_refused(tmp_path):
    results = write_lm_eval(tmp_path / "evals", MODEL, {"sums": [1, 0]})
    hubpub.push_evaluations(results, to_dir=tmp_path / "out")
    results.write_text(results.read_text().replace("0.5", "0.9"))
    with pytest.raises(hubpub.InputError, match="has another acc on sums"):
        hubpub.push_evaluations(results, to_dir=tmp_path / "out")
    hubpub.push_evaluations(results, to_dir=tmp_path / "out", replace=True)
    assert values(tmp_path / "out") == [("sums", 0.9)]


def test_text_is_published_only_on_request_and_stays_until_it_is_replaced(tmp_path):
    results, out = write_lm_eval(tmp_path / "evals", MODEL, {"sums": [1, 0]}), tmp_path / "out"

    def texts(**flags):
        hubpub.push_evaluations(results, to_dir=out, **flags)
        return [published(out, "evaluation_samples")[1].get(name) for name in ("prompt", "target", "completion")]

    assert texts() == [None] * 3
    assert texts(with_text=True) == texts() == ["Question 1?", "Target 1", "Answer 1"]
    assert texts(replace=True) == [None] * 3


def test_any_order_of_pushes_gives_the_same_files(tmp_path):
    files = [write_lm_eval(tmp_path / "evals", model, {"sums": [1, 0]}) for model in (MODEL, MODEL, "lab/base")]
    trees = []
    for out, order in ((tmp_path / "a", files), (tmp_path / "b", files[::-1])):
        for file in order:
            hubpub.push_evaluations(file, to_dir=out)
        trees.append({path.relative_to(out): path.read_bytes() for path in out.rglob("[!.]*.*")})
    assert trees[0] == trees[1]


def test_two_tables_with_other_scores_are_refused_even_with_replace(tmp_path):
    for seed in (1, 2):
        (tmp_path / f"seed{seed}.csv").write_text(f"model,task,metric,value\nlab/m,sums,acc,0.{seed}\n")
    with pytest.raises(hubpub.InputError, match="different scores on sums"):
        hubpub.push_evaluations(sorted(tmp_path.glob("*.csv")), to_dir=tmp_path / "out", replace=True)


def test_a_table_of_one_models_revisions_keeps_every_row(tmp_path):
    (table := tmp_path / "t.csv").write_text("revision,task,metric,value\nstep1,a,acc,0.1\nstep2,a,acc,0.2\n")
    hubpub.push_evaluations(table, to_dir=tmp_path / "out", model="lab/m")
    rows = sorted((row["model"], row["global_step"], row["value"]) for row in published(tmp_path / "out"))
    assert rows == [("lab/m", 1, 0.1), ("lab/m", 2, 0.2)]
