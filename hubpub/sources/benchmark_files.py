"""Keep harnesses' files out of runs, as their samples are a benchmark's text, and name the command that takes them."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats import parquet
from hubpub.formats.table_files import parquet_columns
from hubpub.formats.text import head
from hubpub.sources.walk import walk
from hubpub.wording import some

COMMAND = "`hubpub push-evaluations`"
# lighteval makes a folder of each part of the model's path.
EVALUATION_DEPTH = 16
_TIME = r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d"
# Those of lm-eval and lighteval, and Inspect's logs. A search for runs opens no file to tell.
HARNESS_FILE = re.compile(
    rf"(results|samples_.+|details_.+)_{_TIME}.*|.+_{_TIME}\.\d+\.json|.+\.eval|{_TIME}.+_\w{{22}}\.json"
)
_SAYS_EVALUATION = re.compile("eval|bench|result|harness|score|inspect|logs", re.I)
_LIGHTEVAL_COLUMNS = ({"doc", "metric", "model_response"}, {"full_prompt", "predictions", "metrics"})


def holds_samples(path: Path) -> bool:
    """Whether it is lm-eval's samples or lighteval's details, whatever its name."""
    start, is_named_so = head(path), bool(HARNESS_FILE.fullmatch(path.name))
    if start.startswith(parquet.MAGIC):
        return is_named_so or any(map(set(parquet_columns(path)).issuperset, _LIGHTEVAL_COLUMNS))
    return b'"doc_id":' in start and (is_named_so or b'"filtered_resps":' in start or b'"gen_args_0":' in start)


@dataclass
class SeenEvaluations:
    """The harnesses' files that a search for runs came across."""

    # Whether the file is published as an evaluation anyway, as by another table of a config.
    is_covered: Callable[[Path], bool] = lambda _: False
    left_out: set[Path] = field(default_factory=set)
    # verifiers' results, which are runs too.
    taken: set[Path] = field(default_factory=set)

    def look(self, files: Iterable[Path], skipped_folders: Iterable[Path]) -> None:
        """Of the folders that the search does not enter, only those with a telling name are listed."""
        self.left_out.update(path for path in files if HARNESS_FILE.fullmatch(path.name))
        for folder in skipped_folders:
            with suppress(InputError):
                for visit in walk(folder, EVALUATION_DEPTH) if _SAYS_EVALUATION.search(folder.name) else ():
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
