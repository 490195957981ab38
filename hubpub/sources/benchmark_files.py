"""Keep harnesses' files out of runs, as their samples are a benchmark's text, and name the command that takes them."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import filterfalse
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats import parquet
from hubpub.formats.table_files import parquet_columns
from hubpub.formats.text import head
from hubpub.sources.folders import files_under, json_object
from hubpub.sources.result_files import TIME, time_in
from hubpub.sources.walk import walk
from hubpub.wording import some

COMMAND = "`hubpub push-evaluations`"
# lighteval makes a folder of each part of the model's path.
EVALUATION_DEPTH = 16
# Those of lm-eval and lighteval, and Inspect's logs. A search for runs opens no file to tell.
HARNESS_FILE = re.compile(rf"(samples|details)_.+_{TIME}\..+|results_{TIME}\.json|.+\.eval|{TIME}.+_\w{{22}}\.json")
_OF_VERIFIERS = ("metadata.json", "results.jsonl")
_SAYS_EVALUATION = re.compile("eval|bench|harness|inspect|^(results|details|logs)$", re.I)
_LIGHTEVAL_COLUMNS = ({"doc", "metric", "model_response"}, {"full_prompt", "predictions", "metrics"})


def holds_samples(path: Path) -> bool:
    """Whether it is lm-eval's samples or lighteval's details, whatever its name."""
    start, is_named_so = head(path), bool(HARNESS_FILE.fullmatch(path.name))
    if start.startswith(parquet.MAGIC):
        return is_named_so or any(map(set(parquet_columns(path)).issuperset, _LIGHTEVAL_COLUMNS))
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


@dataclass
class SeenEvaluations:
    """The harnesses' files that a search for runs came across."""

    # Whether the file is published as an evaluation anyway, as by another table of a config.
    is_covered: Callable[[Path], bool] = lambda _: False
    left_out: set[Path] = field(default_factory=set)
    # verifiers' results, which are runs too.
    taken: set[Path] = field(default_factory=set)

    def look(self, files: Iterable[Path], skipped_folders: Iterable[Path]) -> None:
        """Of the folders that the search does not enter, only those with a telling name, or in one, are listed."""
        self.left_out.update(path for path in files if HARNESS_FILE.fullmatch(path.name))
        for folder in (folder for folder in skipped_folders if any(map(_SAYS_EVALUATION.search, folder.parts[-2:]))):
            with suppress(InputError):
                for visit in walk(folder, EVALUATION_DEPTH):
                    self.look(visit.files, ())

    @property
    def notes(self) -> Iterator[str]:
        if folders := sorted({path.parent for path in self.left_out if not self.is_covered(path)}):
            yield f"Benchmark results are left out of runs: {some(folders, 3)}. Publish them with {COMMAND}."
        if folders := sorted(path.parent for path in self.taken):
            yield (
                f"Evaluations by verifiers are published as generations, with their text: {some(folders, 3)}. "
                f"For their scores under the model's name, use {COMMAND}."
            )
