"""Check a checkpoint before it is released. `inspection` runs all the checks."""
