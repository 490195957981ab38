"""Publishing to a local folder: snapshots, locks and journalled commits."""
