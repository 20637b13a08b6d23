"""Each op's public function and its runner: row arithmetic on the host, then a primitive.

A module's `__all__` is what `jagtree.kernels` exports of it.
"""
