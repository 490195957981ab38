"""Rows to Parquet and back, with every value kept."""
