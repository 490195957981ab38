"""Find evaluations and name their models, and what the readers in `harnesses/` share."""
