"""Name the logs that hubpub does not read, so that none is left out in silence, and say which it would read."""

import mimetypes
import os
import re
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from hubpub.errors import InputError
from hubpub.formats import console
from hubpub.formats.text import head
from hubpub.runtime.ordering import natural_order
from hubpub.sources.benchmarks.files import COMMAND, HARNESS_FILE
from hubpub.sources.run_names import CHECKPOINT
from hubpub.sources.walk import UNREAD_TRACKERS, WANDB, walk
from hubpub.wording import some

_DATA_FILE = re.compile(
    r".*\.(jsonl|ndjson|csv|tsv|parquet|log|out|err|db)(\.gz)?|.*tfevents.*|trainer_state\.json", re.I
)
_MAX_DEPTH = 3
_ADVICE = (
    "hubpub reads the local files of W&B (offline too), trackio and TensorBoard. Have the trainer write one of them: "
    'report_to="tensorboard" in TRL and ms-swift, or "tensorboard" in trainer.logger in verl, EasyR1 and SkyRL.'
)
_CONSOLES = {
    rb"skyrl_entrypoint|skyrl[._]train": "SkyRL's console log, which hubpub does not read. "
    "Give the job's wandb folder or its export_path, or set trainer.logger=tensorboard.",
    rb"nemo_rl|= Step [0-9]+/[0-9]+ =": "NeMo-RL's console log, which hubpub does not read. "
    "Give the job's logs/exp_NNN folder, and set logger.tensorboard_enabled=true for metrics.",
}


def unread_note(folder: Path, is_taken: Callable[[Path], bool], run_folders: Container[Path]) -> str | None:
    """Name the tables and logs in a run's folder that no run reads. `run_folders` are real paths."""

    def is_inside(child: Path) -> bool:
        is_apart = CHECKPOINT.fullmatch(child.name) or child.resolve() in run_folders
        return not is_apart and os.access(child, os.R_OK | os.X_OK) and not child.is_symlink()

    unread: list[Path] = []
    with suppress(InputError):
        for visit in walk(folder, _MAX_DEPTH):
            untaken = (path for path in visit.files if _DATA_FILE.fullmatch(path.name) and not is_taken(path))
            unread += filter(_has_content, untaken)
            unread += (visit.folder / name for name in visit.passed_over if name in UNREAD_TRACKERS)
            visit.subfolders[:] = filter(is_inside, visit.subfolders)
    names = sorted((str(path.relative_to(folder)) for path in unread), key=natural_order)
    advice = f" Benchmark results are for {COMMAND}." * any(HARNESS_FILE.fullmatch(path.name) for path in unread)
    return f"{folder}: not published with the run: {some(names, 3)}.{advice}" if names else None


def _has_content(path: Path) -> bool:
    with suppress(OSError):
        return path.stat().st_size > 0
    return False


def _description(path: Path) -> str | None:
    """Completes "it is ...", for a file that no reader claimed."""
    start = head(path, 16)
    if start.startswith(b":SWL") or path.suffix == ".swanlab":
        return f"SwanLab's log of a run, which hubpub does not read. {_ADVICE}"
    if start.startswith(b"SQLite format 3"):
        return f"a SQLite database that is not trackio's, such as MLflow's. {_ADVICE}"
    if "mlruns" in path.absolute().parts and "artifacts" not in path.parts:
        return f"a part of MLflow's store, which hubpub does not read. {_ADVICE}"
    if not console.may_be_console(path, named=False):
        return None
    known = (text for sign, text in _CONSOLES.items() if console.shows(path, re.compile(sign), named=False))
    unknown = f"a console log, in which hubpub finds no step of a trainer that it knows. {_ADVICE}"
    return next(known, None) or (None if _starts_like_a_table(path) else unknown)


def _starts_like_a_table(path: Path) -> bool:
    first, second, *_ = (*head(path).split(b"\n", 2), b"")
    has_columns = any(0 < first.count(mark) == second.count(mark) for mark in b",;\t|")
    return has_columns or bool(re.match(rb'\{"|\[\s*(\{|$)', first))


@contextmanager
def named_if_no_table(path: Path) -> Iterator[None]:
    """Replace a table reader's error, such as advice on decimal commas, if the file was never meant as a table."""
    try:
        yield
    except InputError:
        if text := _description(path):
            raise InputError(f"{path}: it is {text}", path) from None
        raise


def holds_images(folder: Path) -> bool:
    """Whether a folder without runs was given for its images. W&B's have no suffix, and may have been sent already."""
    if not folder.is_dir():
        return False
    staging = (f"{above}artifacts/staging" for above in ("../../", "../", "", "*/"))
    if any(place.resolve().is_relative_to(folder.resolve()) for glob in staging for place in folder.glob(glob)):
        return True
    files = islice((path for visit in walk(folder) for path in visit.files), 1000)
    are_images = [str(mimetypes.guess_type(path.name)[0]).startswith("image") for path in files]
    return 2 * sum(are_images) >= max(len(are_images), 1) or (folder.name == "media" and not are_images)


def why_no_run(folder: Path) -> str | None:
    """What a folder without runs holds instead."""
    consoles = []
    with suppress(InputError):
        for visit in walk(folder, _MAX_DEPTH):
            for name, tracker in UNREAD_TRACKERS.items():
                if name in (visit.folder.name, *visit.passed_over):
                    return f"It has files of {tracker}, which hubpub does not read. {_ADVICE}"
            if any(visit.folder.glob(f"{WANDB}/*run-*/files")):
                return f"Its {WANDB} folder has no run-<id>.wandb with metrics. Try a run's files/output.log."
            consoles += [path for path in visit.files if path.suffix in (".log", ".out", ".err", ".db")]
    described = ((text, path) for path in consoles[:20] if head(path, 1) and (text := _description(path)))
    return next((f"{path} is {text}" for text, path in sorted(described)), None)
