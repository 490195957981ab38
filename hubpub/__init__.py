"""Publish RL post-training output to the Hugging Face Hub.

Each command is a function of the same name that returns a frozen result and prints nothing.
The names in `__all__` are the whole public interface; every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hubpub.errors import HubpubError, InputError, TargetError
from hubpub.version import __version__

if TYPE_CHECKING:
    from hubpub.cli.callback import HubpubCallback as HubpubCallback
    from hubpub.commands.doctor.command import doctor as doctor
    from hubpub.commands.explore import explore as explore
    from hubpub.commands.init.command import init as init
    from hubpub.commands.push_checkpoint import push_checkpoint as push_checkpoint
    from hubpub.commands.push_evaluations import push_evaluations as push_evaluations
    from hubpub.commands.push_generations import push_generations as push_generations
    from hubpub.commands.read_rows import read_rows as read_rows
    from hubpub.commands.release import release as release
    from hubpub.commands.remove import remove as remove
    from hubpub.commands.report.command import report as report
    from hubpub.commands.show import show as show
    from hubpub.commands.sync.command import sync as sync
    from hubpub.commands.verify import verify as verify

# Loaded on first use, so that `hubpub --help` does not wait for Arrow or the Hub client.
_HOMES = {
    "HubpubCallback": "cli.callback",
    "doctor": "commands.doctor.command",
    "explore": "commands.explore",
    "init": "commands.init.command",
    "push_checkpoint": "commands.push_checkpoint",
    "push_evaluations": "commands.push_evaluations",
    "push_generations": "commands.push_generations",
    "read_rows": "commands.read_rows",
    "release": "commands.release",
    "remove": "commands.remove",
    "report": "commands.report.command",
    "show": "commands.show",
    "sync": "commands.sync.command",
    "verify": "commands.verify",
}
__all__ = ["HubpubError", "InputError", "TargetError", "__version__", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hubpub' has no attribute {name!r}")
    return getattr(import_module(f"hubpub.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
