"""The parts of lm-eval's results file that are read. Old releases lack most of them."""

import re
from typing import Any

from msgspec import Struct, field

from hubpub.formats import literals
from hubpub.run import Row

NAME = "lm-eval"
_WORDS = {"true": True, "false": False, "none": None}


class LmEvalTask(Struct):
    output_type: str | None = None
    generation_kwargs: Row | None = None
    repeats: int | None = None
    filter_list: Any = None
    doc_to_target: Any = None
    doc_to_text: Any = None
    doc_to_choice: Any = None
    description: Any = None
    dataset_name: Any = None
    test_split: Any = None
    metric_list: Any = None

    @property
    def filters(self) -> list[str]:
        listed = self.filter_list if isinstance(self.filter_list, list) else []
        return [str(one.get("name")) for one in listed if isinstance(one, dict)] or ["none"]


class LmEvalSize(Struct):
    original: int
    effective: int


class LmEvalCommand(Struct):
    model: Any = None
    model_args: Row | str | None = None
    gen_kwargs: Row | str | None = None
    limit: float | None = None
    num_fewshot: int | None = None
    torch_seed: int | None = None


class LmEvalResults(Struct):
    results: dict[str, Row]
    config: LmEvalCommand = field(default_factory=LmEvalCommand)
    groups: Row = {}
    group_subtasks: dict[str, list[str] | None] = {}
    configs: dict[str, LmEvalTask] = {}
    versions: Row = {}
    shots: dict[str, int | None] = field(default={}, name="n-shot")
    sizes: dict[str, LmEvalSize] = field(default={}, name="n-samples")
    higher_is_better: dict[str, Row | None] = {}
    task_hashes: dict[str, str] = {}
    # Only where a script saved what `simple_evaluate` returned.
    samples: dict[str, list[Row]] | None = None
    date: float | None = None
    lm_eval_version: str | None = None
    model_name: str | None = None
    system_instruction: str | None = None
    chat_template: Any = None
    fewshot_as_multiturn: bool | None = None

    def is_group(self, name: str) -> bool:
        is_listed = bool(self.group_subtasks.get(name)) or name in self.groups
        return is_listed or (bool(self.configs) and name not in self.configs and name not in self.sizes)


def arguments(given: Row | str | None) -> Row:
    """Those that are set. As text they are `key=value,key=value`."""
    if isinstance(given, str):
        pairs = (pair.partition("=") for pair in given.split(","))
        given = {key.strip(): _argument(text.strip()) for key, _, text in pairs}
    return {key: value for key, value in (given or {}).items() if value not in (None, "")}


def _argument(text: str) -> Any:
    number = literals.number(text)
    # A revision such as 0123456 or 12e3456 stays as it is spelt.
    if number is not None and not re.fullmatch(r"0\d+|\d+e\d+", text):
        return number
    return _WORDS.get(text.lower(), text.strip("'\""))
