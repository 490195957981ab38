"""A local folder as a target."""
