"""One module or package for each trainer. `sources/registry.py` lists them."""
