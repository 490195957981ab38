"""The parts of lighteval's results file that are read. Releases up to 0.10 differ from later ones."""

import re
from typing import Any

from msgspec import UNSET, Struct, field

from hubpub.run import Row

NAME = "lighteval"
# The answers that a metric needs, as in `pass@k:k=1&n=4`, `math_pass@1:4_samples` and `maj@8`.
_ANSWERS = re.compile(r"(?:\b[nk]=|@\d+:|@)(\d{1,6})")


class LightevalMetric(Struct):
    # A group of metrics has a list of names, and the other fields by name.
    metric_name: str | list[str]
    higher_is_better: Any = None
    corpus_level_fn: Any = None
    category: Any = None
    sample_level_fn: Any = None

    @property
    def names(self) -> list[str]:
        return [self.metric_name] if isinstance(self.metric_name, str) else self.metric_name


class LightevalTask(Struct):
    metrics: list[LightevalMetric | str] = []
    metric: list[LightevalMetric | str] = []
    generation_size: int | None = None
    stop_sequence: list[str] | str | None = None
    num_samples: list[int] | int | None = None
    original_num_docs: int = -1
    effective_num_docs: int = -1
    version: Any = None

    @property
    def described(self) -> list[LightevalMetric]:
        return [LightevalMetric(one) if isinstance(one, str) else one for one in self.metrics or self.metric]

    @property
    def categories(self) -> set[str]:
        """Each kind of request gives a document a row of details."""
        return {str(metric.category) for metric in self.described}

    @property
    def answers(self) -> int | None:
        sampled = [f"{one.metric_name} {one.sample_level_fn}" for one in self.described if "@" in str(one.metric_name)]
        stated = self.num_samples if isinstance(self.num_samples, list) else [self.num_samples or 1]
        return max([1, *stated, *map(int, _ANSWERS.findall(" ".join(sampled)))]) if self.described else None

    def of_metric(self, name: str, key: str) -> Any:
        value = next((getattr(metric, key) for metric in self.described if name in metric.names), None)
        return value.get(name) if isinstance(value, dict) else value


class LightevalModel(Struct):
    revision: str | None = None
    subfolder: str | None = None
    seed: int | None = None
    system_prompt: str | None = None
    override_chat_template: bool | None = None
    chat_template_kwargs: Row | None = None
    generation_parameters: Row | None = None
    # Only LiteLLM's config has both.
    provider: Any = UNSET
    base_url: Any = UNSET


class LightevalCommand(Struct):
    model_name: str | None = None
    model_sha: str | None = None
    model_config: LightevalModel | None = None
    generation_parameters: Row | None = None
    lighteval_sha: str | None = None
    max_samples: int | None = None
    num_fewshot_seeds: int | None = None
    start_time: Any = None


class LightevalResults(Struct):
    results: dict[str, Row]
    config_general: LightevalCommand | None = None
    # Its name in the first leaderboard's files.
    config: LightevalCommand = field(default_factory=LightevalCommand)
    versions: Row = {}
    config_tasks: dict[str, LightevalTask | str] = {}
    summary_tasks: dict[str, Row] = {}

    @property
    def command(self) -> LightevalCommand:
        return self.config_general or self.config

    def task(self, key: str) -> LightevalTask:
        task = self.config_tasks.get(key) or self.config_tasks.get(key.rpartition("|")[0])
        return task if isinstance(task, LightevalTask) else LightevalTask()
