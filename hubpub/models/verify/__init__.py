"""Check a published model repo against its manifests."""
