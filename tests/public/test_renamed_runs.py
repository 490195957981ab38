"""A removed run's generations stay out when its folder gets another name."""

import shutil

import pytest

import hubpub
from tests import DATA
from tests.generations.logs import completions, train, write_run

ABLATION = DATA / "ablation"


def published(out):
    return [run.run_id for run in hubpub.show(out).runs]


@pytest.mark.parametrize("kind", ["trl", "plain"])
def test_a_renamed_folder_stays_out_until_it_is_asked_for(kind, tmp_path):
    runs, out = tmp_path / "runs", tmp_path / "out"
    if kind == "trl":
        shutil.copytree(ABLATION / "beta0-seed1", runs / "private")
    else:
        write_run(runs / "private", train([1, 2, 3]), completions([1, 2, 3]))
    hubpub.push_generations(runs, to_dir=out)
    hubpub.remove(["private"], to_dir=out)
    (runs / "private").rename(runs / "archived")
    # It has the same seed, and so the same first generations.
    shutil.copytree(ABLATION / "beta0.04-seed1", runs / "sibling")

    notes = hubpub.push_generations(runs, to_dir=out).notes
    assert published(out) == ["sibling"] and any("private was removed" in note for note in notes)
    hubpub.push_generations(runs / "archived", to_dir=out, run_id="archived")
    assert published(out) == ["archived", "sibling"]
