"""Model repos: check checkpoints, and plan their files and manifests."""
