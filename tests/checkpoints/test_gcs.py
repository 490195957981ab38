import socket
from urllib.parse import parse_qs, urlparse

import pytest
from gcp_storage_emulator import server, storage
from google.cloud.storage import Client

from hubpub import InputError, push_checkpoint, sync, verify
from tests import DATA
from tests.checkpoints.models import (
    RUN_A,
    entry,
)
from tests.folders import contents


@pytest.fixture
def bucket(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
    with server.create_server("127.0.0.1", port, in_memory=True, default_bucket="lab"):
        bucket = Client(project=None).bucket("lab")
        for name, content in contents(RUN_A).items():
            if name.startswith("checkpoint"):
                bucket.blob(f"out/run-a/{name}").upload_from_string(content)
        bucket.blob("out/run-a/checkpoint-8/optimizer.pt").upload_from_string(b"large")
        yield bucket


def test_each_download_asks_for_the_listed_generation(bucket, out, monkeypatch):
    generations = {blob.name: blob.generation for blob in bucket.list_blobs()}
    asked, serve = [], server.RequestHandler.do_GET
    monkeypatch.setattr(server.RequestHandler, "do_GET", lambda handler: asked.append(handler.path) or serve(handler))
    result = push_checkpoint("gs://lab/out/run-a", to_dir=out, steps="last")
    urls = [urlparse(path.replace("%2F", "/")) for path in asked if "alt=media" in path]
    downloads = {url.path.split("/o/")[1]: int(parse_qs(url.query)["generation"][0]) for url in urls}
    assert downloads.items() <= generations.items()
    assert [name for name in downloads if name.endswith((".pt", ".safetensors"))] == [
        "out/run-a/checkpoint-8/model.safetensors"
    ]
    assert result.checkpoints[0].source == "gs://lab/out/run-a/checkpoint-8"
    assert entry(out / "run-a/global_step_8", "model.safetensors")["gcs_crc32c_download_verified"] is True
    assert verify(out).ok


def test_the_final_model_gets_its_step_from_the_events(bucket, out):
    for name, content in contents(DATA / "trl/trl-inplace").items():
        if not name.startswith(("checkpoint-10", "trainer_state")):
            bucket.blob(f"out/inplace/{name}").upload_from_string(content)
    (one,) = push_checkpoint("gs://lab/out/inplace", to_dir=out, steps="last").checkpoints
    assert (one.source, one.path) == ("gs://lab/out/inplace", "inplace/global_step_10")


def test_an_object_corrupted_on_the_way_is_refused(bucket, out, monkeypatch):
    get_file = storage.Storage.get_file

    def corrupted(self, bucket_name, name, *rest, **more):
        content = get_file(self, bucket_name, name, *rest, **more)
        return content[:-1] + bytes([content[-1] ^ 1]) if name.endswith(".safetensors") else content

    monkeypatch.setattr(storage.Storage, "get_file", corrupted)
    with pytest.raises(InputError, match=r"gs://lab/out/run-a/checkpoint-4/model\.safetensors: .*CRC32C"):
        push_checkpoint("gs://lab/out/run-a/checkpoint-4/", to_dir=out)
    assert not out.exists()


@pytest.mark.parametrize("url", ["gs://lab/out/run", "gs://absent/run", "gs://"])
def test_a_wrong_prefix_is_bad_input(bucket, cli, out, url):
    done = cli("push-checkpoint", url, "--to-dir", out)
    assert done.code == 2 and url in done.err


def test_sync_waits_for_a_prefix_that_has_no_object_yet(bucket, tmp_path):
    config = tmp_path / "sync.toml"
    config.write_text('[[checkpoints]]\npaths = ["gs://lab/out/later", "gs://lab/out/run-a"]\nto_dir = "published"\n')
    assert [item.status for item in sync(config).items] == ["published", "published"]


@pytest.mark.parametrize("sample", ["verl-lora", "dcp-accelerate", "bin-sharded"])
def test_raw_weights_are_downloaded_and_converted(bucket, tmp_path, sample):
    for name, content in contents(DATA / "raw" / sample / "run").items():
        bucket.blob(f"raw/run/{name}").upload_from_string(content)
    remote = push_checkpoint("gs://lab/raw/run", to_dir=tmp_path / "remote", base_model="lab/base")
    local = push_checkpoint(DATA / "raw" / sample / "run", to_dir=tmp_path / "local", base_model="lab/base")
    assert remote.checkpoints[0].tree_sha256 == local.checkpoints[0].tree_sha256
