"""Dataset repos: plan the files for runs, chains and their card."""
