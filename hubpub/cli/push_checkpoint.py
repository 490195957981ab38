"""What `hubpub push-checkpoint` prints."""

from collections import Counter

from hubpub.cli import output
from hubpub.commands.push_checkpoint import push_checkpoint
from hubpub.flags import PushCheckpointFlags
from hubpub.models.planner import CheckpointResult
from hubpub.wording import some

_FOLDER_FILES_SHOWN = 3
_LEFT_OUT_SHOWN = 20


def run(flags: PushCheckpointFlags, as_json: bool) -> None:
    result = push_checkpoint(**vars(flags))
    output.show_notes(result.notes)
    if as_json:
        output.show_json(result)
    else:
        _show(result)


def _by_folder(names: list[str]) -> list[str]:
    """The names for display: top-level files first, and a folder with many files shortened to `folder/*`."""
    top_of = {name: name.partition("/")[0] for name in names}
    tops = Counter(top_of.values())
    shown = {name if tops[top] <= _FOLDER_FILES_SHOWN else f"{top}/*" for name, top in top_of.items()}
    return sorted(shown, key=lambda name: ("/" in name, name))


def _show(result: CheckpointResult) -> None:
    for checkpoint in result.checkpoints:
        if checkpoint.path is not None:
            remark = " (unchanged)" if checkpoint.status == "unchanged" else ""
            output.say(f"{checkpoint.source} -> {checkpoint.path or 'the root'}{remark}")
            output.say(f"  tree_sha256 {checkpoint.tree_sha256}")
    if left_out := _by_folder([name for checkpoint in result.checkpoints for name in checkpoint.left_out]):
        output.say(f"Left out (add files with --include): {some(left_out, _LEFT_OUT_SHOWN)}")
    output.show_changes(result)
    if result.tag:
        output.say(f"{'Would tag' if result.dry_run else 'Tagged'} {result.tag}")
