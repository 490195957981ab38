"""TRL and the transformers Trainer."""

from hubpub.sources.trainers.trl.trainer import Trl

__all__ = ["Trl"]
