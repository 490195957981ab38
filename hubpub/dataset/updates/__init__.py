"""Decide whether a source is a published run that has grown, and merge the two."""
