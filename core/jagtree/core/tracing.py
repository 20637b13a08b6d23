"""What jagtree must know of torch's tracers, symbolic sizes and CUDA graphs. It imports no torch.

Under a trace, ops run as usual on the tracer's tensors, and only their kernels are opaque.
"""

import sys
import threading
from collections.abc import Callable
from typing import Any, TypeGuard

from jagtree.core.errors import DeviceError, InvalidArgumentError


class _State(threading.local):
    numbers_read: list[int] | None = None
    """Set while a call runs inside a `torch.compile` graph."""
    is_in_kernel = False
    """Whether a `torch.library` op is running, on real tensors."""


state = _State()


def is_tracing() -> bool:
    """Whether `torch.compile`, `torch.export` or `make_fx` is recording. torch is imported."""
    torch = sys.modules["torch"]
    found = (
        state.numbers_read is not None
        or (torch._C._len_torch_dispatch_stack() and torch._guards.active_fake_mode())
        # The flag is quick to read but global, and the mode is this thread's own.
        or (torch.fx._symbolic_trace._is_fx_tracing_flag and _proxy_mode())
    )
    return bool(found) and not state.is_in_kernel


def is_dynamo_compiling() -> bool:
    """Whether Dynamo is reading this code, which is then not run."""
    return "torch" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def _proxy_mode() -> object:
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    find: Callable[[], object] | None = getattr(proxies, "get_innermost_proxy_mode", None)
    return find and find()  # another thread may still be importing it


def require_supported(tensor: Any) -> None:
    """Refuses the tracers and transforms that would silently miss a call."""
    torch = sys.modules["torch"]
    if torch._C._get_tracing_state():
        raise InvalidArgumentError(
            "jagtree cannot be traced by torch.jit.trace, which would fix this example's sizes "
            "for every input; use torch.export"
        )
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):  # its storage is not its value
        raise InvalidArgumentError("jagtree cannot run inside a torch.func transform")
    forward_ad = torch.autograd.forward_ad
    if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:
        raise InvalidArgumentError(
            "a tensor has a forward-mode tangent, which jagtree would drop; use backward mode"
        )


def require_untraced(value: object) -> None:
    """Call it before the host reads a tensor, or a list that may hold some."""
    if (torch := sys.modules.get("torch")) is None:
        return
    if isinstance(value, torch.Tensor):
        require_supported(value)
        if is_tracing():
            raise InvalidArgumentError(
                "this call reads a tensor on the host, so it cannot be traced: the trace would "
                "replay this example's result for every input. Make it outside the traced code"
            )
    elif isinstance(value, list | tuple) and (torch._C._get_tracing_state() or is_tracing()):
        for entry in value:
            require_untraced(entry)


def require_uncaptured(what: str) -> None:
    """Raises while a CUDA graph is being captured. Call it only for CUDA devices."""
    if sys.modules["torch"].cuda.is_current_stream_capturing():
        raise DeviceError(f"{what}, so it cannot be captured in a CUDA graph")


def read_sizes(sizes: Any) -> list[int]:
    """A flat tensor of counts, as numbers: one wait on a GPU, and symbols under a trace."""
    if not is_tracing():
        if sizes.is_cuda:
            require_uncaptured("this call waits for a size that only the GPU knows")
        return sizes.tolist()  # type: ignore[no-any-return]
    numbers = [size.item() for size in sizes.unbind()]
    for number in numbers:
        sys.modules["torch"]._check(number >= 0)
    if state.numbers_read is not None:
        state.numbers_read += numbers
    return numbers


def is_symbolic(number: object) -> TypeGuard[int]:
    """Whether it is a size that a trace keeps as a symbol."""
    return type(number).__name__ == "SymInt"


def holds(condition: bool) -> bool:
    """A comparison of sizes. A symbolic one is taken as true, and asserted when the graph runs."""
    if type(condition) is bool:
        return condition
    if type(condition).__name__ == "SymBool":
        sys.modules["torch"]._check(condition)
        return True
    return bool(condition)


def smaller(first: int, second: int) -> int:
    """As `min`, which would tie a trace to whichever is smaller in its example."""
    if type(first) is int and type(second) is int:
        return min(first, second)
    return sys.modules["torch"].sym_min(first, second)  # type: ignore[no-any-return]


def new_dynamic_size() -> int:
    """For an op's fake implementation: a symbol for a size that depends on values."""
    return sys.modules["torch"].library.get_ctx().new_dynamic_size()  # type: ignore[no-any-return]
