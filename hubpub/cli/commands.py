"""Call a command's function, and print its result. `sync`, which loops and handles signals, has a module of its own."""

import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import hubpub
from hubpub.cli import output
from hubpub.cli.printers import changes, checks, tables
from hubpub.errors import InputError
from hubpub.flags import ExploreFlags, PushGenerationsFlags
from hubpub.privacy.withheld import decisions_in


def run(command: str, flags: Any, as_json: bool) -> int:
    """Run the public function of this name, and return the exit code."""
    if isinstance(flags, PushGenerationsFlags) and not (flags.paths or decisions_in(flags)):
        raise InputError("Give at least one PATH: a run folder, a folder of runs, or a log file.")
    result = getattr(hubpub, command)(**vars(flags))
    run_ids = {run.run_id for run in result.runs} if isinstance(flags, PushGenerationsFlags) else ()
    # A repair's notes are in its `changes`. A diagnosis and `show` have none.
    output.show_notes(getattr(getattr(result, "changes", result), "notes", ()), run_ids)
    if as_json:
        output.show_json(result)
    else:
        _PRINTERS[command](result, flags)
    if isinstance(flags, ExploreFlags) and not flags.export:
        _serve_until_stopped(result)
    return 0 if getattr(result, "ok", True) else 1


def _serve_until_stopped(explorer: Any) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        explorer.wait()
    explorer.close()


_PRINTERS: dict[str, Callable[[Any, Any], None]] = {
    "push_generations": changes.push_generations,
    "push_evaluations": changes.push_evaluations,
    "push_checkpoint": changes.push_checkpoint,
    "remove": changes.remove,
    "init": changes.init,
    "show": tables.show,
    "explore": tables.explore,
    "report": tables.report,
    "release": checks.release,
    "verify": checks.verify,
    "doctor": checks.doctor,
}
