"""The `Backend` protocol, and the host-side plans that its primitives take."""
