"""Refuses to read a tensor that torch is tracing or transforming: it would miss the call."""

import sys
from typing import Any

from jagtree.core.errors import InvalidArgumentError


def require_untraced(value: Any) -> None:
    """Call it before reading a tensor, or lists that may hold some, other than by torch's ops."""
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
    elif torch._C._functorch.is_functorch_wrapped_tensor(value):  # its memory is not its value
        raise InvalidArgumentError("jagtree cannot run inside a torch.func transform")
    elif torch.autograd.forward_ad.unpack_dual(value).tangent is not None:
        raise InvalidArgumentError(
            "a tensor has a forward-mode tangent, which jagtree would drop; use backward mode"
        )
