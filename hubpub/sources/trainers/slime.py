"""slime, which writes no log file. Its console has a dict for each rollout, update and evaluation."""

import re
from collections.abc import Iterator
from pathlib import Path

from hubpub.formats import console
from hubpub.run import STEP, Logged, Reading, Row
from hubpub.sources.console_logs import console_launches, labelled_dicts
from hubpub.sources.reader import Trainer
from hubpub.sources.roles import Role

CONSOLE = Role("slime", "console", launches=lambda path: console_launches(path, _rows, _settings))

_LABEL = re.compile(rb"(rollout|perf|eval|step|passrate|multi_turn) ([0-9]{1,18}): (?=\{'[\w-]+/)")
_SIGN = re.compile(rb"(rollout|perf) [0-9]+: \{'(rollout|perf)/")
_SETTING = re.compile(r"(?m)(?:^| )(\w+) \.{3,} (.*?)\r?$")


class Slime(Trainer):
    name = "slime"
    looks_for = "a console log with lines such as `rollout 3: {'rollout/raw_reward': ...}`"
    folder_settings = ("save",)

    def claim(self, path: Path, named: bool) -> Role | None:
        return CONSOLE if console.shows(path, _SIGN, named) else None


def _rows(path: Path, reading: Reading) -> Iterator[Logged]:
    """`step N` counts updates, and the other labels count rollouts, as their axes do in W&B."""
    previous: dict[str, str] = {}
    for label, logged in labelled_dicts(path, _LABEL, reading):
        # Two processes may print the same update, and only one of them adds the step.
        text = repr((label[2], {key: value for key, value in logged.row.items() if key != "train/step"}))
        if previous.get(label[1]) != text:
            yield logged._replace(row={STEP: int(label[2])} | logged.row)
        previous[label[1]] = text


def _settings(start_up: str) -> Row:
    """Megatron prints each argument as `name ....... value`, with text unquoted."""
    settings = {}
    for name, text in _SETTING.findall(start_up):
        is_literal = re.fullmatch(r"None|True|False|[-\d.e+]+|\[.*\]", text)
        settings[name] = (console.parse_dict(f"{{0: {text}}}") or {}).get("0") if is_literal else text
    return settings
