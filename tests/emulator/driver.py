"""A Triton driver whose launcher runs a kernel's PTX on the CPU."""

import functools
import operator
import struct
from pathlib import Path

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.cache import get_cache_manager

from tests.emulator import graphs, records, streams
from tests.emulator.memory import allocation_of, device_of
from tests.emulator.ptx.program import Extent, Program
from tests.emulator.streams import current

TARGET = GPUTarget("cuda", 90, 32)
LARGEST_GRID = (2**31 - 1, 65535, 65535)


class Launcher:
    """Every launch of one compiled kernel comes through here."""

    def __init__(self, source, metadata):
        self.source, self.metadata = source, metadata
        ptx = get_cache_manager(metadata.hash).get_file(f"{source.name[:150]}.ptx")
        self.program = Program(Path(ptx).read_text(), metadata)

    @functools.cached_property
    def program_without_assertions(self):
        """Compiled anew, because a failed assertion has no path back into the kernel."""
        if not self.metadata.debug:
            return self.program
        kept = "num_warps", "num_stages", "enable_fp_fusion"
        options = {name: getattr(self.metadata, name) for name in kept}
        compiled = triton.compile(self.source, TARGET, options)
        return Program(compiled.asm["ptx"], compiled.metadata)

    def __call__(self, x, y, z, stream, loaded_on, _packed, _launch, _enter, _exit, *arguments):
        grid, stream = (x, y, z), streams.STREAMS[stream] if stream else streams.default_stream()
        if not all(0 <= size <= limit for size, limit in zip(grid, LARGEST_GRID)):
            raise RuntimeError(f"Triton Error [CUDA]: invalid argument (the grid is {grid})")
        if 0 in grid:
            return
        if not loaded_on == stream.device_index == current.device:
            raise RuntimeError("Triton Error [CUDA]: invalid resource handle (of another device)")
        typed = list(_flatten(tuple(self.source.signature.values()), arguments))
        words = [_word(kind, value) for kind, value in typed]
        values = [value for _, value in typed]
        tensors = [value for value in values if isinstance(value, torch.Tensor) and value.numel()]
        extents = [(tensor.data_ptr(), _end(tensor)) for tensor in tensors]

        def run(stream=None):
            records.count("launches", self.metadata.name)
            allocations = [allocation_of(tensor) for tensor in tensors]
            allowed = [Extent(*extent) for extent in extents]
            checked = records.assertions_enabled
            program = self.program if checked else self.program_without_assertions
            for allocation, extent in zip(allocations, program.run(grid, words, allowed)):
                if extent.touched:
                    allocation.use(extent.written, stream)

        if current.graph and stream is streams.default_stream():
            raise RuntimeError("CUDA error: a launch on the default stream during capture")
        graphs.capture(run, tensors)
        run(stream)


def _flatten(kind, value):
    """The types and values of the arguments that reach the device."""
    if isinstance(kind, tuple):
        for each in zip(kind, value, strict=True):
            yield from _flatten(*each)
    elif kind != "constexpr":
        yield kind, value


def _word(kind, value):
    """An argument's bits."""
    if kind.startswith("*"):
        if value is None or not value.numel():
            return 0
        if device_of(value) != current.device:
            raise ValueError(f"Pointer argument cannot be accessed from Triton ({value.device})")
        return value.data_ptr()
    if kind in ("fp32", "fp64"):
        return int.from_bytes(struct.pack("f" if kind == "fp32" else "d", value), "little")
    value, width = operator.index(value), int(kind[1:])
    lowest = -(2 ** (width - 1)) if kind[0] == "i" and width > 1 else 0
    if not lowest <= value < lowest + 2**width:
        raise OverflowError(f"{value} was passed to a kernel compiled for {kind}")
    return value % 2**width


def _end(tensor):
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return tensor.data_ptr() + (last + 1) * tensor.itemsize


class Driver:
    launcher_cls = Launcher

    def __init__(self):
        self.utils = self

    def get_current_target(self):
        return TARGET

    def get_current_device(self):
        return current.device

    def get_current_stream(self, device):
        return streams.current_stream(device).cuda_stream

    def get_device_properties(self, device):
        return {"max_shared_mem": 227 * 1024}

    def load_binary(self, name, cubin, shared, device):
        """The module, the function's handle, registers, spills and the most threads in a block."""
        return name, device, 0, 0, 1024


def install():
    triton.runtime.driver.set_active(Driver())
