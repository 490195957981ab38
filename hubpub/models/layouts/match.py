"""Match a model's tensors to the layout of its architecture, under any names that transformers loads."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from hubpub.models.layouts import table
from hubpub.models.layouts.compare import Differences, Shape, compare
from hubpub.models.layouts.formulas import Settings
from hubpub.models.layouts.table import Node, TensorLayout

Config = Mapping[str, Any]
_LAYER = re.compile(r"\blayers\.([0-9]{1,9})\.")


@dataclass(frozen=True)
class LayoutMatch:
    architecture: str
    # Foreign and misshapen tensors have their stored names.
    differences: Differences
    # True if the head is tied, and the file has both it and its embedding.
    repeats_head: bool
    # The sections of the config that name an inner model which the table lacks.
    unknown_parts: list[str]


def architectures(config: Config) -> list[str]:
    """The class that the config names or, if it names none, each of its model type. Empty if the table lacks it."""
    known, named = table.load().layouts.get(str(config.get("model_type")), {}), config.get("architectures")
    if not (isinstance(named, list) and named):
        return list(known)
    # FSDP2 renames the class that it wraps, and verl saves that name.
    return [name] if (name := str(named[0]).removeprefix("FSDP")) in known else []


def best_match(
    config: Config, names: Iterable[str], shapes: Mapping[str, Shape], is_extra: Callable[[str], bool]
) -> LayoutMatch:
    """The nearest of the architectures `names`. `is_extra` tells the tensors that need no place in it."""
    return min((_match(config, name, shapes, is_extra) for name in names), key=lambda match: len(match.differences))


def _match(
    config: Config, architecture: str, shapes: Mapping[str, Shape], is_extra: Callable[[str], bool]
) -> LayoutMatch:
    layout = table.load().layout(config["model_type"], architecture)
    stored_names = _by_loaded_name(layout, shapes)
    loaded = {name: shapes[stored] for name, stored in stored_names.items()}
    ties_head = any(layout.head in tie for tie in layout.ties) and _says_tied(config, layout)
    for tie in layout.ties:
        names = [name for name in tie if ties_head or name != layout.head]
        if not loaded.keys().isdisjoint(names):
            # A tied head takes the embedding's shape, whatever the config says of its own.
            loaded = dict.fromkeys(names) | loaded | ({layout.head: None} if layout.head in names else {})
    settings = Settings(config, layout.aliases, layout.unset, layout.overridden_by)
    found = min((compare(form, loaded, settings) for form in layout.forms), key=len)
    unknown_parts = []
    for section, model_type, prefix in layout.parts:
        inner = config.get(section)
        if isinstance(inner, dict) and inner.get("model_type", model_type) != model_type:
            found = found.without(re.compile(rf"{re.escape(prefix)}\.").match)
            below = {name.removeprefix(f"{prefix}."): loaded[name] for name in loaded if name.startswith(f"{prefix}.")}
            if classes := architectures({"model_type": inner["model_type"]}):
                found.include(best_match(inner, classes, below, lambda _: False).differences, prefix)
            else:
                unknown_parts.append(section)

    def is_foreign(name: str) -> bool:
        is_expected = any(re.search(pattern, name) for pattern in layout.may_hold)
        return name in stored_names and not (
            is_expected or is_extra(stored_names[name]) or _predicts_ahead(name, config)
        )

    differences = Differences(
        [name for name in found.missing if not any(re.search(pattern, name) for pattern in layout.may_lack)],
        [stored_names[name] for name in filter(is_foreign, found.foreign)],
        {stored_names[name]: shape for name, shape in found.misshapen.items()},
    )
    # Of two spellings of one name, a loader takes only one.
    differences.foreign += sorted(name for name in shapes.keys() - stored_names.values() if not is_extra(name))
    repeats_head = ties_head and any(layout.head in tie and len(stored_names.keys() & tie) > 1 for tie in layout.ties)
    return LayoutMatch(architecture, differences, repeats_head, unknown_parts)


def _by_loaded_name(layout: TensorLayout, stored_names: Iterable[str]) -> dict[str, str]:
    top = {name: child for form in layout.forms for name, child in _children(form).items()}
    inside_base = _children(top.get(layout.base_prefix, Node())).keys() - top.keys()
    renamed = {layout.renamed(name): name for name in stored_names}
    return {
        f"{layout.base_prefix}.{name}" if name.partition(".")[0] in inside_base else name: stored
        for name, stored in renamed.items()
    }


def _children(node: Node) -> dict[str, Node]:
    return {name: child for group in node.groups for name, child in group.children.items()}


def _sections_of_text(config: Config) -> list[Config]:
    return [part for part in (config, config.get("decoder"), config.get("text_config")) if isinstance(part, Mapping)]


def stated_ties(config: Config) -> list[bool]:
    """Each `tie_word_embeddings` that the config has. Versions of transformers differ in where they save it."""
    return [part["tie_word_embeddings"] is True for part in _sections_of_text(config) if "tie_word_embeddings" in part]


def _says_tied(config: Config, layout: TensorLayout) -> bool:
    if "tie_word_embeddings" not in config:
        return layout.ties_head_by_default or any(stated_ties(config))
    # transformers 4 went by the text model's setting.
    is_final = layout.is_outer_tie_final and not str(config.get("transformers_version")).startswith("4.")
    return any(stated_ties(config)[: 1 if is_final else None])


def _predicts_ahead(name: str, config: Config) -> bool:
    """Whether the tensor is of the layers for multi-token prediction, which only inference servers load."""
    text, layer = _sections_of_text(config)[-1], _LAYER.search(name)
    first, more = text.get("num_hidden_layers"), text.get("num_nextn_predict_layers")
    return layer is not None and type(first) is int and type(more) is int and first <= int(layer[1]) < first + more
