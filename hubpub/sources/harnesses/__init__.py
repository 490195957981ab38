"""The evaluation harnesses, one module each."""
