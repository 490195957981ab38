"""verl."""

from hubpub.sources.trainers.verl.trainer import Verl

__all__ = ["Verl"]
