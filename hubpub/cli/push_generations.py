"""The `hubpub push-generations` command: its flags and its output."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import hubpub
from hubpub.cli import options, output
from hubpub.errors import InputError
from hubpub.wording import count, public_columns


def command(
    paths: Annotated[
        list[Path] | None, Argument(metavar="PATH...", help="Run folders, folders of runs, or single log files.")
    ] = None,
    repo_id: options.RepoId = None,
    to_dir: options.ToDir = None,
    revision: options.Revision = None,
    public: options.Public = False,
    source_model: Annotated[str | None, Option(metavar="ID", help="The model that was trained, for the card.")] = None,
    run_id: Annotated[str | None, Option(metavar="ID", help="Default: the logged id, else the folder's name.")] = None,
    chain_id: Annotated[str | None, Option(metavar="ID", help="Default: the id of the chain's root run.")] = None,
    parent: Annotated[
        str | None, Option(metavar="RUN_ID[@STEP]", help="The run that this one resumed, and the step.")
    ] = None,
    replace: Annotated[bool, Option("--replace", help="Overwrite different data under the same run id.")] = False,
    title: Annotated[str | None, Option(metavar="TEXT", help="The card's title.")] = None,
    license: Annotated[str | None, Option(metavar="ID", help="The Hub's id, such as cc-by-4.0.")] = None,
    tag: Annotated[list[str] | None, Option(metavar="NAME", help="A keyword for the card. Repeatable.")] = None,
    format: Annotated[
        str | None, Option(metavar="NAME", help="The trainer, such as trl or verl, or table. Default: detected.")
    ] = None,
    step_column: Annotated[str | None, Option(metavar="NAME", help="The column that holds the step.")] = None,
    reward_column: Annotated[str | None, Option(metavar="NAME", help="The column that holds the total reward.")] = None,
    reward_weights: Annotated[
        str | None, Option(metavar="NAME=W,...", help="The reward functions' weights, if the run recorded none.")
    ] = None,
    hyperparameters: Annotated[
        Path | None, Option(metavar="FILE", help="JSON or YAML settings to add to the trainer's own.")
    ] = None,
    no_hyperparameters: Annotated[bool, Option("--no-hyperparameters", help="Publish no settings.")] = False,
    drop_column: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Leave a column or glob out of the repo, from now on. Repeatable."),
    ] = None,
    keep_column: Annotated[list[str] | None, Option(metavar="NAME", help="Lift --drop-column. Repeatable.")] = None,
    metrics_only: Annotated[bool, Option("--metrics-only", help="Publish no generations.")] = False,
    skip_bad_lines: Annotated[
        bool, Option("--skip-bad-lines", help="Leave out broken lines, and record which in the summary.")
    ] = False,
    redact_secrets: Annotated[bool, Option("--redact-secrets", help="Mask tokens and keys in logged text.")] = False,
    allow_secrets: Annotated[bool, Option("--allow-secrets", help="Publish text that looks like a key.")] = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Publish runs' generations and metrics as a dataset.

    One commit holds the tables, the reward curves and the card. Pushing a run again updates it.

    \b
    Examples:
      hubpub push-generations outputs/ --repo-id lab/grpo-runs
      hubpub push-generations outputs/run-b --parent run-a@800 --repo-id lab/grpo-runs
      hubpub push-generations export.csv --reward-column score --to-dir preview
    """
    if not (paths or drop_column or keep_column):
        raise InputError("Give at least one PATH: a run folder, a folder of runs, or a log file.")
    paths = paths or []
    result = hubpub.push_generations(**options.for_function(locals()))
    output.show_notes(result.notes, {run.run_id for run in result.runs})
    if as_json:
        output.show_json(result)
        return
    for run in result.runs:
        rows = f"{count(run.metrics_rows, 'metric row')}, {count(run.generations_rows, 'generation')}"
        resumed = f", resumes {run.parent_run_id}" if run.parent_run_id else ""
        step = "" if run.resume_step is None else f" at step {run.resume_step}"
        output.say(f"{run.run_id} ({run.format}): {run.status}; {rows}{resumed}{step}")
    if line := public_columns(result.columns, result.new_columns, dry_run=result.dry_run):
        output.say(line)
    output.show_changes(result)
