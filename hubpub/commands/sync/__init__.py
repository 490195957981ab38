"""`sync`: a config file, and one pass over it."""
