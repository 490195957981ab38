import shutil
from contextlib import contextmanager

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from hubpub import push_checkpoint
from hubpub.formats import floats
from hubpub.runtime import progress
from tests.checkpoints.models import (
    BASE,
    EMBEDDING,
    TOKEN,
    TRL,
    add_tensors,
    edit_json,
    edit_tensors,
    flip_last_bit,
    read,
    refused,
    shard,
)
from tests.folders import contents


def test_every_fault_is_named_at_once(sharded, out):
    (sharded / shard(1)).unlink()
    (sharded / shard(2)).write_bytes((sharded / shard(2)).read_bytes()[:-10])
    (sharded / shard(3)).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    (sharded / "generation_config.json").write_text('{\n"a": }')
    (sharded / "chat_template.jinja").write_text(f"hello\n\n{TOKEN}")
    message = refused(sharded, out)
    for fault in (
        f"{shard(1)}: this shard is missing",
        f"{shard(2)}: cut short",
        f"{shard(3)}: is a Git LFS pointer",
        "generation_config.json, line 2: not valid JSON",
        "chat_template.jinja, line 3: holds a secret",
    ):
        assert fault in message
    assert TOKEN not in message


def test_shards_need_their_index_and_must_agree_with_it(sharded, out):
    shutil.copyfile(sharded / shard(2), sharded / shard(3))
    assert "that the index puts there" in refused(sharded, out)
    edit_json(sharded / "model.safetensors.index.json", weight_map={"a": "../model.safetensors"})
    assert "no safetensors file beside it" in refused(sharded, out)
    (sharded / "model.safetensors.index.json").unlink()
    assert "index.json: missing" in refused(sharded, out)


def test_a_stale_single_file_beside_shards(sharded, out):
    shutil.copyfile(BASE / "model.safetensors", sharded / "model.safetensors")
    assert "stale" in refused(sharded, out)
    same = {name: value for number in (1, 2, 3) for name, value in load_file(sharded / shard(number)).items()}
    save_file(same, sharded / "model.safetensors")
    assert push_checkpoint(sharded, to_dir=out).checkpoints[0].left_out == ("model.safetensors",)


WRONG = {
    "empty weight": lambda old: old | {"model.norm.weight": np.zeros(0, np.float32)},
    "_orig_mod": lambda old: {f"_orig_mod.{name}": value for name, value in old.items()},
    "base_model.model": lambda old: {f"base_model.model.{name}": value for name, value in old.items()},
    "model.layers.1.": lambda old: {name: value for name, value in old.items() if ".layers.1." not in name},
    "differ": lambda old: old | {"lm_head.weight": old[EMBEDDING] + 1},
    "NaN or infinite": lambda old: old | {"model.norm.weight": np.full(32, -np.inf, np.float32)},
}


@pytest.mark.parametrize("fault", WRONG)
def test_models_that_would_load_wrong_are_refused(model, out, fault):
    edit_tensors(model, WRONG[fault])
    assert fault in refused(model, out)


@pytest.mark.parametrize("fault", ["base_model.model", "differ"])
def test_an_unusual_architecture_gets_a_warning(model, out, fault):
    edit_tensors(model, WRONG[fault])
    edit_json(model / "config.json", model_type="looped")
    assert any(fault in note for note in push_checkpoint(model, to_dir=out).notes)


SOUND = {
    "stored tied head": lambda old: old | {"lm_head.weight": old[EMBEDDING].copy()},
    "empty buffer": lambda old: old | {"model.layers.0.mlp.g_idx": np.zeros(0, np.int32)},
    "mask": lambda old: old | {"model.causal_mask": np.full((2, 2), -np.inf, np.float32)},
    "clip bound": lambda old: old | {"audio.input_max": np.array(np.inf, np.float32)},
    "fp8": lambda old: old | {"model.w": np.full(4, 448, ml_dtypes.float8_e4m3fn)},
}


@pytest.mark.parametrize("kind", SOUND)
def test_odd_values_of_a_sound_model_are_published(model, out, kind):
    edit_tensors(model, SOUND[kind])
    assert push_checkpoint(model, to_dir=out, extra_tensors="*").changed


def test_a_vocabulary_may_look_like_keys(model, out):
    tokenizer = read(model / "tokenizer.json")
    tokenizer["model"]["vocab"] |= {"AKIA" + "A" * 16: 400, "-----BEGIN " + "PRIVATE KEY-----": 401, "/usr/bin": 402}
    edit_json(model / "tokenizer.json", **tokenizer)
    assert push_checkpoint(model, to_dir=out).changed
    assert contents(out)["tokenizer.json"] == contents(model)["tokenizer.json"]
    edit_json(model / "tokenizer.json", note="AKIA" + "B" * 16)
    assert "secret" in refused(model, out.with_name("other"))


def test_non_finite_weights_may_be_allowed(model, out):
    add_tensors(model, {"model.norm.weight": np.full(32, np.nan, np.float32)})
    push_checkpoint(model, to_dir=out, allow_non_finite=True)
    assert "non-finite values present" in read(out / "release_manifest.json")["verification"]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("F16", np.float16),
        ("BF16", ml_dtypes.bfloat16),
        ("F8_E4M3", ml_dtypes.float8_e4m3fn),
        ("F8_E5M2", ml_dtypes.float8_e5m2),
        ("F8_E4M3FNUZ", ml_dtypes.float8_e4m3fnuz),
        ("F8_E8M0", ml_dtypes.float8_e8m0fnu),
    ],
)
def test_every_bit_pattern_is_classed_as_numpy_does(name, kind):
    width = np.dtype(kind).itemsize
    patterns = np.arange(256**width, dtype=f"<u{width}")
    with np.errstate(invalid="ignore"):
        finite = np.isfinite(patterns.view(kind))
    assert not floats.non_finite(patterns[finite], name)
    assert all(floats.non_finite(pattern.tobytes(), name) for pattern in patterns[~finite])


def test_a_file_that_changes_while_it_is_read(model, out):
    class Meddler:
        @contextmanager
        def task(self, label, total_bytes):
            yield lambda _: flip_last_bit(model / "model.safetensors")

    with progress.listening(Meddler()):
        assert "changed while it was read" in refused(model, out)


def test_a_missing_tokenizer_is_a_warning(model, out):
    (model / "tokenizer.json").unlink()
    assert any("no tokenizer" in note for note in push_checkpoint(model, to_dir=out).notes)


def test_an_unmerged_lora_adapter(model, out):
    shutil.copytree(TRL / "trl-lora/checkpoint-4", model / "lora_adapter")
    assert "merge_and_unload" in refused(model, out)
    assert "lora_adapter/adapter_model.safetensors" in push_checkpoint(model, to_dir=out, include="lora_adapter").added


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("global_step_5/actor/model_world_size_2_rank_0.pt", "verl.model_merger merge --backend fsdp --local_dir"),
        ("global_step_5/actor/model/dist_ckpt/__0_0.distcp", "--backend megatron"),
        ("checkpoint-5/global_step5/mp_rank_00_model_states.pt", "checkpoint-5/zero_to_fp32.py"),
        ("checkpoint-5/pytorch_model.bin", "save_pretrained"),
        ("checkpoint-5/adapter_model.bin", "save_file"),
    ],
)
def test_raw_weights_get_their_command(tmp_path, out, file, command):
    path = tmp_path / "run" / file
    path.parent.mkdir(parents=True)
    path.write_bytes(b"raw")
    for source in (tmp_path / "run", tmp_path / "run" / file.split("/")[0]):
        assert command in refused(source, out)


def test_a_null_quantization_config_is_no_quantisation(model, out):
    edit_json(model / "config.json", quantization_config=None)
    assert push_checkpoint(model, to_dir=out, dtype="bfloat16").changed


def test_included_weights_are_checked_too(model, out):
    save_file({"v_head.weight": np.array([np.nan], np.float32)}, model / "value_head.safetensors")
    (model / "short.safetensors").write_bytes((model / "model.safetensors").read_bytes()[:-1])
    message = refused(model, out, include="*.safetensors")
    assert "value_head.safetensors: NaN" in message and "short.safetensors: cut short" in message
    push_checkpoint(model, to_dir=out, include="value_head.safetensors", allow_non_finite=True)
    assert "non-finite values present" in read(out / "release_manifest.json")["verification"]


def test_faults_beside_bin_weights_are_named_with_them(model, out):
    (model / "model.safetensors").rename(model / "pytorch_model.bin")
    (model / "chat_template.jinja").write_text(TOKEN)
    message = refused(model, out)
    assert "save_pretrained" in message and "holds a secret" in message


@pytest.mark.parametrize("prefix", ["model/", "/elsewhere/run/model/"])
def test_sums_made_from_another_folder_are_checked(model, out, prefix):
    (model / "SHA256SUMS").write_text(f"{'0' * 64}  {prefix}model.safetensors\n")
    assert "model.safetensors: its SHA-256 is not the one" in refused(model, out)
