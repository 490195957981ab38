"""Model repos as earlier versions wrote them, from the TRL samples. They are never made again.

The one in format 2 has run-b's step 16 at its root and run-a's step 8 in its collection, each with a label and
--compare-to. run-a's step 4 was removed.
"""

import shutil

import pytest

import hubpub
from hubpub.render.card import Card
from tests import DATA
from tests.checkpoints.models import RUN_A, RUN_B, copy, edit_json, read
from tests.folders import write
from tests.sync.jobs import statuses, table

ROOT_LABEL = "The *best* | one"


@pytest.fixture
def format_2(out):
    return copy(DATA / "format-2/model", out)


@pytest.mark.parametrize(
    ("name", "paths"),
    [
        ("format-1/model", [""]),
        ("format-1/collection", ["run-a/global_step_4"]),
        ("format-2/model", ["", "run-a/global_step_8"]),
    ],
)
def test_they_verify_and_show(name, paths):
    result = hubpub.verify(DATA / name)
    assert result.ok
    assert result.files_checked >= 6
    assert [checkpoint.path for checkpoint in hubpub.show(DATA / name).checkpoints] == paths


@pytest.mark.parametrize(("source", "name"), [("checkpoint-8", "model"), ("checkpoint-4", "collection")])
def test_the_same_source_rewrites_the_manifests_once_and_no_other_file(out, source, name):
    copy(DATA / "format-1" / name, out)
    result = hubpub.push_checkpoint(RUN_A / source, to_dir=out)
    changed = {path.rpartition("/")[2] for path in (*result.added, *result.updated, *result.deleted)}
    assert changed <= {"README.md", "release_manifest.json", "MANIFEST.json", "SHA256SUMS"}
    assert read(out / result.checkpoints[0].path / "release_manifest.json")["format"].endswith("_v3")
    assert hubpub.verify(out).ok
    assert not hubpub.push_checkpoint(RUN_A / source, to_dir=out).changed


def test_they_take_more(tmp_path):
    repos = shutil.copytree(DATA / "format-1", tmp_path / "repos")
    hubpub.push_checkpoint(RUN_B, to_dir=repos / "collection")
    hubpub.push_checkpoint(RUN_B / "checkpoint-16", to_dir=repos / "model", replace=True)
    assert [entry["step"] for entry in read(repos / "collection/MANIFEST.json")["checkpoints"]] == [4, 12, 16]
    assert hubpub.verify(repos / "collection").ok
    assert hubpub.verify(repos / "model").ok


def test_labels_checks_and_removals_outlive_a_push(format_2):
    hubpub.push_checkpoint(RUN_A, to_dir=format_2)
    collection = read(format_2 / "MANIFEST.json")
    assert (collection["schema_version"], collection["removed"]) == (3, ["run-a/global_step_4"])
    assert collection["validation"]["source_tensor_comparison"] == "passed"
    for place, label in (("", ROOT_LABEL), ("run-a/global_step_8", "warm-up")):
        manifest = read(format_2 / place / "release_manifest.json")
        assert manifest["label"] == label
        assert (manifest["checks"]["all_finite"], manifest["checks"]["equals_reference"]) == (True, True)
        assert bool(manifest["checks"]["layout"]) == bool(place)
    assert hubpub.verify(format_2).ok


def test_labels_outlive_changes_to_other_checkpoints(format_2):
    hubpub.push_checkpoint(RUN_B, to_dir=format_2)
    assert [entry["label"] for entry in read(format_2 / "MANIFEST.json")["checkpoints"]] == [
        "warm-up",
        "run-b",
        "run-b",
    ]
    hubpub.remove(["run-a", "run-b"], to_dir=format_2)
    assert Card.parse((format_2 / "README.md").read_bytes()).title == ROOT_LABEL


def test_a_job_learns_the_training_of_an_old_checkpoint_without_reading_its_weights(format_2, tmp_path, monkeypatch):
    run = copy(RUN_A, tmp_path / "outputs/run-a")
    config = write(tmp_path / "sync.toml", table("checkpoints", to_dir=format_2.name))
    with monkeypatch.context() as patch:
        patch.setattr("hubpub.models.incoming.inspect", None)
        assert hubpub.sync(config).exit_code == 0
        assert not hubpub.sync(config).changed
    shutil.rmtree(run)
    copy(DATA / "ablation/beta0-seed1", run)
    assert set(statuses(hubpub.sync(config)).values()) == {"published"}
    assert len({checkpoint.run for checkpoint in hubpub.show(format_2).checkpoints if checkpoint.path}) == 2
    assert hubpub.verify(format_2).ok


def test_a_later_hubpub_records_itself_only_with_another_change(out, monkeypatch):
    hubpub.push_checkpoint(RUN_A, to_dir=out)
    manifest = out / "run-a/global_step_8/release_manifest.json"
    monkeypatch.setattr("hubpub.models.placement.__version__", "99.0")
    assert not hubpub.push_checkpoint(RUN_A, to_dir=out).changed
    assert read(manifest)["hubpub_version"] == hubpub.__version__
    hubpub.push_checkpoint(RUN_A, to_dir=out, label="new")
    assert read(manifest)["hubpub_version"] == "99.0"


def test_a_newer_collection_is_refused(format_2):
    edit_json(format_2 / "MANIFEST.json", schema_version=4)
    with pytest.raises(hubpub.InputError, match="Upgrade"):
        hubpub.push_checkpoint(RUN_B, to_dir=format_2)
