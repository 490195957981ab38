import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file

from hubpub import InputError, push_checkpoint, verify
from tests.checkpoints.models import (
    BASE,
    EMBEDDING,
    RUN_A,
    SHARDED,
    add_tensors,
    edit_json,
    edit_tensors,
    read,
    shard,
)
from tests.folders import contents


def test_a_tensor_of_several_slices_is_converted_and_integers_stay(model, out):
    extra = {"big": np.random.default_rng(0).normal(size=700_001).astype(np.float32), "ids": np.arange(3, dtype="<i4")}
    add_tensors(model, extra)
    push_checkpoint(model, to_dir=out, dtype="bfloat16", extra_tensors=list(extra))
    converted = load_file(out / "model.safetensors")
    assert converted["big"].tobytes() == extra["big"].astype(ml_dtypes.bfloat16).tobytes()
    assert converted["ids"].tobytes() == extra["ids"].tobytes()
    manifest = read(out / "release_manifest.json")
    assert (manifest["weight_conversion"], manifest["stored_dtype"]) == ("float32_to_bfloat16", "bfloat16")
    assert read(out / "config.json")["dtype"] == "bfloat16"
    assert verify(out).ok


def test_the_index_is_updated(sharded, out):
    edit_json(sharded / "model.safetensors.index.json", metadata={"total_size": 1})
    push_checkpoint(sharded, to_dir=out, dtype="float16")
    assert read(out / "model.safetensors.index.json")["metadata"]["total_size"] == 65920


def test_weights_of_that_dtype_keep_their_bytes(out):
    push_checkpoint(SHARDED, to_dir=out, dtype="bfloat16")
    assert read(out / "release_manifest.json")["weight_conversion"] == "none"
    assert all(contents(out)[name] == contents(SHARDED)[name] for name in (shard(1), "config.json"))


def test_an_overflow_is_refused(model, out):
    add_tensors(model, {"model.norm.weight": np.full(32, 1e5, np.float32)})
    with pytest.raises(InputError, match=r"model\.norm\.weight overflow"):
        push_checkpoint(model, to_dir=out, dtype="float16", allow_non_finite=True)


def test_a_quantised_model_is_not_converted(model, out):
    edit_json(model / "config.json", quantization_config={"quant_method": "fp8"})
    with pytest.raises(InputError, match="quantised"):
        push_checkpoint(model, to_dir=out, dtype="float16")


def test_comparison_sees_through_sharding_conversion_and_a_tied_head(model, out):
    edit_tensors(model, lambda old: old | {"lm_head.weight": old[EMBEDDING].copy()})
    push_checkpoint(model, to_dir=out, dtype="bfloat16", compare_to=SHARDED, layout="collection", step=1)
    assert read(out / "MANIFEST.json")["validation"]["source_tensor_comparison"] == "passed"
    push_checkpoint(RUN_A, to_dir=out)
    assert read(out / "MANIFEST.json")["validation"]["source_tensor_comparison"] is None


@pytest.mark.parametrize(
    ("difference", "tensors"),
    [
        ("other values", {"model.norm.weight": np.zeros(32, np.float32)}),
        ("another shape", {"model.norm.weight": np.ones((1, 32), np.float32)}),
        ("another dtype", {"model.norm.weight": np.ones(32, np.float16)}),
        ("only here", {"more": np.ones(1, np.float32)}),
    ],
)
def test_a_difference_is_refused(model, out, difference, tensors):
    add_tensors(model, tensors)
    with pytest.raises(InputError, match=f"{difference}: {next(iter(tensors))}"):
        push_checkpoint(model, to_dir=out, compare_to=BASE)
