"""Build an architecture on the meta device under many configs, and record its tensors under each."""

import copy
import gc
import operator
import re
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.core_model_loading import Transpose, revert_weight_conversion
from transformers.initialization import no_init_weights

Changes = dict[str, Any]
# A formula with tuples for lists, so that it can be hashed.
Traced = Any
Shapes = dict[str, tuple[int, ...]]
_SECONDS = 20
_LONGEST_FORMULA = 220
_PATH = "_hubpub_path"


@dataclass
class Trace:
    """What the constructors did with the config."""

    read: set[str] = field(default_factory=set)
    formulas: set[Traced] = field(default_factory=set)
    comparisons: set[Traced] = field(default_factory=set)
    # Values of a key that may take another branch.
    turning_points: set[tuple[str, int]] = field(default_factory=set)


@dataclass
class Probe:
    # As config.json would have it.
    config: dict[str, Any]
    in_memory: Shapes
    saved: Shapes
    ties: set[tuple[str, str]]
    unsaved_buffers: set[str]
    trace: Trace


_trace = Trace()


class Symbol(int):
    """A number from the config, which remembers the arithmetic that was done with it."""

    formula: Traced

    def __new__(cls, value: int, formula: Traced) -> "Symbol":
        symbol = super().__new__(cls, value)
        symbol.formula = formula
        return symbol

    def __deepcopy__(self, _: object) -> "Symbol":
        return self

    def __bool__(self) -> bool:
        if isinstance(self.formula, str):
            _trace.turning_points.add((self.formula, 0))
        return int(self) != 0

    __hash__ = int.__hash__


def _arithmetic(sign: str, operate: Callable[[Any, Any], Any], is_reflected: bool) -> Callable[[Any, Any], Any]:
    def method(self: Symbol, other: Any) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        pair = (other, self) if is_reflected else (self, other)
        value = operate(*(int(one) if isinstance(one, int) else one for one in pair))
        if isinstance(value, float):
            return value
        formula = (sign, *(one.formula if isinstance(one, Symbol) else int(one) for one in pair))
        if len(repr(formula)) > _LONGEST_FORMULA:
            return value
        if sign == "%" and is_reflected and isinstance(self.formula, str):
            _trace.turning_points |= {(self.formula, 1), (self.formula, 2), (self.formula, 3)}
        _trace.formulas.add(formula)
        return Symbol(value, formula)

    return method


def _comparison(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], Any]:
    def method(self: Symbol, other: Any) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        if isinstance(other, int):
            for one, two in ((self, other), (other, self)):
                if isinstance(getattr(one, "formula", None), str):
                    _trace.turning_points.add((one.formula, int(two)))
                elif isinstance(one, Symbol) and one.formula[0] == "//" and isinstance(one.formula[1], str):
                    _trace.turning_points.add((one.formula[1], 1))
            left, right = self.formula, other.formula if isinstance(other, Symbol) else int(other)
            _trace.comparisons |= {("==", left, right), ("<", left, right), ("<", right, left)}
        return compare(int(self), int(other) if isinstance(other, int) else other)

    return method


for _sign, _name in {"+": "add", "-": "sub", "*": "mul", "//": "floordiv", "%": "mod"}.items():
    setattr(Symbol, f"__{_name}__", _arithmetic(_sign, getattr(operator, _name), False))
    setattr(Symbol, f"__r{_name}__", _arithmetic(_sign, getattr(operator, _name), True))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Symbol, f"__{_name}__", _comparison(getattr(operator, _name)))


def sections(config: PreTrainedConfig, path: str = "") -> Iterator[tuple[str, PreTrainedConfig]]:
    """The config and those inside it, each with the start of its dotted keys."""
    yield path, config
    for name, value in list(vars(config).items()):
        if isinstance(value, PreTrainedConfig):
            yield from sections(value, f"{path}{name}.")


def _with_symbols(config: PreTrainedConfig) -> None:
    for path, section in list(sections(config)):
        values = vars(section)
        for name, value in values.items():
            if type(value) is int:
                values[name] = Symbol(value, path + name)
            elif type(value) in (list, tuple) and all(type(item) is int for item in value):
                values[name] = type(value)(Symbol(item, ("at", path + name, n)) for n, item in enumerate(value))
        values[_PATH] = path


@contextmanager
def _tracing() -> Iterator[Trace]:
    global _trace
    _trace, plain = Trace(), PreTrainedConfig.__getattribute__

    def recording(self: PreTrainedConfig, name: str) -> Any:
        if name[0] != "_" and (path := object.__getattribute__(self, "__dict__").get(_PATH)) is not None:
            _trace.read.add(path + type(self).attribute_map.get(name, name))
        return plain(self, name)

    def give_up(*_: object) -> None:
        raise TimeoutError

    PreTrainedConfig.__getattribute__ = recording
    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS)
    try:
        yield _trace
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        PreTrainedConfig.__getattribute__ = plain
        _trace = Trace()


def changed(document: dict[str, Any], changes: Changes) -> dict[str, Any]:
    """A copy with other values. A list that had an entry for each layer keeps one for each."""
    document = copy.deepcopy(document)
    for key, value in sorted(changes.items(), key=lambda item: callable(item[1])):
        *path, name = key.split(".")
        section = document
        for part in path:
            section = section and section.get(part)
        if not section:
            continue
        old = section.get(name)
        section[name] = value(section) if callable(value) else value
        if type(old) is type(value) is int and old > 1 and re.search("layer|depth|block", name):
            for other, items in section.items():
                if isinstance(items, list) and len(items) == old and value < 200:
                    kinds = list({repr(item): item for item in items}.values())
                    section[other] = [kinds[number % len(kinds)] for number in range(value)]
    return document


def build(
    model_class: type[PreTrainedModel], document: dict[str, Any], *, is_converted: bool = True
) -> tuple[PreTrainedModel, Probe]:
    """Raises whatever transformers raises for a config that it does not accept.

    `is_converted=False` saves half the time, for a model whose saved names differ by plain renames at most.
    """
    config = model_class.config_class(**copy.deepcopy(document))
    stated = config.to_dict()
    _with_symbols(config)
    with _tracing() as trace, torch.device("meta"), no_init_weights():
        model = model_class(config)
    tensors = model.state_dict(keep_vars=True)
    ties, first_names = set(model.all_tied_weights_keys.items()), {}
    for name, tensor in tensors.items():
        if first_names.setdefault(id(tensor), name) != name:
            ties.add((name, first_names[id(tensor)]))
    in_memory, saved = (
        {name: tuple(tensor.shape) for name, tensor in form.items()}
        for form in (tensors, revert_weight_conversion(model, tensors) if is_converted else tensors)
    )
    unsaved = {name for name, _ in model.named_buffers() if name not in tensors}
    return model, Probe(stated, in_memory, saved, ties, unsaved, trace)


def prepare() -> None:
    """Adapt transformers to the probing."""
    # Tensors have no values on the meta device.
    PreTrainedModel.init_weights = lambda _: None
    # A tensor that loads either way round is saved as it is in memory. The other way is a sound form too.
    Transpose.check_dims = property(lambda _: False, lambda *_: None)
    # transformers compiles a pattern for each tensor's name.
    re._MAXCACHE = 10**6
    gc.freeze()
    gc.set_threshold(50_000)
