"""Median seconds of a call: on the device, in its Triton kernels alone, or as a caller waits."""

import statistics
import time
from unittest import mock

import torch
from triton.runtime.jit import KernelInterface

from benchmarks.gpu.inputs import sized

_HEAD_START_CYCLES = 3_000_000
_REPEATS = sized(15, 1)


def device_seconds(call, device):
    return _median(lambda: _on_device(call, device))


def kernel_seconds(call, device):
    """Without the host's planning, the uploads, or the gaps between launches."""
    launcher = KernelInterface.__getitem__

    def once():
        spans = []

        def timed(kernel, grid):
            def start(*args, **constants):
                spans.append(_on_device(lambda: launcher(kernel, grid)(*args, **constants), device))

            return start

        with mock.patch.object(KernelInterface, "__getitem__", timed):
            call()
        return sum(spans)

    return _median(once)


def wall_seconds(call, device):
    return _median(lambda: _on_host(call, device), sized(5, 1))


def _median(once, repeats=_REPEATS):
    return statistics.median([once() for _ in range(repeats)])


def _on_host(call, device):
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    call()
    synchronize()
    return time.perf_counter() - start


def _on_device(call, device):
    if device.type != "cuda":
        return _on_host(call, device)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(_HEAD_START_CYCLES)  # all is queued before the GPU reaches `start`
    start.record()
    call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000
