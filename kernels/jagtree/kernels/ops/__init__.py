"""Each op's public function and its runner, which is built from `kernels.functions`.

A module's `__all__` is what `jagtree.kernels` exports of it.
"""
