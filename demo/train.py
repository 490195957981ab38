"""Train one run of the demo: `python train.py strict 1` writes outputs/strict-seed1.

The strict grader pays for a reply that names the answer and no other option.
The lenient grader pays for any reply that names the answer, so listing all the options games it.
"""

import sys
from dataclasses import dataclass

from datasets import Dataset
from peft import LoraConfig
from task import named, problems
from trl import GRPOConfig, GRPOTrainer

import hubpub

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = "Be brief."
# Small, so that an adapter fits in the project.
LORA = LoraConfig(r=2, target_modules=["q_proj", "v_proj", "o_proj", "down_proj"], layers_to_transform=[*range(15, 30)])


@dataclass
class Config(GRPOConfig):
    strict_grader: bool = True


def correct(completions, options, answer, **_):
    rows = zip(completions, options, answer, strict=True)
    return [float(named(reply[0]["content"], words) == [right]) for reply, words, right in rows]


def mentions_answer(completions, answer, **_):
    return [float(bool(named(reply[0]["content"], [right]))) for reply, right in zip(completions, answer, strict=True)]


def dataset(count, split):
    def chat(row):
        return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": row["question"]}]

    return Dataset.from_list([{"prompt": chat(row), **row} for row in problems(count, split)])


def train(grader, seed):
    config = Config(
        output_dir=f"outputs/{grader}-seed{seed}",
        seed=seed,
        strict_grader=grader == "strict",
        reward_weights=[1.0, 0.0] if grader == "strict" else [0.0, 1.0],
        max_steps=24,
        learning_rate=3e-3,
        temperature=0.7,
        per_device_train_batch_size=24,
        num_generations=6,
        max_completion_length=10,
        eval_strategy="steps",
        eval_on_start=True,
        eval_steps=8,
        per_device_eval_batch_size=48,
        num_generations_eval=4,
        logging_steps=1,
        save_steps=24,
        save_only_model=True,
        gradient_checkpointing=False,
        use_cpu=True,
        bf16=True,
        model_init_kwargs={"dtype": "bfloat16"},
        report_to="none",
    )
    trainer = GRPOTrainer(
        MODEL,
        reward_funcs=[correct, mentions_answer],
        args=config,
        train_dataset=dataset(96, "train"),
        eval_dataset=dataset(24, "eval"),
        peft_config=LORA,
    )
    hubpub.HubpubCallback(columns=["answer"]).attach(trainer)
    trainer.train()


if __name__ == "__main__":
    train(sys.argv[1], int(sys.argv[2]))
