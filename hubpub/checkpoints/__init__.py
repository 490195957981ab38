"""Model repos: find checkpoints, inspect them, and publish them with manifests."""
