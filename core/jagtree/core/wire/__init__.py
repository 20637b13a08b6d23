"""The wire codec: `jagtree.v1` messages to and from the types of core."""
