"""The `hubpub remove` command: its flags and its output."""

from typing import Annotated

from typer import Argument

import hubpub
from hubpub.cli import options, output
from hubpub.wording import some


def command(
    names: Annotated[list[str], Argument(metavar="RUN[@STEP]...", help="Runs, or single checkpoints by their step.")],
    repo_id: options.RepoId = None,
    to_dir: options.ToDir = None,
    repo_type: options.RepoType = None,
    revision: options.Revision = None,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Take runs out of a dataset, or checkpoints out of a collection.

    `sync` then leaves them out, and a push by name with --replace brings one back. The Hub's history keeps the old
    files.

    \b
    Examples:
      hubpub remove run-b --repo-id lab/grpo-runs
      hubpub remove run-a@100 run-a@200 --repo-id lab/grpo-checkpoints
    """
    result = hubpub.remove(**options.for_function(locals()))
    output.show_notes(result.notes)
    if as_json:
        output.show_json(result)
    else:
        output.show_changes(result, f"Removed {some(result.removed)}")
