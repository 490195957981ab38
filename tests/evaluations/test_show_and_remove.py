"""`show`, `read_rows` and `remove` on evaluations."""

import pytest

import hubpub
from hubpub import InputError
from tests.evaluations.repos import ALL, BASE, CONFIGS, EARLY, LATE, SCORES, assert_sound, edit_rows, file_of, values
from tests.evaluations.repos import evals as evals
from tests.evaluations.repos import out as out
from tests.evaluations.results import published, write_lm_eval, write_run
from tests.folders import contents, write
from tests.public.published import published_text


@pytest.mark.slow
def test_show_lists_what_remove_takes_and_what_it_took(cli, out):
    shown = cli("show", out, "--json").json["evaluations"]
    assert {(one["model"], one["task"]): one["scores"]["acc"] for one in shown} == ALL
    assert [one["name"] for one in shown[::2]] == [BASE, "run-a@8", "run-a@16"]
    last = shown[-1]["evaluation_id"]
    assert ["run-a@16", "math", "4", "acc", "0.75", last] in map(str.split, cli("show", out).out.splitlines())
    hubpub.remove(last, to_dir=out)
    assert values(out).keys() == ALL.keys() - {(LATE, "math")}
    assert last in cli("show", out).out.partition("Removed evaluations: ")[2]


def test_read_rows_gives_both_configs(out):
    assert list(hubpub.read_rows(out, "evaluations")) == published(out)
    assert list(hubpub.read_rows(file_of(out, BASE, "evaluations.parquet"))) == published(out)[:2]
    assert [row["global_step"] for row in hubpub.read_rows(out, "evaluations", run_id="run-a")] == [16, 16, 8, 8]
    rows = list(hubpub.read_rows(out, "evaluation_samples", run_id="run-a"))
    assert [row["scores/acc"] for row in rows] == SCORES[LATE] * 2 + SCORES[EARLY] * 2
    with pytest.raises(InputError, match="no run 'run-b'"):
        next(hubpub.read_rows(out, "evaluations", run_id="run-b"))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "model", "file"), [("run-a@8", EARLY, 1), (LATE, LATE, 2), (BASE, BASE, 0)])
def test_a_model_stays_out_until_its_file_is_named(name, model, file, out, evals):
    before = contents(out)
    assert hubpub.remove(name, to_dir=out, dry_run=True).deleted and contents(out) == before
    changes = hubpub.remove(name, to_dir=out)
    assert len(changes.deleted) == 3 and not [path for path in changes.updated if "/" in path]
    assert values(out) == {key: value for key, value in ALL.items() if key[0] != model}
    assert_sound(out)
    for replace in (False, True):
        assert not hubpub.push_evaluations(evals, to_dir=out, with_text=True, replace=replace).changed
    hubpub.push_evaluations(evals.glob(f"{file}/results*"), to_dir=out, with_text=True, replace=True)
    assert contents(out) == before


@pytest.mark.slow
def test_a_run_takes_its_evaluations_along_and_the_last_leaves_a_valid_repo(out, evals, tmp_path):
    tied = write_lm_eval(tmp_path / "tied", "lab/merged", {"math": [1, 1]})
    hubpub.push_evaluations(tied, to_dir=out, run="run-a@12")
    hubpub.remove("run-a", to_dir=out)
    assert not hubpub.push_evaluations([evals, tied], to_dir=out).changed
    assert {model for model, _ in values(out)} == {BASE} and not list(out.glob("runs/*"))
    assert_sound(out)
    hubpub.remove(BASE, to_dir=out)
    assert contents(out).keys() == {"README.md", "hubpub_index.json", "hubpub_rules.json"}
    assert "Question" not in published_text(out) and not any(
        config in (out / "README.md").read_text() for config in CONFIGS
    )
    assert hubpub.verify(out).ok and hubpub.doctor(out).ok and len(hubpub.show(out).removed_evaluations) == 7


@pytest.mark.slow
def test_a_model_with_a_run_s_name_is_shown_by_its_id(out, tmp_path):
    hubpub.push_generations(write_run(tmp_path / "final", first_reward=0.3), to_dir=out)
    hubpub.push_evaluations(write_lm_eval(tmp_path / "x", "lab/x", {"math": [1, 1]}), to_dir=out, model="final")
    (one,) = (one for one in hubpub.show(out).evaluations if one.model == "final")
    assert one.name == one.evaluation_id
    assert "1 evaluation of final" in hubpub.remove("final", to_dir=out).notes[0] and values(out) == ALL
    assert_sound(out)


def test_a_model_with_altered_files_can_be_removed_and_takes_no_other_file_along(out):
    edit_rows(file_of(out, EARLY, "evaluation_samples.parquet"), "scores/acc", 1.0)
    owners = write(out / "runs" / EARLY / "notes.txt", "mine")
    hubpub.remove(EARLY, to_dir=out)
    assert owners.exists() and hubpub.verify(out).ok
