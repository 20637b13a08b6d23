"""Keeps the versions of named trees in a folder."""
