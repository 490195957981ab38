"""The layout check against transformers itself: no sound model is refused, and nearly every damaged one is."""

import json
import random
import shutil
from collections import Counter

import pytest

from hubpub import InputError, push_checkpoint
from tests.checkpoints.models import edit_json, read
from tests.checkpoints.tiny_models import class_names, tiny_config

pytestmark = pytest.mark.torch
SEEDS = 3


def refusal(folder, out):
    shutil.rmtree(out, ignore_errors=True)
    try:
        push_checkpoint(folder, to_dir=out)
    except InputError as error:
        return str(error)
    return None


def damaged(tensors, chance):
    name = chance.choice(sorted(tensors))
    yield "dropped", name, {other: tensor for other, tensor in tensors.items() if other != name}
    name = chance.choice(sorted(tensors))
    parts = name.split(".")
    parts[chance.randrange(len(parts))] += "_x"
    yield "renamed", name, {".".join(parts) if other == name else other: tensor for other, tensor in tensors.items()}
    name = chance.choice([name for name in sorted(tensors) if tensors[name].dim() and len(tensors[name]) > 1])
    yield "cut", name, tensors | {name: tensors[name][1:].contiguous()}


def test_every_architecture(tmp_path, out):
    import transformers
    from safetensors.torch import load_file, save_file

    folder, names, tally = tmp_path / "model", class_names(), Counter()
    built, unchecked, wrongly_refused, missed = set(), set(), [], []
    for name, seed in ((name, seed) for name in names for seed in range(SEEDS)):
        shutil.rmtree(folder, ignore_errors=True)
        try:
            model_class = getattr(transformers, name)
            model_class(tiny_config(model_class, seed)).save_pretrained(folder)
        except Exception:
            continue
        built.add(name)
        tally["sound"] += 1
        if why := refusal(folder, out):
            wrongly_refused.append(f"{name}, seed {seed}: {why}")
            continue
        if not read(out / "release_manifest.json")["checks"]["layout"]:
            unchecked.add(name)
        weights = folder / "model.safetensors"
        sound = {key: tensor.clone() for key, tensor in load_file(weights).items()}
        for kind, tensor, tensors in damaged(sound, random.Random(f"{name} {seed}")):
            save_file(tensors, weights)
            tally[kind] += (is_refused := bool(refusal(folder, out)))
            missed += [] if is_refused else [f"{name}, seed {seed}: {tensor} {kind}"]
    (tmp_path / "missed.txt").write_text("\n".join(missed))
    summary = f"{len(built)} of {len(names)} classes built; unchecked: {sorted(unchecked)}; refused: {dict(tally)}"
    (tmp_path / "summary.txt").write_text(summary)
    assert not wrongly_refused, "\n".join(wrongly_refused)
    assert len(built) > 0.9 * len(names)
    assert min(tally["dropped"], tally["renamed"]) >= 0.95 * tally["sound"]
    assert tally["cut"] >= 0.8 * tally["sound"]


def saved(name, folder):
    import transformers

    model_class = getattr(transformers, name)
    model_class(tiny_config(model_class, 0)).save_pretrained(folder)
    return model_class


def loading_faults(model_class, folder):
    return {key for keys in model_class.from_pretrained(folder, output_loading_info=True)[1].values() for key in keys}


def test_a_config_with_the_keys_that_gemma_4_was_published_with(tmp_path, out):
    model_class = saved("Gemma4ForCausalLM", folder := tmp_path / "model")
    config = read(folder / "config.json")
    (size,) = {layer["head_dim"] for layer in config.pop("per_layer_config").values()}
    (folder / "config.json").write_text(json.dumps(config | {"global_head_dim": size}))
    assert size != config["head_dim"] and not loading_faults(model_class, folder)
    assert not refusal(folder, out)


def test_qwen3_vl_moe_as_it_was_published_and_without_its_head(tmp_path, out):
    from safetensors.torch import load_file, save_file

    model_class = saved("Qwen3VLMoeForConditionalGeneration", folder := tmp_path / "model")
    text = read(folder / "config.json")["text_config"] | {"tie_word_embeddings": True}
    edit_json(folder / "config.json", text_config=text, tie_word_embeddings=False)
    tensors = load_file(weights := folder / "model.safetensors")
    tensors = {name: (one.mT if ".experts." in name else one).contiguous().clone() for name, one in tensors.items()}
    save_file(tensors, weights)
    assert not loading_faults(model_class, folder) and not refusal(folder, out)
    save_file({name: one for name, one in tensors.items() if name != "lm_head.weight"}, weights)
    assert loading_faults(model_class, folder) == {"lm_head.weight"} and "lm_head.weight" in refusal(folder, out)
