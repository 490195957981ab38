"""Choose the configs under which an architecture is probed: each setting that it reads, alone and in random sets."""

import ast
import dataclasses
import inspect
import random
import re
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

from transformers import PreTrainedConfig, PreTrainedModel

from scripts.layouts.probing import Changes, Probe, build, changed, sections

RANDOM_PROBES = 36
_FEW = 4
_COUNT = re.compile(r"(?!.*(size|dim|width|per_tok|_id$|top|rank)).*(layer|depth|block|expert)")
# They decide no tensor's name or shape.
_IDLE = re.compile(
    r"_token_(id|index)$|drop|eps|theta|initializer|dtype|name_or_path|rope_parameters|label|per_layer_c"
)

_LAYER_TYPES = ["conv", "full_attention"]
_INDEXER = {f"indexer_{name}": 4 for name in ("n_heads", "budget", "compress_ratio")}
_INDEXER |= {"indexer_kv_heads": 1, "indexer_head_dim": 256}
# What these models need, and their default configs lack.
_NEEDED: dict[str, Changes] = {
    "aya_vision": {"vision_config.num_attention_heads": 16},
    "chameleon": {"vocabulary_map": {"<image>": 1}},
    "emu3": {"vocabulary_map": {"<image>": 1}},
    "dbrx": {"attn_config.rope_theta": 10000.0},
    "deepseek_ocr2": {"text_config.mlp_layer_types": lambda text: _each_layer(text, ["dense", "sparse"])},
    "lfm2_moe": {"layer_types": lambda config: _each_layer(config, _LAYER_TYPES)},
    "qwen3_omni_moe": {
        "talker_config.text_config.shared_expert_intermediate_size": 8,
        "talker_config.spatial_merge_size": 2,
    },
    "qwen4_exp": {f"text_config.{key}": value for key, value in _INDEXER.items()},
    "qwen4_exp_text": _INDEXER,
}


class Explorer:
    """Probes the classes of one config class. What it learns of the settings from the first serves the others."""

    def __init__(self, first: type[PreTrainedModel]) -> None:
        self._config_class, self._is_converted = first.config_class, True
        default = self._config_class()
        optional = {name: {} for name in default.sub_configs if getattr(default, name, None) is None}
        self.default = default.to_dict()
        self.ties_by_default = any(
            getattr(section, "tie_word_embeddings", False) for section in (default, default.get_text_config())
        )
        self._full = next(
            document
            for extra in (optional, {})
            for document in self._mended(
                self._document(changed(self.default, extra | _NEEDED.get(default.model_type, {})))
            )
            if self._try(first, changed(document, self._fewer(document, "expert"))) or self._try(first, document)
        )
        self.base, size = self._full, None
        for key, value in self._fewer(self._full, "").items():
            probe = self._try(first, document := changed(self.base, {key: value}))
            if probe and (size is None or len(probe.saved) < size):
                self.base, size = document, len(probe.saved)
                self._full = changed(self._full, {key: value}) if "expert" in key else self._full
        self._sections = dict(sections(self._config_class.from_dict(changed(self.base, {}))))
        # The changes that transformers accepts, by key. One may bring others that it needs.
        self._moves: dict[str, list[Changes]] = {}
        self._reshaping: list[Changes] = []
        self._tried: set[tuple[str, str]] = set()

    def probes(self, model_class: type[PreTrainedModel], *, is_converted: bool) -> list[Probe]:
        self._is_converted = is_converted
        base = build(model_class, self.base)[1]
        found = [base, self._try(model_class, self._full)]
        waiting: list[tuple[Changes, Probe]] = [({}, base)]
        for changes in list(self._reshaping):
            if probe := self._try(model_class, changed(self.base, changes)):
                found.append(probe)
                waiting.append((changes, probe))
        for context, parent in waiting:
            for key, value in self._untried(parent):
                for changes in self._with_companions({**context, key: value}, parent):
                    if probe := self._try(model_class, changed(self.base, changes)):
                        self._moves.setdefault(key, []).append(changes)
                        found.append(probe)
                        if probe.in_memory.keys() != parent.in_memory.keys() or probe.trace.read != parent.trace.read:
                            waiting.append((changes, probe))
                            self._reshaping.append(changes)
                        break
        return [probe for probe in (*found, *self._random_probes(model_class)) if probe]

    def _random_probes(self, model_class: type[PreTrainedModel]) -> Iterator[Probe]:
        chance, share, left = random.Random(model_class.__name__), 0.5, RANDOM_PROBES
        for _ in range(3 * RANDOM_PROBES):
            changes: Changes = {}
            for key in sorted(self._moves):
                move = chance.choice(self._moves[key])
                # With no layers, a probe would show nothing of the other settings.
                is_empty = (
                    move[key] in (0, None) and re.search(r"(layers|depth|_config)$", key) and chance.random() < 0.8
                )
                changes |= move if chance.random() < share and not is_empty else {}
            probe = self._try(model_class, changed(self.base, changes))
            share = min(share * 1.15, 0.6) if probe else share * 0.9
            if probe:
                yield probe
                if not (left := left - 1):
                    return

    def _untried(self, parent: Probe) -> Iterator[tuple[str, Any]]:
        for key in sorted(parent.trace.read):
            if _IDLE.search(key) or key.rpartition(".")[0] + "." * ("." in key) not in self._sections:
                continue
            points = sorted(value for name, value in parent.trace.turning_points if name == key)
            is_new = (key, "") not in self._tried
            for value in [*(self._other_values(key) if is_new else ()), *points[:3], *points[-1:]]:
                # A key that is compared with a moving value would have no last turning point.
                is_spent = sum(name == key for name, _ in self._tried) > 9 and type(value) is int
                if (key, repr(value)) not in self._tried and not is_spent:
                    self._tried.add((key, repr(value)))
                    yield key, value
            self._tried.add((key, ""))

    def _other_values(self, key: str) -> list[Any]:
        section, name = self._place(key)
        value, field = vars(section).get(name), _fields(type(section)).get(name)
        if name not in vars(section) and hasattr(type(section), name):
            return []
        kind = str(field.type) if field else "" if name in vars(section) else "int"
        others: list[Any] = [None] if value is not None and ("None" in kind or "Optional" in kind) else []
        if isinstance(value, bool):
            return [*others, not value]
        if isinstance(value, int):
            small = {0, 1, 2} if value <= 2 * _FEW else set()
            return [*others, *sorted({value + 1, value // 4 or 1, *small, value * 2} - {value})]
        if isinstance(value, float):
            return [*others, *({value * 2 or 0.5, 0.0} - {value})]
        words = _words(type(section), name, frozenset(filter(lambda item: isinstance(item, str), _listed(value))))
        if isinstance(value, str):
            return [*others, *(word for word in words if word != value)]
        if isinstance(value, list | tuple) and words:
            return [*others, *(_cycling(name, kinds) for kinds in [*([word] for word in words), words, words[::-1]])]
        if isinstance(value, list | tuple) and all(isinstance(item, int) for item in value):
            flipped = [_cycling(name, [type(value[0])(bit) for bit in bits]) for bits in ((0, 1), (1, 0)) if value]
            doubled = [_cycling(name, [item * 2 for item in value])] if value else []
            return [*others, *flipped, *doubled, [], [0], [1, 2], [*value, *value[-1:]]]
        if value is not None:
            return others
        samples = {"bool": [True, False], "int": [0, 2, 24], "float": [0.5], "list[int]": [[1], [0, 2]], "str": words}
        return [sample for word in samples if word in kind for sample in samples[word]]

    def _with_companions(self, changes: Changes, parent: Probe) -> Iterator[Changes]:
        """The changes alone, then with the values that follow from them, the unset sizes, or another switch."""
        yield changes
        last = [*changes][-1]
        path = last.removesuffix(self._place(last)[1])
        section = self._sections[path]
        fields = {name: field for name, field in _fields(type(section)).items() if not _IDLE.search(name)}
        unset = {name for name, field in fields.items() if field.default is None and "int" in str(field.type)}
        derived = {path + name: None for name in sorted(unset) if type(vars(section).get(name)) is int}
        sizes = {path + name: _FEW for name in sorted(unset) if vars(section).get(name) is None}
        if derived and type(changes[last]) is int:
            yield derived | changes
        if sizes and type(changes[last]) is not int:
            yield sizes | changes
        for name, value in vars(section).items() if type(changes[last]) is bool else ():
            if type(value) is bool and path + name in parent.trace.read:
                yield {path + name: not value} | changes

    def _place(self, key: str) -> tuple[PreTrainedConfig, str]:
        name = key.rpartition(".")[2]
        return self._sections[key.removesuffix(name)], name

    def _document(self, document: dict[str, Any]) -> dict[str, Any]:
        try:
            document = self._config_class.from_dict(document).to_dict()
        except Exception:
            document = self.default
        return _without_layer_overrides(document)

    def _mended(self, document: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """The document, and then with values for what some defaults leave unset although the model needs it."""
        yield document
        unset = {
            path + name: _FEW * 2
            for path, section in sections(self._config_class.from_dict(changed(document, {})))
            for name, field in _fields(type(section)).items()
            if vars(section).get(name, 0) is None and re.match(r"(<class ')?int|.*Optional\[int", str(field.type))
        }
        yield changed(document, {key: 0 if key.endswith("_id") else value for key, value in unset.items()})
        for key in unset:
            yield changed(document, {key: unset[key]})

    @staticmethod
    def _fewer(document: dict[str, Any], word: str, path: str = "") -> Changes:
        """Changes that leave a few layers and experts, the experts first."""
        changes: Changes = {}
        for name, value in document.items():
            if isinstance(value, dict):
                changes |= Explorer._fewer(value, word, f"{path}{name}.")
            elif type(value) is int and value > _FEW and isinstance(name, str) and _COUNT.match(name) and word in name:
                changes[path + name] = 2 if re.search("vision|audio", path) else _FEW
        return dict(sorted(changes.items(), key=lambda item: "expert" not in item[0]))

    def _try(self, model_class: type[PreTrainedModel], document: dict[str, Any]) -> Probe | None:
        try:
            return build(model_class, document, is_converted=self._is_converted)[1]
        except Exception:
            return None


def _each_layer(section: dict[str, Any], kinds: list[str]) -> list[str]:
    return [kinds[number % len(kinds)] for number in range(section["num_hidden_layers"])]


def _without_layer_overrides(document: dict[str, Any]) -> dict[str, Any]:
    """They name layers by number. Where a model has them by default, its config makes them again."""
    return {
        name: _without_layer_overrides(value) if isinstance(value, dict) else value
        for name, value in document.items()
        if name != "per_layer_config"
    }


@dataclasses.dataclass
class _cycling:
    """A list's new value: these items in turn, at whatever length the list then has."""

    name: str
    items: list[Any]

    def __call__(self, section: dict[str, Any]) -> list[Any]:
        return [self.items[number % len(self.items)] for number in range(len(section[self.name] or ()))]


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


@cache
def _fields(config_class: type) -> dict[str, dataclasses.Field]:
    return {field.name: field for field in dataclasses.fields(config_class)}


def _words(config_class: type, name: str, known: frozenset[str]) -> list[str]:
    """The texts that the model's source compares a setting with, or lists beside its known values."""
    words = set(known)
    for subject, texts in _choices(config_class.__module__):
        if not texts.isdisjoint(known) or (len(subject) > 5 and subject in name):
            words |= texts
    return sorted(words)[:10]


@cache
def _choices(config_module: str) -> list[tuple[str, set[str]]]:
    modules = [sys.modules.get(name) for name in (config_module, config_module.replace("configuration_", "modeling_"))]
    choices: dict[str, set[str]] = {}
    for module in filter(None, modules):
        for node in ast.walk(ast.parse(inspect.getsource(module))):
            if isinstance(node, ast.Compare):
                subject = re.sub(r"\[.*", "", ast.unparse(node.left)).rpartition(".")[2]
                items = [leaf for side in node.comparators for leaf in ast.walk(side)]
            elif isinstance(node, ast.Dict | ast.Tuple | ast.Set):
                subject, items = f"#{id(node)}", node.keys if isinstance(node, ast.Dict) else node.elts
            else:
                continue
            texts = {item.value for item in items if isinstance(item, ast.Constant) and isinstance(item.value, str)}
            choices.setdefault(subject, set()).update(texts)
    return [(subject, texts) for subject, texts in choices.items() if len(texts) <= 10]
