"""The command's flags and exit codes, and its manners on the Hub."""

import os
import random
import subprocess
import sys

import datasets
import pytest

import hubpub
from tests.doctor.repos import FIRST, SECOND, build, rows
from tests.folders import contents


@pytest.fixture
def broken(tmp_path):
    return build(tmp_path / "repo", {FIRST: {"a": [1]}, SECOND: {"a": [0.4], "b": ["x"]}})


def test_a_dry_run_shows_the_repair_and_writes_nothing(cli, broken):
    before = contents(broken)
    assert cli("doctor", broken, "--json").json["findings"][0]["files"] == [SECOND]
    shown = cli("doctor", broken, "--fix", "--dry-run", "--json")
    assert shown.code == 0 and contents(broken) == before
    assert shown.json["changes"]["updated"] == cli("doctor", broken, "--fix", "--json").json["changes"]["updated"]


def test_a_pull_request_leaves_main_alone(cli, hub, broken, tmp_path):
    repo = hub.create("other/data", "dataset", contents(broken))
    done = cli("doctor", "--repo-id", "other/data", "--fix", "--create-pr")
    assert done.code == 0 and len(repo.pull_requests) == 1
    assert cli("doctor", "--repo-id", "other/data").code == 1
    assert cli("doctor", "--repo-id", "other/data", "--revision", "refs/pr/1").code == 0
    assert rows(repo.materialise(tmp_path / "copy", "refs/pr/1")) == [{"a": 1}, {"a": 0.4, "b": "x"}]


def test_a_file_that_arrives_during_the_repair_is_repaired_too(hub, broken, tmp_path):
    repo = hub.create("lab/data", "dataset", contents(broken))
    late = contents(build(tmp_path / "late", {FIRST: {"c": [True]}}))[FIRST]
    hub.fail("commit", lambda: repo.commit({"data/train-00002-of-00002.parquet": late}))
    assert hubpub.doctor(repo_id="lab/data", fix=True).ok
    assert rows(repo.materialise(tmp_path / "copy"))[-1] == {"c": True}


def test_only_footers_are_read_and_a_private_repo_gets_a_note(hub, tmp_path):
    noise = random.Random(0).randbytes(3_000_000)
    hub.create("lab/data", "dataset", contents(build(tmp_path, {FIRST: {"blob": [noise]}})), private=True)
    result = hubpub.doctor(repo_id="lab/data")
    assert result.ok and any("paid plan" in note.detail for note in result.findings)
    assert sum(request.sent for request in hub.requests) < 300_000


def test_what_push_to_hub_writes_is_sound(hub):
    features = datasets.Features(
        {
            "label": datasets.ClassLabel(names=["a", "b"]),
            "pair": datasets.List(datasets.Value("float32"), length=2),
            "grid": datasets.Array2D((1, 1), "int32"),
            "any": datasets.Json(),
            "at": datasets.Value("timestamp[s]"),
            "day": datasets.Value("date64"),
        }
    )
    columns = {"label": [0, 1], "pair": [[0.1, 2]] * 2, "grid": [[[1]]] * 2, "any": [{"a": 1}, [2]]}
    columns |= {"at": [1, 5], "day": [0, 86_400_000]}
    data = datasets.Dataset.from_dict(columns, features)
    datasets.DatasetDict(train=data, test=data).push_to_hub("lab/data", num_shards={"train": 2, "test": 1})
    data.select_columns(["label"]).push_to_hub("lab/data", "labels")
    result = hubpub.doctor(repo_id="lab/data", fix=True)
    assert result.ok and not result.changes.changed
    assert {finding.kind for finding in result.findings} <= {"private", "statistics", "unchecked"}


def test_nothing_to_examine_is_bad_input(cli, hub, tmp_path):
    hub.create("lab/data", "dataset", {"README.md": b""})
    for arguments in (
        [],
        [tmp_path / "absent", "--fix"],
        [tmp_path, "--create-pr"],
        ["--repo-id", "lab/absent", "--fix"],
        ["--repo-id", "lab/data", "--revision", "absent", "--fix"],
    ):
        assert cli("doctor", *arguments).code == 2
    assert not (tmp_path / "absent").exists() and not hub.seen("commit")


def test_the_libraries_print_nothing_and_leave_no_cache(tmp_path):
    repo, home = build(tmp_path / "repo", {"a.jsonl": [{"a": 1}], "b.jsonl": "{broken\n"}), tmp_path / "home"
    script = f"import hubpub; assert not hubpub.doctor({str(repo)!r}).ok"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, env=os.environ | {"HF_HOME": str(home)})
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"") and not home.exists()
