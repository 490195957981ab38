"""The explorer as a static site: the page, the curves, and as many steps as fit a size."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, takewhile, zip_longest
from typing import TypeVar

from hubpub.dataset.dataset import Dataset, readable_tables
from hubpub.errors import InputError
from hubpub.explorer.benchmarks import result_section
from hubpub.explorer.catalog import Catalog, Document
from hubpub.explorer.documents import BENCHMARKS, OVERVIEW, Documents, is_document, run_path, step_path
from hubpub.explorer.page_files import INDEX, page_files
from hubpub.explorer.steps import Section, encoded, step_sections
from hubpub.flags import SITE_MEGABYTES
from hubpub.metrics.row_modes import mode_of_label
from hubpub.run import EVAL
from hubpub.runtime.blob import Blob
from hubpub.runtime.scratch import Scratch
from hubpub.targets.base import Snapshot
from hubpub.targets.plan import Plan
from hubpub.wording import size, some

T = TypeVar("T")
# A Space takes them in one commit.
MOST_FILES = 2000
# Kept free for what is written last: a step's and a group's entries in the lists, and the notes.
_BYTES_PER_STEP, _BYTES_PER_GROUP, _BYTES_FOR_NOTES = 64, 48, 2000


@dataclass(frozen=True)
class ExportedSite:
    files: dict[str, Blob]
    # What it leaves out.
    notes: list[str]


def build_site(
    dataset: Dataset, name: str, scratch: Scratch, megabytes: int = SITE_MEGABYTES, problem: Sequence[str] = ()
) -> ExportedSite:
    catalog = Catalog(dataset, name, problem)
    catalog.check()
    with readable_tables(name):
        return _SiteBuilder(Documents(catalog), scratch, megabytes).site()


def site_plan(snapshot: Snapshot, name: str, files: Mapping[str, Blob], message: str) -> Plan[None]:
    """Replace an earlier export, or the files that a new Space starts with. Nobody else's file is touched."""
    replaced = set(filter(is_document, snapshot.files))
    if OVERVIEW not in snapshot.files:
        is_new_space = INDEX in snapshot.files and b"Welcome to your static Space" in snapshot.read(INDEX)
        replaced = {INDEX, "style.css"} if is_new_space else set()
        if others := sorted(path for path in snapshot.own_files - replaced - {"README.md"} if path[0] != "."):
            raise InputError(f"{name} has {some(others)}, which no export wrote. Nothing was written. Give a new one.")
    return Plan(message, None, files, frozenset(replaced))


class _SiteBuilder:
    def __init__(self, documents: Documents, scratch: Scratch, megabytes: int) -> None:
        self._documents, self._scratch, self._megabytes = documents, scratch, megabytes
        self._chains = documents.catalog.chains
        self._files = {path: Blob.of_file(file) for path, file in page_files().items()}
        # The indexes of the sections that are in, by the run's or result's key and the step.
        self._kept: dict[tuple[str, int], list[Document]] = defaultdict(list)
        self._room = 0

    def site(self) -> ExportedSite:
        self._add_curves()
        with_samples = [key for key, state in self._documents.results.items() if state.record.samples]
        evaluations = self._steps(are_evaluations=True)
        # In turn, so that neither kind crowds out the other.
        tests = list(_in_turn([[(key, 0) for key in with_samples], evaluations]))
        kept_tests = set(takewhile(lambda place: self._add_step(*place, is_evaluation=True), tests))
        kept_metrics = list(takewhile(self._add_metrics, self._chains))
        others = self._steps(are_evaluations=False)
        candidates = others if len(kept_tests) == len(tests) else []
        kept_others = list(takewhile(lambda place: self._add_step(*place, is_evaluation=False), candidates))
        counts = {
            "evaluations": (len(kept_tests.intersection(evaluations)), len(evaluations)),
            "benchmark results' problems": (len(kept_tests.difference(evaluations)), len(with_samples)),
            "training steps": (len(kept_others), len(others)),
            "runs' other metrics": (len(kept_metrics), len(self._chains)),
        }
        lacking = [f"{total - kept:,} of {total:,} {what}" for what, (kept, total) in counts.items() if kept < total]
        limit = f"{self._megabytes:,} MB and {MOST_FILES:,} files"
        notes = [f"To stay within {limit}, this site leaves out {'; '.join(lacking)}."] if lacking else []
        self._add_lists(notes)
        return ExportedSite(self._files, notes)

    def _add_curves(self) -> None:
        documents = self._documents
        for path in (BENCHMARKS, *(run_path(key, "curves") for key in self._chains)):
            self._write(path, documents.read(path, {}) or b"")
        lists = [documents.overview, *map(documents.step_list, self._chains)]
        needed = sum(blob.size for blob in self._files.values()) + sum(2 * len(encoded(one)) for one in lists)
        self._room = self._megabytes * 10**6 - needed - _BYTES_FOR_NOTES
        if self._room < 0:
            raise InputError(
                f"The page and the curves take {size(needed)}, and the site may have {self._megabytes:,} MB. "
                "Give `hubpub explore --export` a larger --size."
            )

    def _steps(self, *, are_evaluations: bool) -> list[tuple[str, int]]:
        """In the order in which they are kept."""

        def of_run(key: str) -> list[tuple[str, int]]:
            steps = self._documents.step_list(key)["steps"]
            wanted = [one["step"] for one in steps if are_evaluations in map(_is_evaluation, one["modes"])]
            return [(key, step) for step in _spread(wanted)]

        return list(_in_turn(map(of_run, self._chains)))

    def _add_step(self, key: str, step: int, *, is_evaluation: bool) -> bool:
        sections: list[Section]
        if run := self._chains.get(key):
            problem = self._documents.catalog.problem
            sections = list(step_sections(run, step, problem, lambda mode: _is_evaluation(mode) == is_evaluation))
        else:
            sections = [result_section(self._documents.results[key])]
        indexes = [one.index for one in sections]
        parts = {step_path(key, step, name): part for one in sections for name, part in one.parts.items()}
        listed = _BYTES_PER_STEP + _BYTES_PER_GROUP * sum(len(index["groups"]) for index in indexes)
        if is_added := self._add(parts, len(encoded(indexes)) + listed):
            self._kept[key, step] += indexes
        return is_added

    def _add_metrics(self, key: str) -> bool:
        path = run_path(key, "metrics")
        return self._add({path: self._documents.read(path, {}) or b""})

    def _add(self, contents: Mapping[str, bytes], later_bytes: int = 0) -> bool:
        needed = sum(map(len, contents.values())) + later_bytes
        later_files = len(self._kept) + 2 * len(self._chains) + 2
        if needed > self._room or len(self._files) + len(contents) + later_files > MOST_FILES:
            return False
        self._room -= needed
        for path, content in contents.items():
            self._write(path, content)
        return True

    def _add_lists(self, notes: list[str]) -> None:
        problems: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
        for (key, step), indexes in self._kept.items():
            self._write(step_path(key, step), encoded({"sections": indexes}))
            for group in (group for index in indexes for group in index["groups"] if group["key"]):
                problems[key][group["key"]].add(step)
        for key in self._chains:
            steps = []
            for one in self._documents.step_list(key)["steps"]:
                modes = [index["mode"] for index in self._kept.get((key, one["step"]), ())]
                left_out = [mode for mode in one["modes"] if mode not in modes]
                steps += [{"step": one["step"], "modes": modes, "leftOut": left_out}] if modes else []
            self._write(run_path(key, "steps"), encoded({"steps": steps}))
            found = {problem: sorted(steps) for problem, steps in problems[key].items()}
            self._write(run_path(key, "problems"), encoded(found))
        self._write(OVERVIEW, encoded(self._documents.overview | {"leftOut": notes}))

    def _write(self, path: str, content: bytes) -> None:
        file = self._scratch.path()
        file.write_bytes(content)
        self._files[path] = Blob.of_file(file, ours=True)


def _is_evaluation(mode: str | None) -> bool:
    return mode_of_label(mode) == EVAL


def _spread(steps: Sequence[int]) -> Iterator[int]:
    """The last, the first, and then the middle of each gap, so that any number of them spans the run."""
    yield from dict.fromkeys([*steps[-1:], *steps[:1]])
    gaps = deque([steps[1:-1]])
    while gaps:
        if gap := gaps.popleft():
            middle = len(gap) // 2
            yield gap[middle]
            gaps += gap[:middle], gap[middle + 1 :]


def _in_turn(lists: Iterable[Sequence[T]]) -> Iterator[T]:
    return filter(None, chain.from_iterable(zip_longest(*lists)))
