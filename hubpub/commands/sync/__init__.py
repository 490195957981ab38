"""`sync`: read a config file, and publish whatever is new in the paths that it lists."""
