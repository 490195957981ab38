"""The dataset card: configs and features for `datasets`, and a generated section that describes the runs."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from hubpub.dataset import layout
from hubpub.dataset.lineage import placement
from hubpub.dataset.records import Index, Reward, RunRecord
from hubpub.dataset.statistics import Statistics
from hubpub.privacy.hub_ids import is_hub_id
from hubpub.render.card import Card
from hubpub.render.templates import render
from hubpub.run import EVAL, GENERATIONS, METRICS, TRAIN
from hubpub.tables.schema import Schema
from hubpub.targets.base import Target
from hubpub.wording import some

OPEN_RUNS = 25
LISTED_RUNS = 600
SHOWN_CURVES = 5
SHOWN_MODELS = 5
_DESCRIPTIVE_FIELDS = ("description", "citation", "homepage", "license", "version")


def dataset_card(
    card: Card, index: Index, configs: Mapping[str, Statistics], target: Target, paths: Iterable[str], *, is_idle: bool
) -> bytes:
    """The card for this index. `paths` are the repo's files, and `is_idle` says that the push changes nothing else."""
    features = {name: one.features for name, one in configs.items()}
    # A card without class labels, as hubpub 0.1 wrote it, is worth a commit of its own only if they mend something.
    if is_idle and not any(one.needs_labels for one in configs.values()):
        plain = {name: one.schema.features({}) for name, one in configs.items()}
        infos = _by_name(card.metadata.get("dataset_info"))
        features = plain if all(infos.get(name, {}).get("features") == plain[name] for name in plain) else features
    metadata: dict[str, Any] = {
        "configs": _configs(card, {name: _patterns(name, index, paths)[0] for name in configs}),
        "dataset_info": [
            *(
                {"config_name": name, "features": features[name], **_additions(card, "dataset_info", name)}
                for name in configs
            ),
            *_owners(card, "dataset_info"),
        ],
    }
    if "tags" not in card.metadata and "hubpub:begin" not in card.body:
        metadata = {"tags": ["reinforcement-learning", "hubpub"], **metadata}
    return card.updated(metadata, _block(card, index, list(configs), target))


def declared_schemas(index: Index) -> dict[str, Schema]:
    """The schema of each config that has files."""
    schemas = {name: Schema(index.schemas[name]) for name in layout.TABLES if name in index.schemas}
    if any(layout.chain_metrics_path(chain_id) in index.files for chain_id in index.chains):
        schemas[layout.CHAIN_METRICS] = schemas[METRICS]
    return schemas


def config_statistics(index: Index) -> dict[str, Statistics]:
    return {name: Statistics(index, name, schema) for name, schema in declared_schemas(index).items()}


def misdeclared_configs(metadata: Mapping[str, Any], index: Index, paths: Iterable[str]) -> Iterator[str]:
    """Each way in which a card's configs and features differ from what a push would write, or hubpub 0.1 wrote."""
    configs, infos = (_by_name(metadata.get(key)) for key in ("configs", "dataset_info"))
    ours = config_statistics(index)
    for name in layout.CONFIGS:
        patterns = _patterns(name, index, paths)
        if name not in ours:
            if name in configs:
                yield f"it declares config {name}, which has no files"
        elif configs.get(name, {}).get("data_files") not in [[{"split": "train", "path": one}] for one in patterns]:
            yield f"config {name} does not name {patterns[0]} as its train split"
        elif infos.get(name, {}).get("features") not in (ours[name].features, ours[name].schema.features({})):
            yield f"the features of {name} are not those of its files"


def _patterns(config: str, index: Index, paths: Iterable[str]) -> list[str | list[str]]:
    """The ways in which a card may name a config's files. A push writes the first."""
    if config != GENERATIONS or not any(run.has_shards for run in index.runs.values()):
        return [layout.CONFIGS[config]]
    # `datasets` refuses a pattern with no match.
    has_single_file = any(run.files(config) and not run.has_shards for run in index.runs.values())
    exact = [layout.CONFIGS[config]] * has_single_file + [layout.ONLY_SHARDS]
    return [exact] if any(map(layout.is_lookalike, paths)) else [layout.ALL_GENERATIONS, exact]


def _by_name(entries: object) -> dict[str, dict[str, object]]:
    listed = entries if isinstance(entries, list) else [entries]
    return {str(entry.get("config_name")): entry for entry in listed if isinstance(entry, dict)}


def _configs(card: Card, patterns: Mapping[str, str | list[str]]) -> list[dict[str, Any]]:
    ours: list[dict[str, Any]] = [
        {"config_name": name, "data_files": [{"split": "train", "path": path}]} for name, path in patterns.items()
    ]
    owners = _owners(card, "configs")
    # `datasets` refuses a card with two defaults.
    if not any(config.get("default") or config.get("config_name") == "default" for config in owners):
        ours[0]["default"] = True
    return [config | _additions(card, "configs", config["config_name"]) for config in ours] + owners


def _additions(card: Card, key: str, name: str) -> dict[str, Any]:
    """The fields that the repo's owner added to one of hubpub's configs, keeping only descriptive ones (`license`)."""
    entry = next((entry for entry in _entries(card, key) if entry.get("config_name") == name), {})
    return {field: value for field, value in entry.items() if field in _DESCRIPTIVE_FIELDS}


def _owners(card: Card, key: str) -> list[dict[str, Any]]:
    return [entry for entry in _entries(card, key) if entry.get("config_name") not in tuple(layout.CONFIGS)]


def _entries(card: Card, key: str) -> list[dict[str, Any]]:
    value = card.metadata.get(key)
    # For a single config, `push_to_hub` writes a mapping instead of a list, and omits `config_name`.
    entries = [{"config_name": "default", **value}] if isinstance(value, dict) else value
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


def _block(card: Card, index: Index, configs: list[str], target: Target) -> str:
    runs = sorted(index.runs.values(), key=lambda run: (run.placed.chain_id, run.placed.run_sequence_index, run.run_id))
    lines = placement.main_lines(index.runs)
    chains = sorted(lines, key=lambda chain_id: -(index.runs[lines[chain_id][-1]].steps or (0, 0))[1])
    models = sorted({run.source_model for run in runs if run.source_model})
    owners_text = card.body.partition("<!-- hubpub:begin")[0]
    return render(
        "dataset_card.md.jinja",
        title=None if re.search(r"^# ", owners_text, re.MULTILINE) else "RL post-training runs",
        repo_id=target.repo_id,
        revision=target.revision,
        configs=configs,
        patterns=layout.CONFIGS
        | ({GENERATIONS: layout.ALL_GENERATIONS} if any(run.has_shards for run in runs) else {}),
        models=[(model, "/" in model and is_hub_id(model)) for model in models[:SHOWN_MODELS]],
        more_models=len(models[SHOWN_MODELS:]),
        totals={name: sum(run.tables[name].rows for run in runs if name in run.tables) for name in layout.TABLES},
        run_count=len(runs),
        chain_count=len(chains),
        open_runs=[_row(run) for run in runs[:OPEN_RUNS]],
        folded_runs=[_row(run) for run in runs[OPEN_RUNS:LISTED_RUNS]],
        has_eval=any(EVAL in run.reward for run in runs),
        curves=[(chain_id, target.file_url(layout.curves_path(chain_id))) for chain_id in chains[:SHOWN_CURVES]],
        live_runs=some(run.run_id for run in runs if run.live),
        index_name=layout.INDEX,
        has_safe_names=not all(map(layout.is_safe, [*index.runs, *chains])),
    )


def _row(run: RunRecord) -> dict[str, Any]:
    first, last = run.steps or (None, None)
    return {
        "run_id": run.run_id,
        "parent": run.placed.parent_run_id,
        "resume_step": run.placed.resume_step,
        "steps": "" if first is None else f"{first:,}" if first == last else f"{first:,}–{last:,}",
        "rows": [f"{run.tables[name].rows:,}" if name in run.tables else "0" for name in (METRICS, GENERATIONS)],
        "train": _last_and_best(run.reward, TRAIN),
        "eval": _last_and_best(run.reward, EVAL),
    }


def _last_and_best(rewards: Mapping[str, Reward], mode: str) -> tuple[str, str]:
    if not (reward := rewards.get(mode)):
        return "", ""
    last = "not finite" if reward.last is None else f"{reward.last:.4g}"
    return last, "" if reward.best is None else f"{reward.best:.4g} (step {reward.best_step:,})"
