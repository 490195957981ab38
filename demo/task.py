"""The demo's task: name the middle one of three words."""

import random
import re

from datasets import Dataset

TRAINING_WORDS = """dog horse tiger rabbit sheep monkey wolf apple banana grape mango peach cherry lemon red blue green
yellow purple pink brown car truck bus train bicycle boat hammer wrench shovel drill axe coffee tea milk juice water"""
OTHER_WORDS = "zebra goat camel bear fox pear plum melon black white gray van taxi ship rake knife ladder soda cider"


def problems(count: int, split: str) -> list[dict]:
    rng, found = random.Random(split), {}
    while len(found) < count:
        options = rng.sample((TRAINING_WORDS if split == "train" else OTHER_WORDS).split(), 3)
        question = f"Which word is in the middle: {', '.join(options)}?"
        found[question] = {"question": question, "options": options, "answer": options[1]}
    return list(found.values())


def named(reply: str, options: list[str]) -> list[str]:
    return [option for option in options if re.search(rf"\b{option}s?\b", reply, re.IGNORECASE)]


def benchmark(**_: object) -> dict[str, Dataset]:
    """For lm-eval: questions that neither the training nor its evaluation asked."""
    asked = {row["question"] for row in problems(24, "eval")}
    return {"test": Dataset.from_list([row for row in problems(60, "test") if row["question"] not in asked][:48])}


def graded(problem: dict, replies: list[str]) -> dict[str, float]:
    return {"acc": float(named(replies[0], problem["options"]) == [problem["answer"]])}
