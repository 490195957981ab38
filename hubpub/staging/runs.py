"""Stage a whole run: both tables, and what its rows say about its lineage."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from hubpub.errors import InputError
from hubpub.formats.jsonl import TOO_DEEP, is_too_deep
from hubpub.formats.text import first_line, object_or_empty, readable
from hubpub.metrics import reward_state, step_guard
from hubpub.metrics.modes import is_training
from hubpub.metrics.names import assign_roles, training_curves
from hubpub.naming import digest, path_mark
from hubpub.privacy import hyperparameters, local_paths
from hubpub.privacy.drops import Drop, united
from hubpub.privacy.hub_ids import model_name
from hubpub.privacy.screen import Screen
from hubpub.privacy.withheld import Withheld
from hubpub.run import GENERATIONS, METRICS, MODE, STEP, JsonLines, Lineage, Log, Reading, Row, Run, Source
from hubpub.runtime import progress
from hubpub.runtime.scratch import Scratch
from hubpub.staging.attempts import Stint
from hubpub.staging.images import without_lost_columns
from hubpub.staging.logs import Staged, stage_logs
from hubpub.staging.metrics import MetricsStager, SkippableChunks
from hubpub.staging.rules import KEPT_PREFIX, Rules
from hubpub.staging.secrets import Policy, Redactor
from hubpub.staging.segments import Cursor, Segments
from hubpub.staging.summaries import publishable_summary
from hubpub.tables.batch import json_text
from hubpub.tables.kinds import Kinds
from hubpub.tables.parts import Table
from hubpub.tables.schema import LINEAGE
from hubpub.version import __version__
from hubpub.wording import count, some

_MOST_LINEAGES = 100


class Published(NamedTuple):
    """The generations that an earlier pass published, as far as is needed to go on from them."""

    run_id: str
    cursor: Cursor
    kinds: Kinds


@dataclass(frozen=True)
class StagedRun:
    # The run, with its lineage completed from the rows, and its documents as they will be published.
    run: Run
    # Only tables that have rows.
    tables: Mapping[str, Table]
    lineage_in_rows: Lineage
    masked: Mapping[str, int]
    # None if a later pass cannot go on from this reading.
    cursor: Cursor | None
    # If set, the generations in `tables` are only those that these lack, or that were rewritten.
    # Without a `cursor` they cannot be used, and the run must be read whole.
    continues: Published | None
    # The drops that took something from the tables.
    dropped: list[Drop]
    # It knows the names of all that the repo's rules changed.
    screen: Screen
    metrics_only: bool
    # The order in which the generations were logged.
    stints: Sequence[Stint]
    # The trainer's settings as it recorded them, secrets included. Only their fingerprints are published.
    logged_settings: Row
    skippable_chunks: SkippableChunks
    # The columns in which the generations name images, found or not.
    image_columns: frozenset[str]


def stage_run(
    source: Source,
    reading: Reading,
    secrets: Policy,
    scratch: Scratch,
    find_published: Callable[[str | None], Published | None] = lambda _: None,
    find_chunk: Callable[[str | None, str], Table | None] = lambda *_: None,
    *,
    withheld: Withheld,
) -> StagedRun:
    """Stage the run. Skip the generations that `find_published` knows, and the metrics that `find_chunk` has.

    Both are given any id that its files state.
    """
    # A file may be deleted between the search and the reading.
    with readable(source.path):
        reading.parsed.clear()
        reading.roots, reading.awaited, reading.lost_images = source.roots, {}, Counter()
        run = source.read(reading)
    if withheld.metrics_only:
        run = replace(run, generations=[], generations_setting=None, derived={})
    screen = Screen(withheld.dropped)
    logs = {name: found for name, found in ((METRICS, run.metrics), (GENERATIONS, run.generations)) if found}
    flags = reading.skip_bad_lines, reading.step_column, reading.reward_column, *reading.reward_weights.items()
    options = digest(__version__, source.format, secrets, withheld.dropped, *flags)
    published, segments, skippable = None, Segments(), SkippableChunks()

    def stage(name: str, rules: Rules) -> Staged:
        nonlocal segments, skippable
        with progress.task(f"Reading {source.name}: {name}", _size(logs[name])) as advance:
            if name != GENERATIONS:
                find = partial(find_chunk, _likely_id(run, logs[name], []))
                new, skippable = MetricsStager(reading, secrets, scratch, options, find).stage(
                    logs[name], rules, advance
                )
                return new
            reading.lost_images.clear()
            segments = Segments.of(run, reading, published and published.cursor)
            new = stage_logs(logs[name], rules, reading, secrets, scratch, advance, segments)
            return _after(published, new) if published and segments.has_skipped else new

    first_rules = {name: Rules(name == METRICS, reading.step_column, reading.reward_column, screen) for name in logs}
    staged: dict[str, Staged] = {}
    for name, rules in first_rules.items():
        if name == GENERATIONS and (found := find_published(_likely_id(run, logs[name], list(staged.values())))):
            published = found if found.cursor.options == options else None
        staged[name] = stage(name, rules)
    # A second reading leaves out the rows and fields from which the first one learnt the lineage.
    first_reading = staged.get(GENERATIONS)
    in_rows, inherited, varying = _sort_out_lineage(list(staged.values()), run.lineage)
    first_run_id = in_rows.run_id if "run_id" in varying else None
    for name, rules in first_rules.items():
        # Read the log again if the rules must change. That is rare, so it costs less than scanning every log first.
        if staged[name].text_with_widened_integers or (staged[name].lineages and (inherited or varying)):
            learnt = replace(
                rules, as_text=staged[name].text_with_widened_integers, inherited_runs=inherited, kept_lineage=varying
            )
            staged[name] = stage(name, replace(learnt, first_run_id=first_run_id))
    continues, cursor = published if segments.has_skipped else None, None
    if first_reading:
        lineage_rules = digest(sorted(inherited), sorted(varying), first_run_id)
        if not continues or continues.cursor.rules == lineage_rules:
            cursor = _cursor(segments, first_reading, staged[GENERATIONS], options, lineage_rules)
    if left_out := sum(table.inherited_rows for table in staged.values()):
        reading.note(
            f"{source.name}: {count(left_out, 'row')} inherited from {some(sorted(inherited))} left out. "
            "Push that run too to publish them."
        )
    for name in sorted(varying):
        reading.note(f"{source.name}: the rows' {name} is not one value for the run; see {KEPT_PREFIX}{name}.")

    reading.parsed.clear()
    if run.generations_setting and not run.generations and _has_rewards(staged.get(METRICS)):
        reading.note(f"{source.name} logged no generations. {run.generations_setting}.")

    redactor = Redactor(secrets, sum((table.masked for table in staged.values()), Counter()))
    in_rows = _cleaned(redactor, f"{source.path}, lineage fields of the rows", in_rows)
    tables = {name: table.table for name, table in staged.items() if table.parts}
    if GENERATIONS in tables:
        tables[GENERATIONS] = without_lost_columns(tables[GENERATIONS], source.name, reading, scratch)
    dropped = united(screen.used_drops)
    settings, stints = hyperparameters.flattened(run.hyperparameters), staged.get(GENERATIONS, Staged()).stints
    if METRICS in tables and not reading.step_column:
        step_guard.check_run(source.path, _trained_steps(tables[METRICS]), settings, run)
    run = _clean_facts(replace(run, hyperparameters=settings), in_rows, source, redactor, screen)
    run = replace(
        run,
        summary=publishable_summary(run.summary, withheld, screen),
        derived=withheld.derived(run.derived, screen),
        hyperparameters=withheld.settings(run.hyperparameters, screen),
    )
    masked, metrics_only = redactor.masked, withheld.metrics_only
    facts = stints, settings, skippable, frozenset(reading.lost_images)
    return StagedRun(run, tables, in_rows, masked, cursor, continues, dropped, screen, metrics_only, *facts)


def _after(published: Published, new: Staged) -> Staged:
    """The new rows, with what the published rows showed about kinds, lineage and secrets."""
    cursor = published.cursor
    both = Staged(
        [], dict(published.kinds), dict.fromkeys(cursor.lineages), cursor.last_lineage, Counter(cursor.masked)
    )
    both.add(new)
    return both


def _cursor(segments: Segments, first: Staged, last: Staged, options: str, rules: str) -> Cursor | None:
    cursor = segments.cursor(step for part in last.parts for step in part.values(STEP))
    if not cursor or last.strays or len(first.lineages) > _MOST_LINEAGES:
        return None
    if local_paths.shortened(facts := list(map(json.loads, first.lineages))) != facts:
        return None
    masked = dict(sorted(last.masked.items()))
    return Cursor(options, rules, cursor.prefixes, cursor.steps, list(first.lineages), first.last_lineage, masked)


def _trained_steps(metrics: Table) -> Iterator[int]:
    curves = training_curves(metrics.kinds)
    for part in metrics.parts:
        rows = part.read([STEP, MODE, *curves])
        for name in curves.intersection(rows.column_names):
            having = rows.filter(rows[name].is_valid())
            pairs = zip(having[STEP].to_pylist(), having[MODE].to_pylist(), strict=True)
            yield from (step for step, mode in pairs if step is not None and is_training(mode))


def _has_rewards(metrics: Staged | None) -> bool:
    return metrics is not None and any(role.kind == "total" for role in assign_roles(metrics.kinds).values())


def _likely_id(run: Run, logs: Sequence[Log], metrics: Sequence[Staged]) -> str | None:
    """The run id that the files state, as far as can be told before these logs are read."""
    if stated := run.lineage.run_id or _sort_out_lineage(metrics, run.lineage)[0].run_id:
        return stated
    first = logs[0]
    logged = object_or_empty(first_line(first.path)).get("run_id") if isinstance(first, JsonLines) else None
    return None if logged is None else str(logged)


def _size(logs: Sequence[Log]) -> int | None:
    total = 0
    for log in logs:
        if not isinstance(log, JsonLines):
            return None
        with readable(log.path):
            total += log.path.stat().st_size
    return total


def _sort_out_lineage(tables: Sequence[Staged], declared: Lineage) -> tuple[Lineage, frozenset[str], frozenset[str]]:
    """Return the lineage that the run's own rows agree on, the ancestors with rows in its logs, and varying fields."""
    logged: list[Row] = [json.loads(text) for table in tables for text in table.lineages]
    latest = (json.loads(table.last_lineage or "{}").get("run_id") for table in tables)
    parents = {str(facts["run_id"]): str(facts.get("parent_run_id") or "") for facts in logged if "run_id" in facts}
    own = declared.run_id or str(next(filter(None, latest), ""))
    ancestors: list[str] = []
    parent = declared.parent_run_id or parents.get(own)
    while own in parents and parent and parent != own and parent not in ancestors:
        ancestors.append(parent)
        parent = parents.get(parent)

    inherited = frozenset(ancestors) & parents.keys()
    own_rows = [facts for facts in logged if str(facts.get("run_id")) not in inherited]
    agreed: Row = {}
    varying = set()
    for name in LINEAGE:
        values = list({json_text(facts[name]): facts[name] for facts in own_rows if name in facts}.values())
        # A tracker may assign a new run id at each restart. Keep the first, which the run was published under.
        if values and _is_lineage(name, values[0]) and (len(values) == 1 or name == "run_id"):
            agreed[name] = values[0]
        if len(values) > 1 or (values and name not in agreed):
            varying.add(name)
    return Lineage.from_logged(agreed), frozenset(inherited), frozenset(varying)


def _is_lineage(name: str, value: object) -> bool:
    try:
        Lineage.from_logged({name: value})
    except ValueError:
        return False
    return True


def _cleaned(redactor: Redactor, place: str, lineage: Lineage) -> Lineage:
    (facts,) = redactor.values([(place, msgspec.structs.asdict(lineage))])
    return Lineage(**facts)


def _clean_facts(run: Run, in_rows: Lineage, source: Source, redactor: Redactor, screen: Screen) -> Run:
    for name, content in (("run_summary.json", run.summary), ("reward_state.json", run.reward_state or {})):
        if is_too_deep(content):
            raise InputError(f"{source.path / name}: {TOO_DEEP}. Mend or remove the file.")
    counters = run.reward_state and screen.fields(reward_state.digest(local_paths.shortened(run.reward_state)))
    summary, counters, source_model = redactor.values(
        [
            (str(source.path / "run_summary.json"), local_paths.shortened(screen.fields(run.summary))),
            (str(source.path / "reward_state.json"), counters),
            (f"{source.path}, the source model", model_name(run.source_model, source.path)),
        ]
    )
    declared = _cleaned(redactor, str(source.path / "lineage.json"), run.lineage)
    lineage = Lineage(**msgspec.to_builtins(in_rows) | msgspec.to_builtins(declared))
    settings = hyperparameters.publishable(run.hyperparameters, source.path)
    source_model = source_model or hyperparameters.base_model(settings)
    logged = (run.source_model, hyperparameters.base_model(run.hyperparameters))
    marks = (source_mark(one, source.path) for one in logged if model_name(one, source.path) == source_model)
    return replace(
        run,
        lineage=lineage,
        summary=summary,
        reward_state=counters,
        source_model=source_model,
        source_mark=run.source_mark or next(filter(None, marks), ""),
        hyperparameters=settings,
    )


def source_mark(model: str | None, near: Path) -> str:
    """Empty for a Hub id and its download, whose name has a slash and says which model it is."""
    return path_mark(model, near) if model and "/" not in (model_name(model, near) or "") else ""


def without_paths(lineage: Lineage) -> Lineage:
    """The lineage with local paths shortened, for publishing. A logged id can be a path if a flag overrode it."""
    return msgspec.convert(local_paths.shortened(msgspec.to_builtins(lineage)), Lineage)
