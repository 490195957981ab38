"""A stand-in for `TrainerCallback`, which would import transformers."""

from collections.abc import Callable


class TrainerEvents:
    """Ignores each of the Trainer's events that a subclass has no method for."""

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name.startswith("on_"):
            return lambda *_, **__: None
        raise AttributeError(name)
