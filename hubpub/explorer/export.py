"""The explorer as a static site: the page, the curves, and as many steps as fit a size."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, zip_longest
from typing import TypeVar

from hubpub.dataset.dataset import Dataset, readable_tables
from hubpub.errors import InputError
from hubpub.explorer.benchmarks import result_section
from hubpub.explorer.catalog import Catalog
from hubpub.explorer.documents import BENCHMARKS, OVERVIEW, Documents, run_path, step_path
from hubpub.explorer.encoding import Document, encoded, saved
from hubpub.explorer.page_files import page_files
from hubpub.explorer.steps import Section, step_sections
from hubpub.flags import SITE_MEGABYTES
from hubpub.metrics.row_modes import is_evaluation
from hubpub.runtime.blob import Blob
from hubpub.runtime.scratch import Scratch
from hubpub.wording import count, size

T = TypeVar("T")
# A Space takes them in one commit.
MOST_FILES = 2000
# At first a step's text gets only this share of the site, so that one large step does not crowd out the others.
_FIRST_SHARE = 0.1
# Each step has to be read to learn that it does not fit.
_MOST_MISFITS = 10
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
        return _SiteBuilder(Documents(catalog, scratch), scratch, megabytes).site()


class _SiteBuilder:
    def __init__(self, documents: Documents, scratch: Scratch, megabytes: int) -> None:
        self._documents, self._scratch, self._megabytes = documents, scratch, megabytes
        self._chains = documents.catalog.chains
        self._files = {path: Blob.of_file(file) for path, file in page_files().items()}
        # The indexes of the sections that are in, by the run's or result's key and the step.
        self._kept: dict[tuple[str, int], list[Document]] = defaultdict(list)
        self._room = 0
        # For each step that was cut to its share, the files that it still lacks.
        self._cut: list[list[tuple[str, Blob]]] = []

    def site(self) -> ExportedSite:
        self._add_curves()
        self._add_metrics(self._room // 4)
        with_samples = [key for key, state in self._documents.results.items() if state.record.samples]
        evaluations = self._steps(are_evaluations=True)
        # In turn, so that neither kind crowds out the other.
        tests = list(_in_turn([[(key, 0) for key in with_samples], evaluations]))
        kept_tests = self._add_steps(tests, are_evaluations=True)
        kept_metrics = self._add_metrics(self._room)
        others = self._steps(are_evaluations=False)
        kept_others = self._add_steps(others, are_evaluations=False)
        counts = {
            "evaluations": (len(kept_tests.intersection(evaluations)), len(evaluations)),
            "benchmark results' problems": (len(kept_tests.difference(evaluations)), len(with_samples)),
            "training steps": (len(kept_others), len(others)),
            "runs' other metrics": (kept_metrics, len(self._chains)),
        }
        lacking = [f"{total - kept:,} of {total:,} {what}" for what, (kept, total) in counts.items() if kept < total]
        lacking += [f"some prompts' text in {count(cut, 'step')}"] if (cut := sum(map(bool, self._cut))) else []
        limit = f"{self._megabytes:,} MB and {MOST_FILES:,} files"
        notes = [f"To stay within {limit}, this site leaves out {'; '.join(lacking)}."] if lacking else []
        self._add_lists(notes)
        return ExportedSite(self._files, notes)

    def _add_curves(self) -> None:
        documents = self._documents
        for path in (BENCHMARKS, *(run_path(key, "curves") for key in self._chains)):
            self._files[path] = self._document(path)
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
            wanted = [one["step"] for one in steps if are_evaluations in map(is_evaluation, one["modes"])]
            return [(key, step) for step in _spread(wanted)]

        return list(_in_turn(map(of_run, self._chains)))

    def _add_steps(self, places: list[tuple[str, int]], *, are_evaluations: bool) -> set[tuple[str, int]]:
        added = set[tuple[str, int]]()
        for tried, (key, step) in enumerate(places):
            if tried - len(added) < _MOST_MISFITS and self._add_step(key, step, are_evaluations):
                added.add((key, step))
        for path, blob in list(_in_turn(self._cut)):
            self._add({path: blob})
        self._cut = [[(path, blob) for path, blob in files if path not in self._files] for files in self._cut]
        return added

    def _add_step(self, key: str, step: int, are_evaluations: bool) -> bool:
        sections: list[Section]
        if run := self._chains.get(key):
            problem = self._documents.catalog.problem
            found = step_sections(
                run, step, problem, self._scratch, lambda mode: is_evaluation(mode) == are_evaluations
            )
            sections = list(found)
        else:
            sections = [result_section(self._documents.results[key], self._scratch)]
        indexes = [one.index for one in sections]
        parts = [(step_path(key, step, name), part) for one in sections for name, part in one.parts.items()]
        totals = accumulate(blob.size for _, blob in parts)
        first = max(1, sum(total <= self._megabytes * 10**6 * _FIRST_SHARE for total in totals))
        listed = _BYTES_PER_STEP + _BYTES_PER_GROUP * sum(len(index["groups"]) for index in indexes)
        if is_added := self._add(dict(parts[:first]), len(encoded(indexes)) + listed):
            self._kept[key, step] += indexes
            self._cut.append(parts[first:])
        return is_added

    def _add_metrics(self, most_bytes: int) -> int:
        """Returns how many runs have them."""
        paths, least_room = [run_path(key, "metrics") for key in self._chains], self._room - most_bytes
        for path in (path for path in paths if path not in self._files):
            if self._room - (blob := self._document(path)).size < least_room or not self._add({path: blob}):
                break
        return len(self._files.keys() & paths)

    def _add(self, files: Mapping[str, Blob], later_bytes: int = 0) -> bool:
        needed = sum(blob.size for blob in files.values()) + later_bytes
        later_files = len(self._kept) + 2 * len(self._chains) + 2
        if needed > self._room or len(self._files) + len(files) + later_files > MOST_FILES:
            return False
        self._room -= needed
        self._files |= files
        return True

    def _add_lists(self, notes: list[str]) -> None:
        problems: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
        for (key, step), indexes in self._kept.items():
            self._write(step_path(key, step), {"sections": indexes})
            for group in (group for index in indexes for group in index["groups"] if group["key"]):
                problems[key][group["key"]].add(step)
        for key in self._chains:
            steps = []
            for one in self._documents.step_list(key)["steps"]:
                modes = [index["mode"] for index in self._kept.get((key, one["step"]), ())]
                left_out = [mode for mode in one["modes"] if mode not in modes]
                steps += [{"step": one["step"], "modes": modes, "leftOut": left_out}] if modes else []
            self._write(run_path(key, "steps"), {"steps": steps})
            found = {problem: sorted(steps) for problem, steps in problems[key].items()}
            self._write(run_path(key, "problems"), found)
        self._write(OVERVIEW, self._documents.overview | {"leftOut": notes})

    def _write(self, path: str, document: Document) -> None:
        self._files[path] = saved(encoded(document), self._scratch)

    def _document(self, path: str) -> Blob:
        return saved(self._documents.read(path, {}) or b"", self._scratch)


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
