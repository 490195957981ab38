"""The generations that TRL's trainers log to W&B or trackio."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from hubpub.errors import InputError
from hubpub.formats.media import NamedImages, list_in
from hubpub.run import EVAL, MODE, STEP, TRAIN, Columns, Logged, Reading, Row, StepLog, StepRows, in_columns, step_rows
from hubpub.sources.json_logs import renamed
from hubpub.sources.launches import LaunchLog, LoggedTable, first_table_rows
from hubpub.sources.trainers.trl import completion_modes as modes
from hubpub.sources.trainers.trl.llama_factory import is_ppo
from hubpub.sources.trainers.trl.reward_terms import RewardTerms
from hubpub.sources.trainers.trl.tracked import as_trainers
from hubpub.sources.trainers.trl.trainer_log import TrainerLog, is_training_row

TABLE = "completions"
_TRACES, _PPO_TABLE = "rollouts", "game_log"
KEYS = (TABLE, _TRACES, _PPO_TABLE)
_IMAGE = "image"
_COLUMNS = {"step", "prompt", "completion"}
_PPO_NAMES = {"query": "prompt", "response": "completion"}


def has_completions(logs: Sequence[LaunchLog]) -> bool:
    """The reward and PPO trainers log other tables under the same key."""
    first = first_table_rows(logs, TABLE)
    return bool(first and first[0].row.keys() >= _COLUMNS)


def steps(logs: Sequence[LaunchLog], trainer_log: TrainerLog, reading: Reading) -> Iterator[StepRows]:
    """Each log call sends a row of metrics and then the whole buffer, so that row gives the new completions' mode."""
    calls: defaultdict[int, list[tuple[LoggedTable, Row]]] = defaultdict(list)
    for log in logs:
        for table in (table for table in log.tables if table.key == TABLE):
            earlier = (as_trainers(log.rows[index]) for index in reversed(range(table.position)))
            calls[table.step].append((table, next((logged.row for logged in earlier if logged), {})))
    metrics = [logged.row for logged in trainer_log.rows]
    terms = RewardTerms(metrics, reading, trainer_log.arguments_at)

    def read(step: int) -> Iterator[Columns]:
        previous: list[str] = []
        for table, call in calls[step]:
            buffer = _buffer(table)
            if added := _added_by_callback(buffer, step):
                yield from in_columns(added)
                continue
            texts = [repr(logged.row | {_IMAGE: None}) for logged in buffer]
            buffer = _without_stale_images(buffer, reading)
            arguments = trainer_log.arguments_at(step)
            for batch in in_columns(buffer[modes.repeated_rows(previous, texts) :]):
                batch = terms.apply_unless_logged(batch | {"step": [step] * len(batch)}, step, arguments, True)
                labels = [EVAL if call.get(MODE) == EVAL else TRAIN] * len(batch)
                if call.get(MODE) == EVAL and not previous:
                    labels = modes.modes_after_eval(batch, [call], arguments)
                yield batch | {MODE: labels}
            previous = texts or previous

    for step, at_step in sorted(calls.items()):
        facts = terms.facts(step, [call for _, call in at_step], trainer_log.arguments_at(step))
        yield StepRows(step, [*(table.digest.encode() for table, _ in at_step), facts], partial(read, step))


def _buffer(table: LoggedTable) -> list[Logged]:
    """TRL gives W&B its conversations as JSON text. The answer to a prompt that is text is text, whatever it says."""

    def revived(row: Row) -> Row:
        prompt = list_in(text) if type(text := row.get("prompt")) is str else None
        if not (prompt and all(type(turn) is dict and "role" in turn for turn in prompt)):
            return row
        return row | {"prompt": prompt, "completion": list_in(row.get("completion"))}

    return [logged._replace(row=revived(logged.row)) for logged in table.read()]


def _without_stale_images(buffer: list[Logged], reading: Reading) -> list[Logged]:
    """TRL adds nothing to its list of images for a batch that has none, so that the list is then of other rows."""

    def fits(row: Row) -> bool:
        has_images = type(row.get(_IMAGE)) is NamedImages
        return type(row.get("prompt")) is not list or has_images == ("'type': 'image" in repr(row["prompt"]))

    if NamedImages not in (type(logged.row.get(_IMAGE)) for logged in buffer) or all(fits(row) for row, *_ in buffer):
        return buffer
    reading.note("Images are left out at the steps where TRL logged them beside prompts that have none.")
    return [logged._replace(row={key: cell for key, cell in logged.row.items() if key != _IMAGE}) for logged in buffer]


def with_images(files: StepLog, logs: Sequence[LaunchLog], reading: Reading) -> StepLog:
    """TRL's files have no images. The log call that wrote a file also sent its rows to the tracker, with them."""

    def rows_of(table: LoggedTable) -> list[Logged]:
        # The files have the rows, so a table that is missing or broken is nothing to tell of.
        notes, rows = dict(reading.notes), []
        with suppress(InputError):
            rows = _buffer(table)
        reading.notes = notes
        return rows

    at_step: defaultdict[int | None, list[LoggedTable]] = defaultdict(list)
    for log in logs:
        tables = [table for table in log.tables if table.key == TABLE]
        # Once a launch has logged the column, each later table has it.
        if any(_IMAGE in logged.row for logged in next(filter(None, map(rows_of, reversed(tables))), [])):
            for table in tables:
                at_step[table.step].insert(0, table)

    def read(step: StepRows) -> Iterator[Columns]:
        for batch in step.read():
            tables = (_without_stale_images(rows_of(table), reading) for table in at_step[step.number])
            images = next(filter(None, (_images_for(batch, rows) for rows in tables)), [])
            yield batch | {_IMAGE: images} if images.count(None) < len(images) and _IMAGE not in batch.cells else batch

    def steps() -> Iterator[StepRows]:
        for step in files.steps():
            digests = [table.digest.encode() for table in at_step[step.number]]
            yield StepRows(step.number, [*step.inputs, *digests], partial(read, step))

    return StepLog(steps, files.mode, files.parse_ahead) if at_step else files


def _images_for(batch: Columns, table: list[Logged]) -> list[object]:
    """A cell for each row, by its position, as equal texts may have other images. Empty if the table has other rows."""
    # Imported here because it loads Arrow.
    from hubpub.tables.matching import same

    rows = [{name.removeprefix("rewards/"): cell for name, cell in row.items()} for row, *_ in batch.rows()]
    places = list(range(len(rows)))
    if len(table) < len(rows):
        # With `log_unique_prompts`, the table has only the first row of each prompt.
        places = sorted({repr(rows[at].get("prompt")): at for at in reversed(places)}.values())
    if len(table) != len(places):
        return []
    images: list[object] = [None] * len(rows)
    for at, (logged, *_) in zip(places, table, strict=True):
        pairs = ((rows[at][name], logged[name]) for name in logged.keys() & rows[at].keys() - {MODE, "reward"})
        # Trackers spell NaN in ways of their own.
        if not logged.keys() >= _COLUMNS or not all(own != own or same(own, sent) for own, sent in pairs):
            return []
        images[at] = logged.get(_IMAGE)
    return images


def _added_by_callback(rows: list[Logged], logged_at: int) -> list[Logged]:
    """`LogCompletionsCallback` logs before its step's metrics, with the step as text, and repeats all earlier rows."""
    step = rows[-1].row["step"] if rows and rows[-1].row.keys() == _COLUMNS else None
    if type(step) is not str or not re.fullmatch("[0-9]{1,18}", step) or int(step) <= logged_at:
        return []
    added = (logged for logged in rows if logged.row.get("step") == step)
    return [logged._replace(row=logged.row | {"step": int(step), MODE: EVAL}) for logged in added]


def training_samples(logs: Sequence[LaunchLog]) -> list[StepLog]:
    """The samples of the async trainers and of LLaMA-Factory's PPO, which have their total reward."""
    ppo_tables = (table for log in logs if is_ppo(log.config) for table in log.after(1).tables)
    ppo_sample = partial(renamed, names=_PPO_NAMES)
    found = [_step(table.step, table, ppo_sample) for table in ppo_tables if table.key == _PPO_TABLE]
    if any("messages" in logged.row for logged in first_table_rows(logs, _TRACES)):
        found += [step for log in logs for step in _traced_steps(log)]
    return [StepLog(found.copy, TRAIN)] if found else []


def _traced_steps(log: LaunchLog) -> Iterator[StepRows]:
    """Traces are logged under the policy's version, which is no step. The next row of metrics has trained on them."""
    rows = ((position, as_trainers(logged)) for position, logged in enumerate(log.rows))
    trained = [(position, logged.row[STEP]) for position, logged in rows if logged and is_training_row(logged.row)]
    if not trained:
        return
    interval = log.config.get("logging_steps")
    steps = [step for _, step in trained] + [trained[-1][1] + (interval if type(interval) is int else 1)]
    for table in (table for table in log.tables if table.key == _TRACES):
        yield _step(steps[bisect_left(trained, (table.position,))], table, _traced_sample)


def _step(step: int, table: LoggedTable, convert: Callable[[Row], Row]) -> StepRows:
    def rows() -> Iterator[Logged]:
        return (logged._replace(row={MODE: TRAIN} | convert(logged.row) | {STEP: step}) for logged in table.read())

    return step_rows(step, [table.digest.encode()], rows)


def _traced_sample(row: Row) -> Row:
    """A trace does not mark the prompt's end. Tool calls and their results all follow the user's last turn."""
    row = renamed(row, {"reward_trained": "reward"})
    if type(turns := row.get("messages")) is not list:
        return row
    roles = [turn.get("role") if type(turn) is dict else None for turn in turns]
    end = max((number for number, role in enumerate(roles, 1) if role in ("system", "user")), default=0)
    return {"prompt": turns[:end], "completion": turns[end:]} | {key: row[key] for key in row if key != "messages"}
