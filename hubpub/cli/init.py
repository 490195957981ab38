"""The `hubpub init` command: its flags and its output."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import hubpub
from hubpub.cli import options, output
from hubpub.wording import count

if TYPE_CHECKING:
    from hubpub.commands.init.command import InitResult


def command(
    folder: Annotated[
        Path, Argument(metavar="FOLDER", help="The trainer's output folder, or a folder of them.")
    ] = Path(),
    repo_id: Annotated[
        str | None, Option("--repo-id", metavar="NS/NAME", help="Publish to the dataset and the model of this name.")
    ] = None,
    to_dir: Annotated[
        Path | None,
        Option("--to-dir", metavar="DIR", help="Publish to folders in DIR. Default: published/ beside the config."),
    ] = None,
    config: Annotated[Path, Option("--config", metavar="FILE", help="The config to write.")] = Path("hubpub.toml"),
    scheduler: Annotated[
        str | None,
        Option("--scheduler", metavar="NAME", help="Also write the files for cron, systemd, slurm or kubernetes."),
    ] = None,
    every: Annotated[str, Option("--every", metavar="TIME", help="How often the scheduler starts a pass.")] = "10m",
    force: Annotated[bool, Option("--force", help="Overwrite files that are in the way.")] = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Write a config for `hubpub sync`, and a scheduler's files.

    \b
    Examples:
      hubpub init outputs/ --repo-id lab/grpo
      hubpub init outputs/ --repo-id lab/grpo --scheduler systemd --every 30m
      hubpub init outputs/ --to-dir /mnt/archive --dry-run
    """
    result = hubpub.init(**options.for_function(locals()))
    output.show_notes(result.notes)
    if as_json:
        output.show_json(result)
    else:
        _show(result)


def _show(result: "InitResult") -> None:
    output.say(f"Found {count(result.runs, 'run')} and {count(result.checkpoints, 'checkpoint')}.")
    for file in result.files:
        if file.status == "unchanged":
            output.say(f"Unchanged: {file.path}")
        else:
            output.say(f"Would write {file.path}:\n\n{file.content}" if result.dry_run else f"Wrote {file.path}")
    if not result.dry_run:
        output.say(f"Try it:\n  hubpub sync {shlex.quote(result.config)} --dry-run")
    if result.install:
        output.say("\n  ".join(["Install the job:", *result.install]))
