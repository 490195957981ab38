"""The benchmark results of checkpoints: which belong to one, and how its manifest, card and repo show them."""
