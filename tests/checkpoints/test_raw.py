"""Raw checkpoints that real torch wrote. `expected.json` has a digest of each tensor from before it was sharded."""

import hashlib
import math
import os
import pickle
import random
import shutil
import tempfile
import zipfile
from contextlib import suppress
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import hubpub
from hubpub import InputError, push_checkpoint
from hubpub.models import planner
from hubpub.sources.checkpoints.raw import merge, tensors
from tests import DATA
from tests.checkpoints.models import BASE, copy, edit_json, read, refused
from tests.folders import write
from tests.sync.jobs import statuses, table

RAW = DATA / "raw"
MODELS = sorted({path.name for path in RAW.iterdir()} - {"verl-lora", "verl-fsdp2-tp"})


def published(out):
    found = {name: tensor for path in out.rglob("*.safetensors") for name, tensor in load_file(path).items()}
    return {n: f"{t.dtype} {list(t.shape)} {hashlib.sha256(t.tobytes()).hexdigest()[:16]}" for n, t in found.items()}


def expected(sample):
    return {name: digest for name, digest in read(RAW / sample / "expected.json").items() if name != "lm_head.weight"}


def step_of(sample, tmp_path):
    return next(path for path in copy(RAW / sample / "run", tmp_path / "run").iterdir() if path.is_dir())


def rank(step, number):
    return next(step.glob(f"actor/*_rank_{number}.pt"))


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, change(name.partition("/")[2], content))


@pytest.mark.parametrize("sample", MODELS)
def test_the_weights_come_out_bit_for_bit(sample, out, monkeypatch):
    monkeypatch.setattr(merge, "SHARD_BYTES", (40_000, 40_000))
    result = push_checkpoint(RAW / sample / "run", to_dir=out)
    assert published(out) == expected(sample) and len(list(out.rglob("*.safetensors"))) > 1
    assert result.checkpoints[0].left_out == () and hubpub.verify(out).ok
    assert not push_checkpoint(RAW / sample / "run", to_dir=out).changed


def test_the_manifest_records_the_conversion_and_its_sources(tmp_path, out):
    step = step_of("verl-fsdp2-uneven", tmp_path)
    push_checkpoint(step, to_dir=out, dtype="bfloat16")
    manifest = read(out / "release_manifest.json")
    assert manifest["weight_conversion"] == "fsdp_shards_to_safetensors_and_float32_to_bfloat16"
    assert [(file["path"], file["sha256"], file["crc32_checked"]) for file in manifest["source_files"]] == [
        (path.name, hashlib.sha256(path.read_bytes()).hexdigest(), True) for path in sorted(step.glob("actor/*.pt"))
    ]
    assert read(out / "config.json")["dtype"] == manifest["stored_dtype"] == "bfloat16"
    assert read(out / "model.safetensors.index.json")["metadata"]["total_size"] < manifest["weight_bytes"]


def test_the_config_gets_the_stored_dtype(tmp_path, out):
    step = step_of("verl-one-rank", tmp_path)
    edit_json(step / "actor/huggingface/config.json", dtype="bfloat16")
    push_checkpoint(step, to_dir=out)
    assert read(out / "config.json")["dtype"] == "float32"


def test_lora_shards_become_an_adapter(tmp_path, out):
    step = step_of("verl-lora", tmp_path)
    assert "--base-model" in refused(step, out)
    push_checkpoint(step, to_dir=out, base_model="lab/base")
    assert "PeftModel" in (out / "README.md").read_text()
    assert published(out) == {n.replace(".default", ""): one for n, one in expected("verl-lora").items() if "lora" in n}
    wanted = {"r": 4, "lora_alpha": 8, "target_modules": ["q_proj", "v_proj"], "base_model_name_or_path": "lab/base"}
    assert read(out / "adapter_config.json").items() >= wanted.items() and not (out / "config.json").exists()
    edit_json(step / "actor/lora_train_meta.json", r=8)
    assert "the weights have 4" in refused(step, tmp_path / "other")
    (step / "actor/lora_train_meta.json").unlink()
    assert "alpha is not recorded" in refused(step, tmp_path / "other")


def flip_a_bit(step):
    content = bytearray(rank(step, 1).read_bytes())
    content[len(content) // 2] ^= 1
    rank(step, 1).write_bytes(content)


def shorten_storages(step):
    rewrite(rank(step, 0), lambda name, content: content[:-4] if name.startswith("data/") else content)


def misspell_a_name(step):
    path = next(step.glob("*/.metadata"))
    path.write_bytes(path.read_bytes().replace(b"\x0elm_head.weight", b"\x0elm_Head.weight"))


def change_a_replica(step):
    rewrite(rank(step, 3), lambda name, content: content[::-1] if name.startswith("data/") else content)


@pytest.mark.parametrize(
    ("sample", "damage", "said"),
    [
        ("verl-fsdp2-tp", lambda step: None, "_StridedShard"),
        ("verl-fsdp2-uneven", lambda step: rank(step, 1).unlink(), "rank 1 of 3 is missing"),
        ("verl-fsdp2-uneven", lambda step: shutil.copy(rank(step, 0), rank(step, 1)), "a rank is repeated"),
        ("verl-fsdp1-sharded-tensor", lambda step: shutil.copy(rank(step, 0), rank(step, 1)), "do not cover"),
        ("verl-fsdp2-uneven", lambda step: os.truncate(rank(step, 2), 9000), "not a whole zip"),
        ("verl-fsdp2-uneven", lambda step: write(step / "actor/model_world_size_8_rank_0.pt", ""), "different saves"),
        ("verl-fsdp2-uneven", flip_a_bit, "CRC-32"),
        ("verl-fsdp2-uneven", shorten_storages, "layout"),
        ("verl-hsdp-torch2.6", change_a_replica, "copies of"),
        ("bin-sharded", lambda step: next(step.glob("*2-of*")).unlink(), "shard 2 of 2 is missing"),
        ("dcp-accelerate", lambda step: next(step.glob("*/__1_0.distcp")).unlink(), "__1_0.distcp: cannot be read"),
        ("dcp-accelerate", misspell_a_name, "layout"),
    ],
)
def test_broken_shards_are_refused_with_the_trainers_command(tmp_path, out, sample, damage, said):
    damage(step := step_of(sample, tmp_path))
    message = refused(step, out)
    assert said in message and any(tool in message for tool in ("verl.model_merger", "save_pretrained", "accelerate"))


def test_a_range_that_holds_another_chunk_of_the_same_shape_is_refused(tmp_path, out):
    path = next((step := step_of("dcp-accelerate", tmp_path)).glob("*/.metadata"))
    # Two ranks' files have the same layout, and their names differ in one bit.
    path.write_bytes(path.read_bytes().replace(b"__1_0.distcp", b"__0_0.distcp"))
    assert "two chunks in the same bytes" in refused(step, out)


@pytest.mark.slow
def test_a_flipped_bit_in_the_metadata_gives_the_right_tensors_or_a_refusal(tmp_path):
    path = next((step := step_of("dcp-accelerate", tmp_path)).glob("*/.metadata"))
    sound, rng = path.read_bytes(), random.Random(0)
    # The second spelling of a name, each file's name, and anywhere.
    aimed = [sound.rindex(b"model.model.norm.weight"), *(sound.index(b"__%d_0.distcp" % n) + 2 for n in range(3))]
    for number, bit in enumerate([*(8 * place for place in aimed), *rng.sample(range(8 * len(sound)), 100)]):
        damaged = bytearray(sound)
        damaged[bit // 8] ^= 1 << bit % 8
        path.write_bytes(damaged)
        with suppress(InputError):
            push_checkpoint(step, to_dir=tmp_path / str(number), no_layout_check=True)
            assert published(tmp_path / str(number)) == expected("dcp-accelerate"), bit


def test_prime_rls_lora_layers_are_refused_with_the_place_of_its_adapter(tmp_path, out):
    step = step_of("verl-one-rank", tmp_path)
    old, new = b"layers.0.self_attn.q_norm.weight", b"layers.0.mlp.gate_proj.lora_A.10"
    rewrite(rank(step, 0), lambda name, content: content.replace(old, new) if name == "data.pkl" else content)
    assert refused(step, out).endswith(f"run/broadcasts/{step.name}")


def test_shards_that_do_not_fit_get_their_trainers_export_command(tmp_path, out):
    step = copy(RAW / "dcp-accelerate/run/checkpoint-70", tmp_path / "prime/checkpoints/step_4")
    (step / "pytorch_model_fsdp_0").rename(step / "trainer")
    edit_json(step / "config.json", num_hidden_layers=3)
    assert refused(step, out).endswith(f"tools/convert_dcp_to_bf16.py {step}")
    edit_json((step := step_of("verl-one-rank", tmp_path)) / "actor/huggingface/config.json", num_hidden_layers=3)
    assert "verl.model_merger" in refused(step, out)


def test_code_in_a_pickle_does_not_run(tmp_path, out):
    class Code:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    step = step_of("verl-one-rank", tmp_path)
    rewrite(rank(step, 0), lambda name, content: pickle.dumps({"a": Code()}, 2) if name == "data.pkl" else content)
    assert "mkdir, which hubpub does not know" in refused(step, out) and not (tmp_path / "ran").exists()


def test_the_usual_checks_apply_and_name_the_users_files(tmp_path, out):
    step = step_of("verl-one-rank", tmp_path)
    rewrite(rank(step, 0), lambda name, content: b"\xff" * len(content) if name == "data/3" else content)
    write(step / "actor/SHA256SUMS", f"{'0' * 64}  {rank(step, 0).name}\n")
    message = refused(step, out)
    assert f"{step}/actor: NaN" in message and "its SHA-256 is not the one" in message and "scratch" not in message


def test_a_trainers_optimizer_is_not_taken_for_its_model(tmp_path, out):
    step = step_of("dcp-accelerate", tmp_path)
    write(step / "optimizer_0/__0_0.distcp", "state")
    push_checkpoint(step, to_dir=out)
    assert published(out) == expected("dcp-accelerate")


def test_the_config_is_found_above_the_shards_from_any_folder(tmp_path, out, monkeypatch):
    monkeypatch.chdir(step := step_of("dcp-accelerate", tmp_path))
    trees = {push_checkpoint(path, to_dir=out).checkpoints[0].tree_sha256 for path in (".", "pytorch_model_fsdp_0")}
    assert len(trees) == 1
    (step / "config.json").unlink()
    assert refused(".", tmp_path / "other").endswith(
        "checkpoint-70/config.json: missing. Copy it there from the base model, with the tokenizer."
    )


def test_a_value_head_beside_the_shards_is_published(tmp_path, out):
    step = step_of("verl-one-rank", tmp_path)
    save_file({"v_head.weight": np.ones((1, 32), np.float32)}, step / "actor/value_head.safetensors")
    assert "value_head.safetensors" in push_checkpoint(step, to_dir=out).added


def test_the_output_of_zero_to_fp32_is_taken(tmp_path, out):
    write(tmp_path / "checkpoint-5/global_step5/mp_rank_00_model_states.pt", "raw")
    assert "--safe_serialization" not in refused(tmp_path / "checkpoint-5", out)
    shutil.copytree(RAW / "bin-sharded/run/checkpoint-80", tmp_path / "checkpoint-5", dirs_exist_ok=True)
    push_checkpoint(tmp_path / "checkpoint-5", to_dir=out)
    assert published(out) == expected("bin-sharded")


def test_sync_converts_a_checkpoint_once(tmp_path, monkeypatch):
    copy(RAW / "verl-fsdp2-uneven/run", tmp_path / "outputs/run")
    config = write(tmp_path / "hubpub.toml", table("checkpoints"))
    assert list(statuses(hubpub.sync(config)).values()) == ["published"]
    monkeypatch.setattr(merge, "_READERS", {})
    assert list(statuses(hubpub.sync(config)).values()) == ["unchanged"]


@pytest.mark.parametrize("dry_run", [False, True])
def test_many_checkpoints_do_not_wait_in_temporary_space(any_hub, tmp_path, monkeypatch, dry_run):
    runs = [copy(RAW / sample / "run", tmp_path / sample) for sample in MODELS]
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(planner, "MOST_HELD_BYTES", 0)
    held, real = [], merge._write
    monkeypatch.setattr(merge, "_write", lambda *a: real(*a) or held.append(len(list(scratch.rglob("*.safetensors")))))
    push_checkpoint(runs, repo_id="lab/model", dry_run=dry_run)
    assert held == [1] * len(MODELS)
    if dry_run:
        assert not any_hub.repos
    else:
        assert len(any_hub.repo("lab/model").pushes()) == 1 and hubpub.verify(repo_id="lab/model", deep=True).ok


def test_compare_to_takes_the_merged_model(tmp_path, out):
    push_checkpoint(step_of("bin-sharded", tmp_path), to_dir=out)
    assert push_checkpoint(tmp_path / "run", to_dir=tmp_path / "again", compare_to=out).changed
    assert "differs from" in refused(tmp_path / "run", tmp_path / "other", compare_to=BASE)


@pytest.mark.parametrize("seed", range(60))
def test_any_tiling_and_any_strides_give_the_whole_tensor(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(tensors, "_BLOCK_BYTES", rng.choice([4, 28, 400, 4000]))
    monkeypatch.setattr(tensors, "_SLACK_ELEMENTS", rng.choice([0, 1000]))
    shape = tuple(rng.randint(1, 7) for _ in range(seed % 4))
    whole, pieces = np.arange(math.prod(shape), dtype="i4").reshape(shape), []
    cuts = [pairwise([0, *sorted(rng.choices(range(size + 1), k=rng.randint(0, 2))), size]) for size in shape]
    for number, box in enumerate(product(*cuts)):
        part = np.asarray(whole[tuple(slice(*ends) for ends in box)])
        order = rng.sample(range(part.ndim), part.ndim)
        padded = np.zeros([part.shape[axis] + rng.randint(0, 2) for axis in order], "i4")
        view = padded.transpose(np.argsort(order))[(*map(slice, part.shape), ...)]
        view[...] = part
        path = write(tmp_path / str(number), b"pad" + padded.tobytes())
        strides, corner = tuple(stride // 4 for stride in view.strides), tuple(low for low, _ in box)
        pieces.append(tensors.TensorPiece(path, 3, "I32", part.shape, strides, corner, None))
    tensor = tensors.assembled("t", "I32", shape, rng.sample(pieces, len(pieces)), Path())
    assert b"".join(map(bytes, tensor.blocks())) == whole.tobytes()
    for wrong in (tensor.pieces[1:], [*tensor.pieces, tensor.pieces[0]]):
        with pytest.raises(InputError, match="do not cover"):
            tensors.assembled("t", "I32", shape, wrong, Path())
