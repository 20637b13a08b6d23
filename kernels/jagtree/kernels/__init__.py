"""The ops, in process."""
