"""`doctor`: find out why a dataset does not load or show, and repair it."""
