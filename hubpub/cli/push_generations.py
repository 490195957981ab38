"""What `hubpub push-generations` prints."""

from hubpub.cli import output
from hubpub.commands.push_generations import push_generations
from hubpub.errors import InputError
from hubpub.flags import PushGenerationsFlags
from hubpub.wording import count, public_columns


def run(flags: PushGenerationsFlags, as_json: bool) -> None:
    if not (flags.paths or flags.drop_column or flags.keep_column):
        raise InputError("Give at least one PATH: a run folder, a folder of runs, or a log file.")
    result = push_generations(**vars(flags))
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
