"""Models that would load without an error and be wrong, and releases that would lack a part."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import hubpub
from hubpub import push_checkpoint
from tests.checkpoints.models import BASE, EMBEDDING, TRL, add_tensors, copy, edit_json, edit_tensors, read, refused
from tests.folders import write

LAYER = "model.layers.1."


def warnings(source, out):
    return " ".join(push_checkpoint(source, to_dir=out, license="mit", base_model="lab/base").notes)


def add_token(model, text, number):
    added = read(model / "tokenizer.json")["added_tokens"]
    edit_json(model / "tokenizer.json", added_tokens=[*added, {"id": number, "content": text}])


@pytest.fixture
def adapter(tmp_path):
    return copy(TRL / "trl-lora/checkpoint-4", tmp_path / "adapter")


def edit_adapter(folder, change):
    path = folder / "adapter_model.safetensors"
    save_file(change({name: np.array(tensor) for name, tensor in load_file(path).items()}), path)


def test_sound_models_get_no_warning(model, adapter, tmp_path):
    add_token(model, "<image_soft_token>", 448)
    assert warnings(model, tmp_path / "a") == warnings(adapter, tmp_path / "b") == ""


def test_a_flat_embedding(model, out):
    edit_tensors(model, lambda tensors: tensors | {EMBEDDING: tensors[EMBEDDING].ravel()[:999]})
    assert "is [999], and the config makes it [448, 32]" in refused(model, out)


def test_tokens_past_the_embedding(model, out, tmp_path):
    add_token(model, "<think>", 448)
    assert "1 token past the embedding's 448 rows" in warnings(model, tmp_path / "unused")
    write(model / "chat_template.jinja", "<think>")
    assert "'<think>'" in refused(model, out)


@pytest.mark.parametrize(
    ("stop", "eos", "has_template", "warns"),
    [
        (0, "<|im_end|>", False, True),
        (0, "<|endoftext|>", True, True),
        (0, "<|endoftext|>", False, False),
        (2, "<|endoftext|>", True, False),
        ([0, 2], "<|im_end|>", True, False),
    ],
)
def test_the_stop_token(model, out, stop, eos, has_template, warns):
    edit_json(model / "generation_config.json", eos_token_id=stop)
    edit_json(model / "tokenizer_config.json", eos_token=eos)
    if not has_template:
        (model / "chat_template.jinja").unlink()
    assert ("a reply ends with '<|im_end|>', which is 2" in warnings(model, out)) == warns


def test_matrices_of_zeros(model, out, tmp_path):
    for part, check in (("mlp.down_proj", warnings), ("self_attn.q_proj", refused)):
        name = f"{LAYER}{part}.weight"
        add_tensors(model, {name: load_file(BASE / "model.safetensors")[name] * 0})
        assert name in check(model, tmp_path / part)


@pytest.mark.parametrize("wrapper", ["base_layer", "_orig_module"])
def test_wrappers_inside_names(model, out, wrapper):
    edit_tensors(model, lambda old: {name.replace("q_proj.", f"q_proj.{wrapper}."): one for name, one in old.items()})
    assert wrapper in refused(model, out)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda old: {name: one * ("lora_B" not in name) for name, one in old.items()}, "every LoRA B matrix is zero"),
        (lambda old: {name.replace(".weight", ".default.weight"): one for name, one in old.items()}, "own name"),
    ],
)
def test_an_adapter_that_changes_nothing(adapter, out, change, said):
    edit_adapter(adapter, change)
    assert said in refused(adapter, out, base_model="lab/base")


@pytest.mark.parametrize(
    ("change", "settings", "said"),
    [
        (lambda old: {n: one for n, one in old.items() if "1.self_attn.q_proj.lora_A" not in n}, {}, "q_proj.lora_A"),
        (lambda old: {n.removeprefix("base_model.model."): one for n, one in old.items()}, {}, "skip them: model."),
        (lambda old: {f"base_model.model.{n}": one for n, one in old.items()}, {}, "skip them: base_model."),
        (dict, {"target_modules": ".*up_proj"}, "skip them: base_model."),
        (dict, {"modules_to_save": ["lm_head"]}, "the modules_to_save"),
        (dict, {"trainable_token_indices": [3]}, "the trainable tokens"),
        (dict, {"r": 64}, "the config makes it [64, 32]"),
        (dict, {"target_modules": ["up_proj"]}, "skip them: base_model."),
        (dict, {"use_dora": True}, "lora_magnitude_vector"),
        (dict, {"task_type": "SEQ_CLS", "modules_to_save": ["scores"]}, "the classifier's head"),
    ],
)
def test_an_adapter_that_does_not_fit_its_config(adapter, out, change, settings, said):
    edit_adapter(adapter, change)
    edit_json(adapter / "adapter_config.json", **settings)
    assert said in refused(adapter, out, base_model="lab/base")


def test_an_alpha_of_zero(adapter, out):
    edit_json(adapter / "adapter_config.json", lora_alpha=0)
    assert "lora_alpha is 0" in refused(adapter, out, base_model="lab/base")


def test_steps_with_the_same_weights(tmp_path, out):
    copy(BASE, tmp_path / "run/checkpoint-1")
    assert warnings(tmp_path / "run", out) == ""
    copy(BASE, tmp_path / "run/checkpoint-2")
    assert "run/global_step_1, run/global_step_2 have the same weights" in warnings(tmp_path / "run", out)
    assert warnings(tmp_path / "run", out) == ""


@pytest.mark.parametrize(
    ("theta", "tokens", "said"),
    [(1e6, {}, "silently ignores `rope_parameters`."), (1e4, ["<|im_start|>"], "crashes"), (1e4, {}, None)],
)
def test_the_card_says_when_transformers_5_is_needed(model, out, theta, tokens, said):
    edit_json(model / "config.json", rope_parameters={"rope_theta": theta, "rope_type": "default"})
    edit_json(model / "tokenizer_config.json", extra_special_tokens=tokens)
    push_checkpoint(model, to_dir=out)
    card = (out / "README.md").read_text()
    assert f"need transformers 5 or later. Version 4 {said}" in card if said else "transformers 5 or" not in card


def test_sentence_modules_and_a_value_head_are_published(tmp_path, out):
    model = copy(BASE, tmp_path / "outputs/embedder")
    write(model / "modules.json", json.dumps([{"path": path} for path in ("", "1_Pooling", "2_Dense")]))
    parts = ["1_Pooling/config.json", "2_Dense/config.json", "sentence_bert_config.json"]
    for name in parts:
        write(model / name, "{}")
    for name in (weights := ["2_Dense/model.safetensors", "value_head.safetensors"]):
        save_file({"weight": np.ones((1, 32), np.float32)}, model / name)
    result = push_checkpoint(tmp_path / "outputs", to_dir=out, layout="root")
    assert {*parts, *weights, "modules.json"} <= set(result.added) and hubpub.verify(out).ok
    assert "library_name: sentence-transformers" in (out / "README.md").read_text()


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("score.weight", '"lab/base", num_labels=3)'),
        ("model.embed_tokens.weight", "base.resize_token_embeddings(3)"),
        ("model.language_model.norm.weight", "AutoModelForImageTextToText.from"),
    ],
)
def test_the_snippet_prepares_the_adapters_base(adapter, out, name, said):
    (adapter / "tokenizer.json").unlink(missing_ok=True)
    edit_adapter(adapter, lambda old: old | {f"base_model.model.{name}": np.ones((3, 32), np.float32)})
    push_checkpoint(adapter, to_dir=out, base_model="lab/base")
    assert said in (out / "README.md").read_text()


def test_any_prefix_before_the_layers(model, out):
    edit_tensors(model, lambda old: {f"pretrained_model.{name}": one for name, one in old.items()})
    assert "skip them: pretrained_model." in refused(model, out)
