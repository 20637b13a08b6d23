"""The parts of torch that never reach its dispatcher, or that need a real driver on the way."""

import ctypes
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.autograd import DeviceType
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext, _device_constructors

from tests.emulator import graphs, memory, streams
from tests.emulator.memory import allocation_of, device_of
from tests.emulator.streams import current, current_stream, index_of

Base = torch._C.TensorBase  # has the methods that are replaced below

PROPERTIES = SimpleNamespace(name="emulated sm_90", major=9, minor=0, multi_processor_count=4)


class Move(torch.autograd.Function):
    """To torch's C++ every tensor is on the CPU, so it would not move the gradient back."""

    @staticmethod
    def forward(context, tensor, device, non_blocking):
        context.source = tensor.device
        pinned = non_blocking and device.type == "cpu"
        target = torch.empty_like(tensor, device=device, pin_memory=pinned)
        return target.copy_(tensor, non_blocking)

    @staticmethod
    def backward(context, gradient):
        return gradient.to(context.source), None, None


class TensorMethods:
    """Each of these replaces its namesake in `torch.Tensor`."""

    @property
    def device(self):
        index = device_of(self)
        return Base.device.__get__(self) if index is None else torch.device("cuda", index)

    @property
    def is_cuda(self):
        return self.device.type == "cuda"

    @property
    def is_cpu(self):
        return self.device.type == "cpu"

    def get_device(self):
        return self.device.index if self.is_cuda else -1

    def to(self, *args, copy=False, **kwargs):
        if args and isinstance(args[0], torch.Tensor):
            args = args[0].device, args[0].dtype, *args[1:]
        device, dtype, non_blocking, memory_format = torch._C._nn._parse_to(*args, **kwargs)
        device = device or self.device
        if device.type == "cuda":
            device = torch.device("cuda", index_of(device))
        if not memory.is_plain(self) or {device.type, self.device.type} - {"cpu"} != {"cuda"}:
            return Base.to(self, *args, copy=copy, **kwargs)
        if device != self.device:
            self, copy = Move.apply(self, device, non_blocking), False
        return Base.to(self, dtype or self.dtype, copy=copy, memory_format=memory_format)

    def cpu(self):
        return self.to("cpu")

    def cuda(self, device=None, non_blocking=False):
        return self.to(torch.device("cuda", index_of(device)), non_blocking=non_blocking)

    def tolist(self):
        return Base.tolist(self.cpu() if allocation_of(self) else self)

    def numpy(self, *, force=False):
        if self.is_cuda and not force:
            raise TypeError(f"can't convert {self.device} device type tensor to numpy")
        return Base.numpy(self.cpu() if self.is_cuda else self, force=force)

    def new_tensor(self, data, *, dtype=None, device=None, **kwargs):
        return torch.tensor(data, dtype=dtype or self.dtype, device=device or self.device, **kwargs)

    def is_pinned(self):
        return memory.is_pinned(self)

    def pin_memory(self):
        if self.is_cuda:
            raise RuntimeError("Only dense CPU tensors can be pinned")
        return self if self.is_pinned() else memory.pin(self.clone())

    def record_stream(self, stream):
        allocation_of(self).recorded_streams.add(stream)


def _built_on_host(construct):
    """`torch.tensor` and its like fill a host tensor and then move it, out of the mode's sight."""

    def construct_and_move(data, *args, device=None, pin_memory=False, **kwargs):
        if torch.compiler.is_compiling():
            return construct(data, *args, device=device, **kwargs)
        modes = _get_current_function_mode_stack()
        defaults = [mode.device for mode in modes if isinstance(mode, DeviceContext)]
        device = device or next(iter(defaults), None) or getattr(data, "device", "cpu")
        if torch.device(device).type == "meta":
            return construct(data, *args, device=device, **kwargs)
        requires_grad = kwargs.pop("requires_grad", False)
        tensor = construct(data, *args, device="cpu", **kwargs).to(device)
        tensor = tensor.pin_memory() if pin_memory else tensor
        return tensor.requires_grad_() if requires_grad else tensor

    return construct_and_move


CUDA_FUNCTIONS = {
    "CUDAGraph": graphs.CUDAGraph,
    "Event": streams.Event,
    "Stream": streams.Stream,
    "_lazy_init": lambda: None,
    "current_device": lambda: current.device,
    "current_stream": current_stream,
    "default_stream": streams.default_stream,
    "device": streams.on_device,
    "device_count": lambda: streams.DEVICES,
    "get_device_capability": lambda device=None: (PROPERTIES.major, PROPERTIES.minor),
    "get_device_name": lambda device=None: PROPERTIES.name,
    "get_device_properties": lambda device=None: PROPERTIES,
    "get_rng_state": lambda device=None: torch.get_rng_state(),
    "graph": graphs.graph,
    "is_available": lambda: True,
    "is_bf16_supported": lambda including_emulation=True: True,
    "is_current_stream_capturing": lambda: current.graph is not None,
    "set_device": streams.set_device,
    "set_rng_state": lambda state, device=None: torch.set_rng_state(state),
    "set_stream": streams.set_stream,
    "set_sync_debug_mode": streams.set_sync_debug_mode,
    "stream": streams.on_stream,
    "synchronize": streams.synchronize,
}


def _lend_cuda_a_device_guard():
    """Tracers make fake CUDA tensors, which need one. The meta device's does nothing."""
    cuda, meta = int(DeviceType.CUDA), int(DeviceType.Meta)
    c10 = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libc10.so"))
    guards = (ctypes.c_void_p * (meta + 1)).in_dll(c10, "_ZN3c104impl26device_guard_impl_registryE")
    guards[cuda] = guards[meta]


def install():
    # Both take note of torch's own functions and classes, so they come first.
    import torch._dynamo

    _device_constructors()

    for name, method in vars(TensorMethods).items():
        if not name.startswith("__"):
            setattr(torch.Tensor, name, method)
    for name in ("tensor", "as_tensor", "asarray"):
        setattr(torch, name, _built_on_host(getattr(torch, name)))
    _lend_cuda_a_device_guard()
    torch._subclasses.fake_tensor.init_gpu_context = lambda device: None  # which needs a driver
    vars(torch.cuda).update(CUDA_FUNCTIONS)
    torch._C._cuda_getDevice = torch.cuda.current_device
    torch._C._cuda_getCurrentRawStream = lambda device: current_stream(device).cuda_stream
