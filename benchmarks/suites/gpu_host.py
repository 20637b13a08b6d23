"""What a GPU call costs the host, with no GPU: Triton compiles and binds, and starts nothing.

CPU tensors stand in for CUDA tensors, so torch's small ops cost the CPU's time and not a launch's.
`gpu_check.py` takes the same figures on a real GPU.
"""

import ctypes
import sys

import torch
import triton

from benchmarks.gpu import host_calls
from benchmarks.measure import compare
from jagtree.core import arrays
from tests.kernels.gpu.dry_run import AbsentGpu

CPU = torch.device("cpu")


class IdleGpu(AbsentGpu):
    utils = property(lambda self: self)

    def launcher_cls(self, source, metadata):
        return lambda *arguments: None

    def get_device_properties(self, device):
        return {"max_shared_mem": 1 << 18}

    def load_binary(self, *arguments):
        return 1, 1, 0, 0, 1024


def _take_the_cpu_for_a_gpu():
    triton.runtime.driver.set_active(IdleGpu(90))
    stand_ins = {arrays.is_gpu: {CPU}.__contains__, arrays.is_cpu: {None}.__contains__}
    import jagtree.kernels.gpu.backend  # noqa: F401

    for name, module in list(sys.modules.items()):
        for function in ("is_gpu", "is_cpu") if name.startswith("jagtree.") else ():
            if hasattr(module, function):
                setattr(module, function, stand_ins[getattr(module, function)])
    libc = ctypes.CDLL(None)  # freed memory is kept, as torch keeps a GPU's
    libc.mallopt(-1, 2**31 - 1), libc.mallopt(-4, 0)  # M_TRIM_THRESHOLD, M_MMAP_MAX


def rows():
    _take_the_cpu_for_a_gpu()
    bare, calls = host_calls.never_waiting(CPU)
    for name, call in calls.items():
        yield compare(f"host time of a GPU {name}", call, {"one Triton launch": bare}, at_most=3)
    few, many = (host_calls.packed_cutoff(CPU, count) for count in (64, 4096))
    torch.Tensor.cumsum_ = lambda self, axis: self  # the GPU's work, which the CPU would do
    work = "host time of a GPU cutoff, 100 x 4,096 rows"
    yield compare(work, many, {"100 x 64 rows": few}, at_most=1.2)
