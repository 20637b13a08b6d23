"""The calls on a tree: sampling, look-ups and search."""
