"""A model's tensors must be those of its architecture, under any names that transformers loads."""

import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from hubpub import push_checkpoint
from tests.checkpoints.models import EMBEDDING, add_tensors, edit_json, edit_tensors, read, refused

ONES = np.ones(2, np.float32)
UP = "model.layers.1.mlp.up_proj"
AGAINST = "Qwen3ForCausalLM of transformers "


def layout(model, out, **flags):
    """What the manifest says that the tensors were compared with, which the push's notes must agree with."""
    notes = " ".join(push_checkpoint(model, to_dir=out, **flags).notes)
    manifest = read(out / "release_manifest.json")
    against = manifest["checks"]["layout"]
    assert ("layout of its tensors was not checked" in notes) == (against is None)
    assert ("layout not checked" in manifest["verification"]) == (against is None)
    return against


def without(model, *parts):
    edit_tensors(model, lambda old: {name: one for name, one in old.items() if not any(p in name for p in parts)})


def rename(model, old, new):
    edit_tensors(model, lambda tensors: {name.replace(old, new, 1): one for name, one in tensors.items()})


def drop_keys(model, *keys):
    config = read(model / "config.json")
    (model / "config.json").write_text(json.dumps({key: config[key] for key in config if key not in keys}))


def test_each_tensor_is_needed_under_its_name_and_with_its_shape(model, out):
    sound = {name: np.array(tensor) for name, tensor in load_file(model / "model.safetensors").items()}
    for name, tensor in sound.items():
        rest = {other: sound[other] for other in sound if other != name}
        for tensors, said in (
            (rest, f"random values: {name}"),
            (rest | {f"{name}s": tensor}, f"skip them: {name}s"),
            (
                rest | {name: tensor[1:]},
                f"{name} is {list(tensor[1:].shape)}, and the config makes it {list(tensor.shape)}",
            ),
        ):
            save_file(tensors, model / "model.safetensors")
            assert said in refused(model, out).replace("lm_head.weight, ", "")


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"num_hidden_layers": 3}, "random values: model.layers.2."),
        ({"num_hidden_layers": 10**12}, "random values: model.layers.2."),
        ({"num_hidden_layers": 1}, "skip them: model.layers.1."),
        ({"attention_bias": True}, "random values: model.layers.0.self_attn.k_proj.bias"),
        ({"tie_word_embeddings": False}, "random values: lm_head.weight"),
        ({"architectures": ["Qwen3ForSequenceClassification"]}, "random values: score.weight"),
        ({"vocab_size": 999}, "makes it [999, 32]"),
        ({"num_key_value_heads": 99}, "k_proj.weight is"),
    ],
)
def test_a_config_that_needs_other_tensors(model, out, changes, said):
    edit_json(model / "config.json", **changes)
    assert said in refused(model, out)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: rename(model, "model.", ""),
        lambda model: rename(model, EMBEDDING, "lm_head.weight"),
        lambda model: add_tensors(model, {"model.layers.0.self_attn.rotary_emb.inv_freq": ONES}),
        lambda model: edit_json(model / "config.json", architectures=["FSDPQwen3ForCausalLM"]),
        lambda model: edit_json(model / "config.json", hidden_size="32", head_dim=[8], quantization_config=None),
        lambda model: drop_keys(model, "architectures", "head_dim", "layer_types", "attention_bias"),
    ],
)
def test_other_spellings_of_a_sound_model(model, out, change):
    change(model)
    assert layout(model, out).startswith(AGAINST)


@pytest.mark.parametrize(
    "changes",
    [
        {"model_type": "looped"},
        {"architectures": ["RewardModel"]},
        {"auto_map": {"AutoModelForCausalLM": "lab/code--modeling.Model"}},
        {"quantization_config": {"quant_method": "new"}},
    ],
)
def test_an_unknown_model_is_published_as_not_checked(model, out, changes):
    edit_json(model / "config.json", **changes)
    without(model, UP)
    assert layout(model, out) is None


def test_deliberate_extra_tensors(model, out, tmp_path):
    add_tensors(model, {"v_head.summary.weight": ONES, "v_head.summary.bias": ONES})
    assert "--extra-tensors" in refused(model, out)
    assert "v_head.summary.bias" in refused(model, out, extra_tensors="*.weight")
    assert layout(model, tmp_path / "both", extra_tensors="v_head.*").startswith(AGAINST)
    without(model, UP)
    assert UP in refused(model, out, extra_tensors="*")
    assert layout(model, out, no_layout_check=True) is None


def test_layers_for_multi_token_prediction_need_declaring(model, out):
    add_tensors(model, {"model.layers.2.eh_proj.weight": ONES})
    assert "eh_proj" in refused(model, out)
    edit_json(model / "config.json", num_nextn_predict_layers=1)
    assert layout(model, out)


@pytest.mark.parametrize("is_fused", [False, True])
def test_every_expert_is_needed(model, out, tmp_path, is_fused):
    settings = {"model_type": "qwen3_moe", "architectures": ["Qwen3MoeForCausalLM"], "moe_intermediate_size": 8}
    edit_json(model / "config.json", num_experts=3, **settings)
    without(model, ".mlp.")
    shapes = {"gate_proj": (8, 32), "up_proj": (8, 32), "down_proj": (32, 8)}
    split = {f"experts.{number}.{name}.weight": shape for number in range(3) for name, shape in shapes.items()}
    fused = {"experts.gate_up_proj": (3, 16, 32), "experts.down_proj": (3, 32, 8)}
    for name, shape in ({"gate.weight": (3, 32)} | (fused if is_fused else split)).items():
        add_tensors(model, {f"model.layers.{layer}.mlp.{name}": np.ones(shape, np.float32) for layer in range(2)})
    assert layout(model, tmp_path / "sound").startswith("Qwen3MoeForCausalLM")
    without(model, "1.mlp.experts.2.", "1.mlp.experts.down_proj")
    assert "random values: model.layers.1.mlp.experts." in refused(model, out)
    # As prime-rl and torchtitan name them.
    without(model, ".experts.")
    add_tensors(model, {f"model.layers.{n}.mlp.experts.w{k}": ONES for n in range(2) for k in (1, 2, 3)})
    assert "skip them: model.layers.0.mlp.experts.w1" in refused(model, out)


@pytest.fixture
def llava(model):
    """As transformers 4 saved it, with another language model than LLaVA's usual one."""
    tower = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "model_type": "clip_vision_model"}
    config = {"text_config": read(model / "config.json"), "vision_config": tower, "tie_word_embeddings": True}
    del config["text_config"]["architectures"]
    (model / "config.json").write_text(json.dumps(config | {"model_type": "llava"}))
    edit_json(model / "config.json", architectures=["LlavaForConditionalGeneration"])
    rename(model, "model.", "language_model.model.")
    layer = [f"self_attn.{name}_proj" for name in ("q", "k", "v", "out")] + ["mlp.fc1", "mlp.fc2"]
    norms = ["pre_layrnorm", "post_layernorm", "encoder.layers.0.layer_norm1", "encoder.layers.0.layer_norm2"]
    weights = dict.fromkeys(norms, (4,)) | {f"encoder.layers.0.{name}": (4, 4) for name in layer}
    weights = {f"vision_tower.vision_model.{name}": shape for name, shape in weights.items()}
    weights |= {"multi_modal_projector.linear_1": (32, 4), "multi_modal_projector.linear_2": (32, 32)}
    shapes = {f"{name}.weight": one for name, one in weights.items()} | {f"{n}.bias": s[:1] for n, s in weights.items()}
    start = {"class_embedding": (4,), "patch_embedding.weight": (4, 3, 2, 2), "position_embedding.weight": (5, 4)}
    shapes |= {f"vision_tower.vision_model.embeddings.{name}": shape for name, shape in start.items()}
    add_tensors(model, {name: np.ones(shape, np.float32) for name, shape in shapes.items()})
    return model


@pytest.mark.parametrize("lost", ["vision_tower", "q_norm", "linear_2.weight"])
def test_each_part_of_a_vision_language_model_is_needed(llava, out, tmp_path, lost):
    assert layout(llava, tmp_path / "sound").startswith("LlavaForConditionalGeneration")
    without(llava, lost)
    assert lost in refused(llava, out)


def test_an_unknown_inner_model_leaves_the_rest_checked(llava, out, tmp_path):
    edit_json(llava / "config.json", vision_config={"model_type": "new_tower"})
    assert layout(llava, tmp_path / "sound") is None
    without(llava, "q_norm")
    assert "q_norm" in refused(llava, out)


BYTES, WORDS = np.ones((4, 1), np.uint8), np.ones((4, 4), np.int32)
QUANTISED = {
    "fp8": {"weight": np.ones((64, 32), ml_dtypes.float8_e4m3fn), "weight_scale_inv": ONES},
    "gptq": {"qweight": WORDS, "qzeros": WORDS, "scales": ONES},
    "compressed-tensors": {"weight_packed": WORDS, "weight_scale": ONES},
    "bitsandbytes": {
        # Packed 4-bit values may be stored under a float dtype, where they can look like NaN.
        "weight": np.full((4, 1), np.nan, ml_dtypes.bfloat16),
        "weight.absmax": ONES,
        "weight.quant_map": ONES,
        "weight.quant_state.bitsandbytes__nf4": BYTES,
    },
}


@pytest.mark.parametrize("method", QUANTISED)
def test_quantised_weights_need_their_config_and_scales(model, out, tmp_path, method):
    plain = {name: np.array(tensor) for name, tensor in load_file(model / "model.safetensors").items()}
    edit_json(model / "config.json", quantization_config={"quant_method": method})
    assert "no weight is quantised" in refused(model, out)
    del plain[f"{UP}.weight"]
    parts = {f"{UP}.{name}": tensor for name, tensor in QUANTISED[method].items()}
    for lost in parts:
        save_file(plain | {name: parts[name] for name in parts if name != lost}, model / "model.safetensors")
        assert UP in refused(model, out)
    save_file(plain | parts, model / "model.safetensors")
    assert layout(model, tmp_path / "sound").startswith(AGAINST)
    drop_keys(model, "quantization_config")
    assert "has no quantization_config" in refused(model, out)


@pytest.mark.parametrize(
    ("stored", "settings", "said"),
    [
        ("fp8", {"quant_method": "awq"}, "quantised in another way"),
        ("gptq", {"quant_method": "fp8"}, "quantised in another way"),
        ("bitsandbytes", {"quant_method": "bitsandbytes", "bnb_4bit_use_double_quant": True}, "lack a scale"),
    ],
)
def test_a_method_needs_its_own_tensors_even_with_remote_code(model, out, stored, settings, said):
    without(model, UP)
    add_tensors(model, {f"{UP}.{name}": tensor for name, tensor in QUANTISED[stored].items()})
    edit_json(model / "config.json", quantization_config=settings, auto_map={"AutoModel": "lab/code--modeling.Model"})
    assert said in refused(model, out)
