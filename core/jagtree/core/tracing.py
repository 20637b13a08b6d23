"""Keeps torch's tracers out of jagtree: they cannot see NumPy and Numba calls."""

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from jagtree.core.errors import DeviceError, InvalidArgumentError

P = ParamSpec("P")
R = TypeVar("R")


def require_untraced(value: object) -> None:
    """Raises under a trace or a transform. Call it before reading a tensor's memory directly."""
    if (torch := sys.modules.get("torch")) is None:
        return
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")  # make_fx and torch.export
    proxy_mode = getattr(proxies, "get_innermost_proxy_mode", None)  # a thread may be importing it
    is_tracing = torch.jit.is_tracing() or (proxy_mode and proxy_mode())
    if not isinstance(value, torch.Tensor):
        for entry in value if is_tracing and isinstance(value, list | tuple) else ():
            require_untraced(entry)
    elif is_tracing:
        raise InvalidArgumentError(
            "jagtree cannot be traced: the trace would replay this example's result for every "
            "input. Call it outside the traced function, or use torch.compile"
        )
    elif torch._C._functorch.is_functorch_wrapped_tensor(value):  # its storage is not its value
        raise InvalidArgumentError("jagtree cannot run inside a torch.func transform")
    elif torch.autograd.forward_ad.unpack_dual(value).tangent is not None:
        raise InvalidArgumentError(
            "a tensor has a forward-mode tangent, which jagtree would drop; use backward mode"
        )


def compile_disabled(function: Callable[P, R]) -> Callable[P, R]:
    """Makes `torch.compile` break its graph here, rather than trace NumPy and Numba calls.

    It is `torch.compiler.disable`, applied lazily so that torch is never imported for it.
    """
    eager: Callable[P, R] | None = None

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        nonlocal eager
        if "torch._dynamo" not in sys.modules:
            return function(*args, **kwargs)
        if eager is None:
            eager = sys.modules["torch"].compiler.disable(function)
            # Every op shares this frame, which Dynamo would otherwise recompile for each.
            sys.modules["torch._dynamo.eval_frame"].skip_code(call.__code__)  # type: ignore[attr-defined]
        return eager(*args, **kwargs)

    call._torchdynamo_disable = True  # type: ignore[attr-defined]
    return call


def require_uncaptured(what: str) -> None:
    """Raises while a CUDA graph is being captured. Call it only for CUDA devices."""
    if sys.modules["torch"].cuda.is_current_stream_capturing():
        raise DeviceError(f"{what}, so it cannot be captured in a CUDA graph")
