"""lighteval, but for `lighteval eval`, which writes Inspect's logs."""
