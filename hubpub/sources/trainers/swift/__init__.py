"""ms-swift."""

from hubpub.sources.trainers.swift.trainer import Swift

__all__ = ["Swift"]
