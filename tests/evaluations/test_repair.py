"""`verify` and `doctor` on evaluations whose files someone has changed."""

import shutil

import pytest

import hubpub
from hubpub import InputError
from tests.evaluations.repos import ALL, BASE, EARLY, INDEX, assert_sound, edit_json, edit_rows, faults, file_of, values
from tests.evaluations.repos import evals as evals
from tests.evaluations.repos import out as out
from tests.evaluations.results import published, write_lm_eval, write_run
from tests.folders import contents

RECORD, TABLE, SAMPLES = FILES = "evaluations.json", "evaluations.parquet", "evaluation_samples.parquet"


def raise_score(index):
    next(one for one in index["evaluations"].values() if one["model"] == EARLY)["result"]["scores"][0]["value"] = 0.875


def test_verify_names_each_missing_altered_and_extra_file(out):
    assert not faults(out)
    expected = set()
    for name in FILES:
        (out / "benchmarks/mine-0123abcd").mkdir(exist_ok=True)
        extra = out / "benchmarks/mine-0123abcd" / name
        missing, altered = file_of(out, BASE, name), file_of(out, EARLY, name)
        missing.rename(extra)
        altered.write_bytes(altered.read_bytes()[:-1] + b" ")
        expected |= {(missing, "missing"), (altered, "altered"), *([(extra, "extra")] if name != RECORD else [])}
    assert faults(out) == {(path.relative_to(out).as_posix(), kind) for path, kind in expected}


@pytest.mark.slow
def test_a_model_that_the_index_lacks_is_extra(out, tmp_path):
    hubpub.push_evaluations(write_lm_eval(tmp_path / "in", "lab/x", {"math": [1]}), to_dir=tmp_path / "other")
    shutil.copytree(tmp_path / "other/benchmarks", out / "benchmarks", dirs_exist_ok=True)
    assert faults(out) == {(file_of(out, "lab/x", name).relative_to(out).as_posix(), "extra") for name in FILES}
    assert hubpub.doctor(out, fix=True).ok and not faults(out) and values(out) == ALL | {("lab/x", "math"): 1}


def test_an_index_with_another_score_fails_and_no_push_takes_that(out, evals):
    before = contents(out)
    edit_json(out / INDEX, raise_score)
    assert faults(out) == {(INDEX, "altered")}
    hubpub.push_evaluations(evals / "0", to_dir=out)
    assert contents(out) == before


def test_an_index_and_a_record_that_agree_must_match_the_table(out):
    record = file_of(out, EARLY, RECORD)
    for path in (out / INDEX, record):
        path.write_text(path.read_text().replace('"value":0.5', '"value":0.9').replace('"value": 0.5', '"value": 0.9'))
    assert (file_of(out, EARLY, TABLE).relative_to(out).as_posix(), "altered") in faults(out)
    before = contents(out)
    assert "does not show which" in hubpub.doctor(out, fix=True).decisions[0] and contents(out) == before


@pytest.mark.slow
def test_the_rows_that_the_index_keeps_for_the_card_are_checked(out):
    before = contents(out)
    edit_json(out / INDEX, lambda index: next(iter(index["benchmarks"].values()))[-1].update(mean=0.875))
    assert faults(out) == {(INDEX, "altered")}
    assert hubpub.doctor(out, fix=True).ok and contents(out) == before


HARMLESS = {
    "lost index": lambda out: (out / INDEX).unlink(),
    "damaged index": lambda out: (out / INDEX).write_text("{"),
    "other score": lambda out: edit_json(out / INDEX, raise_score),
    "fewer results": lambda out: edit_json(out / INDEX, lambda index: index["evaluations"].popitem()),
    "lost record": lambda out: file_of(out, EARLY, RECORD).unlink(),
    "damaged record": lambda out: file_of(out, EARLY, RECORD).write_text("[]"),
    "lost table": lambda out: file_of(out, EARLY, TABLE).unlink(),
    "lost card": lambda out: (out / "README.md").unlink(),
}


@pytest.mark.slow
@pytest.mark.parametrize("damage", HARMLESS)
@pytest.mark.parametrize("by_push", [False, True])
def test_what_another_file_holds_is_restored(damage, by_push, out, evals):
    before = contents(out)
    HARMLESS[damage](out)
    assert faults(out) and "layout" in {found.kind for found in hubpub.doctor(out).findings}
    assert hubpub.push_evaluations(evals / "0", to_dir=out).changed if by_push else hubpub.doctor(out, fix=True).ok
    assert contents(out) == before


@pytest.mark.slow
@pytest.mark.parametrize("is_whole_folder", [False, True])
def test_what_the_owner_deleted_is_forgotten_until_it_is_pushed(is_whole_folder, out, evals):
    before, samples = contents(out), file_of(out, EARLY, SAMPLES)
    shutil.rmtree(samples.parent) if is_whole_folder else samples.unlink()
    assert hubpub.doctor(out, fix=True).ok
    assert_sound(out)
    assert values(out) == {key: value for key, value in ALL.items() if not (is_whole_folder and key[0] == EARLY)}
    hubpub.push_evaluations(evals, to_dir=out, with_text=True)
    assert contents(out) == before


def add_stray(out):
    (out / "benchmarks/mine").mkdir()
    return shutil.copyfile(file_of(out, BASE, TABLE), out / "benchmarks/mine" / TABLE)


ALTERED = {
    "score": lambda out: edit_rows(path := file_of(out, EARLY, TABLE), "value", 0.875) or path,
    "sample": lambda out: edit_rows(path := file_of(out, EARLY, SAMPLES), "scores/acc", 1.0) or path,
    "no Parquet": lambda out: (path := file_of(out, EARLY, SAMPLES)).write_text("rows") and path,
    "stray": add_stray,
}


@pytest.mark.slow
@pytest.mark.parametrize("damage", ALTERED)
def test_another_s_table_stops_every_writer_until_doctor_sets_it_aside(damage, out, evals, tmp_path):
    before, content = contents(out), ALTERED[damage](out).read_bytes()
    for write in (
        lambda: hubpub.push_evaluations(evals, to_dir=out, replace=True),
        lambda: hubpub.push_generations(write_run(tmp_path / "run-b"), to_dir=out, replace=True),
        lambda: hubpub.remove(BASE, to_dir=out),
    ):
        with pytest.raises(InputError, match="doctor --fix"):
            write()
    assert hubpub.doctor(out, fix=True).ok and values(out) == ALL
    assert_sound(out)
    hubpub.push_evaluations(evals, to_dir=out, with_text=True)
    (kept,) = contents(out).keys() - before.keys()
    assert contents(out) == before | {kept: content}
    with pytest.raises(InputError, match=f"may also be in {kept}"):
        hubpub.push_evaluations(evals, to_dir=out, drop_column="target")


@pytest.mark.slow
def test_altered_samples_are_not_trusted_once_the_index_is_lost(out):
    ALTERED["sample"](out)
    (out / INDEX).unlink()
    assert hubpub.doctor(out, fix=True).ok and values(out) == ALL
    assert EARLY not in {row["model"] for row in published(out, "evaluation_samples")}


@pytest.mark.slow
def test_a_run_is_adopted_beside_evaluations(out, tmp_path):
    before = published(out, "evaluation_samples")
    shutil.copytree(write_run(tmp_path / "run-b", first_reward=0.3), out / "runs/run-b")
    ALTERED["score"](out)
    assert hubpub.doctor(out, fix=True).ok and not faults(out)
    assert values(out) == ALL and published(out, "evaluation_samples") == before


@pytest.mark.slow
def test_a_repair_on_the_hub_is_one_commit(hub, out, tmp_path):
    files = contents(out)
    content = ALTERED["sample"](out).read_bytes()
    repo = hub.create("lab/runs", "dataset", contents(out))
    assert not hubpub.verify(repo_id="lab/runs").ok
    assert hubpub.doctor(repo_id="lab/runs", fix=True).ok and hubpub.verify(repo_id="lab/runs").ok
    (kept,) = set(repo.files()) - files.keys() - {".gitattributes"}
    assert repo.read(kept) == content
    repo.commit({INDEX: None})
    hubpub.push_evaluations(write_lm_eval(tmp_path / "new", "lab/new", {"math": [1, 1]}), repo_id="lab/runs")
    assert values(repo.materialise(tmp_path / "copy")) == ALL | {("lab/new", "math"): 1}
