import subprocess
import sys

import pytest

from hubpub import push_checkpoint, verify
from tests.checkpoints.models import (
    BASE,
    RUN_A,
    RUN_B,
    SHARDED,
    edit_json,
    flip_last_bit,
    read,
)

STEP_4, STEP_8 = "run-a/global_step_4", "run-a/global_step_8"


def problems(result):
    return {problem.path: problem.kind for problem in result.problems}


@pytest.fixture
def collection(out):
    push_checkpoint(RUN_A, to_dir=out)
    return out


def test_missing_altered_and_extra_files_are_named_together(cli, collection):
    assert cli("verify", collection).code == cli("verify", collection / STEP_4).code == 0
    flip_last_bit(collection / STEP_4 / "model.safetensors")
    (collection / STEP_8 / "config.json").unlink()
    (collection / "stray.txt").write_text("?")
    assert problems(verify(collection)) == {
        f"{STEP_4}/model.safetensors": "altered",
        f"{STEP_8}/config.json": "missing",
        "stray.txt": "extra",
    }
    done = cli("verify", collection)
    assert done.code == 1 and f"{STEP_4}/model.safetensors" in done.out


@pytest.mark.parametrize("name", ["MANIFEST.json", "SHA256SUMS", f"{STEP_4}/release_manifest.json"])
def test_a_lost_or_broken_manifest_fails(collection, name):
    (collection / name).write_text("{")
    assert name in problems(verify(collection))
    (collection / name).unlink()
    assert problems(verify(collection)) == {name: "missing"}


@pytest.mark.parametrize("claim", [{"weight_bytes": 1}, {"stored_dtype": "float16"}, {"files": []}, {"files": 3}])
def test_a_false_claim_fails(out, claim):
    push_checkpoint(SHARDED, to_dir=out)
    edit_json(out / "release_manifest.json", **claim)
    assert problems(verify(out))["release_manifest.json"] == "invalid"


def test_a_release_in_the_original_format(out):
    push_checkpoint(SHARDED, to_dir=out)
    files = [file | {"gcs_crc32c_download_verified": True} for file in read(out / "release_manifest.json")["files"]]
    edit_json(out / "release_manifest.json", format="another_team_v1", files=files)
    result = verify(out)
    assert result.ok and "gcs_crc32c_download_verified" in " ".join(result.unchecked)


def test_a_collection_in_the_original_format_lists_no_files(collection):
    for path in (collection / "SHA256SUMS", *collection.rglob("release_manifest.json")):
        path.unlink()
    validation = read(collection / "MANIFEST.json")["validation"] | {"source_tensor_comparison": "passed_merger_test"}
    edit_json(collection / "MANIFEST.json", artifact_type="merged_checkpoints", validation=validation)
    result = verify(collection)
    assert result.ok and "source_tensor_comparison" in " ".join(result.unchecked)
    flip_last_bit(collection / STEP_4 / "model.safetensors")
    (collection / STEP_8 / "more.txt").write_text("?")
    assert problems(verify(collection)) == {f"{STEP_4}/model.safetensors": "altered", STEP_8: "altered"}


def test_nothing_to_check_is_never_good(cli, tmp_path):
    assert cli("verify", BASE).code == 1
    assert cli("verify", tmp_path / "absent").code == cli("verify").code == 2


@pytest.mark.slow
def test_a_folder_whose_push_was_killed_is_never_good(collection):
    killed_at_the_summary = (
        "import os, sys, hubpub\n"
        "sys.addaudithook(lambda event, args: event == 'os.rename' and 'MANIFEST' in str(args) and os._exit(9))\n"
        "hubpub.push_checkpoint(sys.argv[1], to_dir=sys.argv[2])"
    )
    assert subprocess.run([sys.executable, "-c", killed_at_the_summary, RUN_B, collection], check=False).returncode == 9
    assert problems(verify(collection)) == {".": "invalid"}
    push_checkpoint(RUN_B, to_dir=collection)
    assert verify(collection).ok


def test_a_line_taken_out_of_the_sums_fails(collection):
    edit_json(collection / STEP_4 / "release_manifest.json", base_model="someone/else")
    lines = (collection / "SHA256SUMS").read_text().splitlines(keepends=True)
    (collection / "SHA256SUMS").write_text("".join(line for line in lines if f"{STEP_4}/release_" not in line))
    assert problems(verify(collection)) == {"SHA256SUMS": "altered"}


def test_scale_is_checked_and_another_writers_rounding_is_no_fault(cli, out):
    push_checkpoint(SHARDED, to_dir=out)
    shown = cli("verify", out).out
    assert shown.startswith("OK") and "scale" not in shown.partition("\n")[2]
    edit_json(out / "release_manifest.json", scale="30k")
    assert problems(verify(out)) == {"release_manifest.json": "invalid"}
    edit_json(out / "release_manifest.json", format="another_team_v1")
    result = verify(out)
    assert result.ok and "the headers give 32k" in " ".join(result.unchecked)
