"""What `hubpub remove` prints."""

from hubpub.cli import output
from hubpub.commands.remove import remove
from hubpub.flags import RemoveFlags
from hubpub.wording import some


def run(flags: RemoveFlags, as_json: bool) -> None:
    result = remove(**vars(flags))
    output.show_notes(result.notes)
    if as_json:
        output.show_json(result)
    else:
        output.show_changes(result, f"Removed {some(result.removed)}")
