"""Data types, op signatures, errors and the wire codec, on NumPy and protobuf alone."""

RELEASE = "0.1.0"
