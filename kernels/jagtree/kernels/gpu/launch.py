"""How every Triton kernel is declared and started."""

import inspect
import os
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


def gpu_kernel(function: Callable[..., None]) -> Any:
    """`triton.jit` without specialization, so that no length or view ever recompiles a kernel.

    A kernel must therefore state its own alignment. Triton evaluates the annotations, which must
    come from `tl`: `tl.int64` fixes an integer's width, and `tl.tensor` is for the rest.
    """
    parameters = inspect.signature(function).parameters.values()
    varying = [each.name for each in parameters if each.annotation is not tl.constexpr]
    return triton.jit(function, do_not_specialize=varying)


def device_function(function: Callable[..., Any]) -> Any:
    return triton.jit(function)


def launch(
    kernel: Any, programs: int, out: torch.Tensor, *args: object, **constants: object
) -> None:
    """On the current stream of `out`'s device. Only grid axis 0 goes beyond 65,535."""
    with torch.cuda.device(out.device if out.is_cuda else -1):
        kernel[(programs,)](out, *args, **constants)
