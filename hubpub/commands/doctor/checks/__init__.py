"""Find the faults of a dataset. `examine` runs them all."""
