"""How every Triton kernel is declared and started."""

import inspect
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


class Kernel:
    """`triton.jit` without specialization, so that no length or view ever recompiles a kernel.

    A kernel must therefore state its own alignment. Triton evaluates the annotations, which must
    come from `tl`: `tl.int64` fixes an integer's width, `tl.pi32_t` is a tensor of any type whose
    address alone is used, and `tl.tensor` is for the rest.
    """

    def __init__(self, function: Callable[..., None], **options: bool) -> None:
        parameters = list(inspect.signature(function).parameters.values())
        varying = [each.name for each in parameters if each.annotation is not tl.constexpr]
        self.jit, self.options = triton.jit(function, do_not_specialize=varying), options
        self.constants = [each.name for each in parameters[len(varying) :]]
        self.typed = [at for at, each in enumerate(parameters) if each.annotation is tl.tensor]
        self.forms: dict[tuple[object, ...], tuple[Any, list[object]]] = {}
        """By device, types and constants: the compiled kernel, and its constant arguments."""


gpu_kernel = Kernel
asserting_kernel = partial(Kernel, debug=True, sanitize_overflow=False)
"""Triton compiles `tl.device_assert` only with `debug`, which would also trap on overflow."""


def device_function(function: Callable[..., Any]) -> Any:
    return triton.jit(function)


def launch(kernel: Kernel, programs: int, *args: Any, **constants: object) -> None:
    """On the current stream of the first tensor's device. Only grid axis 0 goes beyond 65,535.

    A form that has run before is started directly, which skips most of Triton's cost on the host.
    """
    if (device := args[0].get_device()) >= 0 and device != torch.cuda.current_device():
        with torch.cuda.device(device):
            return launch(kernel, programs, *args, **constants)
    types = [getattr(args[at], "dtype", None) for at in kernel.typed]
    if (form := kernel.forms.get(key := (device, *types, *constants.values()))) is not None:
        return form[0][programs, 1, 1](*args, *form[1])  # type: ignore[no-any-return]
    if compiled := kernel.jit[(programs,)](*args, **constants, **kernel.options):
        kernel.forms[key] = compiled, [constants[name] for name in kernel.constants]
    return None
