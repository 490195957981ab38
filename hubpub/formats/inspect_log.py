"""The parts of an Inspect log, from a `.eval` ZIP or from one JSON document."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct, field

from hubpub.errors import InputError
from hubpub.formats.shapes import shaped
from hubpub.formats.text import head, read_json
from hubpub.formats.zip_documents import documents, open_zip
from hubpub.run import Row

_Part = TypeVar("_Part")
_ZIP = b"PK\3\4"
# A ZIP starts with its first member's name.
_START = re.compile(
    rb"PK\x03\x04.{26}(_journal/|samples/.*_epoch_|(header|summaries|reductions)\.json)"
    rb'|\{\s*("version":\s*\d+,\s*)?"status":\s*"\w+",\s*"eval":\s*\{',
    re.DOTALL,
)
_LOG_NAME = re.compile(r"\d{4}-\d\d-\d\dT.+_\w{22}\.(eval|json)")
_SAMPLE = re.compile(r"samples/.*_epoch_\d+\.json")
_CHUNKED = re.compile(r"samples/.*_epoch_\d+/sample\.json")
_ATTACHMENT = "attachment://"


class InspectDataset(Struct):
    # Of the whole dataset, whatever the limit.
    samples: int = 0
    sample_ids: list[str | int] = []


class InspectModelArguments(Struct):
    model_path: str | None = None
    revision: str | int | None = None
    subfolder: str | None = None
    do_sample: Any = None
    enable_thinking: Any = None
    chat_template: Any = None
    use_chat_template: Any = None


class InspectSpec(Struct):
    task: str
    model: str
    created: str
    eval_id: str = ""
    run_id: str = ""
    task_id: str = ""
    task_version: int | str = 0
    task_args: Row = {}
    solver: str | None = None
    solver_args: Row | None = None
    dataset: InspectDataset = field(default_factory=InspectDataset)
    model_generate_config: Row = {}
    model_args: InspectModelArguments = field(default_factory=InspectModelArguments)
    model_roles: Row = {}
    scorers: list[Row] | None = None
    config: Row = {}
    packages: dict[str, str] = {}

    @property
    def epochs(self) -> int:
        return max(1, epochs) if type(epochs := self.config.get("epochs")) is int else 1


class InspectStep(Struct):
    solver: str
    params: Row = {}


class InspectPlan(Struct):
    steps: list[InspectStep] = []
    config: Row = {}


class InspectMetric(Struct):
    name: str
    value: float | None = None
    params: Row = {}


class InspectScore(Struct):
    # The scorer's, or a key of its dict.
    name: str
    scorer: str | None = None
    reducer: str | None = None
    metrics: dict[str, InspectMetric] = {}


class InspectResults(Struct):
    # Each epoch counts.
    total_samples: int = 0
    completed_samples: int = 0
    scores: list[InspectScore] = []


class InspectHeader(Struct):
    status: str
    eval: InspectSpec
    plan: InspectPlan = field(default_factory=InspectPlan)
    results: InspectResults = field(default_factory=InspectResults)
    stats: Row = {}
    invalidated: bool = False

    @property
    def scores(self) -> list[InspectScore]:
        return self.results.scores


class InspectValue(Struct):
    value: Any = None
    sample_id: str | int | None = None


class InspectReduction(Struct):
    scorer: str
    samples: list[InspectValue]
    reducer: str | None = None


class InspectChoice(Struct):
    message: Row


class InspectOutput(Struct):
    choices: list[InspectChoice] = []
    completion: str = ""


class InspectSample(Struct):
    id: str | int
    epoch: int
    input: str | list[Row] = ""
    target: str | list[str] = ""
    scores: dict[str, InspectValue] = {}
    output: InspectOutput = field(default_factory=InspectOutput)

    @property
    def targets(self) -> list[str]:
        return [self.target] if isinstance(self.target, str) else self.target


def is_log(path: Path) -> bool:
    return bool(_LOG_NAME.fullmatch(path.name) or _START.match(head(path, 2**10)))


def read_header(path: Path) -> InspectHeader | None:
    """None if the evaluation was killed, or still runs."""
    if not _is_zip(path):
        return _part(read_json(path), InspectHeader, path)
    with open_zip(path) as archive:
        if any(map(_CHUNKED.fullmatch, names := archive.namelist())):
            raise InputError(
                f"{path}: its samples are in Inspect's chunked shape, which hubpub does not read. "
                "Evaluate again with `--log-format json`, or push its scores as a table.",
                path,
            )
        if "header.json" not in names:
            return None
        return _part(next(documents(archive, ["header.json"])), InspectHeader, path)


def read_reductions(path: Path) -> list[InspectReduction]:
    return _part(_listed(path, "reductions", "reductions.json"), list[InspectReduction], path)


def read_samples(path: Path, *, in_full: bool) -> Iterator[InspectSample]:
    """Unless they are `in_full`, samples may have no output, and their long texts may be cut."""
    listed = (_sample(one, path) for one in _part(_listed(path, "samples", "summaries.json"), list[Row], path))
    # A sample that was run again is listed again.
    samples = {f"samples/{sample.id}_epoch_{sample.epoch}.json": sample for sample in listed}
    if not _is_zip(path) or (samples and not in_full):
        yield from samples.values()
        return
    with open_zip(path) as archive:
        names = list(samples or dict.fromkeys(filter(_SAMPLE.fullmatch, archive.namelist())))
        yield from (_sample(_part(one, Row, path), path) for one in documents(archive, names))


def _is_zip(path: Path) -> bool:
    return path.suffix == ".eval" or head(path, 4) == _ZIP


def _listed(path: Path, key: str, member: str) -> Any:
    if not _is_zip(path):
        return _part(read_json(path), Row, path).get(key) or []
    with open_zip(path) as archive:
        return next(documents(archive, [member])) if member in archive.namelist() else []


def _sample(document: Row, path: Path) -> InspectSample:
    attachments = _part(document.get("attachments") or {}, dict[str, str], path)

    def resolved(value: Any, depth: int = 8) -> Any:
        if type(value) is dict and depth:
            return {key: resolved(item, depth - 1) for key, item in value.items()}
        if type(value) is str and value.startswith(_ATTACHMENT):
            return attachments.get(value.removeprefix(_ATTACHMENT), value)
        return [resolved(item, depth - 1) for item in value] if type(value) is list and depth else value

    texts = {key: resolved(document.get(key)) for key in ("input", "target", "output")}
    return _part(document | texts, InspectSample, path)


def _part(document: Any, shape: type[_Part], path: Path) -> _Part:
    """Some versions write null for what others leave out."""
    if type(document) is dict:
        document = {key: value for key, value in document.items() if value is not None}
    return shaped(document, shape, path, "Inspect")
