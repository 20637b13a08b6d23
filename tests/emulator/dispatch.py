"""torch's ops on device tensors. The CPU computes them; this adds what CUDA would do besides."""

import threading

import torch
from torch._C import DispatchKey
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.emulator import graphs, memory, records
from tests.emulator.memory import allocation_of, device_of
from tests.emulator.streams import current, current_stream, index_of

aten = torch.ops.aten

ALLOCATES_ONLY = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
METADATA_ONLY = {"_unsafe_view", "_assert_tensor_metadata", "is_same_size", "resize_", "set_"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
DATA_DEPENDENT = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class DeviceMode(TorchDispatchMode):
    """Each thread has one, at the bottom of its stack of modes."""

    last_device = None

    @classmethod
    def ignore_compile_internals(cls):
        return True

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE):  # being traced
            return op(*args, **kwargs)
        if any(kind not in (torch.Tensor, torch.nn.Parameter) for kind in types):
            return NotImplemented  # the subclass goes first, and its own ops come back here
        inputs = _tensors((args, kwargs))
        source = next((d for d in map(device_of, inputs) if d is not None), None)
        if inputs:
            self.last_device = source
        if key := _kernel_made_of_ops(op, source):
            torch._C._push_on_torch_dispatch_stack(self)  # torch pops a mode while it runs
            try:
                return op.redispatch(torch._C.DispatchKeySet(key), *args, **kwargs)
            finally:
                torch._C._pop_torch_dispatch_stack(None)

        device = self._result_device(kwargs, inputs, source)
        if device is not None and "device" in kwargs:
            kwargs["device"] = torch.device("cpu")
        if kwargs.pop("pin_memory", False):
            if device is not None:
                raise RuntimeError("Only dense CPU tensors can be pinned")
            return memory.pin(op(*args, **kwargs))
        if op is aten._to_copy.default and device != source:
            target = torch.empty_like(args[0], dtype=kwargs.get("dtype"))
            if device is not None:
                memory.place(target, device)
            return _copy(target, args[0], kwargs.get("non_blocking", False))
        if op is aten.copy_.default and device_of(args[0]) != device_of(args[1]):
            return _copy(*args, **kwargs)
        return op(*args, **kwargs) if device is None else _run(op, args, kwargs, device)

    def _result_device(self, kwargs, inputs, source):
        wanted = kwargs.get("device")
        if wanted is None:
            return source
        if wanted.type == "cuda":
            return index_of(wanted)
        # torch's C++ asks for "the device of x", which it takes to be the CPU. Unlike a caller in
        # Python, it names the layout too. With no x in sight, the best guess is the last op's.
        if wanted.type == "cpu" and "layout" in kwargs:
            in_backward = torch._C._current_graph_task_id() != -1
            return self.last_device if inputs or in_backward else None
        return None


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _kernel_made_of_ops(op, device):
    """The dispatch key of a kernel whose inner ops must be seen: a library's, or a composite."""
    if op.namespace != "aten":
        return DispatchKey.CPU if device is None else DispatchKey.CUDA
    if device is not None and op.has_kernel_for_dispatch_key(DispatchKey.CompositeImplicitAutograd):
        return DispatchKey.CPU
    return None


def _copy(target, source, non_blocking=False):
    def step(target=target.detach(), source=source.detach()):  # noqa: B008
        if None in (device_of(target), device_of(source)):
            return memory.copy(target, source, non_blocking)
        # Between devices, torch makes each one's current stream wait for the other's.
        sender, receiver = current_stream(device_of(source)), current_stream(device_of(target))
        allocation_of(source).use()
        receiver.wait_stream(sender)
        allocation_of(target).use(write=True)
        sender.wait_stream(receiver)
        records.count("torch_ops", "copy_")
        return target.copy_(source)

    graphs.capture(step, [target])
    step()
    return target


def _run(op, args, kwargs, device):
    name = op.overloadpacket.__name__
    if op.is_view or name in METADATA_ONLY or torch.Tag.inplace_view in op.tags:
        return op(*args, **kwargs)
    if name in ALLOCATES_ONLY:
        memory.poison(result := op(*args, **kwargs))
        memory.place(result, device)
        return result

    if not name.endswith("_like") and not name.startswith("new_"):
        _require_one_device(name, args, kwargs, device)
    if _waits(op, name, args, kwargs):
        current_stream(device).synchronize(name)
    if current.graph:
        # Aliases, because a tensor's shape may be changed in place before the replay.
        frozen = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs))
        graphs.capture(lambda: _replay(op, *frozen, outputs), _written(op, args, kwargs))
    result = _compute(op, args, kwargs)
    for tensor in _tensors(result):
        if not allocation_of(tensor):
            memory.place(tensor, device)
    outputs = [tensor.detach() for tensor in _tensors(result) if current.graph]
    return result


def _compute(op, args, kwargs):
    name, written = op.overloadpacket.__name__, _written(op, args, kwargs)
    inputs = _tensors((args, kwargs))
    for tensor in inputs:
        if allocation := allocation_of(tensor):
            allocation.use(write=any(tensor is each for each in written))
    if name == "_assert_async":
        records.count("torch_ops", name)
        if records.assertions_enabled and not args[0]:
            raise records.failed_assertion(args[1] if len(args) > 1 else name)
        return None
    result = op(*args, **kwargs)
    if name == "_local_scalar_dense":
        records.count("downloads", args[0].itemsize)
    elif any(tensor.numel() for tensor in _tensors(result) or inputs):
        records.count("torch_ops", name)
    return result


def _replay(op, args, kwargs, outputs):
    for output, value in zip(outputs, _tensors(_compute(op, args, kwargs)), strict=True):
        allocation_of(output).use(write=True)
        output.copy_(value)


def _written(op, args, kwargs):
    parameters = op._schema.arguments
    given = dict(zip((each.name for each in parameters), args)) | kwargs
    return _tensors([given.get(each.name) for each in parameters if each.is_write])


def _require_one_device(name, args, kwargs, device):
    """The host may supply scalars, and the indices of a device tensor."""
    if name in INDEXING:
        args = args[0], [i for i in args[1] if device_of(i) is not None], args[2:]
    for tensor in _tensors((args, kwargs)):
        found = device_of(tensor)
        if found != device and (found is not None or tensor.ndim):
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but {name} found at least two "
                f"devices, cuda:{device} and {tensor.device}"
            )


def _waits(op, name, args, kwargs):
    """Whether the host needs a result from the device, or makes a blocking upload."""
    if name in INDEXING:
        indices = _tensors(args[1])
        masks = [index for index in indices if index.dtype in (torch.bool, torch.uint8)]
        host_value = name != "index" and device_of(args[2]) is None
        if host_value and len(indices) == len(masks) == 1 and not any(args[3:4]):
            return device_of(masks[0]) is None  # x[mask] = 1 becomes masked_fill_
        return masks or host_value or None in map(device_of, indices)
    if name == "repeat_interleave":
        return kwargs.get("output_size") is None
    return DATA_DEPENDENT.intersection(op.tags)


def install():
    start_thread = threading.Thread._bootstrap_inner

    def start_thread_in_mode(thread):
        torch._C._push_on_torch_dispatch_stack(DeviceMode())
        start_thread(thread)

    threading.Thread._bootstrap_inner = start_thread_in_mode
    torch._C._push_on_torch_dispatch_stack(DeviceMode())
