"""Replay a finished run, as its trainer would have written it."""

import json
import os
from pathlib import Path


def replay(finished: Path, live: Path, share: float) -> None:
    """Extend `live` to this share of the run. A log may then end in the middle of a line."""
    files = [path for path in finished.rglob("*") if path.is_file()]
    steps = {path: int(number) for path in files if (number := path.stem.rpartition("_")[2]).isdecimal()}
    last_step = int(max(steps.values(), default=0) * share)
    for path in files:
        copy = live / path.relative_to(finished)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path in steps:
            if steps[path] <= last_step and not copy.exists():
                copy.hardlink_to(path)
                os.utime(copy)
        elif path.suffix == ".json":
            history = json.loads(path.read_text())["log_history"][:last_step]
            copy.write_text(json.dumps({"global_step": last_step, "log_history": history}))
        else:
            _extend(path, copy, int(path.stat().st_size * share))


def _extend(log: Path, copy: Path, size: int) -> None:
    with log.open("rb") as source, copy.open("ab") as out:
        source.seek(out.tell())
        while data := source.read(min(size - out.tell(), 2**24)):
            out.write(data)
