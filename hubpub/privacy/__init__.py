"""What must not be published: secrets and local paths."""
