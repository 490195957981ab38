"""Work out which run resumed which, and which rows belong to a chain."""
