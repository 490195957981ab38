"""verl's console output: `step:N - key:value - ...` lines among everything else that a job prints."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from hubpub.formats import console
from hubpub.formats.text import tail
from hubpub.metrics.row_modes import metrics_mode
from hubpub.privacy.hub_ids import logged_model
from hubpub.run import MODE, TRAIN, Logged, Reading, Row
from hubpub.sources.console_logs import console_launches, dict_at
from hubpub.sources.launches import Launch, LaunchLog
from hubpub.sources.trainers.verl import step_lines

# A step line has a key such as `actor/lr`. A printed completion that happens to say `step:3 - ` does not.
STEP_LINE = re.compile(
    rb"step:[0-9]++(?= - )(?:(?!step:[0-9]++ - )[^\r\n])*?"
    rb" - [A-Za-z][\w.-]*+/(?:(?! - )[^\r\n]){1,300}?:[-+.0-9\[niNITFDta]"
)
_CLOSING_LINE = b"Final validation metrics"
_END_BYTES = 2**21
_MODEL_ARGUMENT = re.compile(r"actor_rollout_ref\.model\.path=['\"]?([^\s'\",]+)")
_MODEL_SETTING = re.compile(r"(?>.*?'actor_rollout_ref':)(?>.*?'model': \{).*?'path': '([^'\n]+)'", re.DOTALL)
_EXPERIMENT = re.compile(r"""(?:trainer\.experiment_name=|'experiment_name': )['"]?([^\s'",$]+)""")


def launches(path: Path) -> list[Launch]:
    (launch,) = console_launches(path, _rows, _settings, _source_model)

    def read(reading: Reading) -> LaunchLog:
        return replace(launch.read(reading), has_exited=_has_closed(path))

    experiment = _EXPERIMENT.search(console.start_up(path))
    return [replace(launch, read=read, name=experiment[1] if experiment else "")]


def _settings(start_up: str) -> Row:
    """The config that verl prints at start-up. Ray puts the process's name before each of its lines."""
    before, opening, rest = start_up.partition("{'actor_rollout_ref':")
    prefix = before.rpartition("\n")[2]
    lines = (line.removeprefix(prefix) for line in (prefix + opening + rest).split("\n") if line.startswith(prefix))
    return (opening and dict_at("\n".join(lines), 0)[0]) or {}


def _source_model(start_up: str) -> str | None:
    """The base model, from the command line or the config."""
    match = _MODEL_ARGUMENT.search(start_up) or _MODEL_SETTING.match(start_up)
    return logged_model(match[1]) if match else None


def _has_closed(path: Path) -> bool:
    """Whether verl's closing line follows the last step."""
    _, closing, after = tail(path, _END_BYTES).rpartition(_CLOSING_LINE)
    return bool(closing) and not STEP_LINE.search(after)


def mode_of(row: Row) -> str:
    """Nearly every row has the score, which saves looking at each key."""
    return TRAIN if "critic/score/mean" in row else metrics_mode(row)


def _rows(path: Path, reading: Reading) -> Iterator[Logged]:
    return (logged._replace(row=logged.row | {MODE: mode_of(logged.row)}) for logged in step_lines.rows(path, reading))
