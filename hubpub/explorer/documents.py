"""The documents of a dataset at one commit, by their paths. A static site has the same ones as files."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property

from hubpub.dataset.benchmarks.state import ResultState
from hubpub.explorer import benchmarks, curves
from hubpub.explorer.catalog import Catalog
from hubpub.explorer.encoding import NO_STEP, Document, encoded
from hubpub.explorer.problems import steps_by_problem
from hubpub.explorer.steps import Section, step_sections
from hubpub.naming import digest
from hubpub.run import UNKNOWN
from hubpub.runtime.scratch import Scratch
from hubpub.targets.blob_reading import content_of

OVERVIEW, BENCHMARKS = "data/overview.json", "data/benchmarks.json"
_KEPT_STEPS = 10
# The key is a run's or a benchmark result's. A result has only step 0.
_OF_RUN = re.compile(r"data/(?P<key>[0-9a-f]{16})/(?P<name>curves|metrics|steps|problems)\.json")
_OF_STEP = re.compile(r"data/(?P<key>[0-9a-f]{16})/(?P<step>-?\d{1,18})(-(?P<part>[0-9a-f]{16}))?\.json")


def run_path(key: str, name: str) -> str:
    return f"data/{key}/{name}.json"


def step_path(key: str, step: int, part: str | None = None) -> str:
    return run_path(key, f"{step}-{part}" if part else str(step))


def is_document(path: str) -> bool:
    return path in (OVERVIEW, BENCHMARKS) or any(pattern.fullmatch(path) for pattern in (_OF_RUN, _OF_STEP))


class Documents:
    def __init__(self, catalog: Catalog, scratch: Scratch) -> None:
        self.catalog, self._scratch = catalog, scratch
        # The most recent last.
        self._steps: dict[tuple[str, int], list[Section]] = {}
        self._problems: dict[str, dict[str | None, list[int]]] = {}
        self._step_lists: dict[str, Document] = {}

    @cached_property
    def overview(self) -> Document:
        return self.catalog.overview()

    @cached_property
    def results(self) -> dict[str, ResultState]:
        return {digest(result_id): state for result_id, state in self.catalog.dataset.result_states().items()}

    def read(self, path: str, query: Mapping[str, str]) -> bytes | None:
        """None if there is no such document. The query narrows one that a static site has whole."""
        if path == BENCHMARKS:
            return encoded(benchmarks.benchmark_list(self.results.values()))
        if step := _OF_STEP.fullmatch(path):
            sections = self._sections(step["key"], int(step["step"]))
            if step["part"]:
                part = next((one.parts[step["part"]] for one in sections if step["part"] in one.parts), None)
                return content_of(part) if part else None
            return encoded({"sections": [one.index for one in sections]}) if sections else None
        if not (run := _OF_RUN.fullmatch(path)) or not (chain := self.catalog.chains.get(run["key"])):
            return None
        if run["name"] == "curves":
            return encoded(curves.main_curves(chain))
        if run["name"] == "metrics":
            return encoded(curves.metric_curves(chain, query.get("metric")))
        if run["name"] == "steps":
            return encoded(self.step_list(run["key"]))
        if run["key"] not in self._problems:
            self._problems = {run["key"]: steps_by_problem(chain, self.catalog.problem)}
        asked = query.get("problem", "")
        return encoded({asked: self._problems[run["key"]].get(asked, [])})

    def step_list(self, key: str) -> Document:
        if key not in self._step_lists:
            modes = defaultdict(list)
            for step, places in self.catalog.chains[key].generations(only_eval=False):
                for place in places:
                    modes[NO_STEP if place.step is None else step].append(place.mode or UNKNOWN)
            self._step_lists[key] = {"steps": [{"step": step, "modes": modes[step]} for step in sorted(modes)]}
        return self._step_lists[key]

    def forget_steps(self, kept: int = 0) -> None:
        """Free the temporary space of all but the most recent."""
        while len(self._steps) > kept:
            for section in self._steps.pop(next(iter(self._steps))):
                for part in section.parts.values():
                    part.discarded()

    def _sections(self, key: str, step: int) -> list[Section]:
        if (sections := self._steps.pop((key, step), None)) is None:
            if chain := self.catalog.chains.get(key):
                sections = list(step_sections(chain, step, self.catalog.problem, self._scratch))
            else:
                result = self.results.get(key)
                sections = (
                    [benchmarks.result_section(result, self._scratch)] if result and result.record.samples else []
                )
        self._steps[key, step] = sections
        self.forget_steps(_KEPT_STEPS)
        return sections
