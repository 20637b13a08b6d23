"""The gRPC contract, `jagtree.v1`, and the stubs generated from it."""
