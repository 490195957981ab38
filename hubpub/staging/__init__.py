"""Logs to sorted parts on disk: done once a push, whatever the target."""
