"""Inserts, removes and re-clusters items, and compares two trees."""
