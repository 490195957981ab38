"""The files that list what a model repo holds."""
