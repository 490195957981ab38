import json

import pytest
from safetensors.numpy import load_file, save_file

from hubpub import push_checkpoint
from tests.checkpoints.models import RUN_A, copy, edit_json, entry, read
from tests.folders import contents

PATH = "/home/someone/run"


def test_a_path_goes_wherever_it_stands(model, out):
    leftovers = {"note": f"resumed from {PATH}", "prompt_source": PATH, "argv": [f"--out={PATH}"]}
    edit_json(model / "config.json", labels={"source": PATH}, **leftovers)
    (model / "reward_state.json").write_text(json.dumps({"prompts": {"run_dir": PATH}}))
    push_checkpoint(model, to_dir=out)
    assert [name for name, content in contents(out).items() if PATH.encode() in content] == []
    assert entry(out, "config.json")["removed_non_inference_keys"] == sorted([*leftovers, "labels.source"])


def test_the_models_own_text_stays(model, out):
    own = {"prompts": {"query": f"Look in {PATH}"}, "id2label": {"0": PATH}, "docs": "https://example.org/home/page"}
    edit_json(model / "config.json", **own)
    notes = push_checkpoint(model, to_dir=out).notes
    assert own.items() <= read(out / "config.json").items()
    assert "config.json: seems to hold a local path" in " ".join(notes)


def test_a_path_in_a_file_that_is_never_rewritten_is_a_warning(model, out):
    save_file(load_file(model / "model.safetensors"), model / "model.safetensors", {"source": PATH})
    edit_json(model / "tokenizer.json", source=PATH)
    assert sum("local path" in note for note in push_checkpoint(model, to_dir=out).notes) == 2


@pytest.mark.parametrize(("source", "flags"), [(RUN_A, {}), (RUN_A / "checkpoint-4", {"include": "*"})])
def test_a_release_inside_its_source_is_not_pushed_again(tmp_path, source, flags):
    folder = copy(source, tmp_path / source.name)
    assert push_checkpoint(folder, to_dir=folder / "release", **flags).changed
    assert not push_checkpoint(folder, to_dir=folder / "release", **flags).changed
