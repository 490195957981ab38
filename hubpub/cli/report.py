"""What `hubpub report` prints."""

from pathlib import Path

from hubpub.cli import output
from hubpub.commands.report.command import report
from hubpub.commands.report.documents import result_rows
from hubpub.flags import ReportFlags


def run(flags: ReportFlags, as_json: bool) -> None:
    result = report(**vars(flags))
    output.show_notes(result.notes)
    if as_json:
        output.show_json(result)
        return
    output.show_table(
        [[cell if isinstance(cell, str) else cell.text for cell in row] for row in result_rows(result.groups)]
    )
    names = ", ".join(Path(path).name for path in result.files)
    output.say(f"\n{'Would write' if result.dry_run else 'Wrote'} to {flags.out}: {names}")
