"""The tensors that each architecture of transformers needs, as data that needs no torch."""
