"""The dataset card: configs and features for `datasets`, and a generated section that describes the runs."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from hubpub.benchmark import BENCHMARK_CONFIGS
from hubpub.dataset import layout
from hubpub.dataset.card_metadata import CardOptions, described
from hubpub.dataset.card_text import card_text
from hubpub.dataset.class_labels import class_labels
from hubpub.dataset.records import Index
from hubpub.errors import InputError
from hubpub.render.card import Card
from hubpub.run import GENERATIONS, METRICS
from hubpub.tables.schema import Schema
from hubpub.targets.base import Target

_NO_RUNS = "hubpub_index"
_DESCRIPTIVE_FIELDS = ("description", "citation", "homepage", "license", "version")


def dataset_card(
    card: Card, index: Index, before: Index, options: CardOptions, target: Target, paths: Iterable[str]
) -> bytes:
    """The card for this index. `paths` are the repo's files."""
    configs, infos = (_owners(card, key, before) for key in ("configs", "dataset_info"))
    if not (index.runs or index.evaluations):
        # With no config, the viewer would load the rules and the index as one table.
        configs = configs or [{"config_name": _NO_RUNS, "data_files": layout.INDEX}]
        return card.updated({"configs": configs, "dataset_info": infos or None}, "This dataset has no runs.")
    schemas = declared_schemas(index)
    if taken := sorted(schemas.keys() & {entry.get("config_name") for entry in configs}):
        raise InputError(f"The card has a config {taken[0]} of its own. Nothing was changed. Give that another name.")
    features = {name: schema.features(class_labels(index, name)) for name, schema in schemas.items()}
    metadata: dict[str, Any] = {
        "configs": _configs(card, {name: _patterns(name, index, paths)[0] for name in schemas}, configs),
        "dataset_info": [
            *(
                {"config_name": name, "features": features[name], **_additions(card, "dataset_info", name)}
                for name in schemas
            ),
            *infos,
        ],
    }
    metadata = described(card, index, before, options) | metadata
    return card.updated(metadata, card_text(card, {**card.metadata, **metadata}, index, list(schemas), target))


def declared_schemas(index: Index) -> dict[str, Schema]:
    """The schema of each config that has files."""
    schemas = {name: Schema(index.schemas[name]) for name in layout.TABLES if name in index.schemas}
    if any(layout.chain_metrics_path(chain_id) in index.files for chain_id in index.chains):
        schemas[layout.CHAIN_METRICS] = schemas[METRICS]
    return schemas | {name: Schema(index.schemas[name]) for name in BENCHMARK_CONFIGS if name in index.schemas}


def misdeclared_configs(metadata: Mapping[str, Any], index: Index, paths: Iterable[str]) -> Iterator[str]:
    """Each way in which a card's configs and features differ from its files. Class labels are optional."""
    configs, infos = (_by_name(metadata.get(key)) for key in ("configs", "dataset_info"))
    ours = declared_schemas(index)
    for name in layout.CONFIGS:
        patterns = _patterns(name, index, paths)
        if name not in ours:
            if name in configs and _is_ours(configs[name], index):
                yield f"it declares config {name}, which has no files"
        elif configs.get(name, {}).get("data_files") not in [[{"split": "train", "path": path}] for path in patterns]:
            yield f"config {name} does not name {patterns[0]} as its train split"
        elif infos.get(name, {}).get("features") not in [
            ours[name].features(labels) for labels in (class_labels(index, name), {})
        ]:
            yield f"the features of {name} are not those of its files"


def _patterns(config: str, index: Index, paths: Iterable[str]) -> list[str | list[str]]:
    """The ways in which a card may name a config's files. A push writes the first."""
    if config != GENERATIONS or not any(run.has_shards for run in index.runs.values()):
        return [layout.CONFIGS[config]]
    # `datasets` refuses a pattern with no match.
    has_single_file = any(run.files(config) and not run.has_shards for run in index.runs.values())
    exact = [layout.CONFIGS[config], layout.ONLY_SHARDS] if has_single_file else [layout.ONLY_SHARDS]
    return [exact] if any(map(layout.is_lookalike, paths)) else [layout.ALL_GENERATIONS, exact]


def _by_name(entries: object) -> dict[str, dict[str, object]]:
    listed = entries if isinstance(entries, list) else [entries]
    return {str(entry.get("config_name")): entry for entry in listed if isinstance(entry, dict)}


def _configs(card: Card, patterns: Mapping[str, str | list[str]], owners: list[dict[str, Any]]) -> list[dict[str, Any]]:
    ours: list[dict[str, Any]] = [
        {"config_name": name, "data_files": [{"split": "train", "path": path}]} for name, path in patterns.items()
    ]
    # `datasets` refuses a card with two defaults.
    if not any(config.get("default") or config.get("config_name") == "default" for config in owners):
        ours[0]["default"] = True
    return [config | _additions(card, "configs", config["config_name"]) for config in ours] + owners


def _additions(card: Card, key: str, name: str) -> dict[str, Any]:
    """The fields that the repo's owner added to one of hubpub's configs, keeping only descriptive ones (`license`)."""
    entry = next((entry for entry in _entries(card, key) if entry.get("config_name") == name), {})
    return {field: value for field, value in entry.items() if field in _DESCRIPTIVE_FIELDS}


def _owners(card: Card, key: str, index: Index) -> list[dict[str, Any]]:
    configs = _by_name(card.metadata.get("configs"))
    return [one for one in _entries(card, key) if not _is_ours(configs.get(str(one.get("config_name")), one), index)]


def _is_ours(config: Mapping[str, Any], index: Index) -> bool:
    """The names of the benchmarks' configs are the owner's to use, until hubpub publishes one."""
    name = config.get("config_name")
    if name in BENCHMARK_CONFIGS:
        return name in index.schemas or layout.CONFIGS[name] in str(config.get("data_files"))
    return name in (*layout.CONFIGS, _NO_RUNS)


def _entries(card: Card, key: str) -> list[dict[str, Any]]:
    value = card.metadata.get(key)
    # For a single config, `push_to_hub` writes a mapping instead of a list, and omits `config_name`.
    entries = [{"config_name": "default", **value}] if isinstance(value, dict) else value
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []
