"""The loopback Hub serves the real libraries."""

import io
import subprocess
import sys

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import CommitOperationAdd, HfApi, snapshot_download
from huggingface_hub.errors import BadRequestError

from tests import DATA
from tests.loopback import WRITE_TOKEN
from tests.targets.pushing import REPO, hub_target, noise, push


@pytest.mark.parametrize("streaming", [False, True])
def test_load_dataset_reads_a_push(any_hub, scratch, tmp_path, streaming):
    table = io.BytesIO()
    pq.write_table(pa.table({"reward": [0.5, 1.0]}), table)
    push(hub_target(scratch), {"data/train.parquet": table.getvalue(), "README.md": b"# Runs\n"})
    loaded = datasets.load_dataset(REPO, split="train", streaming=streaming, cache_dir=tmp_path)
    assert list(loaded) == [{"reward": 0.5}, {"reward": 1.0}]


@pytest.mark.torch
def test_from_pretrained_reads_a_push(any_hub, scratch, tmp_path):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder = DATA / "trl/tiny-qwen-base"
    push(hub_target(scratch, "model"), {path.name: path.read_bytes() for path in folder.iterdir()})
    loaded, local = (AutoModelForCausalLM.from_pretrained(name, cache_dir=tmp_path) for name in (REPO, folder))
    assert all(ours.equal(theirs) for ours, theirs in zip(loaded.parameters(), local.parameters(), strict=True))
    assert AutoTokenizer.from_pretrained(REPO, cache_dir=tmp_path)("1 + 1").input_ids


def test_the_plain_client_gets_back_what_it_uploads(any_hub, tmp_path):
    any_hub.page_size, any_hub.part_bytes = 2, 100_000
    floats = np.random.default_rng(0).normal(size=100_001).astype("float32").tobytes()[:-1]
    contents = {"noise.bin": noise(250_000), "text.bin": b"words " * 90_000, "floats.bin": floats, "a.txt": b"a"}
    (tmp_path / "up").mkdir()
    for name, content in contents.items():
        (tmp_path / "up" / name).write_bytes(content)
    HfApi().create_repo(REPO)
    HfApi().upload_folder(repo_id=REPO, folder_path=tmp_path / "up")
    snapshot_download(REPO, local_dir=tmp_path / "down")
    assert {name: (tmp_path / "down" / name).read_bytes() for name in contents} == contents


def test_content_under_a_wrong_hash_is_refused(any_hub):
    any_hub.create(REPO, "model")
    addition = CommitOperationAdd("a.bin", b"content")
    addition.upload_info.sha256 = bytes(range(32))
    with pytest.raises((BadRequestError, RuntimeError)):
        HfApi().create_commit(REPO, [addition], commit_message="Test")
    assert [request.status for request in any_hub.seen("upload", "commit")] == [400]


def test_it_runs_as_a_process(tmp_path):
    command = [sys.executable, "-m", "tests.loopback", tmp_path]
    with subprocess.Popen(command, cwd=DATA.parent.parent, stdout=subprocess.PIPE, text=True) as server:
        try:
            api = HfApi(server.stdout.readline().strip(), WRITE_TOKEN)
            api.create_repo(REPO)
            assert api.list_repo_files(REPO) == [".gitattributes"]
        finally:
            server.terminate()
    assert server.returncode == 0
