"""Turn the probes of an architecture into its layout. A rule is kept only if it holds in every probe."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from hubpub.models.layouts.formulas import INDEX, Settings, Unknown
from hubpub.models.layouts.table import ChildGroup, Condition, Node, Size
from scripts.layouts.probing import Probe, Shapes, Traced

_MOST_ALTERNATIVES = 4
_UNKNOWN = object()


class _Site(NamedTuple):
    """One module in one probe."""

    probe: int
    index: int | None
    # A tensor's shape, or the children by name.
    content: Any


class Fitter:
    def __init__(self, probes: Sequence[Probe], settings: Sequence[Settings]) -> None:
        self._settings = settings
        self._value = cache(self._evaluate)
        self._fit = cache(self._fit_size)
        keys = sorted({key for probe in probes for key in probe.trace.read})
        keys = [key for key in keys if len({repr(self._value(key, n, None)) for n in range(len(probes))}) > 1]
        traced = {formula for probe in probes for formula in probe.trace.formulas}
        of_lists = [formula for key in keys for formula in (("len", key), *(("at", key, n) for n in range(4)))]
        labels = ["num_labels"] if any("num_labels" in probe.trace.read for probe in probes) else []
        self._sizes = sorted({*keys, *labels, *traced, *of_lists}, key=lambda one: (len(repr(one)), repr(one)))
        comparisons = sorted({one for probe in probes for one in probe.trace.comparisons}, key=repr)
        self._features = [*(one for key in keys for one in _features_of(key)), *comparisons[:60], ("true", INDEX)]

    def form(self, shapes: Iterable[Shapes]) -> Node:
        return self._node([_Site(number, None, _tree(one)) for number, one in enumerate(shapes)])

    def _node(self, sites: list[_Site]) -> Node:
        tensors = [site for site in sites if isinstance(site.content, tuple)]
        modules = [site for site in sites if isinstance(site.content, dict)]
        numbers = [{int(name) for name in site.content if name.isdigit()} for site in modules]
        has_gaps = any(some != set(range(len(some))) for some in numbers)
        # The same few numbers with gaps are the steps of a Sequential, and as good as names.
        is_stack = any(numbers) and not (has_gaps and all(some == numbers[0] for some in numbers))
        by_presence: dict[tuple[bool, ...], dict[str, Node]] = defaultdict(dict)
        for name in sorted({name for site in modules for name in site.content if not (is_stack and name.isdigit())}):
            inner = [site._replace(content=site.content[name]) for site in modules if name in site.content]
            by_presence[tuple(name in site.content for site in modules)][name] = self._node(inner)
        groups = [
            ChildGroup(
                children, all(there) and not tensors, [] if all(there) else list(self._conditions(modules, there))
            )
            for there, children in by_presence.items()
        ]
        each, count = None, []
        if is_stack:
            members = zip(modules, numbers, strict=True)
            each = self._node([_Site(s.probe, n, s.content[str(n)]) for s, some in members for n in sorted(some)])
            counts = frozenset((site.probe, len(some)) for site, some in zip(modules, numbers, strict=True))
            count = [] if has_gaps else self._fit(counts)
        return Node(bool(tensors), self._shape(tensors), groups, each, count, has_gaps and is_stack)

    def _shape(self, sites: list[_Site]) -> list[Size] | None:
        if len({len(site.content) for site in sites}) != 1:
            return None
        axes = range(len(sites[0].content))
        return [self._fit(frozenset((site.probe, site.content[axis]) for site in sites)) for axis in axes]

    def _fit_size(self, observed: frozenset[tuple[int, int]]) -> Size:
        """The formulas that are right wherever they have a value, and then those for the probes that remain."""
        stages: Size = []
        while observed:
            covers = {formula: self._covered(formula, observed) for formula in self._sizes}
            best = max(covers.values(), key=len, default=frozenset())
            # A size that never changed would fit any setting that happens to equal it.
            if len({size for _, size in best}) < 2:
                break
            fitting = [one for one in covers if covers[one] == best]
            # A list with an entry for each layer only repeats the number of layers.
            fitting = [one for one in fitting if one[0] != "len"] or fitting
            stages.append(list(map(_listed, fitting[:_MOST_ALTERNATIVES])))
            observed -= best
        return stages

    def _covered(self, formula: Traced, observed: frozenset[tuple[int, int]]) -> frozenset[tuple[int, int]]:
        covered = set()
        for probe, size in observed:
            value = self._value(formula, probe, None)
            if type(value) is int and value == size:
                covered.add((probe, size))
            elif value is not None and value is not _UNKNOWN:
                return frozenset()
        return frozenset(covered)

    def _conditions(self, sites: list[_Site], there: tuple[bool, ...]) -> Iterator[Condition]:
        for feature in self._features:
            outcomes: dict[str, bool] = {}
            for site, is_there in zip(sites, there, strict=True):
                value = self._value(feature, site.probe, site.index)
                if not isinstance(value, bool | str | None) or outcomes.setdefault(str(value), is_there) != is_there:
                    break
            else:
                yield Condition(_listed(feature), dict(sorted(outcomes.items())))

    def _evaluate(self, formula: Traced, probe: int, index: int | None) -> Any:
        try:
            return self._settings[probe].evaluate(formula, index)
        except Unknown:
            return _UNKNOWN


def _features_of(key: str) -> list[Traced]:
    of_layer = ("at", key, INDEX)
    by_layer = [of_layer, ("true", of_layer), ("has", key, INDEX), ("<", INDEX, key)]
    return [key, ("true", key), ("unset", key), *by_layer]


def _listed(formula: Traced) -> Any:
    return list(map(_listed, formula)) if isinstance(formula, tuple) else formula


def _tree(shapes: Shapes) -> dict[str, Any]:
    root: dict[str, Any] = {}
    for name, shape in shapes.items():
        *modules, last = name.split(".")
        branch = root
        for module in modules:
            branch = branch.setdefault(module, {})
        branch[last] = shape
    return root
