"""The checks that find a dataset's faults. `examine.py` runs them all."""
