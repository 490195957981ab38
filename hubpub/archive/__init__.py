"""Dataset repos: runs, chains and their card."""
