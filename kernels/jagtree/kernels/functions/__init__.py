"""Functions of flat arrays, which ops are built from. Each wraps a primitive of the back end.

One takes a Context and then arrays of any kind, reserves its result, and gives the caller's kind.
It records a gradient if one is needed, and under a tracer it is a `torch.library` op. It checks no
index, but whatever the offsets and indices are, it touches only the memory of its arrays.
"""
