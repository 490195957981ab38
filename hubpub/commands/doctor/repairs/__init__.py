"""Turn faults into one commit. `plan` chooses the repair."""
