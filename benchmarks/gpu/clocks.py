"""Median seconds of a call: as one of many, on the host, in its kernels, or as a caller waits."""

import statistics
import time
from unittest import mock

import torch
from triton.compiler import CompiledKernel

from benchmarks.gpu.inputs import sized

_HEAD_START_CYCLES = 3_000_000
_REPEATS, _IN_A_ROW = sized(7, 1), sized(10, 1)


def call_seconds(call, device):
    """Of whole calls made back to back, as in training: the host's time or the GPU's, if longer."""
    return _median(lambda: _on_host(lambda: _in_a_row(call), device)) / _IN_A_ROW


def host_seconds(call, device):
    """Until the call returns, with its work still queued."""

    def once():
        torch.get_device_module(device).synchronize()
        start = time.perf_counter()
        _in_a_row(call)
        return time.perf_counter() - start

    return _median(once, 5 * _REPEATS) / _IN_A_ROW


def kernel_seconds(call, device):
    """Of its Triton kernels alone, once they are compiled. It explains a miss, and judges none."""
    launcher = CompiledKernel.__getitem__

    def once():
        spans = []

        def timed(kernel, grid):
            return lambda *args: spans.append(_on_device(lambda: launcher(kernel, grid)(*args)))

        with mock.patch.object(CompiledKernel, "__getitem__", timed):
            call()
        return sum(spans)

    return _median(once)


def _in_a_row(call):
    for _ in range(_IN_A_ROW):
        call()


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


def _on_device(call):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(_HEAD_START_CYCLES)  # all is queued before the GPU reaches `start`
    start.record()
    call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000
