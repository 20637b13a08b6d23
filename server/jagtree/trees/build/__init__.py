"""Builds balanced trees from items, and summarises the items under each node."""
