"""Find checkpoints, and tell whether they are complete."""
