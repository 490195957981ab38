"""A repo on the Hub as a target."""
