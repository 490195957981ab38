"""Model repos as earlier versions wrote them, from the TRL samples. They are never made again."""

import json
import shutil

import pytest

import hubpub
from tests import DATA

FORMAT_1, CHAIN = DATA / "format-1", DATA / "trl/trl-chain"


@pytest.fixture
def repos(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "repos")


@pytest.mark.parametrize("name", ["model", "collection"])
def test_they_verify(name):
    result = hubpub.verify(FORMAT_1 / name)
    assert result.ok
    assert result.files_checked >= 6


def test_the_same_sources_are_still_the_same_weights(repos):
    for source, name in (("run-a/checkpoint-8", "model"), ("run-a/checkpoint-4", "collection")):
        assert hubpub.push_checkpoint(CHAIN / source, to_dir=repos / name).checkpoints[0].status == "unchanged"


def test_they_take_more(repos):
    hubpub.push_checkpoint(CHAIN / "run-b", to_dir=repos / "collection")
    hubpub.push_checkpoint(CHAIN / "run-b/checkpoint-16", to_dir=repos / "model", replace=True)
    listed = json.loads((repos / "collection/MANIFEST.json").read_text())["checkpoints"]
    assert [checkpoint["step"] for checkpoint in listed] == [4, 12, 16]
    assert hubpub.verify(repos / "collection").ok
    assert hubpub.verify(repos / "model").ok
