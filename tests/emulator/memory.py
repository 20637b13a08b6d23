"""Device and pinned memory: marks on CPU storages, checked for races between streams."""

import ctypes
from contextlib import contextmanager

import torch

from tests.emulator import records
from tests.emulator.streams import current, current_stream

POISON = 0xFF  # NaN in every float type, and -1 in the signed integers


class Allocation:
    """Lives as long as its storage."""

    def __init__(self, storage, device):
        self.device, self.size = device, storage.nbytes()
        self.home, self.origin = current_stream(device), records.caller()
        self.last_write, self.last_uses = {}, {}  # steps, by stream
        self.recorded_streams = set()
        self.in_graph_pool = current.graph is not None
        self.use(write=True)  # on CUDA, earlier work on this stream may still be using the memory

    def use(self, write=False, stream=None):
        if current.graph or not self.size:
            return
        stream = stream or current_stream(self.device)
        conflicts = dict(self.last_uses if write else self.last_write)
        if not all(stream.follows(*earlier) for earlier in conflicts.items()):
            verb = "writes" if write else "reads"
            records.hazard(f"a stream {verb} what another may still be using: {records.caller()}")
        self.last_uses[stream] = step = stream.step()
        if write:
            self.last_write = {stream: step}

    def __del__(self, hazard=records.hazard):
        # torch's allocator gives the memory to the next tensor on the home stream.
        if self.in_graph_pool:
            return
        for stream, step in self.last_uses.items():
            if stream not in self.recorded_streams and not self.home.follows(stream, step):
                hazard(f"freed while another stream may still be using it: made at {self.origin}")


@contextmanager
def unobserved():
    """The emulator's own use of torch, hidden from itself and from autograd."""
    with torch._C._DisableTorchDispatch(), torch._C._AutoDispatchBelowADInplaceOrView():
        yield


def is_plain(tensor):
    """Subclasses, such as the tracers' fake tensors, have no memory of their own."""
    return type(tensor) in (torch.Tensor, torch.nn.Parameter)


def _storage(tensor):
    if not is_plain(tensor):
        return None
    if tensor.layout is torch.sparse_coo:
        with unobserved():
            tensor = tensor._values()
    return tensor.untyped_storage() if torch._C._has_storage(tensor) else None


def allocation_of(tensor):
    """None for a host tensor."""
    return getattr(_storage(tensor), "allocation", None)


def device_of(tensor):
    """The device's number, or None for a host tensor."""
    allocation = allocation_of(tensor)
    return allocation.device if allocation else None


def place(tensor, device):
    """Makes a new CPU tensor a device tensor."""
    storage = _storage(tensor)
    storage.allocation = Allocation(storage, device)
    if current.graph:
        current.graph.undo.append(lambda: poison(tensor))


def pin(tensor):
    _storage(tensor).pinned = True
    return tensor


def is_pinned(tensor):
    return hasattr(_storage(tensor), "pinned")


def poison(tensor):
    storage = _storage(tensor)
    ctypes.memset(storage.data_ptr(), POISON, storage.nbytes())


def copy(target, source, non_blocking=False):
    """`target.copy_(source)`, with one on the host and the other on a device."""
    uploading = device_of(target) is not None
    on_device, on_host = (target, source) if uploading else (source, target)
    if not target.numel():
        return
    stream = current_stream(device_of(on_device))
    allocation_of(on_device).use(write=uploading)
    records.count("uploads" if uploading else "downloads", target.nbytes)
    if current.graph and not is_pinned(on_host):
        raise RuntimeError("Cannot copy between CPU and CUDA tensors during CUDA graph capture")
    # CUDA stages an upload from pageable memory before it returns, but waits for such a download.
    if not non_blocking or not (uploading or is_pinned(target)):
        stream.synchronize("a blocking upload" if uploading else "a blocking download")
    target.copy_(source)
    if non_blocking and is_pinned(on_host) and not current.graph:
        (_expect_unchanged if uploading else _withhold)(on_host.detach(), stream)


def _bytes_of(tensor):
    with unobserved():
        return tensor.clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8)


def _expect_unchanged(source, stream):
    sent, origin = _bytes_of(source), records.caller()

    def check():
        with unobserved():
            if not torch.equal(_bytes_of(source), sent):
                records.hazard(f"a pinned buffer changed before its upload ended: {origin}")

    stream.when_finished(check)


def _withhold(target, stream):
    arrived, garbage = target.clone(), target.clone()
    poison(garbage)
    target.copy_(garbage)

    def deliver():
        with unobserved():
            target.copy_(arrived)

    stream.when_finished(deliver)
