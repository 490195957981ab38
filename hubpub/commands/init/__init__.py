"""`init`: write a config for `sync`, and a scheduler's files."""
