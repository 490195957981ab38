import hashlib
import json
import os
import pickle
import subprocess

import pytest
import yaml

from hubpub import InputError, push_checkpoint, verify
from hubpub.models.manifests.release import scale
from tests.checkpoints.models import (
    BASE,
    RUN_A,
    RUN_B,
    SHARDED,
    TOKEN,
    TRL,
    copy,
    edit_json,
    entry,
    flip_last_bit,
    read,
    shard,
)
from tests.folders import contents

RELEASE_KEYS = {
    *("base_model", "files", "format", "optimizer_states_included", "scale", "source_training_view_sha256"),
    *("stored_dtype", "verification", "weight_bytes", "weight_conversion"),
}


def metadata(folder):
    return yaml.safe_load((folder / "README.md").read_text().split("---\n")[1])


def test_one_checkpoint_goes_to_the_root_with_only_what_inference_needs(tmp_path, out):
    source = copy(RUN_A / "checkpoint-4", tmp_path / "checkpoint-4")
    (source / "training_args.bin").write_bytes(pickle.dumps({"hub_token": TOKEN}))
    (tmp_path / "view").write_text("rows")
    before = contents(source)
    result = push_checkpoint(
        source, to_dir=out, license="MIT", license_file=tmp_path / "view", training_view=tmp_path / "view"
    )
    manifest = read(out / "release_manifest.json")
    assert result.checkpoints[0].left_out == ("trainer_state.json", "training_args.bin")
    assert manifest.keys() == {*RELEASE_KEYS, "training", "checks", "identity", "label", "hubpub_version"}
    assert {file["path"] for file in manifest["files"]} == contents(out).keys() - {"README.md", "release_manifest.json"}
    assert all(hashlib.sha256(contents(out)[file["path"]]).hexdigest() == file["sha256"] for file in manifest["files"])
    assert manifest["source_training_view_sha256"] == entry(out, "LICENSE")["sha256"]
    assert entry(out, "config.json")["removed_non_inference_keys"] == ["use_cache"]
    assert entry(out, "config.json")["source_sha256"] == hashlib.sha256(before["config.json"]).hexdigest()
    assert entry(out, "model.safetensors")["dtypes"] == {"F32": 24}
    assert "padding_side" not in read(out / "tokenizer_config.json")
    assert contents(out)["generation_config.json"] == before["generation_config.json"]
    assert metadata(out) == {"library_name": "transformers", "pipeline_tag": "text-generation", "license": "mit"}
    assert contents(source) == before


def test_two_runs_give_one_collection_in_any_order(tmp_path, out):
    push_checkpoint(RUN_A, to_dir=out, license="mit")
    push_checkpoint(RUN_B, to_dir=out, base_model="lab/base")
    push_checkpoint(RUN_B, to_dir=tmp_path / "other", base_model="lab/base")
    push_checkpoint(RUN_A, to_dir=tmp_path / "other", license="mit")
    assert contents(out) == contents(tmp_path / "other")
    collection = read(out / "MANIFEST.json")
    assert [one["step"] for one in collection["checkpoints"]] == [4, 8, 12, 16]
    assert (collection["file_count"], collection["validation"]["source_tensor_comparison"]) == (24, None)
    subprocess.run(["sha256sum", "-c", "--quiet", "SHA256SUMS"], cwd=out, check=True)
    listing = "LC_ALL=C ls | grep -v release_manifest | xargs sha256sum | sha256sum"
    digest = subprocess.check_output(listing, shell=True, cwd=out / "run-a/global_step_4", text=True)
    assert digest.split()[0] == collection["checkpoints"][0]["tree_sha256"]


def test_a_push_without_the_earlier_flags_changes_nothing(model, out):
    (model / "notes.txt").write_text("hello")
    flags = {"base_model": "lab/base", "license": "mit", "dataset": "lab/runs", "include": "notes.txt"}
    push_checkpoint(model, to_dir=out, compare_to=BASE, license_file=model / "notes.txt", **flags)
    again = push_checkpoint(model, to_dir=out)
    assert not again.changed and again.checkpoints[0].status == "unchanged"


def test_other_weights_need_replace_which_removes_old_shards(out):
    push_checkpoint(SHARDED, to_dir=out)
    (out / "README.md").write_text((out / "README.md").read_text() + "\nOur own words.\n")
    with pytest.raises(InputError, match="--replace"):
        push_checkpoint(BASE, to_dir=out)
    result = push_checkpoint(BASE, to_dir=out, replace=True)
    assert result.deleted == (shard(1), shard(2), shard(3), "model.safetensors.index.json")
    assert "Our own words." in (out / "README.md").read_text()
    assert verify(out).ok


def test_weights_that_hubpub_did_not_publish_need_replace_too(out):
    copy(SHARDED, out)
    with pytest.raises(InputError, match="--replace"):
        push_checkpoint(BASE, to_dir=out)
    push_checkpoint(BASE, to_dir=out, replace=True)
    assert verify(out).ok


def test_a_single_checkpoint_joins_a_collection(out):
    push_checkpoint(RUN_A, to_dir=out, steps="last")
    assert (
        push_checkpoint(RUN_B / "checkpoint-12", to_dir=out, label="a|b").checkpoints[0].path == "run-b/global_step_12"
    )
    with pytest.raises(InputError, match="--step N"):
        push_checkpoint(BASE, to_dir=out)
    with pytest.raises(InputError, match="--replace"):
        push_checkpoint(BASE, to_dir=out, run_id="run-a", step=8)
    push_checkpoint(SHARDED, to_dir=out, run_id="base", step=0)
    push_checkpoint(BASE, to_dir=out, layout="root")
    collection = read(out / "MANIFEST.json")
    assert collection["checkpoints"][0]["model_sha256"] is None
    assert collection["validation"]["model_layout"] is None and collection["common_files"]["config_sha256"] is None
    assert r"a\|b" in (out / "README.md").read_text()
    assert verify(out).ok


def test_an_adapter_needs_a_hub_id_for_its_base(out):
    with pytest.raises(InputError, match="--base-model"):
        push_checkpoint(TRL / "trl-lora", to_dir=out)
    push_checkpoint(TRL / "trl-lora", to_dir=out, base_model="lab/base", layout="root")
    assert read(out / "adapter_config.json")["base_model_name_or_path"] == "lab/base"
    wanted = {"base_model": "lab/base", "base_model_relation": "adapter", "library_name": "peft"}
    assert metadata(out) == wanted | {"pipeline_tag": "text-generation"}


def test_local_paths_go_and_tokens_stay(model, out):
    edit_json(model / "config.json", _name_or_path="/home/me/base", time_step_limit=[0.0, float("inf")])
    edit_json(model / "config.json", vision_config={"_name_or_path": "lab/clip", "cache": "C:\\Users\\me"})
    words = {"extra_special_tokens": ["/think", "/a/b"], "chat_template": "/no/think", "padding_side": "left"}
    edit_json(model / "tokenizer_config.json", vocab_file="/vocab.json", **words)
    push_checkpoint(model, to_dir=out)
    assert entry(out, "config.json")["removed_non_inference_keys"] == ["_name_or_path", "vision_config.cache"]
    assert read(out / "config.json")["time_step_limit"][1] == float("inf")
    assert read(out / "tokenizer_config.json").items() >= words.items()
    assert "vocab_file" not in read(out / "tokenizer_config.json")


def test_reward_state_is_strict_and_counted_in_the_card(model, out):
    stats = {"count": 0, "sum": 0.0, "sumsq": 0.0, "min": float("nan"), "max": float("nan")}
    manager = {"global_generation_counts": {"train/": 5000, "eval/": 600}, "reward_total_stats": stats}
    (model / "reward_state.json").write_text(json.dumps({"manager": manager, "adapter": {"error_count": 3}}))
    push_checkpoint(model, to_dir=out)
    assert read(out / "reward_state.json")["manager"]["reward_total_stats"]["min"] is None
    row = "| 5,600 (train 5,000, eval 600) | no data | no data | adapter/error_count 3 |"
    assert row in (out / "README.md").read_text()


def test_model_code_follows_the_config(model, out):
    edit_json(model / "config.json", auto_map={"AutoModelForCausalLM": "modeling_x.X", "AutoConfig": "a/b--far.C"})
    for name, code in {
        "modeling_x": "from .layers import A",
        "layers": "from . import ops",
        "ops": "",
        "train": "",
    }.items():
        (model / f"{name}.py").write_text(code)
    assert push_checkpoint(model, to_dir=out).checkpoints[0].left_out == ("train.py",)
    assert "trust_remote_code=True" in (out / "README.md").read_text()


def test_a_pickle_goes_up_only_by_name(model, out):
    for name in ("optimizer.pt", "disguised.dat"):
        (model / name).write_bytes(pickle.dumps([1]))
    (model / "notes.txt").write_text("hello")
    assert push_checkpoint(model, to_dir=out, include="*").checkpoints[0].left_out == ("disguised.dat", "optimizer.pt")
    push_checkpoint(model, to_dir=out, include="optimizer.pt")
    assert read(out / "release_manifest.json")["optimizer_states_included"] is True
    (model / "training_args.bin").write_bytes(pickle.dumps({"hub_token": TOKEN}))
    with pytest.raises(InputError, match=r"training_args\.bin.*secret"):
        push_checkpoint(model, to_dir=out, include="training_args.bin")


def test_a_hub_cache_snapshot_is_followed(tmp_path, out):
    snapshot = tmp_path / "models--lab--base/snapshots" / ("0" * 40)
    snapshot.mkdir(parents=True)
    for path in SHARDED.iterdir():
        (snapshot / path.name).symlink_to(os.path.relpath(path, snapshot))
    push_checkpoint(snapshot, to_dir=out)
    assert contents(out)[shard(2)] == (SHARDED / shard(2)).read_bytes() and not (out / shard(2)).is_symlink()


def test_checksums_that_came_with_the_source_are_checked(model, out, tmp_path):
    subprocess.run("sha256sum * > SHA256SUMS", shell=True, cwd=model, check=True)
    push_checkpoint(model, to_dir=out, dtype="bfloat16")
    assert entry(out, "model.safetensors")["historical_manifest_sha256_checked"] is True
    push_checkpoint(RUN_A, to_dir=tmp_path / "bundle")
    for source in (model, out, tmp_path / "bundle/run-a/global_step_4"):
        flip_last_bit(source / "model.safetensors")
        with pytest.raises(InputError, match=r"model\.safetensors: its SHA-256"):
            push_checkpoint(source, to_dir=tmp_path / "never")
    with pytest.raises(InputError, match=r"model\.safetensors: its SHA-256"):
        push_checkpoint(model, to_dir=tmp_path / "never", dtype="bfloat16")


def test_a_push_does_not_vouch_for_an_altered_collection(out):
    push_checkpoint(RUN_A, to_dir=out)
    manifest = out / "run-a/global_step_4/release_manifest.json"
    edit_json(manifest, files=read(manifest)["files"][1:])
    with pytest.raises(InputError, match="does not agree"):
        push_checkpoint(RUN_B, to_dir=out)


def test_a_newer_format_is_refused(out):
    push_checkpoint(BASE, to_dir=out)
    edit_json(out / "release_manifest.json", format="hubpub_checkpoint_release_v4")
    for command in (lambda: verify(out), lambda: push_checkpoint(BASE, to_dir=out, replace=True)):
        with pytest.raises(InputError, match="Upgrade"):
            command()


@pytest.mark.parametrize(
    "flags",
    [
        ["--dtype", "int8"],
        ["--steps", "first"],
        ["--steps", "5"],
        ["--best-by", "absent"],
        ["--step", "3"],
        ["--tag", "v1"],
        ["--layout", "root"],
        ["--run-id", "../up"],
        ["--base-model", "/models/base"],
        ["--license", "Apache 2"],
        ["--license-file", "absent"],
        ["--include", "absent"],
        ["--label", TOKEN],
    ],
    ids=lambda flags: flags[0],
)
def test_bad_options_publish_nothing(cli, out, flags):
    done = cli("push-checkpoint", RUN_A, "--to-dir", out, *flags)
    assert done.code == 2 and TOKEN not in done.err and not out.exists()


def test_dry_run_and_json(cli, out):
    done = cli("push-checkpoint", RUN_A, "--to-dir", out, "--dry-run", "--json")
    assert [one["path"] for one in done.json["checkpoints"]] == ["run-a/global_step_4", "run-a/global_step_8"]
    assert not out.exists()


def test_the_source_is_never_the_target(model):
    with pytest.raises(InputError, match="over the source"):
        push_checkpoint(model, to_dir=model)


def test_scale_is_cut_short_as_model_names_are():
    assert [scale(n) for n in (14_768_307_200, 1_543_714_304, 4_022_468_096, 81_912_576)] == [
        "14b",
        "1.5b",
        "4b",
        "81m",
    ]
