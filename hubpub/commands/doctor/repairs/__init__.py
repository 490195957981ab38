"""The repairs that fix a dataset's faults in one commit."""
