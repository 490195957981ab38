"""The text of a dataset card: what was trained, how the runs compare, and how to load them."""

from collections.abc import Iterable, Mapping
from typing import Any

from hubpub.dataset import layout
from hubpub.dataset.benchmarks.state import ResultState
from hubpub.dataset.examples import image_columns
from hubpub.dataset.lineage import placement
from hubpub.dataset.overview import ChainComparison, settings_of
from hubpub.dataset.records import Index, Reward, RunRecord
from hubpub.metrics import settings as hyperparameters
from hubpub.metrics.groups import short_key
from hubpub.metrics.sketches import MOST_POINTS
from hubpub.privacy.hub_ids import is_hub_id, is_well_formed
from hubpub.privacy.withheld import Withheld
from hubpub.render.benchmark_table import TEXT_COLUMNS, benchmark_caption, benchmark_cells
from hubpub.render.card import Card, listed
from hubpub.render.plots import caption_of
from hubpub.render.templates import render
from hubpub.render.text_tables import markdown_table
from hubpub.run import EVAL, GENERATIONS, TRAIN
from hubpub.runtime.ordering import natural_order
from hubpub.tables import kinds as k
from hubpub.targets.base import Target
from hubpub.wording import SHOWN_NAMES, some

OPEN_RUNS = 25
OPEN_SCORES = 24
LISTED_RUNS = 600
_SETTING_COLUMNS = 4
_RESULTS = (f"{layout.REPORT}results.md", f"{layout.REPORT}benchmarks.md")


def card_text(card: Card, metadata: Mapping[str, Any], index: Index, configs: list[str], target: Target) -> str:
    """`metadata` is the card's, as it will be."""
    runs = sorted(
        index.runs.values(),
        key=lambda run: (natural_order(run.placed.chain_id), run.placed.run_sequence_index, run.run_id),
    )
    own = {run.run_id: settings_of(index, run.run_id) for run in runs}
    settings = dict(zip(own, hyperparameters.aligned(own.values()), strict=True))
    recorded = list(filter(None, own.values()))
    varied = hyperparameters.varied(list(settings.values()))
    columns = varied[:_SETTING_COLUMNS]
    models = _distinct(run.source_model for run in runs)
    methods = _distinct(map(hyperparameters.method, recorded))
    trainers = [hyperparameters.trainer_name(run.format, own[run.run_id]) for run in runs]
    if index.rules.withheld.no_hyperparameters and any(run.format == "trl" for run in runs):
        # Only the settings tell TRL from other trainers that are built on this one.
        trainers.append("transformers Trainer")
    chains = list(placement.main_lines(index.runs))
    comparison = ChainComparison(index)
    lines = [line for plot in comparison.plots for line in plot.lines]
    rows = [_row(run, settings[run.run_id], columns, target) for run in runs[:LISTED_RUNS]]
    shared = hyperparameters.in_common(list(settings.values()))
    kinds = index.schemas.get(GENERATIONS, {})
    return render(
        "dataset_card.md.jinja",
        benchmarks=_benchmarks(index, comparison) if index.evaluations else None,
        title=None
        if card.has_title
        else metadata.get("pretty_name") or (default_title(models, methods) if runs else "Benchmark results"),
        repo_id=target.repo_id,
        revision=target.revision,
        configs=configs,
        patterns=layout.CONFIGS
        | ({GENERATIONS: layout.ALL_GENERATIONS} if any(run.has_shards for run in runs) else {}),
        models=[(model, "/" in model and is_hub_id(model)) for model in models[:SHOWN_NAMES]],
        more_models=len(models[SHOWN_NAMES:]),
        methods=some(methods),
        trainers=some(_distinct(trainers)),
        data=some(_distinct(map(hyperparameters.dataset_name, recorded))),
        checkpoints=list(filter(is_well_formed, listed(metadata.get("models")))),
        totals={name: sum(run.tables[name].rows for run in runs if name in run.tables) for name in layout.TABLES},
        run_count=len(runs),
        chain_count=len(chains),
        figure=target.file_url(layout.COMPARISON if comparison.groups else layout.curves_path(chains[0]))
        if chains
        else None,
        figure_chain=None if comparison.groups or not chains else chains[0],
        caption=caption_of(comparison.plots) if comparison.groups else None,
        is_thinned=any(len(steps) == MOST_POINTS for line in lines for steps, _ in line.chains.values()),
        hidden_groups=len(comparison.groups) - len(comparison.shown),
        setting_columns=[short_key(key, varied) for key in columns],
        more_settings=some(varied[_SETTING_COLUMNS:], 8),
        open_runs=rows[:OPEN_RUNS],
        folded_runs=rows[OPEN_RUNS:],
        has_parents=any(run.placed.parent_run_id for run in runs),
        has_eval=any(EVAL in run.reward for run in runs),
        main_settings={key: hyperparameters.spelt(one) for key, one in hyperparameters.main_settings(shared).items()},
        versions=hyperparameters.versions(shared),
        all_have_settings=all(shared.keys() <= one.keys() for one in settings.values()) and len(recorded) == len(runs),
        examples=next(iter(index.examples.values()), []),
        json_columns=some(name for name, kind in kinds.items() if kind == k.JSON),
        is_recorded=any(run.is_recorded for run in runs),
        image_columns=some(image_columns(kinds)),
        partial_runs=some(run.run_id for run in runs if run.has_partial_evaluation),
        results=next((target.file_url(path) for path in _RESULTS if path in index.files), None),
        report_folder=layout.REPORT,
        has_stages=any(run.placed.step_offset for run in runs),
        live_runs=some(run.run_id for run in runs if run.live),
        has_rules=index.rules.withheld != Withheld(),
        index_name=layout.INDEX,
        has_safe_names=not all(map(layout.is_safe, [*index.runs, *chains])),
    )


def _benchmarks(index: Index, chains: ChainComparison) -> dict[str, Any]:
    results = index.evaluations.values()
    comparison = chains.benchmarks(map(ResultState, results))
    rows = comparison.rows(index.benchmarks)
    # The open table ends with a whole task.
    tasks = {row.task for row in rows[:OPEN_SCORES]}
    tables = ([row for row in rows if (row.task in tasks) == is_open][:LISTED_RUNS] for is_open in (True, False))
    harnesses = (" ".join(filter(None, [one.result.harness, one.result.harness_version])) for one in results)
    return {
        "tables": [markdown_table(benchmark_cells(table), TEXT_COLUMNS) for table in tables if table],
        "more_tasks": len({row.task for row in rows} - tasks),
        "is_cut": len(rows) > LISTED_RUNS,
        "caption": " ".join([*benchmark_caption(rows), *comparison.remarks]),
        "models": len({record.subject for record in results}),
        "tasks": len({record.result.task for record in results}),
        "harnesses": some(_distinct(harnesses)),
        "has_text": any(record.samples and record.samples.with_text for record in results),
    }


def default_title(models: list[str], methods: list[str]) -> str:
    what = f"{' and '.join(methods)} runs" if 0 < len(methods) < 3 else "RL post-training runs"
    return f"{what} of {models[0].rpartition('/')[2]}" if len(models) == 1 else what


def _distinct(names: Iterable[str | None]) -> list[str]:
    return sorted(set(filter(None, names)))


def _row(run: RunRecord, settings: Mapping[str, Any], columns: list[str], target: Target) -> dict[str, Any]:
    first, last = run.steps or (None, None)
    return {
        "run_id": run.run_id,
        "parent": run.placed.parent_run_id,
        "resume_step": run.placed.resume_step,
        "settings": [hyperparameters.spelt(settings[key]) if key in settings else "" for key in columns],
        "steps": "" if first is None else f"{first:,}" if first == last else f"{first:,}–{last:,}",
        "generations": f"{run.tables[GENERATIONS].rows:,}" if GENERATIONS in run.tables else "0",
        "train": _last_and_best(run.reward, TRAIN),
        "eval": _last_and_best(run.reward, EVAL),
        "curve": target.file_url(layout.curves_path(run.placed.chain_id)),
    }


def _last_and_best(rewards: Mapping[str, Reward], mode: str) -> tuple[str, str]:
    if not (reward := rewards.get(mode)):
        return "", ""
    last = "not finite" if reward.last is None else f"{reward.last:.4g}"
    return last, "" if reward.best is None else f"{reward.best:.4g} (step {reward.best_step:,})"
