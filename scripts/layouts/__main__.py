"""Write hubpub's table of layouts from the installed transformers. Arguments name the model types to do again."""

import inspect
import lzma
import multiprocessing
import re
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, reduce
from typing import Any

import msgspec
import transformers
from transformers import AutoConfig, PreTrainedConfig, PreTrainedModel
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import PrefixChange, WeightRenaming
from transformers.models.auto import modeling_auto

from hubpub.models.layouts import table
from hubpub.models.layouts.formulas import Settings
from hubpub.models.layouts.table import InnerModel, LayoutTable, Rename, TensorLayout
from scripts.layouts import probing
from scripts.layouts.exploring import Explorer
from scripts.layouts.fitting import Fitter
from scripts.layouts.probing import Probe, sections

_TASKS = (
    "IMAGE_TEXT_TO_TEXT",
    "MULTIMODAL_LM",
    "CAUSAL_LM",
    "SEQ_TO_SEQ_CAUSAL_LM",
    "MASKED_LM",
    "SEQUENCE_CLASSIFICATION",
    "TOKEN_CLASSIFICATION",
)
# What a vision-language model's config may name as its tower.
_TOWER = re.compile(r".*_vision(_model)?|pixtral|dinov2")
_PLAIN_RULES = (WeightRenaming, PrefixChange)
_NUMBERED = {"expert", "token_type_embeddings"}
# Buffers that transformers 4 saved, and every version accepts.
_OLD_BUFFERS = [r"rotary_emb\.inv_freq$", r"(^|\.)position_ids$"]


def classes_by_type() -> dict[str, list[str]]:
    """The text and vision-language classes, with the bare models that they hold, by their own model type."""
    mappings = [getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES") for task in _TASKS]
    types = {model_type for mapping in mappings for model_type in mapping} - {*mappings[0], *mappings[1]}
    bare = {
        model_type: names
        for model_type, names in modeling_auto.MODEL_MAPPING_NAMES.items()
        if model_type in types or model_type.endswith("_text") or _TOWER.fullmatch(model_type)
    }
    found: dict[str, list[str]] = {}
    for mapping in (*mappings, bare):
        for name in (name for names in mapping.values() for name in ([names] if isinstance(names, str) else names)):
            try:
                same_type = found.setdefault(getattr(transformers, name).config_class.model_type, [])
            except (AttributeError, ImportError):
                continue
            same_type += [] if name in same_type else [name]
    return found


def layout_of(model_class: type[PreTrainedModel], explorer: Explorer) -> TensorLayout:
    model, base = probing.build(model_class, explorer.base)
    renamed = cache(TensorLayout([], list(_renames(model))).renamed)
    is_plain = all(type(rule) in _PLAIN_RULES for rule in get_model_conversion_mapping(model))
    is_same = set(map(renamed, base.saved)) == set(map(renamed, base.in_memory))
    probes = explorer.probes(model_class, is_converted=not (is_plain and is_same))
    read = sorted({key for probe in probes for key in probe.trace.read})
    aliases: dict[str, list[str]] = {}
    for path, section in sections(model.config):
        for alias, name in section.attribute_map.items():
            aliases.setdefault(path + name, []).append(alias)
    defaults, overridden_by = Settings(explorer.default, aliases, read, {}), _overridden_by(model, probes)
    unset = [key for key in read if _is_unset(defaults, key)]
    fitter = Fitter(probes, [Settings(probe.config, aliases, unset, overridden_by) for probe in probes])
    spelt = {name: renamed(name) for name in {name for probe in probes for name in (*probe.in_memory, *probe.saved)}}
    in_memory = [{spelt[name]: shape for name, shape in probe.in_memory.items()} for probe in probes]
    saved = [{spelt[name]: shape for name, shape in probe.saved.items()} for probe in probes]
    forms = [fitter.form(shapes) for shapes in ([in_memory] if saved == in_memory else [saved, in_memory])]
    ties, tied_layers = _ties(probes, spelt)
    unsaved = {_pattern(renamed(name)) for probe in probes for name in probe.unsaved_buffers}
    head = next((name for name, module in model.named_modules() if module is _output_head(model)), None)
    used = msgspec.json.encode(forms).decode()
    return TensorLayout(
        forms,
        list(_renames(model)),
        model.base_model_prefix,
        ties,
        renamed(f"{head}.weight") if head else "",
        explorer.ties_by_default,
        _is_outer_tie_final(model_class, explorer.base, f"{head}.weight"),
        sorted({*model._keys_to_ignore_on_load_missing, *map(re.escape, model._keys_to_ignore_on_save), *tied_layers}),
        sorted({*model._keys_to_ignore_on_load_unexpected, *unsaved, *_OLD_BUFFERS}),
        list(_parts(model)),
        {key: names for key, names in sorted(aliases.items()) if f'"{key}"' in used},
        [key for key in unset if f'"{key}"' in used],
        {key: names for key, names in sorted(overridden_by.items()) if f'"{key}"' in used},
    )


def _overridden_by(model: PreTrainedModel, probes: list[Probe]) -> dict[str, list[str]]:
    """A config may take older keys, and compute settings from them. Any that its code sets or names may be one."""
    found = {}
    for path, section in sections(model.config):
        source = inspect.getsource(type(section).__post_init__)
        older = set(re.findall(r'kwargs\.(?:pop|get)\(\s*"(\w+)"', source)) - {*vars(section), "num_labels"}
        is_own = type(section).__post_init__ is not PreTrainedConfig.__post_init__
        for assigned, named in re.findall(r'self\.(\w+) = |"(\w+)"', source) if older and is_own else ():
            if (name := assigned or named) in vars(section):
                found[path + name] = sorted(older)
        # It gives some layers another value than the stated one, even if it is not asked to.
        for probe in probes:
            stated = reduce(lambda inner, part: inner.get(part) or {}, path.split(".")[:-1], probe.config)
            found |= {
                path + name: [name] for layer in (stated.get("per_layer_config") or {}).values() for name in layer
            }
    return found


def _is_outer_tie_final(model_class: type[PreTrainedModel], base: dict[str, Any], head: str) -> bool:
    inner = {f"{section}.tie_word_embeddings": True for section in ("text_config", "decoder")}
    with suppress(Exception):
        ties = probing.build(model_class, probing.changed(base, inner | {"tie_word_embeddings": False}))[1].ties
        return not any(head in pair for pair in ties)
    return False


def _is_unset(defaults: Settings, key: str) -> bool:
    try:
        return defaults.evaluate(key) is None
    except Exception:
        return False


def _output_head(model: PreTrainedModel) -> Any:
    try:
        return model.get_output_embeddings()
    except (AttributeError, NotImplementedError):
        return None


def _renames(model: PreTrainedModel) -> Iterator[Rename]:
    # A few models number their modules inside the name, as in `expert_3`.
    for word in sorted(
        {match[1] for name in model.state_dict() if (match := re.search(r"\.(\w+)_0\.", name))} & _NUMBERED
    ):
        yield Rename([""], rf"(?P<g0>\.{word}_(\d+)\.)", rf".{word}.\1.")
    for rule in get_model_conversion_mapping(model):
        if type(rule) in _PLAIN_RULES:
            scope = f"{rule.scope_prefix}." if rule.scope_prefix else ""
            is_scoped = rule.scope_prefix is not None and rule.base_model_prefix
            scopes = [f"{rule.base_model_prefix}.{scope}", scope] if is_scoped else [scope]
            yield Rename(scopes, rule.compiled_sources.pattern, rule.target_patterns[0])


def _ties(probes: list[Probe], spelt: dict[str, str]) -> tuple[list[list[str]], set[str]]:
    """The sets of names that share a tensor, and patterns for those in numbered layers, where the sets vary."""
    groups: list[set[str]] = []
    in_layers: set[str] = set()
    for pair in {tie for probe in probes for tie in probe.ties}:
        names = {spelt[name] for name in pair if name in spelt}
        if any(re.search(r"\.\d+\.", name) for name in names):
            in_layers |= set(map(_pattern, names))
        else:
            joined = names.union(*(group for group in groups if group & names))
            groups = [*(group for group in groups if not group & names), joined]
    return sorted(map(sorted, groups)), in_layers


def _pattern(name: str) -> str:
    return "^" + re.sub(r"(?<=\\\.)\d+(?=\\\.)", r"\\d+", re.escape(name)) + "$"


def _parts(model: PreTrainedModel) -> Iterator[InnerModel]:
    for section, declared in model.config.sub_configs.items():
        config = getattr(model.config, section, None)
        inner = (
            name for name, one in model.named_modules() if isinstance(one, PreTrainedModel) and one.config is config
        )
        if declared is AutoConfig and (prefix := next(inner, None)):
            yield InnerModel(section, config.model_type, prefix)


def layouts_of(job: tuple[str, list[str]]) -> tuple[str, dict[str, bytes]]:
    (model_type, names), started = job, time.process_time()
    explorer, layouts = None, {}
    for name in names:
        try:
            explorer = explorer or Explorer(getattr(transformers, name))
            layouts[name] = msgspec.json.encode(layout_of(getattr(transformers, name), explorer))
        except Exception as error:
            print(f"{name} is left out: {error!r:.150}", flush=True)
    print(f"{model_type}: {len(layouts)} of {len(names)} classes, {time.process_time() - started:.0f} s", flush=True)
    return model_type, layouts


def main(model_types: list[str]) -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    jobs = [job for job in classes_by_type().items() if job[0] in model_types or not model_types]
    probing.prepare()
    with multiprocessing.get_context("fork").Pool(maxtasksperchild=20) as pool:
        made = dict(pool.imap_unordered(layouts_of, jobs))
    layouts = dict(table.load().layouts) if model_types and table.PATH.exists() else {}
    layouts |= {key: {name: msgspec.Raw(one) for name, one in classes.items()} for key, classes in made.items()}
    content = msgspec.json.encode(
        LayoutTable(transformers.__version__, {k: layouts[k] for k in sorted(layouts) if layouts[k]})
    )
    table.PATH.write_bytes(lzma.compress(content))
    print(f"{sum(map(len, layouts.values()))} classes, {table.PATH.stat().st_size:,} bytes")


if __name__ == "__main__":
    main(sys.argv[1:])
