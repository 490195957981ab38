"""Publish RL post-training output to the Hugging Face Hub.

Each command is a function of the same name that returns a frozen result and prints nothing.
The names in `__all__` are the whole public interface; every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hubpub.errors import HubpubError, InputError, TargetError
from hubpub.version import __version__

if TYPE_CHECKING:
    from hubpub.archive.push import push_generations
    from hubpub.archive.rows import read_rows
    from hubpub.checkpoints.push import push_checkpoint
    from hubpub.diagnosis.command import doctor
    from hubpub.schedule.command import sync
    from hubpub.schedule.starter import init
    from hubpub.verification import verify

__all__ = [
    "HubpubError",
    "InputError",
    "TargetError",
    "__version__",
    "doctor",
    "init",
    "push_checkpoint",
    "push_generations",
    "read_rows",
    "sync",
    "verify",
]

# Loaded on first use, so that `hubpub --help` does not wait for Arrow or the Hub client.
_HOMES = {
    "doctor": "diagnosis.command",
    "init": "schedule.starter",
    "push_checkpoint": "checkpoints.push",
    "push_generations": "archive.push",
    "read_rows": "archive.rows",
    "sync": "schedule.command",
    "verify": "verification",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hubpub' has no attribute {name!r}")
    return getattr(import_module(f"hubpub.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
