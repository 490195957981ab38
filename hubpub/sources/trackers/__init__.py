"""Experiment trackers, whose files any trainer may write."""
