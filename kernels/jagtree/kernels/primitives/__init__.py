"""The `Backend` protocol, and the types and constants that both back ends share."""
