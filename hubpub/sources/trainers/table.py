"""Read a single table that the user names: JSONL, a JSON array, Parquet or CSV, such as a W&B export."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats import media, table_files
from hubpub.formats.text import first_line, unzipped_name
from hubpub.metrics.columns import STEP_NAMES, has_text_column, step_column, step_column_in
from hubpub.naming import as_run_name
from hubpub.run import Columns, JsonLines, Log, Logged, Reading, Row, Rows, Run, all_rows, each_row
from hubpub.sources import run_names
from hubpub.sources.benchmarks.files import COMMAND
from hubpub.sources.json_logs import step_rename
from hubpub.sources.reader import Reader
from hubpub.sources.roles import MORE_GENERATIONS, TABLE, Role, RunFiles
from hubpub.sources.unread import named_if_no_table
from hubpub.wording import some

_SAMPLED_ROWS = 200
_MORE_GENERATIONS = re.compile(r"generations[._-][0-9]+\.jsonl")
_TABLE_WORDS = {"metrics", "history", "log", "generations", "samples", "completions", "rollouts"}
_RUN_LIST_COLUMNS = {"State", "Created", "Runtime", "End Time", "Sweep", "Hostname", "Notes", "Tags"}
_CHART_COLUMN = re.compile(r"(.+) - .+__MIN")


class AnyTable(Reader):
    name = TABLE.reader
    looks_for = "a JSONL, JSON, Parquet or CSV table, if the file itself is the PATH"

    def claim(self, path: Path, named: bool) -> Role | None:
        if named:
            return TABLE
        is_more = path.parent.name == "generations" and _MORE_GENERATIONS.fullmatch(unzipped_name(path))
        return MORE_GENERATIONS if is_more else None

    def assume(self, path: Path, named: bool) -> Role | None:
        return TABLE if unzipped_name(path).lower().endswith(table_files.SUFFIXES) else None

    def separate_runs(self, files: RunFiles, splits: bool) -> list[RunFiles]:
        """Each table of metrics is a run. So is each run of a W&B chart, which has `<run> - <metric>` columns."""
        path, *others = files.roles
        if files.launches or others:
            return [files] if files.launches else _run_for_each_metrics_table(files)
        if not splits or not files.partial or not re.search(rb" - .+__MIN", first_line(path)):
            return [files]
        # A run may have no value in the first rows, so look at them all.
        runs = _charted_runs([logged.row for logged in all_rows(_rows(path, Reading(skip_bad_lines=True))[1])])
        names = {as_run_name(run): run for run in runs}
        if len(names) < max(2, len(runs)) or "" in names:
            return [files]
        return [RunFiles(files.folder, name, files.roles, named_after=path, part=run) for name, run in names.items()]

    def read(self, files: RunFiles, reading: Reading) -> Run:
        metrics: dict[Path, Log] = {}
        generations: list[Log] = []
        for path in files.of(TABLE):
            with named_if_no_table(path):
                is_json_lines, rows = _rows(path, reading)
                if files.part:
                    is_json_lines, rows = False, partial(_charted_rows, rows, files.part)
                sample = _sample(rows)
                if not sample:
                    continue
                holds_generations = _holds_generations(path, sample)
                if not holds_generations and not reading.step_column:
                    _check_no_run_list(path, sample)
                rename = _step_rename(path, sample, reading, needs_step=not holds_generations)
            log = JsonLines(path, rename) if is_json_lines else partial(_renamed, rows, rename)
            if holds_generations:
                generations.append(partial(_with_images, log, path, sample, reading) if callable(log) else log)
            else:
                metrics[path] = log
                _note_several_runs(path, sample, reading)
                if advice := _on_scores(sample):
                    reading.note(f"{path} is published as a run's metrics. {advice}")
        if len(metrics) > 1:
            raise InputError(
                f"{some(metrics)} are all tables of metrics, and nothing says which of them the other files of "
                f"{files.name} belong to. Push each run's files by themselves, with a --run-id."
            )
        return Run(metrics=list(metrics.values()), generations=generations)


def _run_for_each_metrics_table(files: RunFiles) -> list[RunFiles]:
    """`grpo_samples.jsonl` goes with `grpo_metrics.csv`. If a file has no such partner, `read` refuses them all."""
    metrics = [path for path in files.of(TABLE) if not _is_table_of_generations(path)]
    runs = {path: {path: TABLE} for path in metrics}
    for path in (path for path in files.roles if path not in runs):
        partners = [table for table in metrics if _run_words(table) == _run_words(path)]
        if len(partners) != 1 or not _run_words(path):
            return [files]
        runs[partners[0]][path] = files.roles[path]
    parts = [files.named_after_file(as_run_name(run_names.stem(path)), roles) for path, roles in runs.items()]
    return parts if len(parts) > 1 else [files]


def _run_words(table: Path) -> set[str]:
    return run_names.words_in(run_names.stem(table)) - _TABLE_WORDS


def _is_table_of_generations(path: Path) -> bool:
    # A fault is reported when the table is read.
    with suppress(InputError):
        return _holds_generations(path, _sample(_rows(path, Reading(skip_bad_lines=True))[1]))
    return False


def _sample(rows: Rows) -> list[Row]:
    def first_rows() -> Iterator[Logged]:
        cut = (_start_of(item) if isinstance(item, Columns) else item for item in rows())
        return islice(each_row(cut), _SAMPLED_ROWS)

    return [logged.row for logged in all_rows(first_rows)]


def _start_of(batch: Columns) -> Columns:
    """The first rows, with the first item of each list. Converting a whole batch would be slow."""
    import pyarrow as pa
    import pyarrow.compute as pc

    batch = batch[:_SAMPLED_ROWS]
    lists = {name: column for name, column in batch.cells.items() if isinstance(column, pa.ListArray)}
    return batch | {name: pc.list_slice(column, 0, 1) for name, column in lists.items()}


def _rows(path: Path, reading: Reading) -> tuple[bool, Rows]:
    """Return whether the file is JSONL, and its rows."""
    finder = partial(step_column, chosen=reading.step_column)
    if found := table_files.typed_rows(path, reading, finder):
        return found
    # Imported here because it loads Arrow.
    from hubpub.formats.csv import rows as csv_rows

    return False, csv_rows.reader(path, reading, finder)


def _holds_generations(path: Path, sample: list[Row]) -> bool:
    name = unzipped_name(path).lower()
    if name.partition(".")[0] in ("metrics", "generations", "all_generations"):
        return "generations" in name
    return has_text_column(sample)


def _check_no_run_list(path: Path, sample: list[Row]) -> None:
    """Refuse W&B's export of the runs table. It has one row per run, not per step, and often hosts and paths."""
    columns = set().union(*sample)
    if len({str(row.get("Name")) for row in sample}) > 1 and len(columns & _RUN_LIST_COLUMNS) > 1:
        raise InputError(
            f"{path} is W&B's list of runs, with a row for each run and not for each step. "
            "Export a chart or the history of one run instead.",
            path,
        )


def _charted_runs(sample: list[Row]) -> list[str]:
    charted = (_CHART_COLUMN.fullmatch(key) for row in sample for key in row)
    return list(dict.fromkeys(match[1] for match in charted if match))


def _charted_rows(rows: Rows, run: str) -> Iterator[Logged]:
    """The rows in which this run has a value, with its columns under the metrics' own names."""
    for logged in each_row(rows()):
        split = {key: key.rpartition(" - ") for key, value in logged.row.items() if value is not None}
        cells = {metric: logged.row[key] for key, (owner, _, metric) in split.items() if owner == run}
        if cells:
            yield logged._replace(
                row=cells | {key: logged.row[key] for key, (owner, _, _) in split.items() if not owner}
            )


def _note_several_runs(path: Path, sample: list[Row], reading: Reading) -> None:
    """Warn if the table is a W&B chart of several runs, which has a `<run> - <metric>` column for each run."""
    if len(runs := _charted_runs(sample)) > 1:
        reading.note(
            f"{path} has columns of {len(runs)} W&B runs ({some(runs)}), and is published as one. "
            "To keep them apart, push the file by itself, without --run-id, --parent or --reward-column."
        )


def _step_rename(path: Path, sample: list[Row], reading: Reading, *, needs_step: bool) -> dict[str, str]:
    column = step_column_in(sample, reading.step_column)
    if column is None and (needs_step or reading.step_column):
        columns = dict.fromkeys(key for row in sample for key, value in row.items() if value is not None)
        wanted = f"`{reading.step_column}`" if reading.step_column else f"step column ({STEP_NAMES})"
        advice = f"Name one of its columns with --step-column: {some(columns, 12)}."
        raise InputError(f"{path} has no {wanted}. {_on_scores(sample) or advice}", path)
    return {} if reading.step_column else step_rename(column)


def _on_scores(sample: list[Row]) -> str | None:
    is_of_scores = {"task", "metric", "value"} <= {key.lower() for key in sample[0]}
    return f"A table of task, metric and value is for {COMMAND}." if is_of_scores else None


def _with_images(rows: Rows, path: Path, sample: list[Row], reading: Reading) -> Iterator[Logged | Columns]:
    """`datasets` takes a relative path from the working folder. Nothing shows which of two namesakes a moved one is."""
    locate = partial(media.find_file, folders=[path.parent, Path()], reading=reading)
    words = media.word_columns(sample) if path.name.endswith(".table.json") else ()
    for item in rows():
        if isinstance(item, Columns) and not any(map(media.may_hold_images, item.cells.values())):
            yield item
            continue
        for logged in each_row([item]):
            yield logged._replace(row=media.named_row(media.without_words(logged.row, words), locate))


def _renamed(rows: Rows, rename: dict[str, str]) -> Iterator[Logged | Columns]:
    for item in rows():
        if isinstance(item, Columns):
            yield item.renamed(rename)
        else:
            yield item._replace(row={rename.get(key, key): value for key, value in item.row.items()})
