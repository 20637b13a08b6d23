"""What CPU kernels are written with: Numba decorators, threads, SIMD and raw memory."""

from jagtree.kernels.jit.decorators import inlined, kernel, read_only
from jagtree.kernels.jit.parallel import parallel_for

__all__ = ["inlined", "kernel", "parallel_for", "read_only"]
