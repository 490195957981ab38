"""Find and read what trainers leave on disk: logs and checkpoints."""
