"""Tell a harness's file by its name or its first bytes, for the modules that cannot ask the harnesses' readers."""

import os
import re
from contextlib import suppress
from datetime import datetime
from itertools import filterfalse
from pathlib import Path

from hubpub.formats import parquet
from hubpub.formats.text import head
from hubpub.sources.folders import files_under, json_object

COMMAND = "`hubpub push-evaluations`"
# lighteval makes a folder of each part of the model's path.
EVALUATION_DEPTH = 16
TIME = r"\d{4}-\d\d-\d\dT\d\d[-:]\d\d[-:]\d\d(?:\.\d+)?"
# Those of lm-eval and lighteval, and Inspect's logs. A search for runs opens no file to tell.
HARNESS_FILE = re.compile(rf"(samples|details)_.+_{TIME}\..+|results_{TIME}\.json|.+\.eval|{TIME}.+_\w{{22}}\.json")
_OF_VERIFIERS = ("metadata.json", "results.jsonl")
_LIGHTEVAL_COLUMNS = ({"doc", "metric", "model_response"}, {"full_prompt", "predictions", "metrics"})


def time_in(path: Path) -> str | None:
    return times[-1] if (times := re.findall(TIME, path.name)) else None


def written_at(path: Path) -> float | None:
    """By the local time in its name."""
    with suppress(ValueError, OverflowError):
        return datetime.strptime((time_in(path) or "")[:19].replace(":", "-"), "%Y-%m-%dT%H-%M-%S").timestamp()
    return None


def holds_samples(path: Path) -> bool:
    """Whether it is lm-eval's samples or lighteval's details, whatever its name."""
    start, is_named_so = head(path), bool(HARNESS_FILE.fullmatch(path.name))
    if start.startswith(parquet.MAGIC):
        return is_named_so or any(map(set(parquet.column_names(path)).issuperset, _LIGHTEVAL_COLUMNS))
    return b'"doc_id":' in start and (is_named_so or b'"filtered_resps":' in start or b'"gen_args_0":' in start)


def holds_only_evaluations(folder: Path) -> bool:
    """A harness's output folder may be named after the checkpoint that it evaluated."""
    names = (Path(file).name for file in files_under(folder, EVALUATION_DEPTH))
    return {bool(HARNESS_FILE.fullmatch(name)) or name in _OF_VERIFIERS for name in names} == {True}


def missing_samples(results: Path) -> list[Path]:
    """lm-eval writes its results first. They have a hash for each task whose samples follow."""
    hashes = json_object(results).get("task_hashes") if (time := time_in(results)) and results.suffix == ".json" else {}
    paths = (results.parent / f"samples_{task}_{time}.jsonl" for task in (hashes if type(hashes) is dict else ()))
    return list(filterfalse(os.path.exists, paths))
