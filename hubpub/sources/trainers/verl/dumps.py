"""verl's rollout and validation dumps: `<step>.jsonl`, with one completion per line."""

import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from hubpub.formats import jsonl
from hubpub.formats.text import first_line, unzipped_name
from hubpub.run import JsonLines, Reading, Row
from hubpub.sources.run_names import dump_mode

NAME = re.compile(r"([0-9]{1,18})\.jsonl")
# A validation row already has a `reward`, so its `score` is not renamed.
_COLUMNS = {"input": "prompt", "output": "completion", "score": "reward"}


def is_dump(path: Path, is_named: bool) -> bool:
    is_numbered = NAME.fullmatch(unzipped_name(path))
    if not is_numbered and not is_named:
        return False
    line = first_line(path)
    has_keys = all(key in line for key in (b'"input":', b'"output":', b'"score":'))
    if not is_numbered:
        return line.startswith(b"{") and has_keys and b'"step":' in line
    # An empty, broken or very long first line shows nothing about the format, so trust the file's name.
    is_telling = line.startswith(b"{") and line.rstrip().endswith(b"}")
    return has_keys or not is_telling or (b'"input":' in line and dump_mode(path.parent) is not None)


def step_of(path: Path) -> int | None:
    name = NAME.fullmatch(unzipped_name(path))
    return int(name[1]) if name else None


def logs(paths: list[Path]) -> list[JsonLines]:
    folders: defaultdict[Path, list[Path]] = defaultdict(list)
    for path in paths:
        folders[path.parent].append(path)
    found = [log for folder, dumps in folders.items() for log in _folder_logs(folder, dumps)]
    # In step order, the rows need no sorting on disk.
    return sorted(found, key=lambda log: log.defaults.get("global_step", -1))


def _folder_logs(folder: Path, dumps: list[Path]) -> list[JsonLines]:
    named_mode = dump_mode(folder)
    # A `reward` key marks a validation dump, unless the reward function returns that key and so every file has it.
    has_reward = {path: "reward" in row for path in dumps if named_mode != "eval" and (row := _first_row(path))}
    is_shared = len(set(has_reward.values())) == 2
    logs = []
    for path in dumps:
        defaults: Row = {} if (step := step_of(path)) is None else {"global_step": step}
        if defaults.get("global_step") == 0 or (has_reward.get(path) and (is_shared or named_mode is None)):
            defaults["mode"] = "eval"
        else:
            defaults["mode"] = named_mode or ("train" if is_shared and path in has_reward else "unknown")
        logs.append(JsonLines(path, _COLUMNS, defaults))
    return logs


def _first_row(path: Path) -> Row | None:
    with suppress(jsonl.BadLine):
        return jsonl.parse_line(first_line(path))
    # The first line is very long, or is no row.
    return next((logged.row for logged in jsonl.rows(path, Reading(skip_bad_lines=True))), None)
