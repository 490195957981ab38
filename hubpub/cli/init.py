"""What `hubpub init` prints."""

import shlex

from hubpub.cli import output
from hubpub.commands.init.command import init
from hubpub.flags import InitFlags
from hubpub.wording import count


def run(flags: InitFlags, as_json: bool) -> None:
    result = init(**vars(flags))
    output.show_notes(result.notes)
    if as_json:
        output.show_json(result)
        return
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
