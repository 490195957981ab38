from hubpub import push_checkpoint, verify
from tests.checkpoints.models import (
    BASE,
    RUN_A,
    RUN_B,
    SHARDED,
    read,
)
from tests.folders import contents

REPO = "lab/model"


def weights_downloaded(hub):
    return any(".safetensors" in str(download) for download in hub.downloads())


def test_a_collection_grows_and_verifies_without_downloading_weights(any_hub):
    for run in (RUN_A, RUN_B, RUN_A):
        push_checkpoint(run, repo_id=REPO)
    assert len(any_hub.repo(REPO).pushes()) == 2
    assert verify(repo_id=REPO).ok and not weights_downloaded(any_hub)
    assert verify(repo_id=REPO, deep=True).ok and weights_downloaded(any_hub)


def test_a_tag_pins_the_release_and_is_never_moved(cli, hub):
    assert cli("push-checkpoint", BASE, "--repo-id", REPO, "--tag", "v1").code == 0
    assert cli("push-checkpoint", BASE, "--repo-id", REPO, "--tag", "v1").code == 0
    assert cli("push-checkpoint", SHARDED, "--repo-id", REPO, "--tag", "v1", "--replace").code == 2
    assert len(hub.repo(REPO).pushes()) == 1
    hub.repo(REPO).commit({"model.safetensors": (RUN_A / "checkpoint-4/model.safetensors").read_bytes()})
    done = cli("verify", "--repo-id", REPO, "--json")
    assert done.code == 1 and [problem["path"] for problem in done.json["problems"]] == ["model.safetensors"]
    assert cli("verify", "--repo-id", REPO, "--revision", "v1").code == 0
    assert cli("verify", "--repo-id", REPO, "--revision", "v2").code == 2


def test_another_writer_gets_in_first(hub, tmp_path):
    push_checkpoint([RUN_A / "checkpoint-4"], repo_id=REPO, layout="collection")
    push_checkpoint(RUN_A, to_dir=tmp_path / "theirs")
    hub.fail("commit", lambda: hub.repo(REPO).commit(contents(tmp_path / "theirs")))
    push_checkpoint(RUN_B, repo_id=REPO)
    copy_of_repo = hub.repo(REPO).materialise(tmp_path / "copy")
    assert [one["step"] for one in read(copy_of_repo / "MANIFEST.json")["checkpoints"]] == [4, 8, 12, 16]
    assert verify(copy_of_repo).ok


def test_a_branch_starts_from_main(hub):
    push_checkpoint(RUN_A, repo_id=REPO)
    push_checkpoint(RUN_B / "checkpoint-12", repo_id=REPO, revision="next")
    assert verify(repo_id=REPO, revision="next").files_checked > verify(repo_id=REPO).files_checked


def test_a_model_and_a_dataset_may_share_an_id(hub):
    push_checkpoint(BASE, repo_id=REPO)
    hub.create(REPO, "dataset", {"README.md": b"nothing else"})
    assert verify(repo_id=REPO, repo_type="model").ok
    both = verify(repo_id=REPO)
    assert (both.ok, both.repo_type) == (False, "dataset") and "--repo-type model" in both.notes[-1]
