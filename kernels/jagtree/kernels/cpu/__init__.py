"""The primitives on the CPU, in Numba. They take NumPy arrays and fill the first of them."""
