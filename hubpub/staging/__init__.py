"""Turn logs into sorted row groups on disk. Done once per push, independently of the target."""
