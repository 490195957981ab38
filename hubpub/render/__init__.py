"""Cards and plots."""
