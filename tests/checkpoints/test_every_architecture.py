"""The layout check against transformers itself: no sound model is refused, and nearly every damaged one is."""

import random
import shutil
from collections import Counter

import pytest

from hubpub import InputError, push_checkpoint
from tests.checkpoints.models import read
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


def test_every_architecture(tmp_path, out, capsys):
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
    with capsys.disabled():
        print(f"\n{len(built)} of {len(names)} classes built; unchecked: {sorted(unchecked)}; refused: {dict(tally)}")  # noqa: T201
    assert not wrongly_refused, "\n".join(wrongly_refused)
    assert len(built) > 0.9 * len(names)
    assert min(tally["dropped"], tally["renamed"]) >= 0.95 * tally["sound"]
    assert tally["cut"] >= 0.8 * tally["sound"]
