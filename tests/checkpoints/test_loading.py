"""Published models load with the real libraries. Run with `pytest -m torch`.

PRETRAINED_MODEL may name the folder of a downloaded model, such as SmolLM2-135M-Instruct; the default is a tiny one.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from hubpub import InputError, push_checkpoint
from tests.checkpoints.models import (
    BASE,
    RUN_A,
    RUN_B,
    TRL,
    add_tensors,
    copy,
)

pytestmark = pytest.mark.torch
PRETRAINED = os.environ.get("PRETRAINED_MODEL", BASE)


def load(name, **where):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(name, **where)


def same_logits(first, second):
    import torch

    ids = torch.arange(5, 25)[None]
    return torch.equal(first.eval()(ids).logits, second.eval()(ids).logits)


def snippets(card):
    return re.findall(r"```python\n(.*?)```", card.decode(), re.DOTALL)


def run_snippet(card, has_tokenizer=True):
    names = {}
    exec(snippets(card)[0], names)
    assert not has_tokenizer or names["tokenizer"]("hello")["input_ids"]
    return names["model"]


@pytest.fixture(autouse=True)
def fresh_client(monkeypatch):
    """transformers keeps one Hub client, which would go on calling an earlier test's Hub."""
    monkeypatch.setattr("transformers.utils.hub._hf_api", None)


@pytest.fixture(scope="module")
def in_shards(tmp_path_factory):
    from transformers import AutoTokenizer

    folder, model = tmp_path_factory.mktemp("pretrained"), load(PRETRAINED, dtype="float32")
    model.save_pretrained(folder, max_shard_size=model.num_parameters())
    AutoTokenizer.from_pretrained(PRETRAINED).save_pretrained(folder)
    assert len(list(folder.glob("*.safetensors"))) > 1
    yield folder
    shutil.rmtree(folder)


def test_a_sharded_model_gives_the_same_logits(hub, in_shards):
    push_checkpoint(in_shards, repo_id="lab/sharded")
    assert same_logits(run_snippet(hub.repo("lab/sharded").read("README.md")), load(in_shards))


def test_a_collection_entry_loads_by_subfolder(hub, out, monkeypatch):
    push_checkpoint([RUN_A, RUN_B], repo_id="lab/collection")
    assert same_logits(run_snippet(hub.repo("lab/collection").read("README.md")), load(RUN_B / "checkpoint-16"))
    push_checkpoint(RUN_A, to_dir=out)
    monkeypatch.chdir(out)
    assert same_logits(run_snippet((out / "README.md").read_bytes()), load(RUN_A / "checkpoint-8"))


@pytest.mark.parametrize("layout", ["root", "collection"])
def test_an_adapter_loads_with_peft(hub, layout):
    from peft import PeftModel

    base, adapter = f"lab/base-{layout}", f"lab/adapter-{layout}"
    push_checkpoint(BASE, repo_id=base)
    push_checkpoint(TRL / "trl-lora", repo_id=adapter, base_model=base, layout=layout)
    published = run_snippet(hub.repo(adapter).read("README.md"))
    assert same_logits(published, PeftModel.from_pretrained(load(BASE), TRL / "trl-lora"))
    assert not same_logits(published, load(BASE))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_conversion_equals_torchs_cast(in_shards, model, tmp_path, dtype):
    import torch
    from safetensors.torch import load_file

    generator = torch.Generator().manual_seed(0)
    patterns = torch.randint(-(2**31), 2**31, (2**21,), generator=generator).int()
    ties = torch.cat([patterns, patterns & ~0x7FFF, patterns & ~0xFFF]).view(torch.float32)
    ties = ties[ties.abs() < 65504]
    add_tensors(model, {"ties": ties.numpy(), "wide": (ties.double() * (1 + 2**-40)).numpy()})
    for number, source in enumerate((in_shards, model)):
        push_checkpoint(source, to_dir=tmp_path / str(number), dtype=dtype, extra_tensors=["ties", "wide"])
        for path in source.glob("*.safetensors"):
            ours = load_file(tmp_path / str(number) / path.name)
            for name, tensor in load_file(path).items():
                assert torch.equal(tensor.to(getattr(torch, dtype)).view(torch.int16), ours[name].view(torch.int16))
    assert load(tmp_path / "0").dtype == getattr(torch, dtype)


@pytest.mark.parametrize("fault", ["pickle", "adapter pickle", "unmerged adapter"])
def test_the_suggested_command_works_as_pasted(model, tmp_path, out, fault):
    import torch
    from safetensors.torch import load_file

    source = copy(TRL / "trl-lora/checkpoint-4", model / "lora_adapter") if "adapter" in fault else model
    if "pickle" in fault:
        [weights] = source.glob("*.safetensors")
        # hubpub converts the newer, zipped format itself.
        name = "pytorch_model.bin" if source == model else "adapter_model.bin"
        torch.save(load_file(weights), source / name, _use_new_zipfile_serialization=False)
        weights.unlink()
    else:
        source = model
    with pytest.raises(InputError) as raised:
        push_checkpoint(source, to_dir=out, base_model="lab/base")
    command = str(raised.value).splitlines()[-1].replace("python", sys.executable, 1)
    subprocess.run(command, shell=True, check=True)
    assert push_checkpoint(
        source if "pickle" in fault else f"{model}-merged", to_dir=out, base_model="lab/base"
    ).changed


def save_as_verl(model, step):
    import torch

    shutil.copytree(BASE, step / "actor/huggingface", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save(model.state_dict(), step / "actor/model_world_size_1_rank_0.pt")
    return step


def with_lora(model, **settings):
    from peft import LoraConfig, get_peft_model

    settings = {"task_type": "CAUSAL_LM", "target_modules": ["q_proj", "v_proj"], **settings}
    return get_peft_model(model, LoraConfig(r=4, lora_alpha=12, init_lora_weights=False, **settings))


@pytest.mark.parametrize("kind", ["bias", "lora-bias", "resized"])
def test_a_merged_adapter_keeps_what_else_was_changed(hub, tmp_path, kind):
    load(BASE, attention_bias=True).save_pretrained(base := copy(BASE, tmp_path / "base"))
    inner = load(base)
    if kind == "resized":
        inner.resize_token_embeddings(456)
    model = with_lora(inner, **{"bias": {"bias": "all"}, "lora-bias": {"lora_bias": True}}.get(kind, {}))
    for parameter in filter(lambda one: one.requires_grad, model.parameters()):
        parameter.data += 0.1
    step = save_as_verl(model, tmp_path / "global_step_1")
    (step / "actor/lora_train_meta.json").write_text('{"r": 4, "lora_alpha": 12}')
    if kind == "bias":
        model.peft_config["default"].save_pretrained(step / "actor/lora_adapter")
    push_checkpoint(base, repo_id=f"lab/{kind}-base")
    push_checkpoint(step, repo_id=f"lab/{kind}", base_model=f"lab/{kind}-base")
    assert same_logits(run_snippet(hub.repo(f"lab/{kind}").read("README.md")), model)


def test_a_merged_model_gives_the_same_logits(hub, tmp_path):
    push_checkpoint(save_as_verl(load(BASE), tmp_path / "global_step_1"), repo_id="lab/merged")
    assert same_logits(run_snippet(hub.repo("lab/merged").read("README.md")), load(BASE))


@pytest.mark.parametrize("trained_whole", [None, ["model.norm"]])
def test_a_merged_adapter_gives_the_same_logits(hub, tmp_path, trained_whole):
    model, name = with_lora(load(BASE), modules_to_save=trained_whole), f"lab/merged-{bool(trained_whole)}"
    for parameter in filter(lambda one: one.requires_grad, model.parameters()):
        parameter.data += 0.1
    step = save_as_verl(model, tmp_path / "global_step_1")
    (step / "actor/lora_train_meta.json").write_text('{"r": 4, "lora_alpha": 12}')
    push_checkpoint(BASE, repo_id=f"{name}-base")
    push_checkpoint(step, repo_id=name, base_model=f"{name}-base")
    assert same_logits(run_snippet(hub.repo(name).read("README.md")), model) and not same_logits(model, load(BASE))


@pytest.mark.parametrize("kind", ["reward", "added-tokens", "vision"])
def test_the_snippet_loads_an_unusual_adapter(hub, tmp_path, kind):
    import transformers

    base, tokenizer = BASE, transformers.AutoTokenizer.from_pretrained(BASE)
    if kind == "reward":
        classifier = transformers.AutoModelForSequenceClassification.from_pretrained(BASE, num_labels=1)
        model = with_lora(classifier, task_type="SEQ_CLS")
    elif kind == "added-tokens":
        tokenizer.add_tokens([f"<tool{number}>" for number in range(99)])
        (resized := load(BASE)).resize_token_embeddings(len(tokenizer))
        model = with_lora(resized)
    else:
        sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
        config = transformers.LlavaConfig(
            vision_config=transformers.CLIPVisionConfig(**sizes), text_config=load(BASE).config
        )
        (llava := transformers.LlavaForConditionalGeneration(config)).save_pretrained(base := tmp_path / "base")
        model = with_lora(llava)
    model.save_pretrained(tmp_path / "adapter")
    tokenizer.save_pretrained(tmp_path / "adapter")
    push_checkpoint(base, repo_id=f"lab/{kind}-base")
    push_checkpoint(tmp_path / "adapter", repo_id=f"lab/{kind}", base_model=f"lab/{kind}-base")
    assert same_logits(run_snippet(hub.repo(f"lab/{kind}").read("README.md")), model)


@pytest.mark.parametrize("layout", ["root", "collection"])
def test_a_sentence_model_gives_the_same_embeddings(hub, tmp_path, layout):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Dense, Pooling, Transformer

    model = SentenceTransformer(modules=[Transformer(str(BASE)), Pooling(32, "max"), Dense(32, 8)])
    model.save(str(tmp_path / "run/checkpoint-1"))
    push_checkpoint(tmp_path / "run", repo_id=f"lab/sentence-{layout}", layout=layout)
    card = hub.repo(f"lab/sentence-{layout}").read("README.md")
    assert (run_snippet(card, has_tokenizer=False).encode("hello") == model.encode("hello")).all()


def run_all(card):
    """The names that each Python example leaves."""
    results = []
    for snippet in snippets(card):
        exec(snippet, names := {})
        results.append(names)
    return results


@pytest.mark.parametrize("branches", [False, True])
def test_the_root_and_any_step_load_as_the_card_says(hub, branches):
    name = f"lab/steps-{branches}"
    push_checkpoint(RUN_B / "checkpoint-12", repo_id=name)
    push_checkpoint(RUN_A, repo_id=name, branches=branches)
    card = hub.repo(name).read("README.md")
    root, last = run_all(card)
    assert root["tokenizer"].decode(root["output"][0]).startswith("<|im_start|>user")
    assert same_logits(root["model"], load(RUN_B / "checkpoint-12"))
    assert same_logits(last["model"], load(RUN_A / "checkpoint-8"))
    other = run_all(card.replace(b"step-8", b"step-4").replace(b"step_8", b"step_4"))[1]
    assert same_logits(other["model"], load(RUN_A / "checkpoint-4"))


def test_the_folders_that_vllm_is_given_hold_one_model_each(hub, tmp_path):
    push_checkpoint(RUN_B / "checkpoint-12", repo_id="lab/served")
    push_checkpoint(RUN_A, repo_id="lab/served", run_id="a [1]")
    blocks = re.findall(r"```sh\n(hf .*)\n(vllm .*)\n", hub.repo("lab/served").read("README.md").decode())
    for (download, serve), source in zip(blocks, (RUN_B / "checkpoint-12", RUN_A / "checkpoint-8"), strict=True):
        command = [sys.executable, "-m", "huggingface_hub.cli.hf", *shlex.split(download)[1:]]
        subprocess.run(command, cwd=tmp_path, check=True, env=os.environ | {"HF_ENDPOINT": hub.url})
        folder = tmp_path / shlex.split(serve)[2]
        assert len(list(folder.rglob("*.safetensors"))) == 1 and same_logits(load(folder), load(source))


@pytest.mark.parametrize("kind", ["no chat template", "adapter", "no tokenizer", "encoder-decoder", "classifier"])
def test_the_card_generates_where_the_model_can(hub, model, kind):
    import transformers

    if kind == "adapter":
        model = TRL / "trl-lora/checkpoint-8"
    elif kind == "classifier":
        transformers.AutoModelForSequenceClassification.from_pretrained(BASE, num_labels=1).save_pretrained(model)
    else:
        (model / "chat_template.jinja").unlink()
    if kind == "no tokenizer":
        for path in model.glob("tokenizer*"):
            path.unlink()
    if kind == "encoder-decoder":
        sizes = {"vocab_size": load(BASE).config.vocab_size, "d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1}
        config = transformers.T5Config(**sizes, decoder_start_token_id=0)
        transformers.T5ForConditionalGeneration(config).save_pretrained(model)
    name = f"lab/{kind.replace(' ', '-')}"
    push_checkpoint(BASE, repo_id=f"{name}-start")
    push_checkpoint(model, repo_id=name, base_model=f"{name}-start", layout="collection", step=8)
    [names] = run_all(hub.repo(name).read("README.md"))
    assert ("output" in names, "messages" in names) == (kind != "classifier", kind == "adapter")


@pytest.mark.parametrize("layout", ["root", "collection"])
def test_a_vision_language_model_loads_its_processor(hub, tmp_path, layout):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(BASE, extra_special_tokens={"image_token": "<image>"})
    template = "{% for part in messages[0].content %}{{ part.text or '<image>' }}{% endfor %}"
    images = transformers.CLIPImageProcessorPil(size=8, crop_size=8)
    processor = transformers.LlavaProcessor(images, tokenizer, patch_size=4, chat_template=template)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(**sizes, image_size=8, patch_size=4),
        text_config=transformers.AutoConfig.from_pretrained(BASE, vocab_size=len(tokenizer)),
        image_token_index=tokenizer.image_token_id,
    )
    for part in (processor, llava := transformers.LlavaForConditionalGeneration(config)):
        part.save_pretrained(tmp_path / "run/checkpoint-1")
    push_checkpoint(tmp_path / "run", repo_id=f"lab/vision-{layout}", layout=layout)
    card = hub.repo(f"lab/vision-{layout}").read("README.md")
    [names] = run_all(card)
    assert b"pipeline_tag: image-text-to-text" in card and b"AutoModelForImageTextToText" in card
    assert type(names["processor"]) is type(processor) and "output" in names and same_logits(names["model"], llava)
