"""The primitives on the CPU, in Numba."""
