"""`init`: write a config for an output folder, and a scheduler's files to run it."""

import os
from dataclasses import dataclass
from pathlib import Path

from hubpub.commands.init.schedulers import Setup, set_up
from hubpub.commands.init.survey import survey
from hubpub.commands.sync.config import parse_config, read_config
from hubpub.errors import InputError, TargetError
from hubpub.formats.text import readable
from hubpub.privacy import secret_scan
from hubpub.runtime.options import PathArg, checked, seconds_in
from hubpub.wording import some

DEFAULT_TARGET = "published"


@dataclass(frozen=True, kw_only=True)
class StarterFile:
    path: str
    # written or unchanged
    status: str
    content: str


@dataclass(frozen=True, kw_only=True)
class InitResult:
    config: str
    dry_run: bool
    # How many runs, checkpoints and files of evaluations were found in the folder.
    runs: int
    checkpoints: int
    evaluations: int
    files: tuple[StarterFile, ...]
    # Shell commands that install the scheduler's files.
    install: tuple[str, ...]
    notes: tuple[str, ...]


@checked
def init(
    folder: PathArg = ".",
    *,
    repo_id: str | None = None,
    to_dir: PathArg | None = None,
    config: PathArg = "hubpub.toml",
    scheduler: str | None = None,
    every: str = "10m",
    force: bool = False,
    dry_run: bool = False,
) -> InitResult:
    """Write a config that `sync` can use unedited. The arguments are the flags of `hubpub init`.

    Raises `InputError`, with nothing written, if an option is wrong or a file would be overwritten.
    """
    if repo_id is not None and to_dir is not None:
        raise InputError("Give --repo-id or --to-dir, not both.")
    outputs, path, seconds = _absolute(folder), _absolute(config), seconds_in(every)
    _check_places(outputs, path)
    setup = Setup({}, (), ()) if scheduler is None else set_up(scheduler, path, outputs, seconds)
    published = path.parent / DEFAULT_TARGET if to_dir is None else _absolute(to_dir)
    found = survey(outputs, published)
    has_target = repo_id is not None or to_dir is not None
    if scheduler and path.exists() and not (has_target or force):
        read_config(path)
        contents, notes = setup.files, [f"{path} exists, and is kept as it is."]
    else:
        contents, notes = {path: found.config_text(path.parent, repo_id, published), **setup.files}, found.notes
        _check_config(contents[path], path)
        if not has_target:
            notes.append(f"The config publishes to {published}. For the Hub, put `repo_id` in place of `to_dir`.")
    return InitResult(
        config=str(path),
        dry_run=dry_run,
        runs=len(found.runs),
        checkpoints=len(found.checkpoints),
        evaluations=len(found.evaluations),
        files=_write(contents, force=force, dry_run=dry_run),
        install=setup.install,
        notes=(*notes, *setup.notes),
    )


def _absolute(path: PathArg) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111 (keeps links, and never raises)


def _check_places(outputs: Path, config: Path) -> None:
    with readable(outputs):
        if not outputs.is_dir():
            raise InputError(f"{outputs}: no such folder. Give the folder that the trainer writes to.")
    with readable(config):
        if config.exists() and not config.is_file():
            raise InputError(f"--config {config}: not a file. Give a name such as {config / 'hubpub.toml'}.")


def _check_config(text: str, path: Path) -> None:
    if secret_scan.holds_secret(text):
        raise InputError("A path or an option holds what looks like a secret, and would be written down. Change it.")
    parse_config(text, path, origin="These options give no usable config")


def _write(contents: dict[Path, str], *, force: bool, dry_run: bool) -> tuple[StarterFile, ...]:
    new = [path for path, text in contents.items() if not _holds(path, text)]
    if not force and (in_the_way := [path for path in new if os.path.lexists(path)]):
        raise InputError(
            f"{some(in_the_way)}: already exists, with other content. Nothing was written. "
            "Pass --force to overwrite, or --config FILE for another name."
        )
    for path in () if dry_run else new:
        _replace(path, contents[path])
    return tuple(
        StarterFile(path=str(path), status="written" if path in new else "unchanged", content=text)
        for path, text in contents.items()
    )


def _holds(path: Path, text: str) -> bool:
    with readable(path):
        return path.is_file() and path.read_bytes() == text.encode()


def _replace(path: Path, text: str) -> None:
    """Write the file atomically, since a running `sync --every` may read it at any moment."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_text(text, encoding="utf-8")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise TargetError(f"Cannot write {path}: {error.strerror}. Give another place with --config.") from error
