"""Real TRL trainings of tiny models, whose reward function writes down what it saw.

As a program, for torchrun: `python -m tests.recorder.trl_runs FOLDER [STEP AT WHICH TO BE KILLED]`.
"""

import json
import os
import signal
import sys
from pathlib import Path

import hubpub
from tests.checkpoints.models import BASE

COLOURS = {"red": (255, 0, 0), "green": (0, 128, 0), "blue": (0, 0, 255), "white": (255, 255, 255)}


def problems(numbers, chat=False):
    from datasets import Dataset

    texts = [f"What is {number} plus 1?" for number in numbers]
    prompts = [[{"role": "user", "content": text}] for text in texts] if chat else texts
    return Dataset.from_dict(
        {"prompt": prompts, "answer": [f"{n + 1}" for n in numbers], "key": ["k-7731"] * len(texts)}
    )


def seen_in(folder):
    files = sorted(Path(folder).parent.glob(f"{Path(folder).name}.seen-*"))
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def third(completions, **_):
    return [None if len(str(one)) % 5 == 0 else len(str(one)) / 3 for one in completions]


def make_trainer(folder, method="GRPO", model=str(BASE), rewards=None, given=None, **changed):
    import trl

    def accuracy(prompts, completions, answer, trainer_state, log_extra, **_):
        scores = [float(sum(map(ord, str(one))) % 2) for one in completions]
        log_extra("parity", scores)
        mode = "train" if trainer.model.training else "eval"
        step = trainer_state.global_step + (mode == "train")
        with Path(f"{folder}.seen-{os.environ.get('RANK', 0)}").open("a") as file:
            for row in zip(prompts, completions, answer, scores, strict=True):
                file.write(json.dumps([step, mode, *row], default=lambda image: image.getpixel((0, 0))) + "\n")
        return scores

    settings = {
        **{"per_device_train_batch_size": 8, "per_device_eval_batch_size": 8, "num_generations": 4, "max_steps": 4},
        **{"max_completion_length": 6, "learning_rate": 1e-3, "logging_steps": 2, "save_steps": 2},
        **{"eval_strategy": "steps", "eval_steps": 2, "report_to": "none", "disable_tqdm": True},
        **changed,
    }
    arguments = getattr(trl, f"{method}Config")(str(folder), use_cpu=True, bf16=False, **settings)
    data = {"train_dataset": problems(range(6)), "eval_dataset": problems(range(3, 9)), **(given or {})}
    trainer = getattr(trl, f"{method}Trainer")(model, rewards or [accuracy, third], arguments, **data)
    return trainer


def scale(number: float) -> float:
    """Doubles a number.

    Args:
        number: The number.
    """
    return 2 * number


def tool_trainer(folder):
    """The model is random, so every second first turn is scripted to be a call."""
    import torch
    import trl
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(BASE, model_max_length=4096)
    tokenizer.chat_template = (Path(trl.__file__).parent / "chat_templates/qwen3.jinja").read_text()
    model = AutoModelForCausalLM.from_pretrained(BASE, max_position_embeddings=4096)
    call = '<think>\nDouble it.\n</think>\n\n<tool_call>\n{"name": "scale", "arguments": {"number": 0.3}}\n</tool_call>'

    def generate(input_ids, **_):
        answered = ["<tool_response>" in text for text in tokenizer.batch_decode(input_ids)]
        texts = [f"It is {at}." if done or at % 2 else call for at, done in enumerate(answered)]
        ids = tokenizer(
            [f"{text}<|im_end|>" for text in texts], padding=True, padding_side="right", return_tensors="pt"
        )
        return torch.cat([input_ids, ids["input_ids"]], 1)

    model.generate = generate
    data = {"train_dataset": problems(range(6), chat=True), "eval_dataset": problems(range(2), chat=True)}
    given = {**data, "tools": [scale], "processing_class": tokenizer}
    return make_trainer(folder, model=model, given=given, max_completion_length=400, max_steps=2, log_completions=True)


def vision_trainer(folder):
    import transformers as t
    from datasets import Dataset
    from PIL import Image

    tokenizer = t.AutoTokenizer.from_pretrained(BASE)
    tokenizer.add_special_tokens({"extra_special_tokens": ["<image>"]})
    template = (
        "{% for m in messages %}{{ m.role }}: {% for b in m.content %}{{ '<image>' if b.type == 'image' else b.text }}"
        "{% endfor %}<|im_end|>{% endfor %}{{ 'assistant: ' if add_generation_prompt }}"
    )
    pixels = t.CLIPImageProcessorPil(size={"shortest_edge": 16}, crop_size=16)
    processor = t.LlavaProcessor(pixels, tokenizer, 8, "default", template, num_additional_image_tokens=1)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    image_token = tokenizer.convert_tokens_to_ids("<image>")
    text = t.AutoConfig.from_pretrained(BASE, vocab_size=len(tokenizer))
    config = t.LlavaConfig(
        vision_config=t.CLIPVisionConfig(image_size=16, patch_size=8, **sizes),
        text_config=text,
        image_token_index=image_token,
    )
    question = [{"role": "user", "content": "Which colour?"}]
    rows = [{"prompt": question, "image": Image.new("RGB", (24, 24), rgb), "answer": n} for n, rgb in COLOURS.items()]
    given = {"train_dataset": Dataset.from_list(rows), "eval_dataset": Dataset.from_list(rows)}
    model = t.LlavaForConditionalGeneration(config)
    suppressed = {"suppress_tokens": [image_token]}
    return make_trainer(
        folder, model=model, given=given | {"processing_class": processor}, generation_kwargs=suppressed
    )


def main(folder, killed_at=None):
    from transformers import TrainerCallback

    class Kill(TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            if str(state.global_step) == killed_at:
                trainer.accelerator.wait_for_everyone()
                os.kill(os.getpid(), signal.SIGKILL)

    # A group of 4 spans both ranks.
    sizes = {"per_device_train_batch_size": 6, "per_device_eval_batch_size": 6}
    trainer = make_trainer(
        folder, given={"callbacks": [Kill()]}, max_steps=7, save_steps=3, ddp_backend="gloo", **sizes
    )
    hubpub.HubpubCallback(columns=["answer"]).attach(trainer)
    trainer.train(resume_from_checkpoint=killed_at is None)


if __name__ == "__main__":
    main(*sys.argv[1:])
