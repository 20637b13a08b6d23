"""How every Triton kernel is declared and started."""

import inspect
import os
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl

from jagtree.core.arrays import held_work

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


def gpu_kernel(function: Callable[..., None]) -> Any:
    """Compiles for types and constexprs alone, so that no length or view ever recompiles it.

    So a kernel states what is aligned itself. The compiler evaluates its annotations: `tl.int64`
    fixes an integer's width, `tl.tensor` is for the rest, and nothing outside `tl` will do.
    """
    varying = [
        name
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.annotation is not tl.constexpr
    ]
    return triton.jit(function, do_not_specialize=varying)


def device_function(function: Callable[..., Any]) -> Any:
    return triton.jit(function)


def launch(kernel: Any, programs: int, out: torch.Tensor, *args: Any, **constants: Any) -> None:
    """On the current stream of `out`'s device. Only grid axis 0 goes beyond 65,535."""

    def start() -> None:
        with torch.cuda.device(out.device if out.is_cuda else -1):
            kernel[(programs,)](out, *args, **constants)

    if outbox := held_work.get():
        outbox.later(start)
    else:
        start()
