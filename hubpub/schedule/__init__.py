"""The scheduled job: its config, one pass over it, and the files that start it."""
