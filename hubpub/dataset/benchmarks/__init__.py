"""Benchmark results in a dataset repo."""
