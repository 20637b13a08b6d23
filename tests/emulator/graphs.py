"""CUDA graphs. Captured work runs, since torch's ops must give tensors, and is then undone."""

from contextlib import contextmanager

from tests.emulator import memory, streams
from tests.emulator.streams import current


class CUDAGraph:
    def __init__(self):
        self.steps, self.undo = [], []

    def capture_begin(self, pool=None, capture_error_mode="global"):
        if streams.current_stream() is streams.default_stream():
            raise RuntimeError("CUDA graphs must be captured on a non-default stream")
        self.device, current.graph = current.device, self

    def capture_end(self):
        current.graph = None
        with memory.unobserved():
            while self.undo:
                self.undo.pop()()

    def replay(self):
        with memory.unobserved(), streams.on_device(self.device):
            for step in self.steps:
                step()

    def pool(self):
        return None


@contextmanager
def graph(cuda_graph, pool=None, stream=None, capture_error_mode="global"):
    streams.synchronize()
    with streams.on_stream(stream or streams.Stream()):
        cuda_graph.capture_begin()
        try:
            yield
        finally:
            cuda_graph.capture_end()


def capture(step, may_write):
    """Adds `step` to the graph being captured, if any. Call it before doing the work."""
    if not current.graph:
        return
    current.graph.steps.append(step)
    with memory.unobserved():
        for tensor in may_write:
            storage = tensor.untyped_storage()
            current.graph.undo.append(lambda s=storage, saved=storage.clone(): s.copy_(saved))  # noqa: B008
